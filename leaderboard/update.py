"""Regenerate the model index, the metafiles and docs/leaderboard.md from the entries in this folder."""

import argparse
from collections import defaultdict
from pathlib import Path

import yaml

from mmpatchcert.engine.config_files import shipped_configs
from mmpatchcert.engine.records import read_results, write_atomically, write_json
from mmpatchcert.report import boards, leaderboard

HERE = Path(__file__).parent
TASKS = {'detection': 'Object Detection', 'classification': 'Image Classification'}
PAPERS = {
    paper['abbreviation'].lower(): paper
    for paper in yaml.safe_load((HERE.parent / 'CITATION.cff').read_bytes())['references']
}
INTRODUCTION = """\
Generated from the entries in `leaderboard/`, each named after its config. Figures are in percent, with 95%
intervals. Seconds are for one image without certification, on one or two cores of shared AMD EPYCs, so they
are rough. [Results](results.md#speed) has side-by-side timings."""


def add(work_dir: Path, config: str, dataset: str) -> None:
    """An entry is a results.json without its long breakdowns, and with the name of its data."""
    results = read_results(work_dir)
    kept = {key: value for key, value in results.items() if key not in ('by', 'curve')}
    write_json(HERE / f'{config}.json', {**kept, 'dataset': dataset})


def _model(name: str, entry: dict) -> dict:
    protocol = entry['protocol']
    shown = (key for key in boards.SHOWN[protocol['task']] if entry['metrics'][key] is not None)
    return {
        'Name': name,
        'In Collection': protocol['defense'],
        'Config': f'configs/{name}.py',
        'Metadata': {'Patch': 'x'.join(map(str, protocol['patch'])), 'Images': protocol['images']},
        'Results': [{
            'Task': TASKS[protocol['task']],
            'Dataset': entry['dataset'],
            'Metrics': {key: round(100 * entry['metrics'][key], 1) for key in shown},
        }],
    }  # fmt: skip


def generated() -> dict[str, bytes]:
    """The content of each file, by its path in the repository."""
    entries = [(path.stem, read_results(path)) for path in sorted(HERE.glob('*.json'))]
    by_defense = defaultdict(list)
    for name, entry in entries:
        by_defense[entry['protocol']['defense']].append((name, entry))
    documents = {}
    for defense, members in sorted(by_defense.items()):
        collection = {
            'Name': defense,
            'Metadata': {'Guarantee': members[0][1]['protocol']['guarantee']},
            'Paper': {'Title': PAPERS[defense]['title'], 'URL': PAPERS[defense]['url']},
            'README': 'docs/guarantees.md',
        }
        documents[f'configs/metafiles/{defense}.yml'] = {
            'Collections': [collection],
            'Models': [_model(*member) for member in members],
        }
    documents['model-index.yml'] = {'Import': list(documents)}
    files = {path: yaml.safe_dump(d, sort_keys=False).encode() for path, d in documents.items()}
    every = [*boards.measured(entries), *map(boards.reported, TASKS)]
    return {**files, 'docs/leaderboard.md': leaderboard.as_markdown(every, INTRODUCTION)}


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--add', nargs=3, metavar=('WORK_DIR', 'CONFIG', 'DATASET'))
    if new := parser.parse_args().add:
        if new[1] not in shipped_configs():
            parser.error(f'{new[1]} is not the name of a shipped config')
        add(Path(new[0]), *new[1:])
    for path, content in generated().items():
        write_atomically(HERE.parent / path, [content])
