# The paper's patch is 5 of CIFAR-10's 32 pixels, which is 35 of the input's 224.
_base_ = './_base_/vit_cifar10.py'
from mmpatchcert import guard

guard(_base_, patch=35, finetune_from='hf://timm/vit_base_patch16_224.augreg2_in21k_ft_in1k')
