"""Files as people really save them give the results of clean ones."""

import json

import numpy as np
import pytest
from mmengine.config import Config
from PIL import Image

from mmpatchcert import InputError
from mmpatchcert.det.transforms import MAX_OBJECTS, annotations_of
from mmpatchcert.engine.images import check_image
from tests import toys
from tests.det.test_detectorguard import scripted

BOX = (20, 20, 96, 96)
RED = [('red', BOX)]
RED_DOT = [('red', (0, 0, 1, 1))]
CLEAN = toys.picture(RED)


def evaluate(trained, root, names):
    (root / 'list.txt').write_bytes(names.encode())
    results = toys.evaluate(trained, root / 'out', '--data-root', root, '--ann-file', 'list.txt')
    return results, toys.lines_of(root / 'out/records.jsonl')


def save_rotated(path):
    exif = Image.Exif()
    exif[274] = 6
    CLEAN.rotate(90, expand=True).save(path, exif=exif, quality=95)


def save_deep(path):
    import cv2

    cv2.imwrite(str(path), np.array(CLEAN)[..., ::-1].astype(np.uint16) * 257)


def test_every_kind_of_image_and_annotation(trained, tmp_path):
    root = tmp_path / 'mes données'
    images, annotations, _ = toys.voc_folders(root)
    savers = {
        'clean.png': CLEAN.save,
        'alpha.png': CLEAN.convert('RGBA').save,
        'palette.png': CLEAN.quantize().save,
        'deep.png': save_deep,
        'cmyk.jpg': CLEAN.convert('CMYK').save,
        'rotated.jpg': save_rotated,
        'UPPER.JPEG': CLEAN.save,
        'été à Paris.png': CLEAN.save,
        'floats.png': CLEAN.save,
        'untagged.png': CLEAN.save,
        'grey.png': CLEAN.convert('L').save,
        'grey in colour.png': CLEAN.convert('L').convert('RGB').save,
    }
    stems = [name.rsplit('.', 1)[0] for name in savers]
    for stem, (name, save) in zip(stems, savers.items()):
        save(images / name)
        (annotations / f'{stem}.xml').write_text(toys.voc_xml(RED), 'utf-8-sig')
    (annotations / 'floats.xml').write_text(
        toys.voc_xml([('red', (19.5, 20, 96.25, 96))], (208.0, 120.0))
    )
    (annotations / 'untagged.xml').write_text(toys.voc_xml(RED, difficult=''))
    _, records = evaluate(trained, root, '\ufeff' + ' \r\n\r\n'.join(stems))
    assert [record['img_id'] for record in records] == stems
    for record in records[:-2]:
        (item,) = record['objects']
        assert 'anywhere' in item['survives'] and not item['ignored'] and not record['alert']
        assert item['box'] == ([19.5, 20, 96.25, 96] if record['img_id'] == 'floats' else list(BOX))
    assert records[-1]['objects'] == records[-2]['objects']
    assert records[-1]['alert_below_threshold'] == records[-2]['alert_below_threshold']


def test_empty_wide_tiny_huge_and_crowded_images(trained, tmp_path):
    images, annotations, _ = toys.voc_folders(tmp_path)
    crowd = [('red', (x, y, x + 40, y + 40)) for x in range(20, 60) for y in range(20, 45)]
    cases = {
        'empty': (toys.picture([]), []),
        'unlabelled': (CLEAN, []),
        'wide': (toys.picture([], (9000, 12)), [('red', (0, 0, 50, 12))]),
        'tiny': (toys.picture(RED_DOT, (1, 1)), RED_DOT),
        'huge': (
            CLEAN.resize((208 * 45, 120 * 45), Image.NEAREST),
            [('red', [45 * end for end in BOX])],
        ),
        'crowded': (toys.picture(crowd), crowd),
    }
    for name, (image, objects) in cases.items():
        image.save(images / f'{name}.jpg')
        (annotations / f'{name}.xml').write_text(toys.voc_xml(objects, image.size))
    results, records = evaluate(trained, tmp_path, '\n'.join(cases))
    assert [record['alert'] for record in records] == [False, True, False, False, False, False]
    assert results['counts']['false_alert_rate'] == [1, 6]
    certified = [
        sum('anywhere' in item['survives'] for item in record['objects']) for record in records
    ]
    assert certified == [0, 0, 0, 1, 1, 1000]


