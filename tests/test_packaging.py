import importlib.util
import shutil
import subprocess
import sys
import tarfile
import zipfile

import modelindex

from mmpatchcert.engine.config_files import shipped_configs
from mmpatchcert.guard import DEFENSES
from tests import toys


def test_the_wheel_that_the_sdist_builds_holds_the_configs_tools_and_weights(tmp_path):
    litter = shutil.ignore_patterns('.*', 'data', 'work_dirs', 'build', '*.egg-info', '__pycache__')
    source = shutil.copytree(toys.ROOT, tmp_path / 'source', ignore=litter)
    command = [sys.executable, '-m', 'build', '--no-isolation', '--outdir', tmp_path, source]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob('*.whl'))) as wheel:
        held = set(wheel.namelist())
    for folder, home in (
        ('mmpatchcert', ''),
        ('configs', 'mmpatchcert/'),
        ('tools', 'mmpatchcert/'),
    ):
        files = [path for path in (source / folder).rglob('*') if path.is_file()]
        assert files and {home + path.relative_to(source).as_posix() for path in files} <= held
    with tarfile.open(next(tmp_path.glob('*.tar.gz'))) as sdist:
        names = {name.partition('/')[2] for name in sdist.getnames()}
    assert {'LICENSE', 'NOTICE', 'CITATION.cff', 'docs/guarantees.md', 'tools/test.py'} <= names


def test_the_model_index_and_the_leaderboard_page_follow_from_the_entries():
    spec = importlib.util.spec_from_file_location('update', toys.ROOT / 'leaderboard/update.py')
    spec.loader.exec_module(update := importlib.util.module_from_spec(spec))
    for path, content in update.generated().items():
        assert (toys.ROOT / path).read_bytes() == content, f'{path}: run leaderboard/update.py'
    models = list(modelindex.load(str(toys.ROOT / 'model-index.yml')).models)
    assert {model.in_collection for model in models} == DEFENSES.keys()
    assert {model.name for model in models} <= shipped_configs().keys()
