# Small enough to fine-tune and certify on a CPU.
_base_ = './patchcensor_vit-base_cifar10.py'
from mmpatchcert import guard

_base_.model.classifier.model_name = 'vit_tiny_patch16_224'
guard(_base_, masks_per_axis=4, finetune_from='hf://timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k')

train_cfg = dict(max_epochs=2)
optim_wrapper = dict(optimizer=dict(lr=2e-4))
