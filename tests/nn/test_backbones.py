from functools import partial

import pytest
import timm
import torch
from torch import nn

from mmpatchcert import InputError
from mmpatchcert.nn.attention import Sequences
from mmpatchcert.nn.bagnet import BagNet
from mmpatchcert.nn.tiled_network import TiledNetwork
from mmpatchcert.nn.tiled_vit import TiledViT
from mmpatchcert.nn.views import check_locality

CPU = torch.device('cpu')
TILINGS = (3, 3, 0, 0), (3, 2, 1, 1), (2, 0, 1, 0)


def small_bagnet(field=33):
    return BagNet(field, width=2, depths=(1, 2, 1, 1)).eval()


def small_tiled(precision='float32', tilings=TILINGS):
    return TiledViT('test_vit', tilings, precision, pretrained=False).eval()


@pytest.mark.parametrize(
    'build',
    [lambda: small_bagnet(9), lambda: small_bagnet(17), small_bagnet, small_tiled,
     lambda: small_tiled('bfloat16')],
)  # fmt: skip
@pytest.mark.parametrize('size', [(75, 91), (5, 64)])
@torch.no_grad()
def test_a_pixel_reaches_exactly_the_declared_cells(build, size):
    backbone = build()
    geometry = backbone.geometry(*size)
    for _ in range(12):
        y, x = (torch.randint(side, (1,)) for side in size)
        image = torch.randn(1, 3, *size)
        image[..., y, x] = torch.nan
        rows, cols = geometry.rows.corrupted(y, y + 1)[0], geometry.cols.corrupted(x, x + 1)[0]
        reached, declared = backbone(image)[0].isnan().any(-1), rows[:, :, None] & cols[:, None]
        dropped = isinstance(backbone, TiledViT) and not reached.any()  # beyond the last token
        assert dropped or torch.equal(reached, declared)


class Swallow(nn.Module):
    def forward(self, x):
        return torch.where(x > 0, x, 0)


class SqueezeExcite(nn.Module):
    def forward(self, x):
        return x + 0 * x.mean((2, 3), keepdim=True)


@pytest.mark.parametrize(
    'layer',
    [nn.BatchNorm2d(2).train(), nn.BatchNorm2d(2, track_running_stats=False).eval(),
     nn.GroupNorm(1, 2), nn.InstanceNorm2d(2), SqueezeExcite(), nn.Sequential(Swallow(), nn.GroupNorm(1, 2))],
)  # fmt: skip
def test_layers_that_spread_a_patch_are_refused(layer):
    backbone = small_bagnet()
    check_locality(backbone, (90, 100), CPU)
    backbone.bn1 = layer
    with pytest.raises(InputError, match='not local'):
        check_locality(backbone, (90, 100), CPU)


@torch.no_grad()
def test_one_tile_is_the_timm_model_itself():
    image = torch.randn(1, 3, 160, 160)
    torch.manual_seed(0)
    tokens = timm.create_model('test_vit', num_classes=0).eval().forward_features(image)[0]
    cells = small_tiled(tilings=[(0, 0, 0, 0)])(image)[0, 0].flatten(0, 1)
    torch.testing.assert_close(cells, tokens[1:], atol=1e-4, rtol=0)


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16])
@pytest.mark.parametrize('loudness', [0.125, 2])  # the louder scores overflow an exponential
def test_attention_is_that_of_each_sequence_alone(dtype, loudness):
    lengths = [2, 2, 5, 3, 9, 20, 37, 37]
    # Small whole numbers make every score exact in bfloat16.
    qkv = (loudness * torch.randint(-5, 6, (sum(lengths), 3 * 16))).to(dtype)
    sequences = Sequences(torch.tensor(lengths), 2, qkv.device)
    alone = [
        torch.nn.functional.scaled_dot_product_attention(
            *part.float().view(len(part), 3, 2, 8).permute(1, 2, 0, 3), scale=1
        )
        for part in qkv.split(lengths)
    ]
    mixed = sequences.attend(qkv)
    error = (mixed - torch.cat(alone, 1).transpose(0, 1).flatten(1)).abs()
    assert error.max() < loudness * (1e-4 if dtype == torch.float32 else 0.1)
    qkv[4:9] = torch.nan
    spoilt = sequences.attend(qkv)
    assert spoilt[4:9].isnan().all()
    assert torch.equal(spoilt[:4], mixed[:4]) and torch.equal(spoilt[9:], mixed[9:])


@pytest.mark.parametrize('tile', [56, 70, 112])
def test_the_probe_grows_until_it_can_see_a_leak_between_large_tiles(tile):
    check_locality(TiledNetwork('test_resnet', tile, 32).eval(), (126, 140), CPU)
    leaky = partial(torch.nn.BatchNorm2d, track_running_stats=False)
    with pytest.raises(InputError, match='not local'):
        check_locality(
            TiledNetwork('test_resnet', tile, 64, norm_layer=leaky).eval(), (126, 140), CPU
        )
