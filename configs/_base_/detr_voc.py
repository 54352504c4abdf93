# DETR with its 80 COCO classes, tested on VOC. Annotations are matched to those classes by name.
_base_ = 'mmdet::detr/detr_r50_8xb2-150e_coco.py'

classes = (
    'person', 'bicycle', 'car', 'motorcycle', 'airplane', 'bus', 'train', 'truck', 'boat',
    'traffic light', 'fire hydrant', 'stop sign', 'parking meter', 'bench', 'bird', 'cat',
    'dog', 'horse', 'sheep', 'cow', 'elephant', 'bear', 'zebra', 'giraffe', 'backpack',
    'umbrella', 'handbag', 'tie', 'suitcase', 'frisbee', 'skis', 'snowboard', 'sports ball',
    'kite', 'baseball bat', 'baseball glove', 'skateboard', 'surfboard', 'tennis racket',
    'bottle', 'wine glass', 'cup', 'fork', 'knife', 'spoon', 'bowl', 'banana', 'apple',
    'sandwich', 'orange', 'broccoli', 'carrot', 'hot dog', 'pizza', 'donut', 'cake', 'chair',
    'couch', 'potted plant', 'bed', 'dining table', 'toilet', 'tv', 'laptop', 'mouse', 'remote',
    'keyboard', 'cell phone', 'microwave', 'oven', 'toaster', 'sink', 'refrigerator', 'book',
    'clock', 'vase', 'scissors', 'teddy bear', 'hair drier', 'toothbrush',
)  # fmt: skip
voc = dict(
    _delete_=True,
    type='VOCDataset',
    data_root='data/VOCdevkit/',
    data_prefix=dict(sub_data_root='VOC2007/'),
    metainfo=dict(classes=classes),
    pipeline=[
        dict(type='LoadImageFromFile'),
        dict(type='Resize', scale=(640, 416), keep_ratio=True),
        dict(type='LoadAnnotations', with_bbox=True),
        dict(
            type='PackDetInputs',
            meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'),
        ),
    ],
)
train_dataloader = dict(dataset=dict(voc, ann_file='VOC2007/ImageSets/Main/trainval.txt'))
test_dataloader = dict(
    dataset=dict(voc, ann_file='VOC2007/ImageSets/Main/test.txt', test_mode=True)
)
test_evaluator = dict(_delete_=True, type='VOCMetric', metric='mAP', eval_mode='area')
val_dataloader = val_evaluator = val_cfg = None
