_base_ = './_base_/vit_in1k.py'
from mmpatchcert import guard

_base_.model.num_classes = 101
food101 = dict(type='Food101', data_root='data/food-101')
_base_.train_dataloader.dataset.update(food101, split='train')
_base_.test_dataloader.dataset.update(food101, split='test')
guard(_base_, finetune_from='hf://timm/vit_base_patch16_224.augreg2_in21k_ft_in1k')

train_cfg = dict(max_epochs=60)
