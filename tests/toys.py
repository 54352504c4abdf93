"""Small data sets and configs, and ways to run commands on them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mmpatchcert.cli.main import main

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / 'configs'
COLOURS = {'red': (220, 30, 30), 'blue': (30, 30, 220)}


def run(*arguments):
    main([str(argument) for argument in arguments])


def tool(name, *arguments):
    return [sys.executable, str(ROOT / 'tools' / name), *map(str, arguments)]


def run_tool(name, *arguments):
    done = subprocess.run(tool(name, *arguments), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def evaluate(config, folder, *arguments):
    run('test', config, *arguments, '--work-dir', folder)
    return results_in(folder)


def results_in(folder):
    return json.loads((folder / 'results.json').read_text())


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def picture(objects, size=(208, 120), seed=0):
    """RGB noise with a rectangle for each (colour, box)."""
    pixels = np.random.default_rng(seed).integers(100, 140, (size[1], size[0], 3), dtype=np.uint8)
    for name, (x1, y1, x2, y2) in objects:
        pixels[y1:y2, x1:x2] = COLOURS[name]
    return Image.fromarray(pixels)


def voc_xml(objects, size=(208, 120), difficult='<difficult>0</difficult>'):
    items = ''.join(
        f'<object><name>{name}</name>{difficult}<bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>'
        f'<xmax>{x2 + 1}</xmax><ymax>{y2 + 1}</ymax></bndbox></object>'
        for name, (x1, y1, x2, y2) in objects
    )
    sides = f'<width>{size[0]}</width><height>{size[1]}</height>'
    return f'<annotation><size>{sides}</size>{items}</annotation>'


def voc_folders(root):
    for name in ('JPEGImages', 'Annotations', 'ImageSets/Main'):
        (root / name).mkdir(parents=True, exist_ok=True)
    return root / 'JPEGImages', root / 'Annotations', root / 'ImageSets/Main'


def write_shapes(root):
    images, annotations, lists = voc_folders(root)
    rng = np.random.default_rng(0)
    for number in range(47):
        objects = []
        for left in (4, 108)[: number % 3]:
            x, y, side = left + rng.integers(16), 4 + rng.integers(30), rng.choice([14, 60, 76])
            objects.append((rng.choice(list(COLOURS)), (x, y, x + side, y + side)))
        picture(objects, seed=number).save(images / f'{number}.png')
        (annotations / f'{number}.xml').write_text(voc_xml(objects))
    (lists / 'train.txt').write_text('\n'.join(map(str, range(40))))
    (lists / 'test.txt').write_text('\n'.join(map(str, range(40, 47))))
    return root


def write_shapes_config(path, data):
    path.write_text(f"""
_base_ = {str(CONFIGS / '_base_/perfect_voc.py')!r}
from mmpatchcert import guard

voc = dict(type='VOCDataset', data_root={str(data)!r}, data_prefix=dict(sub_data_root=''))
_base_.test_dataloader.dataset.update(voc, ann_file='ImageSets/Main/test.txt')
_base_.train_dataloader.dataset = dict(voc, ann_file='ImageSets/Main/train.txt')
guard(
    _base_,
    classes=['red', 'blue'],
    backbone=dict(type='mmpatchcert.BagNet', receptive_field=17, width=4, depths=(1, 1, 1, 1)),
    rule=dict(window=2, eps=1.5, min_points=5, zone=12),
)
objectness_recipe = dict(steps=90, batch_size=2, lr=0.02)
""")
    return path


def write_colours(root):
    import timm

    rng = np.random.default_rng(0)
    for split, count in (('train', 8), ('test', 3)):
        for name, colour in COLOURS.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = np.clip(rng.normal(colour, 25, (40, 40, 3)), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / split / name / f'{number}.png')
    torch.manual_seed(0)
    sizes = dict(img_size=64, patch_size=8, embed_dim=24, depth=2, num_heads=2, num_classes=2)
    torch.save(timm.create_model('vit_tiny_patch16_224', **sizes).state_dict(), root / 'vit.pth')
    (root / 'plain.py').write_text(f"""
_base_ = {str(CONFIGS / '_base_/vit_cifar10.py')!r}
model = dict(model_name='vit_tiny_patch16_224', **{sizes})
for loader in (_base_.train_dataloader, _base_.test_dataloader):
    loader.update(num_workers=0, batch_size=4)
    loader.dataset.data_root = {str(root)!r}
    loader.dataset.pipeline[1].scale = 64
del loader
train_cfg = dict(max_epochs=4)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
""")
    (root / 'censored.py').write_text(f"""
_base_ = './plain.py'
from mmpatchcert import guard
guard(_base_, patch=8, checkpoint={str(root / 'vit.pth')!r})
""")
    return root / 'censored.py'
