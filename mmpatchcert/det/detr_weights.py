"""DETR's weights as huggingface.co publishes them, renamed for MMDetection."""

from __future__ import annotations

import re

import torch
from torch import Tensor

# DETR has a row for each of COCO's category ids, used or not, and a last one for "no object".
_UNUSED_IDS = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_RENAMES = (
    (r'^model\.backbone\.conv_encoder\.model\.', 'backbone.'),
    (r'^model\.input_projection\.', 'neck.convs.0.conv.'),
    (r'^model\.query_position_embeddings\.', 'query_embedding.'),
    (r'^model\.decoder\.layernorm\.', 'decoder.post_norm.'),
    (r'^model\.', ''),
    (r'\.self_attn_layer_norm\.', '.norms.0.'),
    (r'\.encoder_attn_layer_norm\.', '.norms.1.'),
    (r'^(encoder.*)\.final_layer_norm\.', r'\1.norms.1.'),
    (r'^(decoder.*)\.final_layer_norm\.', r'\1.norms.2.'),
    (r'\.self_attn\.', '.self_attn.attn.'),
    (r'\.encoder_attn\.', '.cross_attn.attn.'),
    (r'\.fc1\.', '.ffn.layers.0.0.'),
    (r'\.fc2\.', '.ffn.layers.1.'),
    (r'^class_labels_classifier\.', 'bbox_head.fc_cls.'),
    (r'^bbox_predictor\.layers\.0\.', 'bbox_head.reg_ffn.layers.0.0.'),
    (r'^bbox_predictor\.layers\.1\.', 'bbox_head.reg_ffn.layers.1.'),
    (r'^bbox_predictor\.layers\.2\.', 'bbox_head.fc_reg.'),
)


def from_hub_detr(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Any other checkpoint is returned as it is."""
    if 'model.query_position_embeddings.weight' not in weights:
        return weights
    renamed = {}
    for name, value in weights.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if name.startswith('bbox_head.fc_cls.') and len(value) == 92:
            value = value[[row for row in range(92) if row not in _UNUSED_IDS]]
        renamed[name] = value
    for name in [name for name in renamed if '.q_proj.' in name]:
        layer, part = name.split('.q_proj.')
        joined = [renamed.pop(f'{layer}.{role}_proj.{part}') for role in 'qkv']
        renamed[f'{layer}.in_proj_{part}'] = torch.cat(joined)
    return renamed
