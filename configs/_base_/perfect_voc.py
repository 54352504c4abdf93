# The paper's perfect clean detector, which returns the labelled boxes.
_base_ = ['mmdet::_base_/datasets/voc0712.py', 'mmdet::_base_/default_runtime.py']

model = dict(type='mmpatchcert.PerfectDetector')
test_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs', meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape')),
        ]
    )
)
test_evaluator = dict(eval_mode='area')

# MMEngine's runner wants these beside the dataloaders, though there is no detector to train.
train_cfg, optim_wrapper, val_cfg = dict(), dict(), dict()
