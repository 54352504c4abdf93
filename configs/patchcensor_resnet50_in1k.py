# MR+ of the PatchCensor paper: the same masks, erased, on a CNN.
_base_ = './_base_/vit_in1k.py'
from mmpatchcert import guard

_base_.model.model_name = 'resnet50'
_base_.data_preprocessor.update(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])
guard(_base_, checkpoint='hf://timm/resnet50.a1_in1k')
