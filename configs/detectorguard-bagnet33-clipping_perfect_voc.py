# The settings that the paper's authors later published with their code: clipping.
_base_ = './_base_/bagnet33_voc.py'
from mmpatchcert import guard

guard(
    _base_,
    backbone=dict(type='mmpatchcert.BagNet', receptive_field=33),
    threshold=32,
    rule=dict(masking=False, window=8, eps=3, min_points=24),
)
