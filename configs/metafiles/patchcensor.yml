Collections:
- Name: patchcensor
  Metadata:
    Guarantee: alert
  Paper:
    Title: 'PatchCensor: Patch Robustness Certification for Transformers via Exhaustive
      Testing'
    URL: https://arxiv.org/abs/2111.10481
  README: docs/guarantees.md
Models:
- Name: patchcensor-fast_vit-small_in1k
  In Collection: patchcensor
  Config: configs/patchcensor-fast_vit-small_in1k.py
  Metadata:
    Patch: 32x32
    Images: 200
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k val
    Metrics:
      certified_accuracy: 76.5
      clean_accuracy: 88.5
      clean_accuracy_with_alerts: 76.5
