# Give it the checkpoint that benchmarks/small_detector.py trains.
_base_ = './_base_/faster-rcnn-small_voc.py'
from mmpatchcert import guard

guard(_base_)
