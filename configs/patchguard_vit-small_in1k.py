# ViT-S on each of 16 tiles, with no training.
_base_ = './_base_/vit_in1k.py'
from mmpatchcert import guard

_base_.model = dict(
    type='mmpatchcert.LocalClassifier',
    backbone=dict(
        type='mmpatchcert.TiledNetwork', model='vit_small_patch16_224', dynamic_img_size=True
    ),
    num_classes=1000,
)
guard(
    _base_,
    defense='patchguard',
    checkpoint='hf://timm/vit_small_patch16_224.augreg_in21k_ft_in1k',
    floor=8,
)
