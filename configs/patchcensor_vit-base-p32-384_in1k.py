_base_ = 'mmpretrain::vision_transformer/vit-base-p32_64xb64_in1k-384px.py'
from mmpatchcert import guard

guard(
    _base_,
    checkpoint='https://download.openmmlab.com/mmclassification/v0/vit/finetune/vit-base-p32_in21k-pre-3rdparty_ft-64xb64_in1k-384_20210928-9cea8599.pth',
)
