# With its other tokens dropped, a ViT classifies bands passably without training on them.
_base_ = './patchcensor_vit-small_in1k.py'
from mmpatchcert import guard

guard(_base_, defense='smoothing')
