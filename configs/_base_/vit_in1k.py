_base_ = './vit_224.py'

imagenet = dict(type='ImageNet', data_root='data/imagenet')
train_dataloader = dict(dataset=dict(imagenet, split='train'))
test_dataloader = dict(
    dataset=dict(
        imagenet,
        split='val',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(
                type='mmpatchcert.ResizeEdge',
                scale=248,
                keep_from=224,
                interpolation='bicubic',
                backend='pillow',
            ),
            dict(type='CenterCrop', crop_size=224),
            dict(type='PackInputs'),
        ],
    )
)
test_evaluator = dict(topk=(1, 5))
