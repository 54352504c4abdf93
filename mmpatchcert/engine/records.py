"""``records.jsonl``: one line per finished image, safe against a kill or a full disk at any moment."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mmpatchcert.engine.console import notice
from mmpatchcert.errors import InputError

FORMAT_VERSION = 1

Record = dict[str, Any]


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """``path`` ends up whole, or as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f'{path.name}.partial')
    try:
        with partial.open('wb') as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    write_atomically(path, [text.encode(errors='backslashreplace'), b'\n'])


def read_results(path: Path) -> dict[str, Any]:
    """A ``results.json``, or the one in a work directory."""
    path = path / 'results.json' if path.is_dir() else path
    try:
        results = json.loads(path.read_bytes())
        newer = results['format_version'] > FORMAT_VERSION
        results['protocol']['task'], results['metrics']
    except FileNotFoundError as error:
        raise InputError(f'{path} does not exist. Has that evaluation finished?') from error
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f'{path} does not hold the results of an evaluation.') from error
    if newer:
        raise InputError(f'{path} was written by a newer mmpatchcert; upgrade it.')
    return results


def json_line(record: Record) -> bytes:
    return json.dumps(record, separators=(',', ':'), allow_nan=False).encode() + b'\n'


def set_aside(outputs: Iterable[Path]) -> None:
    """Move what an earlier run left under these names into a folder of its own, beside them."""
    earlier = [path for path in outputs if path.exists()]
    if not earlier:
        return
    folder = earlier[0].parent
    archive = Path(tempfile.mkdtemp(prefix=time.strftime('earlier_%Y%m%d_%H%M%S_'), dir=folder))
    archive.chmod(folder.stat().st_mode)
    for path in earlier:
        path.rename(archive / path.name)
    notice(f'The earlier run in this work directory was moved to {archive}.')


class RecordStore:
    """The records in a work directory. Each process appends to a file of its own, and ``merge``
    leaves one file in the order of the data set."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / 'records.jsonl'

    def _files(self) -> list[Path]:
        return [*self.folder.glob(self.path.name), *sorted(self.folder.glob('records.rank*.jsonl'))]

    def set_aside(self) -> None:
        others = 'results.json', 'report.html', 'patched'
        set_aside([*self._files(), *(self.folder / name for name in others)])

    def append(self, record: Record, rank: int) -> None:
        path = self.folder / f'records.rank{rank}.jsonl' if rank else self.path
        try:
            with path.open('ab') as file:
                file.write(json_line({'format_version': FORMAT_VERSION, **record}))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(
                f'Cannot write {path}: {error.strerror}. The finished records are safe; once that is '
                'mended, --resume continues this run.'
            ) from error

    def _scan(self, path: Path) -> Iterator[tuple[int, int]]:
        """The image number and the offset of each record. A last line that was cut short is removed."""
        offset = 0
        with path.open('r+b') as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b'\n'):
                    file.truncate(offset)
                    return
                if line.strip():
                    try:
                        record = json.loads(line)
                        index, version = record['index'], record['format_version']
                    except (ValueError, TypeError, KeyError) as error:
                        raise InputError(
                            f'Line {number} of {path} is damaged. Delete that line and resume again.'
                        ) from error
                    if version > FORMAT_VERSION:
                        raise InputError(f'{path} was written by a newer mmpatchcert; upgrade it.')
                    yield index, offset
                offset += len(line)

    def __iter__(self) -> Iterator[Record]:
        """In the order of the data set. No process may be appending."""
        places = {index: (path, at) for path in self._files() for index, at in self._scan(path)}
        for index in sorted(places):
            path, offset = places[index]
            with path.open('rb') as file:
                file.seek(offset)
                yield json.loads(file.readline())

    def merge(self) -> None:
        extra = [path for path in self._files() if path != self.path]
        if extra:
            write_atomically(self.path, map(json_line, self))
            for path in extra:
                path.unlink()
