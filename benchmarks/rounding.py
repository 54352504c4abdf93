"""How far bfloat16 and chunking move the values that verdicts rest on. The margins come from this."""

import argparse
import random
from pathlib import Path

import torch
from torch import Tensor

from mmpatchcert import guard
from mmpatchcert.core.objectseeker import kept_parts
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


def masked_scores(guarded: ImageModel, path: Path) -> list[Tensor]:
    """In log-odds near ``masked_thr``, the error of the ten best boxes behind 3 random masks, and what a
    change behind the mask does."""
    model, image = guarded.model, read_image(path)
    scale, errors = guarded.pack(image)['data_samples'][0].scale_factor, []
    for part in random.sample(kept_parts(image.shape[:2], model.cuts), 3):
        changed = 255 - image
        kept = slice(part[1], part[3]), slice(part[0], part[2])
        changed[kept] = image[kept]
        exact, rounded, again = (
            model.detect_in(pixels, torch.tensor([part]), scale, precision).scores[:10].logit()
            for pixels, precision in (
                (image, 'float32'),
                (image, 'bfloat16'),
                (changed, 'bfloat16'),
            )
        )
        near = (exact - torch.tensor(model.masked_thr).logit()).abs() < 1
        errors.append([(near * (rounded - other)).abs().max() for other in (exact, again)])
    return list(torch.tensor(errors).amax(0))


def local_logits(guarded: ImageModel, path: Path) -> list[Tensor]:
    """The error in the five highest mean logits, and what a patch does to the cell furthest from it."""
    model = guarded.model
    image = model.data_preprocessor(guarded.pack(path))['inputs']
    patched, cells = image.clone(), []
    patched[..., :8, :8] *= -1
    for precision, pixels in (('float32', image), ('bfloat16', image), ('bfloat16', patched)):
        model.base.backbone.precision = precision
        cells.append(model.base.local_logits(pixels)[0])
    exact, rounded = (logits.mean((0, 2, 3)) for logits in cells[:2])
    error = (rounded - exact)[exact.topk(5).indices]
    return [error.abs().max(), (cells[1] - cells[2])[..., -1, -1].abs().max()]


MEASURES = {
    'patchcensor': (votes, 'chunking'),
    'detectorguard': (objectness, 'a patch'),
    'objectseeker': (masked_scores, 'a patch'),
    'patchguard': (local_logits, 'a patch'),
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('--images', required=True, type=Path)
    parser.add_argument('--count', type=int, default=25)
    parser.add_argument('--mode', help="the defense's, such as erase")
    args = parser.parse_args()
    config = read_config(args.config)
    guard(config, **({'mode': args.mode} if args.mode else {}))
    guarded = ImageModel(config)
    guarded.model.prepare()
    measure, other = MEASURES[guarded.model.defense]
    random.seed(0)
    with torch.no_grad():
        paths = random.Random(0).sample(list_files(args.images), args.count)
        errors = torch.tensor([measure(guarded, path) for path in paths])
    for name, column in zip(('bfloat16', other), errors.T):
        print(f'{name}: largest {column.max():.2g}, median over images {column.median():.2g}')
