Collections:
- Name: detectorguard
  Metadata:
    Guarantee: alert
  Paper:
    Title: 'DetectorGuard: Provably Securing Object Detectors against Localized Patch
      Hiding Attacks'
    URL: https://arxiv.org/abs/2102.02956
  README: docs/guarantees.md
Models:
- Name: detectorguard_detr_voc
  In Collection: detectorguard
  Config: configs/detectorguard_detr_voc.py
  Metadata:
    Patch: 32x32
    Images: 500
  Results:
  - Task: Object Detection
    Dataset: VOC2007 val
    Metrics:
      certified_recall: 35.6
      certified_recall_far: 50.2
      certified_recall_close: 40.4
      certified_recall_over: 35.6
      ap50_base: 79.7
      ap50: 78.0
      false_alert_rate: 0.0
- Name: detectorguard_faster-rcnn-small_voc
  In Collection: detectorguard
  Config: configs/detectorguard_faster-rcnn-small_voc.py
  Metadata:
    Patch: 32x32
    Images: 500
  Results:
  - Task: Object Detection
    Dataset: VOC2007 val
    Metrics:
      certified_recall: 28.4
      certified_recall_far: 38.1
      certified_recall_close: 32.0
      certified_recall_over: 28.4
      ap50_base: 49.8
      ap50: 43.4
      false_alert_rate: 12.2
- Name: detectorguard_perfect_voc
  In Collection: detectorguard
  Config: configs/detectorguard_perfect_voc.py
  Metadata:
    Patch: 32x32
    Images: 500
  Results:
  - Task: Object Detection
    Dataset: VOC2007 val
    Metrics:
      certified_recall: 36.0
      certified_recall_far: 51.0
      certified_recall_close: 40.9
      certified_recall_over: 36.0
      ap50_base: 100.0
      ap50: 98.9
      false_alert_rate: 1.2
