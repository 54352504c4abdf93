# Bands of two tokens. They are a seventh of an image, so an epoch takes little time.
_base_ = './patchcensor_vit-tiny_cifar10.py'
from mmpatchcert import guard

guard(_base_, defense='smoothing')

train_cfg = dict(max_epochs=8)
