"""How far bfloat16 and chunking move the values that verdicts rest on. The margins come from this."""

import argparse
import random
from pathlib import Path

import torch
from torch import Tensor

from mmpatchcert.engine.config_files import read_config
from mmpatchcert.engine.images import list_files, read_image
from mmpatchcert.engine.inference import ImageModel


def votes(guarded: ImageModel, path: Path) -> list[Tensor]:
    """The error in the five highest logits, less their common shift, of 8 random masks."""
    model = guarded.model
    image = model.data_preprocessor(guarded.pack(path))['inputs']
    masks = model.masks(image, model.threats[0].size)
    logits, chosen = model.masker.logits(image, masks), torch.randperm(len(masks))[:8]
    exact, top = logits('float32', chosen).topk(5)
    alone = logits('float32', chosen[:1]).gather(1, top[:1])
    errors = logits('bfloat16', chosen).gather(1, top) - exact, alone - exact[:1]
    return [(error.amax(1) - error.amin(1)).max() / 2 for error in errors]


def objectness(guarded: ImageModel, path: Path) -> list[Tensor]:
    """Near the threshold: bfloat16 against float32, and what a patch does to cells that cannot see it."""
    model, image = guarded.model, read_image(path)
    patched = image.copy()
    patched[:8, :8] = 255 - patched[:8, :8]
    maps = []
    for precision, pixels in (('float32', image), ('bfloat16', image), ('bfloat16', patched)):
        model.predictor.backbone.precision = precision
        maps.append(model.observe(pixels)[0].objectness[8:, 8:])
    near = (maps[0] - model.threshold).abs() < 1
    return [(near * (maps[1] - other).abs()).max() for other in (maps[0], maps[2])]


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('--images', required=True, type=Path)
    parser.add_argument('--count', type=int, default=40)
    args = parser.parse_args()
    guarded = ImageModel(read_config(args.config))
    guarded.model.prepare()
    measure, other = (
        (votes, 'chunking') if guarded.model.defense == 'patchcensor' else (objectness, 'a patch')
    )
    with torch.no_grad():
        paths = random.Random(0).sample(list_files(args.images), args.count)
        errors = torch.tensor([measure(guarded, path) for path in paths])
    for name, column in zip(('bfloat16', other), errors.T):
        print(f'{name}: largest {column.max():.2g}, median over images {column.median():.2g}')
