"""Train the leaderboard's small Faster R-CNN on VOC2007 train, which lies in data/VOCdevkit."""

import argparse
from pathlib import Path

import torch
from mmengine.runner import Runner

from mmpatchcert.engine.config_files import read_config
from mmpatchcert.nn.precision import computing_in, resolve_precision

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--work-dir', required=True, help='where epoch_1.pth is written')
    config = read_config(str(Path(__file__).parents[1] / 'configs/_base_/faster-rcnn-small_voc.py'))
    config.merge_from_dict(
        {'work_dir': parser.parse_args().work_dir, 'model.backbone.pretrained': True}
    )
    runner = Runner.from_cfg(config)
    backbone = runner.model.backbone.requires_grad_(False)
    forward = backbone.forward

    def rounded(images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with computing_in(resolve_precision('auto', images.device), images.device):
            return tuple(features.float() for features in forward(images))

    backbone.forward = rounded
    runner.train()
