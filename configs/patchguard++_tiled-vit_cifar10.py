# It takes the same trained weights as PatchGuard.
_base_ = './patchguard_tiled-vit_cifar10.py'
from mmpatchcert import guard

guard(_base_, defense='patchguard++')
