"""What the benchmarks share."""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any


def parser_with_peer(description: str | None, repository: str) -> argparse.ArgumentParser:
    warnings.simplefilter('ignore')
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--peer', required=True, type=_importable, help=f'a clone of {repository}')
    parser.add_argument('--images', required=True, type=Path, help='a folder to draw images from')
    parser.add_argument('--count', type=int, default=10, help='how many to draw')
    return parser


def _importable(folder: str) -> str:
    sys.path.insert(0, folder)
    return folder


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def median_time(function: Callable[..., Any], *arguments: Any) -> float:
    return statistics.median(timed(function, *arguments)[0] for _ in range(5))


def heading(*columns: str) -> None:
    print(f'\n| {" | ".join(columns)} |\n|{"---|" * len(columns)}')
