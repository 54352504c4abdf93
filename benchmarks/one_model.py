"""One case of suite.py, in a process of its own so that its peak memory can be read."""

import json
import sys
import warnings

import torch
from timing import timed

from mmpatchcert import Inferencer
from mmpatchcert.engine.images import read_image


@torch.no_grad()
def main(config: str, images: list[str], settings: dict, undefended: bool = False) -> None:
    inferencer = Inferencer(config, **settings)

    def plain(path: str) -> None:
        batch = inferencer.images.pack(path)
        batch['data_samples'][0].pop('source', None)
        inferencer.model.base.test_step(batch)

    if undefended:
        for path in images:
            plain(path)
        return
    plain(images[0])
    if inferencer.model.defense != 'objectseeker':  # where the first call costs no more than others
        inferencer(read_image(images[0]) * 0)
    seconds = [sum(timed(run, path)[0] for path in images) for run in (inferencer, plain)]
    print(json.dumps([total / len(images) for total in seconds]))


if __name__ == '__main__':
    warnings.simplefilter('ignore')
    main(**json.loads(sys.argv[1]))
