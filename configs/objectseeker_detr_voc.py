_base_ = './_base_/detr_voc.py'
from mmpatchcert import guard

guard(
    _base_,
    defense='objectseeker',
    checkpoint='hf://facebook/detr-resnet-50',
    masked_thr=0.9777,  # from "mmpatchcert calibrate" on VOC
)
