"""A folder with small stand-ins for all that the manual's examples name."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import torch
from mmengine.registry import MODELS, init_default_scope
from PIL import Image

from mmpatchcert.engine.config_files import read_config
from tests import toys

SLIVER = 416, 42  # which costs a tenth of a photograph
FASTER_RCNN = 'mmdet::pascal_voc/faster-rcnn_r50_fpn_1x_voc0712.py'
PREAMBLE = "_base_ = './detector.py'\nfrom mmpatchcert import guard\n"
CAT = Path(skimage.data.data_dir, 'chelsea.png')


def write_voc(root, names, lists):
    images, annotations, folder = toys.voc_folders(root)
    start = 0
    for name, count in lists.items():
        for number in range(start, start + count):
            box = 5 * number % 200, 2, 5 * number % 200 + 150, 40
            toys.picture([('red', box)], SLIVER, number).save(images / f'{number}.jpg')
            xml = toys.voc_xml([(names[number % len(names)], box)], SLIVER)
            (annotations / f'{number}.xml').write_text(xml)
        (folder / f'{name}.txt').write_text('\n'.join(map(str, range(start, start + count))))
        start += count
    return images


def write_weights(config, path):
    loaded = read_config(config)
    init_default_scope(loaded.default_scope)
    torch.manual_seed(0)
    torch.save({'state_dict': MODELS.build(loaded.model).state_dict()}, path)


def write_classes(root, splits, names):
    for split in splits:
        for name in names:
            (root / split / name).mkdir(parents=True)
            Image.open(CAT).resize((32, 32)).save(root / split / name / '0.png')


def write_stand_ins(root):
    lists = dict(train=24, calibration=10, test=2, evaluation=1)
    images = write_voc(root / 'data/VOCdevkit/VOC2007', ['cat', 'dog'], lists)
    shutil.copy(CAT, images)
    xml = toys.voc_xml([('cat', (0, 0, 451, 300))], (451, 300))
    (images.parent / f'Annotations/{CAT.stem}.xml').write_text(xml)
    (images.parent / 'ImageSets/Main/cat.txt').write_text(CAT.stem)
    write_voc(root / 'warehouse', ['forklift', 'pallet'], dict(train=24, test=2))
    for folder in ('clean', 'photos', 'unlabelled', 'data/imagenet/val', 'data/imagenet/meta'):
        (root / folder).mkdir(parents=True)
    for number in range(2):
        shutil.copy(images / f'{number}.jpg', root / 'photos')
    for number in range(99):
        toys.picture([], SLIVER, number).save(root / f'clean/{number}.png')
    for number in range(20):
        Image.open(CAT).crop((0, 70 + number, 451, 200)).save(root / f'unlabelled/{number}.jpg')
    video = cv2.VideoWriter(str(root / 'clip.mp4'), cv2.VideoWriter.fourcc(*'mp4v'), 5, SLIVER)
    video.write(np.zeros((*SLIVER[::-1], 3), np.uint8))
    video.release()
    shutil.copy(CAT, root / 'data/imagenet/val')
    (root / 'data/imagenet/meta/val.txt').write_text(f'{CAT.name} 285')
    write_classes(root / 'data/cifar10', ['train', 'test'], list('abcdefghij'))

    (root / 'detector.py').write_text(f"""
_base_ = {FASTER_RCNN!r}
model = dict(
    backbone=dict(depth=18, base_channels=8, stem_channels=8, init_cfg=None),
    neck=dict(in_channels=[8, 16, 32, 64]),
    roi_head=dict(bbox_head=dict(fc_out_channels=8)),
    test_cfg=dict(rpn=dict(max_per_img=5)),
)
_base_.test_dataloader.dataset.pipeline[1].scale = (128, 128)
_base_.train_dataloader.dataset = dict(
    _base_.test_dataloader.dataset, ann_file='VOC2007/ImageSets/Main/train.txt'
)
""")
    (root / 'crops.py').write_text(f"""
_base_ = {str(toys.CONFIGS / '_base_/vit_cifar10.py')!r}
model = dict(model_name='test_resnet', num_classes=3)
""")
    for name in ('detector', 'crops'):
        write_weights(root / f'{name}.py', root / f'{name}.pth')
    shutil.copy(root / 'detector.py', root / 'plain.py')
    shutil.copy(root / 'detector.pth', root / 'model.pth')
    (root / 'guarded.py').write_text(f'{PREAMBLE}guard(_base_)')
