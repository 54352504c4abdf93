"""Child registries, which make ``type='mmpatchcert.X'`` work in any MMEngine config."""

from __future__ import annotations

from importlib import import_module

import mmengine.registry as root
from mmengine.registry import Registry

# MMEngine's own ``locations`` would import MMDetection and MMPretrain together, though a user
# needs only one. So each name brings in just its own module.
HOMES = {
    'CertificationLoop': 'engine.loop',
    'ReportHook': 'report.evaluation',
    'BagNet': 'engine.backbones',
    'TiledNetwork': 'engine.backbones',
    'TiledViT': 'engine.backbones',
    'ObjectnessHead': 'det.head',
    'DetectorGuard': 'det.detectorguard',
    'ObjectSeeker': 'det.objectseeker',
    'PerfectDetector': 'det.perfect',
    'KeepSource': 'det.transforms',
    'VOCDataset': 'det.datasets',
    'CocoDataset': 'det.datasets',
    'CocoMetric': 'det.coco_metric',
    'CertifiedRecall': 'det.certified_recall',
    'PatchCensor': 'cls.patchcensor',
    'PatchCleanser': 'cls.patchcleanser',
    'Smoothing': 'cls.smoothing',
    'PatchGuard': 'cls.patchguard',
    'PatchGuardPlusPlus': 'cls.patchguard',
    'LocalClassifier': 'cls.local_classifier',
    'CertifiedAccuracy': 'cls.certified_accuracy',
    'ResizeEdge': 'cls.transforms',
    'RescaleAndPad': 'cls.transforms',
    'CustomDataset': 'cls.datasets',
    'ImageNet': 'cls.datasets',
}


class _LazyRegistry(Registry):
    def get(self, key: str) -> type | None:
        if home := HOMES.get(key.removeprefix('mmpatchcert.')):
            import_module(f'mmpatchcert.{home}')
        return super().get(key)


def _child(parent: Registry) -> Registry:
    return _LazyRegistry(parent.name, parent=parent, scope='mmpatchcert', locations=['mmpatchcert'])


MODELS = _child(root.MODELS)
DATASETS = _child(root.DATASETS)
TRANSFORMS = _child(root.TRANSFORMS)
METRICS = _child(root.METRICS)
HOOKS = _child(root.HOOKS)
LOOPS = _child(root.LOOPS)
