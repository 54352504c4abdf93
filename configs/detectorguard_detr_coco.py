_base_ = 'mmdet::detr/detr_r50_8xb2-150e_coco.py'
from mmpatchcert import guard

guard(_base_, checkpoint='hf://facebook/detr-resnet-50')
