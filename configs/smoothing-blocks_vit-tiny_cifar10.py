_base_ = './smoothing_vit-tiny_cifar10.py'
from mmpatchcert import guard

guard(_base_, shape='block')
