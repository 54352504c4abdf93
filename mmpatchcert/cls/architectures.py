"""The classifiers whose tokens may be dropped. Each is known by its exact class, because subclasses
such as EVA02 and BEiT place a token by its index, which dropping would change."""

from __future__ import annotations

from typing import Any

from mmpretrain.models import (
    DeiT3,
    DistilledVisionTransformer,
    GlobalAveragePooling,
    ImageClassifier,
    TimmClassifier,
    VisionTransformer,
)
from timm.layers import PatchEmbed
from timm.models import deit, vision_transformer
from torch import Tensor, nn

from mmpatchcert.nn.encoder import BlockParts
from mmpatchcert.nn.masked_vit import ViTParts

_PASSIVE = nn.Identity, nn.Dropout


def _only(module: nn.Module, kind: str, *layers: str) -> bool:
    """Whether a module is of the named class, and has no layer that acts but these."""
    acting = {name for name, child in module.named_children() if not isinstance(child, _PASSIVE)}
    return type(module).__name__ == kind and acting <= set(layers)


def _from_timm(vit: Any) -> ViTParts | None:
    known = type(vit) in (vision_transformer.VisionTransformer, deit.VisionTransformerDistilled)
    if not known or type(vit.patch_embed) is not PatchEmbed:
        return None
    plain = all(
        type(block) is vision_transformer.Block
        and _only(block.attn, 'Attention', 'qkv', 'proj')
        and _only(block.mlp, 'Mlp', 'fc1', 'act', 'fc2')
        for block in vit.blocks
    )
    return ViTParts(
        network=vit,
        stem=vit.patch_embed.proj,
        centred=False,
        blocks=vit.blocks,
        parts=[BlockParts.from_timm(block) for block in vit.blocks] if plain else None,
        head=lambda tokens: vit.forward_head(vit.norm(tokens)),
        extra=vit.num_prefix_tokens,
        pooled=vit.global_pool != 'token',
    )


def _layer_parts(layer: Any, deit3: bool) -> BlockParts:
    attn, ffn = layer.attn, layer.ffn
    scale1, scale2 = (getattr(scale, 'weight', None) for scale in (attn.gamma1, ffn.gamma2))
    norm2 = layer.ln1 if deit3 else layer.ln2  # as MMPretrain's DeiT3 does
    return BlockParts(
        layer.ln1, attn.qkv, attn.proj, scale1,
        norm2, ffn.layers[0][0], ffn.layers[0][1], ffn.layers[1], scale2, attn.num_heads,
    )  # fmt: skip


def _from_mmpretrain(classifier: Any) -> ViTParts | None:
    vit, neck = classifier.backbone, getattr(classifier, 'neck', None)
    if type(vit) not in (VisionTransformer, DistilledVisionTransformer, DeiT3):
        return None
    averaged = vit.out_type == 'featmap' and type(neck) is GlobalAveragePooling
    pools = averaged or vit.out_type in ('cls_token', 'avg_featmap')
    if not pools or list(vit.out_indices) != [len(vit.layers) - 1]:
        return None

    def head(tokens: Tensor) -> Tensor:
        tokens = vit.ln1(tokens) if vit.final_norm else tokens
        features = (vit._format_output(tokens, (tokens.shape[1] - vit.num_extra_tokens, 1)),)
        return classifier.head(features if neck is None else neck(features))

    plain = all(
        type(layer.ffn).__name__ in ('FFN', 'DeiT3FFN')
        and layer.ffn.num_fcs == 2
        and not layer.attn.v_shortcut
        for layer in vit.layers
    )
    padding = vit.patch_embed.adaptive_padding
    return ViTParts(
        network=vit,
        stem=vit.patch_embed.projection,
        centred=padding is not None and padding.padding == 'same',
        blocks=vit.layers,
        parts=[_layer_parts(layer, type(vit) is DeiT3) for layer in vit.layers] if plain else None,
        head=head,
        extra=vit.num_extra_tokens,
        pooled=vit.out_type != 'cls_token',
    )


def vit_parts(classifier: nn.Module) -> ViTParts | None:
    """``None`` for a classifier that needs its pixels erased instead."""
    if type(classifier) is TimmClassifier:
        return _from_timm(classifier.model)
    return _from_mmpretrain(classifier) if type(classifier) is ImageClassifier else None
