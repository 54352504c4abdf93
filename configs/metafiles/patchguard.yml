Collections:
- Name: patchguard
  Metadata:
    Guarantee: recovery
  Paper:
    Title: 'PatchGuard: A Provably Robust Defense against Adversarial Patches via
      Small Receptive Fields and Masking'
    URL: https://arxiv.org/abs/2005.10884
  README: docs/guarantees.md
Models:
- Name: patchguard_vit-small_in1k
  In Collection: patchguard
  Config: configs/patchguard_vit-small_in1k.py
  Metadata:
    Patch: 32x32
    Images: 50
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k val
    Metrics:
      certified_accuracy: 10.0
      clean_accuracy: 66.0
      clean_accuracy_with_alerts: 66.0
