# The settings of the paper: robust masking.
_base_ = './_base_/bagnet33_voc.py'
from mmpatchcert import guard

guard(
    _base_,
    backbone=dict(type='mmpatchcert.BagNet', receptive_field=33),
    threshold=10,
    rule=dict(masking=True, window=14, eps=3, min_points=28),
)
