_base_ = './patchcensor_vit-base_in1k.py'
from mmpatchcert import guard

guard(_base_, defense='patchcleanser')
