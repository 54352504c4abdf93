"""Write suite.py's 4K frame, and ViT-S with its position embedding enlarged for 384 px."""

import sys
from pathlib import Path

import timm
from PIL import Image
from safetensors.torch import save_file

from mmpatchcert.engine.config_files import read_config

if __name__ == '__main__':
    folder, photo = map(Path, sys.argv[1:])
    Image.open(photo).resize((3840, 2160)).save(folder / '4k.jpg')
    config = read_config('patchcensor_vit-small_in1k')
    vit = timm.create_model(config.model.checkpoint.rpartition('/')[2], True, img_size=384)
    save_file(vit.state_dict(), folder / 'vit384.safetensors')
    config.model.checkpoint = str(folder / 'vit384.safetensors')
    config.model.classifier.img_size = 384
    _, resize, crop, _ = config.test_dataloader.dataset.pipeline
    resize.scale = resize.keep_from = crop.crop_size = 384
    config.dump(folder / 'vit384.py')
