_base_ = './detectorguard_perfect_voc.py'
from mmpatchcert import guard

guard(_base_, objectness='bagnet')
