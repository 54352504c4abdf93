_base_ = './detectorguard_faster-rcnn_voc.py'
from mmpatchcert import guard

guard(_base_, objectness='bagnet')
