# A Faster R-CNN on frozen DINOv2 features, which benchmarks/small_detector.py trains on a CPU.
_base_ = 'mmdet::pascal_voc/faster-rcnn_r50_fpn_1x_voc0712.py'

model = dict(
    data_preprocessor=dict(pad_size_divisor=14),
    backbone=dict(
        _delete_=True,
        type='mmpretrain.TIMMBackbone',
        model_name='vit_small_patch14_dinov2.lvd142m',
        features_only=True,
        out_indices=(11,),
        dynamic_img_size=True,
    ),
    neck=dict(
        _delete_=True,
        type='ChannelMapper',
        in_channels=[384],
        out_channels=128,
        kernel_size=1,
        norm_cfg=dict(type='GN', num_groups=8),
    ),
    rpn_head=dict(
        in_channels=128,
        feat_channels=128,
        anchor_generator=dict(scales=[3, 6, 11, 19], strides=[14]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(output_size=5, sampling_ratio=2), out_channels=128, featmap_strides=[14]
        ),
        bbox_head=dict(
            in_channels=128, roi_feat_size=5, fc_out_channels=512, reg_class_agnostic=True
        ),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=600, max_per_img=200), rcnn=dict(sampler=dict(num=96))
    ),
    test_cfg=dict(rpn=dict(max_per_img=150)),
)

load = dict(type='LoadImageFromFile')
resize = dict(type='Resize', scale=(392, 280), keep_ratio=True)
annotate, pack = dict(type='LoadAnnotations', with_bbox=True), dict(type='PackDetInputs')
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(
        _delete_=True,
        type='VOCDataset',
        data_root='data/VOCdevkit/',
        data_prefix=dict(sub_data_root='VOC2007/'),
        ann_file='VOC2007/ImageSets/Main/train.txt',
        pipeline=[load, annotate, resize, dict(type='RandomFlip', prob=0.5), pack],
    ),
)
test_dataloader = dict(dataset=dict(pipeline=[load, resize, annotate, pack]))
test_evaluator = dict(eval_mode='area')
val_dataloader = val_evaluator = val_cfg = None

train_cfg = dict(max_epochs=1)
optim_wrapper = dict(optimizer=dict(_delete_=True, type='AdamW', lr=1e-3, weight_decay=0.05))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.05, by_epoch=False, end=30),
    dict(type='CosineAnnealingLR', convert_to_iter_based=True),
]
randomness = dict(seed=0)
