_base_ = './detectorguard_detr_voc.py'
from mmpatchcert import guard

guard(_base_, objectness='bagnet')
