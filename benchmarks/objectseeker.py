"""ObjectSeeker with DETR, beside a plain float32 loop over as many blanked images."""

import argparse
import json
import tempfile
from pathlib import Path

from mmpatchcert.cli.main import main

RUNS = {'blanked, float32': ['precision=float32'], 'default': ['precision=auto']}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--ann-file', required=True, help='a list of VOC images')
    parser.add_argument('--limit', default='10', help='how many of them')
    args, results = parser.parse_args(), {}
    flags = '--ann-file', args.ann_file, '--limit', args.limit
    with tempfile.TemporaryDirectory() as folder:
        for name, options in RUNS.items():
            where = '--work-dir', folder
            main(['test', 'objectseeker_detr_voc', *flags, *where, '--guard-options', *options])
            results[name] = json.loads(Path(folder, 'results.json').read_text())
    slowest = results['blanked, float32']['seconds_per_image']['defense']
    for name, result in results.items():
        seconds, counts = result['seconds_per_image'], result['counts']
        recalls = [counts[f'certified_recall_{where}'][0] for where in ('far', 'close', 'over')]
        print(
            f'{name}: {seconds["defense"]:.1f} s, {slowest / seconds["defense"]:.1f}x; certification '
            f'{seconds["certification"] / seconds["defense"]:.2%} of that; far, close and over '
            f'{recalls} of {counts["certified_recall"][1]} objects'
        )
