"""The share of this machine's matrix-product rate that the network passes reach."""

import functools
import statistics
import time
import warnings
from collections.abc import Callable, Sequence

import torch
from timing import heading

from mmpatchcert import Inferencer
from mmpatchcert.nn.precision import DTYPES, FrozenLinear, resolve_precision, stated_precision

SHAPES = {  # rows, inputs, outputs
    'cpu': [(1536, 384, 1536), (1536, 768, 3072), (2048, 2048, 2048)],
    'cuda': [(32768, 384, 1536), (32768, 768, 3072), (8192, 8192, 8192)],
}
SECONDS, ROUNDS = 0.6, 3

Pass = tuple[Callable[[], object], float]  # and its floating-point operations


def _rate(work: Pass, device: torch.device) -> float:
    """Sustained for ``SECONDS``, since a processor's clock is higher in a short burst."""
    work[0]()
    start, times = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        work[0]()
        times += 1
        if device.type == 'cuda':
            torch.cuda.synchronize()
    return times * work[1] / (time.perf_counter() - start)


def product_rate(precision: str, device: torch.device) -> float:
    """The best of three shapes, through torch's product and through ours."""
    rates = []
    for rows, inputs, outputs in SHAPES[device.type]:
        layer, dtype = torch.nn.Linear(inputs, outputs, False, device), DTYPES[precision]
        x = torch.randn(rows, inputs, device=device).to(dtype)
        for product in (FrozenLinear(layer, dtype), layer.to(dtype)):
            work = functools.partial(product, x), 2.0 * rows * inputs * outputs
            rates.append(_rate(work, device))
    return max(rates)


def _operations(vit: torch.nn.Module, lengths: Sequence[int], shortened: bool = False) -> float:
    """Of the products in a ViT's blocks. If ``shortened``, those that masked inference skips are not
    counted: the first projection, and all of the last block but its projection."""
    width, depth = vit.embed_dim, len(vit.blocks) - shortened
    return sum(depth * length * (24 * width**2 + 4 * length * width) for length in lengths)


def masked(config: str, precision: str) -> Pass:
    model = Inferencer(config, precision=precision).model
    image = torch.randn(1, 3, 224, 224, device=model.data_preprocessor.device)
    masks = model.masks(image, (32, 32))
    chunks = torch.arange(len(masks)).split(model.masker.chunk(image, masks))[:3]
    lengths = model.masker.vit.visible(masks.cells(torch.cat(chunks))).sum(1).tolist()

    def run() -> None:
        logits = model.masker.logits(image, masks)
        for chunk in chunks:
            logits(precision, chunk)

    return run, _operations(model.base.model, lengths, shortened=True)


def tiled(preset: str, precision: str) -> Pass:
    model = Inferencer('detectorguard_perfect_voc', objectness=preset, precision=precision).model
    backbone, device = model.predictor.backbone, model.predictor.device
    image, trunk = torch.randn(1, 3, 308, 420, device=device), backbone.trunk(device)
    lengths = trunk.layout(backbone.tilings, 22, 30).lengths.tolist()
    return functools.partial(backbone, image), _operations(trunk.vit, lengths)


PASSES = {
    'Masked ViT-S': functools.partial(masked, 'patchcensor_vit-small_in1k'),
    'Masked ViT-B': functools.partial(masked, 'patchcensor_vit-base_in1k'),
    'Tiled ViT': functools.partial(tiled, 'default'),
}


@torch.no_grad()
def report() -> None:
    device = torch.device('cuda' if torch.cuda.is_available() else 'cpu')
    precisions = list(dict.fromkeys([resolve_precision('auto', device), 'float32']))
    heading('GFLOP/s', 'Matrix product', *PASSES)
    for precision in precisions:
        passes, best = [make(precision) for make in PASSES.values()], []
        rates: list[list[float]] = []
        with stated_precision(device):
            for _ in range(ROUNDS):
                best.append(product_rate(precision, device))
                rates.append([_rate(work, device) for work in passes])
        rate = statistics.median(best)
        shares = (f'{r / 1e9:.0f} ({r / rate:.0%})' for r in map(statistics.median, zip(*rates)))
        print(f'| {precision} | {rate / 1e9:.0f} | {" | ".join(shares)} |', flush=True)


if __name__ == '__main__':
    warnings.simplefilter('ignore')
    report()
