"""Check this installation, and name the command that mends each fault."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib import metadata

LITE = 'pip install mmcv-lite==2.1.0'
SWAP_FOR_LITE = f'pip uninstall -y mmcv mmcv-full mmcv-lite && {LITE}'
COMPILED = "conda install -c conda-forge python=3.10 mmcv=2.1.0 pytorch=2.1.2 'setuptools<80'"
_MMCVS = 'mmcv', 'mmcv-lite', 'mmcv-full'
_TESTED = {'mmdet': '3.3.0', 'mmpretrain': '1.2.0', 'mmengine': '0.10.7'}
_PACKAGES = 'torch', 'torchvision', *_MMCVS, *_TESTED, 'timm', 'transformers', 'setuptools', 'numpy'
_REMEDIES = {
    'mmengine': 'pip install mmengine==0.10.7',
    'pkg_resources': "pip install 'setuptools<80'",
    'skimage': 'pip install scikit-image',
}

# 'ok', 'note' or 'FAULT'; what was found; the command that mends it
Finding = tuple[str, str, str | None]


def advice(module: str | None) -> str:
    """What to do about a module that is missing."""
    remedy = _REMEDIES.get((module or '').split('.')[0])
    if not installed().keys() & _MMCVS:  # it brings OpenCV and others, which may be missed first
        remedy = LITE
    return f'Run: {remedy}' if remedy else 'Run "mmpatchcert doctor".'


def _numbers(version: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r'\d+', version or '')[:3]))


def installed() -> dict[str, str]:
    found: dict[str, str] = {}
    for name in (*_PACKAGES, 'mmengine-lite'):
        for distribution in metadata.distributions(name=name):
            found.setdefault(name.replace('mmengine-lite', 'mmengine'), distribution.version)
    return found


def _mmcv_findings(versions: Mapping[str, str]) -> Iterator[Finding]:
    present = [name for name in _MMCVS if name in versions]
    if not present:
        yield 'FAULT', 'No mmcv is installed.', LITE
    elif len(present) > 1:
        yield 'FAULT', f'{" and ".join(present)} have overwritten each other.', SWAP_FOR_LITE
    elif not (2, 0) <= _numbers(versions[present[0]]) < (2, 2):
        found = f'{present[0]} {versions[present[0]]}'
        yield 'FAULT', f'MMDetection refuses {found}; it needs 2.0 or 2.1.', SWAP_FOR_LITE
    elif present == ['mmcv-lite']:
        yield (
            'note',
            'mmcv-lite has no compiled operators, so torchvision stands in for the common ones; in '
            'your own scripts, import mmpatchcert before mmdet. mmcv 2.1 does not compile against '
            'current torch, which needs C++20. For a rarer operator, use a conda environment.',
            COMPILED,
        )


def version_findings(versions: Mapping[str, str]) -> Iterator[Finding]:
    yield from _mmcv_findings(versions)
    for name, tested in _TESTED.items():
        if name not in versions:
            yield 'FAULT', f'{name} is not installed.', f'pip install {name}=={tested}'
        elif versions[name] != tested:
            yield 'note', f'{name} is tested at {tested} only.', f'pip install {name}=={tested}'
    if not (0,) < _numbers(versions.get('setuptools')) < (80,):
        needs = (
            '"mmdet::" configs need pkg_resources, which only setuptools below 80 is sure to have.'
        )
        yield 'FAULT', needs, _REMEDIES['pkg_resources']
    if _numbers(versions.get('transformers')) >= (5,):
        yield (
            'note',
            "transformers 5 breaks MMPretrain's multimodal models, and with them the import of "
            'MMDetection. mmpatchcert leaves them out if it is imported first.',
            "pip install 'transformers<5'",
        )
    if _numbers(versions.get('torch')) >= (2, 6):
        yield (
            'note',
            "torch 2.6 and later refuse MMEngine's checkpoints. With a guarded config they are loaded "
            'safely, so test a plain one with the defense.',
            'mmpatchcert test CONFIG CHECKPOINT --guard',
        )
    yield (
        'note',
        "MMEngine's own launchers need CUDA. This one also spreads an evaluation over CPUs.",
        'torchrun --nproc_per_node 2 -m mmpatchcert test CONFIG --launcher pytorch',
    )


def import_findings() -> Iterator[Finding]:
    """In another process, which a broken library may even crash."""
    code = 'import mmpatchcert, torchvision, timm, mmcv.ops, mmdet.models, mmpretrain.models'
    trial = subprocess.run(
        [sys.executable, '-W', 'ignore', '-c', code], capture_output=True, text=True
    )
    error = ''.join(trial.stderr.strip().splitlines()[-1:]) or f'exit status {trial.returncode}'
    if not trial.returncode:
        yield 'ok', 'MMDetection and MMPretrain can be imported.', None
    elif 'torchvision::' in error:
        remedy = 'pip install --force-reinstall torch torchvision'
        yield 'FAULT', f'torchvision was built for another torch: {error}', remedy
    elif 'undefined symbol' in error or 'DLL load failed' in error:
        yield 'FAULT', f'mmcv was compiled for another torch: {error}', SWAP_FOR_LITE
    elif 'libGL' in error:
        remedy = (
            'pip uninstall -y opencv-python && pip install --force-reinstall opencv-python-headless'
        )
        yield 'FAULT', f'OpenCV needs a library for windows: {error}', remedy
    else:
        yield 'FAULT', f'The toolbox cannot be imported: {error}', None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> None:
    versions = installed()
    print(f'Python {sys.version.split()[0]};', ', '.join(map(' '.join, versions.items())))
    findings = sorted([*version_findings(versions), *import_findings()], key=lambda item: item[0])
    for level, text, remedy in findings:
        print(f'{level}: {text}' + (f'\n    {remedy}' if remedy else ''))
    if any(level == 'FAULT' for level, *_ in findings):
        sys.exit(1)
