"""The same as ``mmpatchcert test``, and it works in a checkout that is not installed."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
if (ROOT / 'mmpatchcert').is_dir():
    sys.path.insert(0, str(ROOT))

from mmpatchcert.cli.main import main

if __name__ == '__main__':
    main(['test', *sys.argv[1:]])
