"""PatchCleanser's seconds to predict and certify an ImageNet image, beside its authors' code."""

import argparse
import itertools
import random

import numpy as np
import torch
from timing import parser_with_peer, timed

from mmpatchcert.engine.config_files import read_config
from mmpatchcert.engine.images import list_files
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.guard import guard


def build(**settings) -> ImageModel:
    config = read_config('patchcleanser_vit-small_in1k')
    guard(config, **settings)
    return ImageModel(config, 'cpu')


def ours(model: ImageModel, paths: list) -> list[tuple[int, bool]]:
    outputs = map(model, paths)
    return [(int(out.pred_label), out.evidence[0](int(out.pred_label))) for out in outputs]


def authors(model: ImageModel, paths: list) -> list[tuple[int, bool]]:
    """Their masks, prediction and certificate. Their loop over the pairs is a script that needs a GPU,
    so it is restated: every pair of masks on one batch of all the images, in float32."""
    from utils import defense

    torch.Tensor.cuda = lambda tensor: tensor
    options = argparse.Namespace(mask_stride=-1, num_mask=6, pa=-1, pb=-1, patch_size=32)
    masks = defense.gen_mask_set(options, {'input_size': (3, 224, 224)})[0]
    batch = torch.cat([model.model.data_preprocessor(model.pack(path))['inputs'] for path in paths])
    tables = np.zeros((len(paths), len(masks), len(masks)), int)
    for a, b in itertools.combinations_with_replacement(range(len(masks)), 2):
        logits = model.model.base.model(torch.where(masks[a] & masks[b], batch, 0.0))
        tables[:, a, b] = tables[:, b, a] = logits.argmax(1)
    labels = [int(defense.double_masking_precomputed(table)) for table in tables]
    return [(k, bool(defense.certify_precomputed(table, k))) for k, table in zip(labels, tables)]


if __name__ == '__main__':
    args = parser_with_peer(__doc__, 'inspire-group/PatchCleanser').parse_args()
    paths = random.Random(0).sample(list_files(args.images), args.count)
    erasing, default = build(mode='erase', cell=1), build()
    erasing(paths[0]), default(paths[0])
    with torch.no_grad():
        theirs, expected = timed(authors, erasing, paths)
    print(f'authors: {theirs / len(paths):.1f} s; {expected}')
    for name, model in (("the authors' masks", erasing), ('dropped tokens', default)):
        seconds, verdicts = timed(ours, model, paths)
        print(
            f'{name}: {seconds / len(paths):.1f} s, {theirs / seconds:.1f}x; '
            f'the same labels and verdicts: {verdicts == expected}'
        )
