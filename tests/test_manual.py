"""Every example of the manual, in the order of its page, on small stand-ins."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mmpatchcert.engine.config_files import read_config
from mmpatchcert.engine.inference import ImageModel
from mmpatchcert.guard import defense_of
from tests import manual, toys

pytestmark = pytest.mark.manual

PAGES = [
    toys.ROOT / 'README.md',
    toys.ROOT / 'CONTRIBUTING.md',
    *sorted(toys.ROOT.glob('docs/*.md')),
]
EXAMPLE = re.compile(r'^```(sh|python)\n(.*?)^```', re.S | re.M)
# What is added to a command that holds these words, to shorten it.
SHORTER = {
    'attack ': '--steps 1',
    '--certified-only': '--ann-file cat.txt',
    'test patchcensor_vit-small': '--guard-options masks_per_axis=3',
    'attack patchcensor': '--guard-options masks_per_axis=3',
    'benchmarks/objectseeker.py': '--limit 1',
    ' objectseeker': '--limit 10 --guard-options cuts=1',
    'train detectorguard-bagnet33': '--cfg-options objectness_recipe.pretrained=None '
    'objectness_recipe.steps=1 objectness_recipe.batch_size=1',
    'strong --ann-file train.txt': '--limit 10 --false-alert-rate 0.1 '
    '--cfg-options objectness_recipe.steps=5',
}
ONE_TASK = dict(SLURM_PROCID='0', SLURM_NTASKS='1', SLURM_LOCALID='0', MASTER_ADDR='127.0.0.1')


@pytest.fixture(scope='module')
def stand_ins(tmp_path_factory):
    manual.write_stand_ins(root := tmp_path_factory.mktemp('manual'))
    return root


def succeed(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_command(line):
    line = re.sub(r'^python tools/(\w+)\.py', r'mmpatchcert \1', line.partition('#')[0])
    program, *words = shlex.split(' '.join([line, *(v for k, v in SHORTER.items() if k in line)]))
    if program == 'mmpatchcert':
        toys.run(*words)
    elif program == 'tools/dist_test.sh':
        succeed(toys.ROOT / program, *words, env={**os.environ, 'PYTHON': sys.executable})
    elif program == 'srun':  # Slurm's variables stand in for it
        succeed(*toys.tool('test.py', *words[4:]), env={**os.environ, **ONE_TASK})
    elif program == 'make':  # it would set up an environment, and run this very test
        assert words[0] in succeed('make', '--dry-run', *words, cwd=toys.ROOT).replace(
            'pytest', 'test'
        )
    elif '--peer' in words:  # it needs a clone of the authors' code
        usage = succeed(sys.executable, toys.ROOT / words[0], '--help')
        assert all(word in usage for word in words if word.startswith('--'))
    else:
        assert program == 'python'
        succeed(sys.executable, toys.ROOT / words[0], *words[1:])


def run_python(code):
    if 'guard(' not in code:
        exec(code, {})
        return
    config = code if '_base_ = ' in code else manual.PREAMBLE + code
    Path('guarded.py').write_text(config.replace(manual.FASTER_RCNN, './detector.py'))
    loaded = read_config('guarded.py')
    assert ImageModel(loaded).model.defense == defense_of(loaded)


@pytest.mark.parametrize(
    'page', [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, stand_ins, tmp_path, monkeypatch, hasty):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / 'user'))
    for language, text in EXAMPLE.findall(page.read_text()):
        if language == 'python':
            run_python(text)
        else:
            for line in text.replace('\\\n', ' ').splitlines():
                run_command(line)


@pytest.mark.parametrize('page', PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition('#') for link in re.findall(r'\]\((.*?)\)', page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r'^#+ (.*)', path.read_text(), re.M)
            assert anchor in [re.sub(r'[^\w-]', '', h.lower().replace(' ', '-')) for h in headings]
