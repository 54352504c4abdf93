"""Independent pieces of a network's work, side by side on a CPU.

Threads that share each small operation wait for one another after it, the longer the busier the host.
Two lanes, each with half of the threads and pieces of its own, wait only at the end. That gains
5 to 20% on two cores."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import cache
from threading import Barrier, current_thread, main_thread
from typing import TypeVar

import torch
from torch import Tensor

from mmpatchcert.shims.openmp import start_every_thread

Piece = TypeVar('Piece')
Result = TypeVar('Result')


def lanes_for(x: Tensor) -> int:
    """How many lanes the work on ``x`` takes. A program's own threads get none: they would queue
    for them, and may outlive them."""
    main = current_thread() is main_thread() and main_thread().is_alive()
    even = torch.get_num_threads() % 2 == 0
    return 2 if main and even and x.is_cpu and not torch.is_grad_enabled() else 1


@cache
def _pool(lanes: int, threads: int, process: int) -> ThreadPoolExecutor:
    """One for each ``process``, since a forked one has none of its parent's threads."""
    pool, all_started = ThreadPoolExecutor(lanes), Barrier(lanes)

    def start(_: int) -> None:
        torch.get_num_threads()  # a thread's first call resets its count
        torch.set_num_threads(threads // lanes)
        all_started.wait()
        start_every_thread()

    list(pool.map(start, range(lanes)))
    torch.set_num_threads(threads)  # the last count that was set is the one for new threads
    return pool


def in_lanes(work: Callable[[Piece], Result], pieces: Iterable[Piece], lanes: int) -> list[Result]:
    if lanes == 1:
        return list(map(work, pieces))
    inference = torch.is_inference_mode_enabled()

    def run(piece: Piece) -> Result:
        with torch.inference_mode(inference), torch.no_grad():
            return work(piece)

    pool = _pool(lanes, torch.get_num_threads(), os.getpid())
    futures = [pool.submit(run, piece) for piece in pieces]
    try:
        wait(futures, return_when=FIRST_EXCEPTION)
    finally:  # no piece outlives an error
        wait([future for future in futures if not future.cancel()])
    return [future.result() for future in futures]
