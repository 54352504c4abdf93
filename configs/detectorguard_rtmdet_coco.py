_base_ = 'mmdet::rtmdet/rtmdet_s_8xb32-300e_coco.py'
from mmpatchcert import guard

guard(
    _base_,
    checkpoint='https://download.openmmlab.com/mmdetection/v3.0/rtmdet/rtmdet_s_8xb32-300e_coco/rtmdet_s_8xb32-300e_coco_20220905_161602-387a891e.pth',
)
