_base_ = './_base_/perfect_voc.py'
from mmpatchcert import guard

guard(_base_)
