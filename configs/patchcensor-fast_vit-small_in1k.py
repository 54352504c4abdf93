# Fewer, larger masks, which still cover every placement.
_base_ = './patchcensor_vit-small_in1k.py'
from mmpatchcert import guard

guard(_base_, masks_per_axis=4)
