_base_ = './patchcensor_vit-small_in1k.py'
from mmpatchcert import guard

guard(_base_, defense='patchcleanser')
