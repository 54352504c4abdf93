# CIFAR-10 as class folders: data/cifar10/{train,test}/CLASS/IMAGE.
_base_ = './vit_224.py'

model = dict(num_classes=10)
cifar10 = dict(type='CustomDataset', data_root='data/cifar10')
train_dataloader = dict(dataset=dict(cifar10, data_prefix='train'))
test_dataloader = dict(dataset=dict(cifar10, data_prefix='test'))
