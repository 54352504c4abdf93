"""VOC and COCO data sets that match classes by name, and report what the toolbox's would drop."""

from __future__ import annotations

import json
import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mmdet.datasets as toolbox

from mmpatchcert.det.classes import ClassIndex
from mmpatchcert.engine.images import list_files, read_list
from mmpatchcert.errors import InputError
from mmpatchcert.registry import DATASETS


class _Labeller:
    """Turns objects into the toolbox's instances, and remembers the class names that it cannot place."""

    def __init__(self, classes: Sequence[str], ignored: Sequence[str]) -> None:
        self.classes = classes
        self.index = ClassIndex(classes)
        self.ignored = ClassIndex(ignored)
        self.unknown: dict[str, str] = {}

    def instances(self, name: str, box: list[float], ignore: bool, where: str) -> list[dict]:
        if not all(map(math.isfinite, box)) or box[2] < box[0] or box[3] < box[1]:
            raise ValueError(f'the box of a {name!r} has its corners at {box}')
        label = self.index.get(name)
        if label is not None:
            return [{'bbox': box, 'bbox_label': label, 'ignore_flag': int(ignore)}]
        if self.ignored.get(name) is None and self.ignored.get('*') is None:
            self.unknown.setdefault(name, where)
        return []

    def report(self) -> None:
        if self.unknown:
            found = ', '.join(
                f'{name!r} (in {where})' for name, where in [*self.unknown.items()][:20]
            )
            raise InputError(
                f'The annotations have classes that the config lacks: {found}. Its classes are '
                f'{", ".join(self.classes[:20])}{", ..." * (len(self.classes) > 20)}. Correct the '
                "names, state the detector's classes with --classes, or leave these objects out with "
                "--ignore-classes NAME ... ('*' for all)."
            )


def _refuse_repeats(values: Iterable[Any], what: str, where: str) -> None:
    repeated = [value for value, count in Counter(values).items() if count > 1]
    if repeated:
        raise InputError(f'{where} has the {what} {repeated[0]!r} more than once.')


def _by_name(folder: Path, *suffixes: set[str]) -> dict[str, Path]:
    """The files below a folder, by their path within it, with and without the extension."""
    found: dict[str, Path] = {}
    for path in sorted(list_files(folder, *suffixes), key=lambda path: path.suffix != '.jpg'):
        inner = path.relative_to(folder)
        for name in (inner, inner.with_suffix('')):
            found.setdefault(unicodedata.normalize('NFC', name.as_posix()), path)
    return found


def _flag(text: str | None) -> bool:
    word = (text or '').strip().lower()
    return word == 'true' if word in ('', 'true', 'false', 'unspecified') else bool(float(word))


@DATASETS.register_module()
class VOCDataset(toolbox.VOCDataset):
    """
    Args:
        ignore_classes: Names whose objects are left out, or ``['*']`` for all that the config lacks.
    """

    def __init__(self, ignore_classes: Sequence[str] = (), **kwargs: Any) -> None:
        self.ignore_classes = ignore_classes
        super().__init__(**kwargs)
        # With a year, VOCMetric would name its rows by VOC's classes whatever the detector's are.
        self._metainfo['dataset_type'] = None

    def load_data_list(self) -> list[dict]:
        names = [unicodedata.normalize('NFC', line) for line in read_list(self.ann_file)]
        _refuse_repeats(names, 'image', self.ann_file)
        root = Path(self.sub_data_root or self.data_root or '')
        images, xmls = _by_name(root / self.img_subdir), _by_name(root / self.ann_subdir, {'.xml'})
        labeller = _Labeller(self._metainfo['classes'], self.ignore_classes)
        entries = []
        for name in names:
            image, xml = images.get(name), xmls.get(name) or xmls.get(name.rpartition('.')[0])
            if not image or not xml:
                kind, folder = (
                    ('annotation', self.ann_subdir) if image else ('image', self.img_subdir)
                )
                raise InputError(
                    f'{self.ann_file} lists {name!r}, but {root / folder} has no such {kind}.'
                )
            try:
                entry = self._parse(xml, labeller)
            except (ElementTree.ParseError, ValueError) as error:
                raise InputError(f'Cannot read the annotation {xml}: {error}') from error
            entries.append({'img_id': name, 'img_path': str(image), 'xml_path': str(xml), **entry})
        labeller.report()
        return entries

    @staticmethod
    def _parse(xml: Path, labeller: _Labeller) -> dict[str, Any]:
        root = ElementTree.parse(xml).getroot()
        instances = []
        for item in root.findall('object'):
            fields = {k: item.findtext(k) for k in ('name', *(f'bndbox/{k}' for k in _CORNERS))}
            if absent := [key for key, text in fields.items() if not (text or '').strip()]:
                raise ValueError(f'an object has no {absent[0]}')
            name, *corners = (str(text).strip() for text in fields.values())
            box = [float(corner) - 1 for corner in corners]  # VOC counts pixels from 1
            instances += labeller.instances(name, box, _flag(item.findtext('difficult')), xml.name)
        size = {
            k: round(float((root.findtext(f'size/{k}') or '').strip() or 0))
            for k in ('height', 'width')
        }
        return {**size, 'instances': instances}