@pytest.mark.parametrize(
    ('xml', 'names', 'message'),
    [
        (toys.voc_xml([('rouge', BOX)]), 'a', "'rouge' .in a.xml"),
        (
            toys.voc_xml(RED, (120, 208)),
            'a',
            'a.png is 208x120 pixels, but its annotation says 120x208',
        ),
        (toys.voc_xml([('red', (50, 0, 10, 10))]), 'a', 'a.xml'),
        ('<annotation>', 'a', 'a.xml'),
        (toys.voc_xml(RED), 'a\nb', "lists 'b'"),
        (toys.voc_xml(RED), 'a\na', 'more than once'),
    ],
)
def test_a_fault_is_reported_by_name(trained, tmp_path, xml, names, message):
    images, annotations, _ = toys.voc_folders(tmp_path)
    CLEAN.save(images / 'a.png')
    (annotations / 'a.xml').write_text(xml)
    with pytest.raises(SystemExit, match=message):
        evaluate(trained, tmp_path, names)


def test_coco_ids_with_gaps_in_any_order_and_accented_classes(trained, shapes, tmp_path):
    (tmp_path / 'images').mkdir()
    CLEAN.save(tmp_path / 'images/a.png')
    objects = [(70, 0, [20, 20, 76, 76]), (5, 0, [150, 10, 9.5, 9]), (5, 1, [120, 60, 50, 50])]
    content = {
        'images': [{'id': 900, 'file_name': 'a.png', 'width': 208, 'height': 120}],
        'categories': [{'id': 70, 'name': 'red'}, {'id': 5, 'name': 'chariot élévateur'}],
        'annotations': [
            {
                'id': 7 * n,
                'image_id': 900,
                'category_id': kind,
                'iscrowd': crowd,
                'bbox': box,
            }
            for n, (kind, crowd, box) in enumerate(objects, 1)
        ],
    }
    (tmp_path / 'a.json').write_text(json.dumps(content, ensure_ascii=False), 'utf-8-sig')
    config = Config.fromfile(trained)
    dataset = config.test_dataloader.dataset
    dataset.update(type='CocoDataset', data_prefix={'img': ''})
    config.test_evaluator = dict(type='CocoMetric', ann_file='a.json')
    config.dump(tmp_path / 'coco.py')
    results = toys.evaluate(
        tmp_path / 'coco.py', tmp_path / 'out', '--data-root', tmp_path, '--ann-file', 'a.json',
        '--classes', 'red', 'chariot élévateur',
    )  # fmt: skip
    assert results['counts']['certified_recall'] == [1, 2]
    assert results['counts']['certified_recall_other_classes'] == [0, 1]
    assert results['toolbox_metrics']['coco/bbox_mAP_50'] == results['metrics']['ap50_base'] == 1

    # The annotation file says which format is meant, whichever the config has.
    arguments = (
        '--data-root',
        tmp_path,
        '--ann-file',
        'a.json',
        '--classes',
        'red',
        'chariot élévateur',
    )
    assert toys.evaluate(trained, tmp_path / 'out', *arguments)['counts'] == results['counts']
    as_voc = toys.evaluate(
        tmp_path / 'coco.py', tmp_path / 'out', '--data-root', shapes, '--ann-file', 'test.txt'
    )
    assert as_voc['counts'] == toys.evaluate(trained, tmp_path / 'out')['counts']


def test_the_limits_are_refused_before_any_work(tmp_path):
    Image.new('1', (13000, 13000)).save(tmp_path / 'vast.png')
    with pytest.raises(InputError, match='vast.png has more than the limit'):
        check_image(tmp_path / 'vast.png')
    with pytest.raises(InputError, match='the limit is 10,000'):
        annotations_of({'instances': [{}] * (MAX_OBJECTS + 1)}, (9, 9))


def test_arrays_of_every_kind(trained):
    detector, pixels = scripted(trained), np.array(CLEAN)[..., ::-1]
    alpha, deep = np.dstack([pixels, pixels[..., :1]]), pixels.astype(np.uint16) * 257
    first, *others = detector([pixels, alpha, deep, np.stack([pixels, pixels])])
    assert first['alert'] and others == [first] * 4
    assert detector(pixels[..., 0]) == detector(pixels[..., [0, 0, 0]])
    for bad, message in (
        (pixels / 255, 'uint8'),
        (pixels.transpose(2, 0, 1), 'channels last'),
        (3, 'a int'),
    ):
        with pytest.raises(InputError, match=message):
            detector(bad)
