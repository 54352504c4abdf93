_base_ = './patchguard_vit-small_in1k.py'
from mmpatchcert import guard

guard(_base_, defense='patchguard++', confidence=0.05)
