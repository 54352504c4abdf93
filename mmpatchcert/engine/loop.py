"""The test loop that records each image as it finishes, resumes, and spreads over processes."""

from __future__ import annotations

import contextlib
import io
import math
import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.evaluator import BaseMetric, DumpResults
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import TestLoop, autocast
from torch.utils.data import DataLoader

from mmpatchcert.engine import provenance
from mmpatchcert.engine.configs import datasets, refuse_augmentation
from mmpatchcert.engine.console import notice, print_results, progress
from mmpatchcert.engine.images import check_image
from mmpatchcert.engine.metric import RecordMetric
from mmpatchcert.engine.records import FORMAT_VERSION, RecordStore, write_json
from mmpatchcert.engine.wrapper import GuardedModel
from mmpatchcert.errors import InputError
from mmpatchcert.registry import LOOPS

_FOR_CERTIFYING = 'evidence', 'candidates', 'variants'  # large, or bound to the model
WITHOUT_WORKERS = {'cpu'}  # where they would only compete with the network


class _Images(torch.utils.data.Dataset):
    """Gives a fault as a value, so that it leaves a worker process with its message intact."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, index: int) -> tuple[dict[str, Any], Any]:
        info = self.dataset.get_data_info(index)
        name = info.get('img_path') or f'image {index}'
        try:
            if 'img' not in info:
                check_image(name)
            entry = {'index': index, 'image': name, 'image_hash': provenance.content_hash(info)}
            return entry, self.dataset[index]
        except Exception as error:
            cause = str(error) if name in str(error) else f'Cannot prepare {name}: {error!r}'
            return {}, InputError(f'{cause}\nOnce that is mended, --resume continues this run.')


@LOOPS.register_module()
class CertificationLoop(TestLoop):
    """Writes ``records.jsonl`` and ``results.json`` into the work directory.

    Args:
        resume: Continue from the records that are there.
        limit: Evaluate only so many images, from the start of the data set.
    """

    def __init__(
        self, runner: Any, dataloader: Any, evaluator: Any, fp16: bool = False,
        resume: bool = False, limit: int | None = None,
    ) -> None:  # fmt: skip
        self.model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        if isinstance(self.model, BaseTTAModel):
            raise InputError('Test-time augmentation (--tta) voids the certificate; leave it out.')
        if not isinstance(self.model, GuardedModel):
            raise InputError(
                'CertificationLoop needs a defended model; call guard() on the config.'
            )
        self.pipelines = [d.get('pipeline', []) for d in datasets(runner.cfg, 'test')]
        for pipeline in self.pipelines:
            refuse_augmentation(pipeline)
        try:
            super().__init__(runner, dataloader, evaluator, fp16)
        except FileNotFoundError as error:
            raise InputError(
                f'The test data is missing: {error}. Say where it is with --data-root and --ann-file.'
            ) from error
        self.dataset = self.dataloader.dataset
        self.size = min(len(self.dataset), limit or len(self.dataset))
        if not self.size:
            raise InputError('The test data set has no images.')
        self.resume = resume
        self.store = RecordStore(Path(runner.work_dir))
        ours = [metric for metric in self.evaluator.metrics if isinstance(metric, RecordMetric)]
        if len(ours) != 1:
            raise InputError('test_evaluator needs the one certifying metric that guard() adds.')
        self.metric = ours[0]

    def _infos(self) -> Iterator[dict[str, Any]]:
        return map(self.dataset.get_data_info, range(self.size))

    def _protocol(self) -> dict[str, Any]:
        settings = [self.runner.cfg.get('model'), self.pipelines, self.fp16]
        return {
            **self.model.protocol(),
            **self.metric.protocol(),
            'images': self.size,
            'images_hash': provenance.digest(map(provenance.labelled_image, self._infos())),
            'labels_hash': provenance.digest(map(provenance.box_labels, self._infos())),
            'settings_hash': provenance.digest(settings),
        }

    def _finished(self, protocol: dict[str, Any]) -> set[int]:
        """The first process prepares the work directory for all."""
        outcome: list[Any] = [set()]
        if dist.is_main_process():
            try:
                if self.resume:
                    for record in self.store:
                        provenance.check_resumable(record, protocol, self.dataset)
                        outcome[0].add(record['index'])
                    notice(f'Resuming: {len(outcome[0])} of {self.size} images are done.')
                else:
                    self.store.set_aside()
            except InputError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return outcome[0]

    def _check_deterministic(self, index: int) -> None:
        """Catches a user's own random transform, which no list of names could."""
        _, first = _Images(self.dataset)[index]
        if isinstance(first, InputError):
            raise first
        state = first['inputs']
        for _ in range(3 if state.numel() < 10**7 else 1):
            if not torch.equal(self.dataset[index]['inputs'], state):
                raise InputError(
                    'The test pipeline is random: it gave two different inputs for one image. A '
                    'certificate is about one fixed view, so take the random transform out.'
                )

    def _batches(self, indices: Sequence[int]) -> Iterator[list[tuple[dict[str, Any], Any]]]:
        """They leave a worker as bytes. Tensors would go through shared memory, and where that is
        full, as it soon is in a container, the loader waits for ever."""
        alone = self.model.data_preprocessor.device.type in WITHOUT_WORKERS
        workers = 0 if alone else self.dataloader.num_workers
        loader = DataLoader(
            _Images(self.dataset), self.model.images_at_once, sampler=indices,
            num_workers=workers, collate_fn=pickle.dumps if workers else list,
        )  # fmt: skip
        return map(pickle.loads if workers else list, loader)

    def _predictions(self, indices: Sequence[int]) -> Iterator[tuple[dict[str, Any], Any]]:
        for step, loaded in enumerate(self._batches(indices)):
            sound = list(takewhile(lambda item: not isinstance(item[1], InputError), loaded))
            if sound:
                entries, packed = zip(*sound)
                batch = {key: [data[key] for data in packed] for key in packed[0]}
                self.runner.call_hook('before_test_iter', batch_idx=step, data_batch=batch)
                with autocast(enabled=True) if self.fp16 else contextlib.nullcontext():
                    outputs = self.model.test_step(batch)
                yield from zip(entries, outputs)
                self.runner.call_hook(
                    'after_test_iter', batch_idx=step, data_batch=batch, outputs=outputs
                )
            for _, fault in loaded[len(sound) :]:
                raise fault

    def run(self) -> dict[str, Any]:
        self.runner.call_hook('before_test')
        self.runner.call_hook('before_test_epoch')
        self.runner.model.eval()
        self.metric.check(self.model, self._infos())
        protocol = self._protocol()
        self._check_deterministic(0)
        finished = self._finished(protocol)

        others = [metric for metric in self.evaluator.metrics if metric is not self.metric]
        replayed = [m for m in others if self.metric.adopt(m, self.dataset, self.size)]
        live = [metric for metric in others if metric not in replayed]
        if finished and live:
            names = ', '.join(type(metric).__name__ for metric in live)
            notice(f'Left out of a resumed run, as records do not hold what they need: {names}.')
            live = []

        rank, processes = dist.get_dist_info()
        mine = [index for index in range(self.size) if index not in finished][rank::processes]
        predictions = self._predictions(mine)
        for entry, output in predictions if rank else progress(predictions, len(mine), 'Images'):
            sample = output.to_dict()
            self.store.append({**entry, 'protocol': protocol, **self.metric.record(sample)}, rank)
            sample = {key: value for key, value in sample.items() if key not in _FOR_CERTIFYING}
            for metric in live:
                dumps = isinstance(metric, DumpResults)
                metric.process({}, [dict(sample) if dumps else self.metric.plain(sample)])

        dist.barrier()
        with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints a table of its own
            toolbox = {k: v for metric in live for k, v in metric.evaluate(self.size).items()}
        shared: list[Any] = [None if rank else self._conclude(protocol, replayed, toolbox)]
        dist.broadcast_object_list(shared)
        self.runner.call_hook('after_test_epoch', metrics=shared[0])
        self.runner.call_hook('after_test')
        return shared[0]

    def _conclude(
        self, protocol: dict[str, Any], replayed: Sequence[BaseMetric], toolbox: dict[str, Any]
    ) -> dict[str, Any]:
        self.store.merge()
        seconds: Counter[str] = Counter()
        images = 0
        for images, record in enumerate(self.store, 1):  # noqa: B007
            seconds.update(record['seconds'])
            for metric in replayed:
                metric.process({}, [self.metric.replay(record)])
        if images != self.size:
            raise InputError(
                f'{self.store.folder} holds records of {images} of the {self.size} images. All '
                'processes must share the work directory, and no other run may use it.'
            )
        for metric in replayed:
            with contextlib.redirect_stdout(io.StringIO()):
                values = metric.compute_metrics(metric.results)
            toolbox |= {
                f'{metric.prefix}/{k}' if metric.prefix else k: v for k, v in values.items()
            }
            metric.results.clear()
        numbers = {k: float(v) for k, v in toolbox.items() if getattr(v, 'ndim', 0) == 0
                   and hasattr(v, '__float__')}  # fmt: skip
        results = {
            'format_version': FORMAT_VERSION,
            'protocol': protocol,
            **self.metric.summarise(self.store),
            'toolbox_metrics': {k: v if math.isfinite(v) else None for k, v in numbers.items()},
            'seconds_per_image': {name: total / images for name, total in seconds.items()},
        }
        write_json(self.store.folder / 'results.json', results)
        print_results(results)
        ours = {
            f'{self.metric.prefix}/{k}': v for k, v in results['metrics'].items() if v is not None
        }
        return {**ours, **toolbox}
