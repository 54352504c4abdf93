"""From a guarded config and labelled images to calibrated objectness weights and a config for them."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mmpatchcert.det.calibration import calibrate, reachable_rate, write_config
from mmpatchcert.det.classes import ClassIndex
from mmpatchcert.det.examples import DOUBTFUL, Example, label_with, shuffled
from mmpatchcert.det.objectness import ObjectnessPredictor, describe
from mmpatchcert.det.objectness_file import objectness_source, read_objectness, write_objectness
from mmpatchcert.det.recipe import HEAD_RECIPE, Recipe
from mmpatchcert.det.train_backbone import train_backbone
from mmpatchcert.det.train_head import train_head
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.errors import InputError

MAX_HELD_OUT = 500


def hold_out(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Training and calibration images. A quarter is held out, or up to a half if only that gives
    the 66 that a false alert rate of 1.5% needs."""
    mixed = shuffled(examples)
    count = min(max(len(mixed) // 4, min(66, len(mixed) // 2)), MAX_HELD_OUT)
    return mixed[count:], mixed[:count]


def _untrained(config: Any) -> Any:
    """The config with the architecture and recipe of its objectness predictor, but not its weights."""
    config = copy.deepcopy(config)
    model = config['model']
    source = objectness_source(model.pop('objectness', None), model.get('backbone'))
    stored = read_objectness(source)[1] if source else {}
    own_views = 'tilings' in (model.get('backbone') or {})
    model.update(
        describe(stored, **{part: model.get(part) for part in ('backbone', 'head', 'rule')})
    )
    recipe = stored.get('training', {}).get('recipe', {}) | ({'tilings': None} if own_views else {})
    config['objectness_recipe'] = {**recipe, **(config.get('objectness_recipe') or {})}
    return config


def _relabel(
    examples: Sequence[Example], names: Sequence[str], wanted: Sequence[str] | None
) -> tuple[list[Example], list[str]]:
    """Number the classes that have boxes from 0. Other classes count as background."""
    present = {item['bbox_label'] for example in examples for item in example['instances']}
    labels = sorted(present - {DOUBTFUL})
    if wanted:
        index = ClassIndex(names)
        if absent := [name for name in wanted if index.get(name) not in labels]:
            raise InputError(f'The training images have no box of the class {absent[0]!r}.')
        labels = [label for label in labels if label in map(index.get, wanted)]
    if not labels:
        raise InputError('The training images have no boxes to learn from.')
    numbers = {DOUBTFUL: DOUBTFUL} | {label: number for number, label in enumerate(labels)}

    def renumbered(example: Example) -> Example:
        kept = [item for item in example['instances'] if item['bbox_label'] in numbers]
        return {
            **example,
            'instances': [{**i, 'bbox_label': numbers[i['bbox_label']]} for i in kept],
        }

    return list(map(renumbered, examples)), [names[label] for label in labels]


def _recipe(config: Any, frozen: bool) -> Recipe:
    stated = config.get('objectness_recipe') or {}
    known = [field.name for field in dataclasses.fields(Recipe)]
    if unknown := stated.keys() - known:
        raise InputError(
            f'objectness_recipe has no setting {min(unknown)!r}; it has {", ".join(known)}.'
        )
    return dataclasses.replace(HEAD_RECIPE if frozen else Recipe(), **stated)


def train_objectness(
    config: Any,
    examples: Sequence[Example],
    held_out: Sequence[Example],
    work_dir: Path,
    *,
    with_detector: bool,
    command: str,
    false_alert_rate: float | None = None,
    only_classes: Sequence[str] | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    """Write ``objectness.safetensors`` and ``guarded.py``, and return the calibration.

    Examples without ``instances`` are labelled by the config's detector. The threshold is calibrated
    on ``held_out``, with the boxes of that detector or, without ``with_detector``, the labelled ones.
    """
    rate = reachable_rate(false_alert_rate, len(held_out))
    if shared := {e['img_path'] for e in examples} & {e['img_path'] for e in held_out}:
        raise InputError(f'{min(shared)} is among both the training and the calibration images.')
    config = _untrained(config)
    working = copy.deepcopy(config)
    if not with_detector:
        working['model'].update(detector={'type': 'mmpatchcert.PerfectDetector'}, checkpoint=None)
    detector = ImageModel(working)
    model: Any = detector.model
    model.load_base()
    recipe = _recipe(config, model.predictor.backbone.frozen)
    annotated = 'instances' in examples[0]
    if not annotated:
        examples = label_with(detector, examples)
    examples, classes = _relabel(examples, model.classes, only_classes)

    torch.manual_seed(0)
    predictor = ObjectnessPredictor(model.predictor.description, classes, precision=model.precision)
    predictor.to(model.predictor.device)
    if predictor.backbone.frozen:
        train_head(predictor, examples, recipe, work_dir / 'features')
    else:
        train_backbone(predictor, examples, recipe, work_dir, resume)

    boxes = Counter(item['bbox_label'] for example in examples for item in example['instances'])
    training = {
        'command': command,
        'recipe': dataclasses.asdict(recipe),
        'images': len(examples),
        'boxes': {name: boxes[label] for label, name in enumerate(classes)},
        'labels': 'annotations' if annotated else 'model-labelled',
    }
    description = {**predictor.description, 'classes': classes, 'training': training}
    # Saved first, so that a fault in a calibration image does not cost the training.
    uncalibrated = work_dir / 'uncalibrated.safetensors'
    write_objectness(uncalibrated, predictor.state_dict(), description)
    working['model']['objectness'] = str(uncalibrated)
    path = work_dir / 'objectness.safetensors'
    calibration = calibrate(working, held_out, rate, path)
    write_config(config, work_dir, objectness=path.name)
    uncalibrated.unlink()
    return calibration
