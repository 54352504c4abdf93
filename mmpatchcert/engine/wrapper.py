"""The base of every defended model: strict loading, and one image at a time."""

from __future__ import annotations

import hashlib
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmpatchcert.engine.checkpoints import read_weights
from mmpatchcert.errors import InputError
from mmpatchcert.shims.openmp import start_every_thread

# Buffers that are counted or computed, never learnt. Swin V2 itself discards the stored ones.
_DERIVED = 'num_batches_tracked', 'relative_position_index', 'relative_coords_table'


def _some(names: Sequence[str]) -> str:
    return ', '.join(names[:3]) + (f' and {len(names) - 3} more' if len(names) > 3 else '')


def load_whole(module: nn.Module, weights: Mapping[str, Tensor], what: str) -> None:
    """Load every weight of ``module`` and leave none over, or say why that is impossible."""
    try:
        missing, unexpected = module.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        lines = [line.strip() for line in str(error).splitlines()[1:]]
        raise InputError(f'The checkpoint does not fit the {what}: {_some(lines)}') from error
    missing = [name for name in missing if not name.endswith(_DERIVED)]
    # Constants of the preprocessor and averaged copies are stored by some published checkpoints.
    unexpected = [
        name for name in unexpected if not name.startswith(('data_preprocessor.', 'ema_'))
    ]
    faults = [f'it lacks {_some(missing)}'] if missing else []
    faults += [f'it has {_some(unexpected)}, unknown to the {what}'] if unexpected else []
    if faults:
        raise InputError(f'The checkpoint does not fit the {what}: {"; ".join(faults)}.')


def weights_hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, value in module.state_dict().items():
        if not name.endswith(_DERIVED):
            digest.update(name.encode())
            digest.update(value.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def build_base(
    scope: str, settings: Mapping[str, Any], data_preprocessor: Mapping[str, Any] | None
) -> BaseModel:
    """The runner gives a config's top-level preprocessor to the outer model alone, so it is passed on."""
    config = ConfigDict(settings).copy()
    if data_preprocessor and not config.get('data_preprocessor'):
        config['data_preprocessor'] = dict(data_preprocessor)
    with MODELS.switch_scope_and_registry(scope) as registry:
        return registry.build(config)


def _same(value: Tensor, held: Tensor | None) -> bool:
    return held is not None and torch.equal(value.cpu(), held.cpu())


def _nothing_is_missing(model: GuardedModel, keys: Any) -> None:
    """The children were offered no weights, because their parent had loaded them already."""
    keys.missing_keys[:] = [k for k in keys.missing_keys if not k.startswith(model._load_prefix)]


class GuardedModel(BaseModel):
    """A defense around a base model, which it loads from that model's own plain checkpoint.

    Args:
        checkpoint: Loaded before the first prediction, unless another has been loaded by then.
    """

    defense: str
    guarantee: str  # 'alert' or 'recovery'
    base_name: str  # the attribute that holds the base model, and its prefix in ``state_dict()``

    def __init__(self, base: BaseModel, checkpoint: str | None, unknown: Mapping[str, Any]) -> None:
        if unknown:
            raise InputError(
                f'{type(self).__name__} has no setting {_some(list(unknown))}. To change the base '
                f'model, edit _base_.model before guard(), or model.{self.base_name} after it.'
            )
        start_every_thread()
        super().__init__(data_preprocessor=base.data_preprocessor)
        self.add_module(self.base_name, base)
        self.checkpoint = checkpoint
        self.base_loaded = not (checkpoint or base.state_dict())
        self._load_prefix = ''
        self.register_load_state_dict_post_hook(_nothing_is_missing)
        base.register_load_state_dict_post_hook(self._base_was_loaded)

    @property
    def base(self) -> BaseModel:
        return getattr(self, self.base_name)

    def convert(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Rename weights that were published for another library."""
        return weights

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        # MMEngine reaches this hook but only warns about misfits, so all loading is done here.
        names = [name for name in state_dict if name.startswith(prefix)]
        given = {name.removeprefix(prefix): state_dict.pop(name) for name in names}
        versions = getattr(state_dict, '_metadata', None)
        own = f'{self.base_name}.'
        self.base_loaded, self._load_prefix = False, prefix
        if any(name.startswith(own) for name in given):  # saved from a defended model
            held = self.state_dict()
            for name, value in given.items():
                if not (
                    name.startswith(own) or name.endswith(_DERIVED) or _same(value, held.get(name))
                ):
                    raise InputError(
                        f'The checkpoint holds another {name} than this defense was built with.'
                    )
            given = {k.removeprefix(own): v for k, v in given.items() if k.startswith(own)}
            versions = getattr(self.base.state_dict(), '_metadata', None)
        weights = OrderedDict(self.convert(given))
        weights._metadata = versions  # type: ignore[attr-defined]
        load_whole(self.base, weights, self.base_name)
        self.base.train(self.base.training)  # TinyViT and LeViT cache a table of their weights here
        self.base_loaded = True

    def _base_was_loaded(self, *_: Any) -> None:
        self.weights_changed()

    def weights_changed(self) -> None:
        """Forget whatever was derived from the base model's weights."""

    def train(self, mode: bool = True) -> GuardedModel:
        self.weights_changed()
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> GuardedModel:
        self.weights_changed()
        return super()._apply(*args, **kwargs)

    def prepare(self) -> None:
        """Make sure that every branch has its weights."""
        self.load_base()

    def load_base(self) -> None:
        if self.base_loaded:
            return
        if not self.checkpoint:
            raise InputError(
                f'The {self.base_name} has no weights. Give its checkpoint after the config, or as '
                'guard(_base_, checkpoint=...).'
            )
        self._load_from_state_dict(read_weights(self.checkpoint), '')

    def notes(self) -> list[str]:
        """What a user should know about how these weights came to be."""
        return []

    def protocol(self) -> dict[str, Any]:
        """What a reader must know to interpret this model's results."""
        self.prepare()
        return {
            'defense': self.defense,
            'guarantee': self.guarantee,
            'base': type(self.base).__name__,
            'notes': self.notes(),
            'weights_hash': weights_hash(self),
        }

    @contextmanager
    def timed(self, seconds: dict[str, float], name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.data_preprocessor.device.type == 'cuda':
            torch.cuda.synchronize(self.data_preprocessor.device)
        seconds[name] = time.perf_counter() - start

    def predict_one(self, data: dict[str, Any]) -> Any:
        """The defended prediction for a batch of one, as the pipeline packed it."""
        raise NotImplementedError

    def predict_each(self, batches: Sequence[dict[str, Any]]) -> list[Any]:
        return list(map(self.predict_one, batches))

    @property
    def images_at_once(self) -> int:
        """How many ``test_step`` gains from being given."""
        return 1

    @torch.no_grad()
    def test_step(self, data: Any) -> list[Any]:
        """Each image is prepared alone, since a batch's padding can change a verdict."""
        if isinstance(data, (list, tuple)):
            data = dict(zip(('inputs', 'data_samples'), data))
        if self.training:
            raise InputError(
                'A defended model predicts only in evaluation mode; call eval() first.'
            )
        self.prepare()
        samples = data.get('data_samples')
        return self.predict_each([
            {'inputs': [image], 'data_samples': None if samples is None else [samples[index].new()]}
            for index, image in enumerate(data['inputs'])
        ])  # fmt: skip

    def val_step(self, data: Any) -> list[Any]:
        return self.test_step(data)

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        raise InputError(
            f"{type(self).__name__} predicts through test_step(), as the toolbox's own tools and "
            'inferencers do, and is trained with "mmpatchcert train".'
        )
