Collections:
- Name: objectseeker
  Metadata:
    Guarantee: recovery
  Paper:
    Title: 'ObjectSeeker: Certifiably Robust Object Detection against Patch Hiding
      Attacks via Patch-agnostic Masking'
    URL: https://arxiv.org/abs/2202.01811
  README: docs/guarantees.md
Models:
- Name: objectseeker_detr_voc
  In Collection: objectseeker
  Config: configs/objectseeker_detr_voc.py
  Metadata:
    Patch: 32x32
    Images: 100
  Results:
  - Task: Object Detection
    Dataset: VOC2007 val
    Metrics:
      certified_recall: 28.7
      certified_recall_far: 48.1
      certified_recall_close: 32.5
      certified_recall_over: 28.7
      ap50_base: 83.5
      ap50: 81.7
      false_alert_rate: 0.0
