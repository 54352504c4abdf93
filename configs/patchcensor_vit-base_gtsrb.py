# GTSRB as class folders: data/gtsrb/{train,test}/CLASS/IMAGE.
_base_ = './_base_/vit_224.py'
from mmpatchcert import guard

_base_.model.num_classes = 43
_base_.train_dataloader.dataset.pipeline.pop(2)  # no flip: a mirrored sign is another sign
gtsrb = dict(type='CustomDataset', data_root='data/gtsrb')
_base_.train_dataloader.dataset.update(gtsrb, data_prefix='train')
_base_.test_dataloader.dataset.update(gtsrb, data_prefix='test')
guard(_base_, finetune_from='hf://timm/vit_base_patch16_224.augreg2_in21k_ft_in1k')
