import numpy as np
import pytest
from mmdet.evaluation import eval_map
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import mmpatchcert.det.certified_recall  # noqa: F401  (for its shim)
from mmpatchcert.det.matching import match
from mmpatchcert.det.summary import summarise

EVERYWHERE = ['unpatched', 'anywhere', 'far', 'close', 'over']


def record(truth, boxes, scores, labels, style, alert_above=None, survives=EVERYWHERE):
    outcomes, found_at = match(boxes, scores, labels, truth, style)
    objects = [
        dict(label=label, ignored=ignored, known_class=True, survives=survives, paper_criterion=[],
             found_at=score if score > -np.inf else None, box=box, **{'class': str(label)})
        for box, label, ignored, score in zip(truth['boxes'], truth['labels'], truth['ignored'], found_at)
    ]  # fmt: skip
    found = dict(scores=scores, labels=labels, outcomes=outcomes)
    return dict(
        size=(70, 70),
        score_thr=0.3,
        alert_above_score=alert_above,
        objects=objects,
        detections=found,
    )


def random_images(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        corners = rng.uniform(0, 30, (rng.integers(1, 6), 2))
        boxes = np.hstack([corners, corners + rng.uniform(20, 40, corners.shape)])
        truth = dict(
            boxes=boxes,
            labels=rng.integers(2, size=len(boxes)),
            ignored=rng.random(len(boxes)) < 0.2,
        )
        near = rng.integers(len(boxes), size=8)
        yield truth, boxes[near] + rng.uniform(-8, 8, (8, 4)), rng.random(8), truth['labels'][near]


def ap50(images, style):
    return summarise([record(*image, style) for image in images], style, 0.8)['metrics'][
        'ap50_base'
    ]


@pytest.mark.parametrize('seed', range(3))
def test_ap50_equals_pycocotools(seed):
    images, truths, found = list(random_images(seed)), [], []

    def entry(image, box, label, **more):
        sides = box[2:] - box[:2]
        return dict(
            image_id=image,
            category_id=int(label),
            bbox=[*box[:2], *sides],
            area=sides.prod(),
            **more,
        )

    for number, (truth, boxes, scores, labels) in enumerate(images):
        truths += [entry(number, b, k, iscrowd=int(c)) for b, k, c in zip(*truth.values())]
        found += [entry(number, b, k, score=s) for b, k, s in zip(boxes, labels, scores)]
    coco = COCO()
    coco.dataset = dict(
        info={},
        images=[{'id': number} for number in range(len(images))],
        categories=[{'id': 0}, {'id': 1}],
        annotations=[dict(item, id=number) for number, item in enumerate(truths, 1)],
    )
    coco.createIndex()
    scorer = COCOeval(coco, coco.loadRes(found), 'bbox')
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert ap50(images, 'coco') == pytest.approx(scorer.stats[1])


def test_ap50_equals_the_toolboxs_on_voc(monkeypatch):
    monkeypatch.delattr('multiprocessing.process.BaseProcess.start')  # a pool of them could hang
    images = list(random_images(0))
    found = [[np.c_[b, s][k == label] for label in range(2)] for _, b, s, k in images]
    truths = [
        dict(bboxes=t['boxes'][~t['ignored']], labels=t['labels'][~t['ignored']],
             bboxes_ignore=t['boxes'][t['ignored']], labels_ignore=t['labels'][t['ignored']])
        for t, *_ in images
    ]  # fmt: skip
    expected, _ = eval_map(found, truths, logger='silent', nproc=1, use_legacy_coordinate=True)
    assert ap50(images, 'voc') == pytest.approx(expected)


def test_an_object_counts_only_if_it_is_found_on_an_image_without_an_alert():
    box = np.array([[0.0, 0, 10, 10]])

    def image(score=0.9, label=0, ignored=False, **more):
        truth = dict(boxes=box, labels=np.array([0]), ignored=np.array([ignored]))
        return record(truth, box, np.array([score]), np.array([label]), 'voc', **more)

    records = [
        image(), image(survives=['unpatched', 'far']), image(0.2), image(label=1),
        image(alert_above=-1), image(ignored=True),
    ]  # fmt: skip
    results = summarise(records, 'voc', 0.6)
    counts = results['counts']
    assert counts['certified_recall'] == counts['certified_recall_over'] == [1, 5]
    assert counts['certified_recall_far'] == counts['max_certified_recall'] == [2, 5]
    assert counts['false_alert_rate'] == [1, 6]
    assert (results['metrics']['ap50_base'], results['metrics']['ap50']) == pytest.approx(
        (0.8, 0.6)
    )
    lowered = results['breakdowns']['at_clean_recall']
    assert lowered['score_thr'] == 0.2 and lowered['counts']['certified_recall'] == [2, 5]
    assert summarise(records, 'voc', 0.8)['breakdowns']['at_clean_recall']['score_thr'] is None