_CORNERS = ('xmin', 'ymin', 'xmax', 'ymax')


def read_coco(path: str) -> dict[str, Any]:
    try:
        content = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise InputError(f'{path} is not valid JSON: {error}') from error
    if not isinstance(content, dict) or not {'images', 'categories'} <= content.keys():
        raise InputError(f'{path} is not a COCO file: it needs "images" and "categories".')
    return {'info': {}, 'annotations': [], **content}


@DATASETS.register_module()
class CocoDataset(toolbox.CocoDataset):
    """Label ``i`` is the config's ``classes[i]``, whatever the order and ids of the file's categories.

    Args:
        ignore_classes: Names whose objects are left out, or ``['*']`` for all that the config lacks.
    """

    def __init__(self, *args: Any, ignore_classes: Sequence[str] = (), **kwargs: Any) -> None:
        self.ignore_classes = ignore_classes
        super().__init__(*args, **kwargs)

    def load_data_list(self) -> list[dict]:
        content = read_coco(self.ann_file)
        try:
            return self._entries(content)
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f'An entry of {self.ann_file} has no {error}.') from error
        except (TypeError, ValueError) as error:
            raise InputError(f'Cannot read {self.ann_file}: {error}') from error

    def _entries(self, content: dict[str, Any]) -> list[dict]:
        labeller = _Labeller(self.metainfo['classes'], self.ignore_classes)
        _refuse_repeats((image['id'] for image in content['images']), 'image id', self.ann_file)
        images = {image['id']: image for image in content['images']}
        names = {category['id']: category['name'] for category in content['categories']}
        found: defaultdict[Any, list[dict]] = defaultdict(list)
        for item in content['annotations']:
            for key, known in (('image_id', images), ('category_id', names)):
                if item[key] not in known:
                    raise ValueError(
                        f'annotation {item.get("id")} has the unknown {key} {item[key]!r}'
                    )
            x, y, width, height = map(float, item['bbox'])
            ignore = bool(int(item.get('iscrowd') or item.get('ignore') or 0))
            for instance in labeller.instances(
                names[item['category_id']], [x, y, x + width, y + height], ignore,
                images[item['image_id']]['file_name'],
            ):  # fmt: skip
                mask = {'mask': item['segmentation']} if item.get('segmentation') else {}
                found[item['image_id']].append(instance | mask)
        labeller.report()

        # For CocoMetric: each label's category, or an unused id where the file lacks the class.
        ids = {labeller.index.get(name): number for number, name in names.items()}
        spare = max((number for number in names if isinstance(number, int)), default=0) + 1
        self.cat_ids = [ids.get(label, spare + label) for label in range(len(labeller.classes))]
        folder = self._image_folder(content['images'])
        return [
            {
                'img_id': number,
                'img_path': str(folder / image['file_name']),
                'seg_map_path': None,
                'height': int(image.get('height') or 0),
                'width': int(image.get('width') or 0),
                'instances': found[number],
            }
            for number, image in images.items()
        ]

    def _image_folder(self, images: list[dict]) -> Path:
        """The config's, unless the images are not there but in another of the usual places."""
        stated, root, file = (
            Path(self.data_prefix['img']),
            Path(self.data_root or ''),
            Path(self.ann_file),
        )
        split = file.stem.removeprefix('instances_')
        usual = stated, root / split, root / 'images' / split, root / 'images', file.parent, root
        holding = (f for f in usual if any((f / image['file_name']).is_file() for image in images))
        return next(holding, stated)

    def filter_data(self) -> list[dict]:
        return self.data_list
