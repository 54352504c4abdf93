Collections:
- Name: smoothing
  Metadata:
    Guarantee: recovery
  Paper:
    Title: (De)Randomized Smoothing for Certifiable Defense against Patch Attacks
    URL: https://arxiv.org/abs/2002.10733
  README: docs/guarantees.md
Models:
- Name: smoothing_vit-small_in1k
  In Collection: smoothing
  Config: configs/smoothing_vit-small_in1k.py
  Metadata:
    Patch: 32x32
    Images: 50
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k val
    Metrics:
      certified_accuracy: 8.0
      clean_accuracy: 46.0
      clean_accuracy_with_alerts: 46.0
