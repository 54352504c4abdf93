import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from mmpatchcert import Inferencer, InputError
from mmpatchcert.nn.lanes import in_lanes, lanes_for
from mmpatchcert.nn.tiled_vit import TiledViT


def test_lanes_share_the_threads_and_leave_the_callers_alone(threads):
    threads(4)
    assert in_lanes(lambda n: (n, torch.get_num_threads()), range(3), 2) == [(0, 2), (1, 2), (2, 2)]
    assert (
        torch.get_num_threads() == ThreadPoolExecutor().submit(torch.get_num_threads).result() == 4
    )


def test_no_piece_outlives_an_error(threads):
    threads(2)
    ended = []

    def work(number):
        time.sleep(0.1 / (number - 1) ** 2)
        ended.append(number)

    with pytest.raises(ZeroDivisionError):
        in_lanes(work, range(20), 2)
    count = len(ended)
    time.sleep(0.2)
    assert 0 in ended and len(ended) == count


def test_gradients_and_other_threads_take_no_lanes(threads):
    threads(2)
    assert lanes_for(torch.zeros(1)) == 1
    with torch.no_grad():
        assert lanes_for(torch.zeros(1)) == 2
    assert ThreadPoolExecutor().submit(torch.no_grad()(lanes_for), torch.zeros(1)).result() == 1


def tiled():
    backbone, image = TiledViT(precision='float32'), torch.randn(1, 3, 98, 126)
    return lambda: backbone(image)


def masked():
    model = Inferencer('patchcensor_vit-tiny_in1k', device='cpu').model
    model.prepare()
    image = torch.randn(1, 3, 224, 224)
    masks = model.masks(image, (32, 32))
    return lambda: model.masker.logits(image, masks)('float32', torch.tensor([70, 0, 143, 5, 9]))


@pytest.mark.parametrize('mode', [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize('network', [tiled, masked])
def test_two_lanes_give_what_one_does(threads, network, mode):
    run, results = network(), []
    for count in (1, 2):
        threads(count)
        with mode():
            results.append(run())
    assert torch.allclose(*results, 0, 1e-3) and results[0].std() > 0.1


@pytest.mark.parametrize('mode', ['drop', 'erase'])
@torch.no_grad()
def test_lanes_do_not_hide_a_head_that_mixes_its_batch(threads, mode):
    threads(2)
    model = Inferencer('patchcensor_vit-tiny_in1k', device='cpu', mode=mode).model
    model.base.model.head.register_forward_hook(lambda _, __, x: x - x.mean(0) / 2)
    image = torch.zeros(1, 3, 224, 224)
    with pytest.raises(InputError, match='gives NaN'):
        model.ladder(image, model.masks(image, (32, 32)))
