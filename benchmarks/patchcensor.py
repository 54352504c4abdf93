"""PatchCensor's seconds per ImageNet image, beside its authors' code, for a 32 px patch."""

import random

import numpy as np
import torch
from timing import parser_with_peer, timed

from mmpatchcert import Inferencer
from mmpatchcert.engine.images import list_files


def authors(inferencer: Inferencer) -> object:
    """Their model with the same weights, in their default and faster mode, which erases pixels."""
    import timm.models.registry

    timm.models.registry.register_model = lambda function: function  # theirs is for an older timm
    from test_verified import verify_inference
    from utils import gen_mask
    from vision_transformer import VisionTransformer

    vit = inferencer.model.base.model
    model = VisionTransformer(
        embed_dim=vit.embed_dim, num_heads=vit.blocks[0].attn.num_heads
    ).eval()
    model.load_state_dict(vit.state_dict())
    masks = gen_mask(mask_size=48, with_zero_mask=True)
    image = torch.randn(1, 3, 224, 224)  # their time does not depend on the pixels
    return lambda path: verify_inference(model, image, *masks, use_attn_mask=False)


if __name__ == '__main__':
    parser = parser_with_peer(__doc__, 'YuhengHuang42/PatchCensor')
    parser.add_argument('--size', default='small', choices=['small', 'base'])
    args = parser.parse_args()
    paths = random.Random(0).sample(list_files(args.images), args.count)
    runs = {
        'default': Inferencer(f'patchcensor_vit-{args.size}_in1k'),
        'float32': Inferencer(f'patchcensor_vit-{args.size}_in1k', precision='float32'),
        'fewer masks': Inferencer(f'patchcensor-fast_vit-{args.size}_in1k'),
    }
    for inferencer in runs.values():
        inferencer(paths[0])
    with torch.no_grad():
        runs['authors'] = authors(runs['default'])
        rows = [{name: timed(run, path) for name, run in runs.items()} for path in paths]
    seconds = {name: np.mean([row[name][0] for row in rows]) for name in runs}
    for name, mean in seconds.items():
        print(f'{name}: {mean:.2f} s, {seconds["authors"] / mean:.1f}x')
    verdicts = [[row[name][1][0]['verified'] for row in rows] for name in ('default', 'float32')]
    print(
        f'{sum(verdicts[0])} of {len(rows)} verified; the same in float32: {verdicts[0] == verdicts[1]}'
    )
