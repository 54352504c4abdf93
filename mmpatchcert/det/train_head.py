"""Training the head of a frozen backbone, cell by cell, on cached features."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmpatchcert.core.footprints import Geometry
from mmpatchcert.det.examples import DOUBTFUL, Example, load
from mmpatchcert.det.head import ObjectnessHead, cells_near
from mmpatchcert.det.objectness import ObjectnessPredictor
from mmpatchcert.det.recipe import Recipe, Regularisation
from mmpatchcert.engine.console import progress
from mmpatchcert.nn.feature_cache import cached_features
from mmpatchcert.nn.precision import computing_in, resolve_precision
from mmpatchcert.nn.tiled_vit import TiledViT

MAX_CELLS = 3_000_000  # held in memory: 2.3 GB at ViT-S's width
WANTED_VIEWS = 600  # each image is seen through one view of every tile size, or more to reach this
BATCH_CELLS = 1024
MIN_STEPS = 1000
RIM = 12  # cells within this many pixels outside a box show a bit of it, so are not background
SMALL_OBJECT_POWER = 0.5
# The threshold is set by the few most object-like cells of background, and this tames that tail.
BACKGROUND_WEIGHT = 5.0


def cell_targets(
    geometry: Geometry, boxes: Tensor, labels: Tensor, background: int
) -> tuple[Tensor, Tensor]:
    """Each cell's class, that of the smallest box around its centre, and its weight in training.
    Small objects are weighted up, since one lost cell costs them their cluster."""
    rim = cells_near(geometry, boxes, RIM).any(0)
    targets, weights = torch.full(rim.shape, background), (~rim).float()
    for index in (boxes[:, 2:] - boxes[:, :2]).prod(1).argsort(descending=True):
        inside = cells_near(geometry, boxes[index, None], 0)[0]
        if labels[index] != DOUBTFUL:
            targets[inside] = labels[index]
            weights[inside] = (inside.sum() / 100).pow(-SMALL_OBJECT_POWER)
    return targets.flatten(), weights.flatten()


def _draw_cells(
    predictor: ObjectnessPredictor, backbone: TiledViT, examples: Sequence[Example], folder: Path
) -> tuple[Tensor, Tensor, Tensor]:
    """Features, classes and weights. Where not all cells fit, heavy ones are likelier to be kept,
    and the weights make up for that."""
    sizes = defaultdict(list)
    for view, tiling in enumerate(backbone.tilings):
        sizes[tiling[:2]].append(view)
    repeats = -(-WANTED_VIEWS // (len(examples) * len(sizes)))
    turns = [(views, turn) for views in sizes.values() for turn in range(min(repeats, len(views)))]
    each = len(turns)
    quota = min(
        MAX_CELLS / (len(examples) * each), (predictor.input_size / backbone.token + 1) ** 2
    )
    features = torch.empty(int(quota * each * len(examples)), backbone.out_channels).half()
    classes, weights, held = [], [], 0
    for number, example in enumerate(progress(examples, len(examples), 'Features')):
        pixels, boxes, labels = load(example, predictor.input_size)
        geometry = backbone.geometry(*pixels.shape[1:])
        targets, weight = cell_targets(geometry, boxes, labels, len(predictor.classes))
        chance = (weight * quota / weight.sum().clamp(min=1e-9)).clamp(max=1)
        for views, turn in turns:
            view = views[(number + turn) % len(views)]
            cells = cached_features(backbone, pixels.to(predictor.device), view, folder)
            kept = (torch.rand_like(chance) < chance).nonzero()[: len(features) - held, 0]
            features[held : held + len(kept)] = cells.flatten(0, 1)[kept]
            classes.append(targets[kept])
            weights.append(weight[kept] / chance[kept])
            held += len(kept)
    return features[:held], torch.cat(classes), torch.cat(weights)


def fit_head(
    head: ObjectnessHead,
    features: Tensor,
    classes: Tensor,
    weights: Tensor,
    recipe: Recipe,
    taming: Regularisation,
) -> None:
    """Features are standardised for training, and that is then folded into the first layer."""
    device = head.fc.weight.device
    sample = features[:: len(features) // 20_000 + 1].to(device, torch.float32)
    mean, spread = sample.mean(0), sample.std(0, correction=0) + 1e-3
    steps = recipe.steps or max(int(recipe.epochs * len(features) / BATCH_CELLS), MIN_STEPS)
    optimiser = torch.optim.AdamW(head.parameters(), recipe.lr, weight_decay=taming.decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    shares = weights.double().cumsum(0)
    by_class = F.pad(torch.ones(head.fc.out_features - 1), (0, 1), value=BACKGROUND_WEIGHT)
    # A pool of noise is quicker to draw from than the generator.
    noise = taming.noise * torch.randn(8 * BATCH_CELLS, len(mean), device=device)
    for _ in progress(range(steps), steps, 'Training'):
        batch = torch.searchsorted(shares, torch.rand(BATCH_CELLS).double() * shares[-1])
        inputs = (features[batch].to(device, torch.float32) - mean) / spread
        optimiser.zero_grad()
        with computing_in(resolve_precision('auto', device), device):
            logits = head(inputs + noise[torch.randint(len(noise), (BATCH_CELLS,))])
        F.cross_entropy(logits.float(), classes[batch].to(device), by_class.to(device)).backward()
        optimiser.step()
        schedule.step()
    first = head.hidden or head.fc
    with torch.no_grad():
        first.weight.div_(spread)
        first.bias.sub_(first.weight @ mean)


def train_head(
    predictor: ObjectnessPredictor, examples: Sequence[Example], recipe: Recipe, folder: Path
) -> None:
    """``folder`` keeps the features, so that a second training skips the backbone."""
    own: Any = predictor.backbone
    taming = Regularisation.of(len(examples))
    tilings = recipe.tilings if recipe.tilings and taming.other_tiles else own.tilings
    backbone = TiledViT(own.model, tilings, own.precision, own.pretrained)
    fit_head(predictor.head, *_draw_cells(predictor, backbone, examples, folder), recipe, taming)
