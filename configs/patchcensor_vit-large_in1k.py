_base_ = './_base_/vit_in1k.py'
from mmpatchcert import guard

_base_.model.model_name = 'vit_large_patch16_224'
guard(_base_, checkpoint='hf://timm/vit_large_patch16_224.augreg_in21k_ft_in1k')
