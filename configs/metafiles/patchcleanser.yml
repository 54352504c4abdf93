Collections:
- Name: patchcleanser
  Metadata:
    Guarantee: recovery
  Paper:
    Title: 'PatchCleanser: Certifiably Robust Defense against Adversarial Patches
      for Any Image Classifier'
    URL: https://arxiv.org/abs/2108.09135
  README: docs/guarantees.md
Models:
- Name: patchcleanser_vit-small_in1k
  In Collection: patchcleanser
  Config: configs/patchcleanser_vit-small_in1k.py
  Metadata:
    Patch: 32x32
    Images: 50
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k val
    Metrics:
      certified_accuracy: 56.0
      clean_accuracy: 84.0
      clean_accuracy_with_alerts: 84.0
