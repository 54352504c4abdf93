# A linear layer on frozen DINOv2 tiles of 42 px, in two views.
_base_ = './_base_/vit_cifar10.py'
from mmpatchcert import guard

_base_.model = dict(
    type='mmpatchcert.LocalClassifier',
    backbone=dict(type='mmpatchcert.TiledViT', tilings=[(3, 3, 0, 0), (3, 3, 1, 1)]),
    num_classes=10,
)
guard(_base_, defense='patchguard', patch=35)

data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])
train_dataloader = dict(batch_size=8)
train_cfg = dict(max_epochs=2)
optim_wrapper = dict(optimizer=dict(lr=2e-2))
