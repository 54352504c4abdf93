"""Run a defended detector or classifier on images, folders and videos."""

from __future__ import annotations

import argparse
from contextlib import closing
from pathlib import Path
from typing import Any

from mmpatchcert.cli import options

FORMAT_VERSION = 1
CHECKPOINT_SUFFIXES = '.pth', '.pt', '.ckpt', '.safetensors', '.bin', '.tar'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, checkpoint=False)
    add = parser.add_argument
    add(
        'inputs',
        nargs='+',
        metavar='INPUT',
        help='images, folders and videos, after any CHECKPOINT',
    )
    add('--no-overlays', action='store_true', help='write only predictions.jsonl')
    add('--device', help='such as cpu or cuda:1; by default a GPU if there is one')


def summary(result: dict[str, Any]) -> str:
    from mmpatchcert.report.overlays import remarks

    if 'label' in result:
        return ', '.join([result['class'] or str(result['label']), *remarks(result)])
    boxes = [
        item['class'] + ' (region certified)' * item['region_certified']
        for item in result['boxes']
        if not item['flagged']
    ]
    return 'ALERT; ' * result['alert'] + (', '.join(boxes) or 'no boxes')


def run(args: argparse.Namespace) -> None:
    from mmpatchcert.engine.frames import files_in, frames_of
    from mmpatchcert.engine.records import json_line, set_aside
    from mmpatchcert.inferencer import Inferencer
    from mmpatchcert.report.overlay_files import OverlayFiles

    first = args.inputs[0]
    if len(args.inputs) > 1 and (first.endswith(CHECKPOINT_SUFFIXES) or '://' in first):
        args.checkpoint = args.inputs.pop(0)
    config = options.load_config(args, always_guard=True, folder='predict')
    work_dir = Path(config.work_dir)
    outputs = work_dir / 'predictions.jsonl', work_dir / 'overlays'
    files = [path for source in args.inputs for path in files_in(source, skip=work_dir)]
    inferencer = Inferencer(config, device=args.device)
    work_dir.mkdir(parents=True, exist_ok=True)
    set_aside(outputs)
    overlays = OverlayFiles(outputs[1], files)
    with outputs[0].open('wb', buffering=0) as lines:
        for path in files:
            with closing(overlays):
                for frame in frames_of(path):
                    result = inferencer.predict(frame, not args.no_overlays)
                    overlay = result.pop('overlay', None)
                    lines.write(json_line({'format_version': FORMAT_VERSION, **result}))
                    place = '' if frame.number is None else f', frame {frame.number}'
                    print(f'{path}{place}: {summary(result)}')
                    if overlay is not None and frame.number is None:
                        overlays.add_image(path, overlay)
                    elif overlay is not None:
                        overlays.add_frame(path, overlay, frame.per_second)
    print('Wrote', ' and '.join(str(path) for path in outputs if path.exists()))
