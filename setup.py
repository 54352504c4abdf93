import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.search(r"__version__ = '(.+)'", (HERE / 'mmpatchcert/__init__.py').read_text())[1]
# For its photographs. Only a release candidate has wheels for Python 3.15.
SKIMAGE = [
    'scikit-image; python_version < "3.15"',
    'scikit-image>=0.27.0rc1; python_version >= "3.15"',
]

setup(
    name='mmpatchcert',
    version=VERSION,
    description='Provable defenses against adversarial patches, for MMDetection and MMPretrain',
    long_description=(HERE / 'README.md').read_text(encoding='utf-8'),
    long_description_content_type='text/markdown',
    license='Apache-2.0',
    license_files=['LICENSE', 'NOTICE'],
    python_requires='>=3.10',  # toolboxes with a compiled mmcv 2.1 are on 3.10 or 3.11
    packages=[
        *find_packages(include=['mmpatchcert*']),
        'mmpatchcert.configs',
        'mmpatchcert.configs._base_',
        'mmpatchcert.configs.metafiles',
        'mmpatchcert.tools',
    ],
    package_dir={'mmpatchcert.configs': 'configs', 'mmpatchcert.tools': 'tools'},
    package_data={
        'mmpatchcert': ['weights/*.safetensors', 'report/*.json', 'report/templates/*'],
        'mmpatchcert.configs.metafiles': ['*.yml'],
        'mmpatchcert.tools': ['*.sh'],
    },
    entry_points={'console_scripts': ['mmpatchcert = mmpatchcert.cli.main:main']},
    # mmcv and mmcv-lite write the same folder, so neither is required: that could break a toolbox.
    install_requires=[
        'huggingface_hub',
        'jinja2',
        'matplotlib>=3.7',
        'mmdet==3.3.0',
        'mmpretrain==1.2.0',
        'rich',
        'safetensors',
        'scikit-learn',
        'scipy',
        'setuptools<80',  # "mmdet::" config paths need pkg_resources
        'threadpoolctl>=3',
        'timm>=1.0',
        'torch>=2.1',
        'torchvision',
    ],
    extras_require={
        'lite': ['mmcv-lite==2.1.0', 'mmengine==0.10.7'],
        'demo': SKIMAGE,
        'test': ['build', 'pytest', 'wheel', *SKIMAGE],
        'lint': ['import-linter', 'mypy', 'ruff'],
    },
)
