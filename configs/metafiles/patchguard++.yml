Collections:
- Name: patchguard++
  Metadata:
    Guarantee: alert
  Paper:
    Title: 'PatchGuard++: Efficient Provable Attack Detection against Adversarial
      Patches'
    URL: https://arxiv.org/abs/2104.12609
  README: docs/guarantees.md
Models:
- Name: patchguard++_vit-small_in1k
  In Collection: patchguard++
  Config: configs/patchguard++_vit-small_in1k.py
  Metadata:
    Patch: 32x32
    Images: 200
  Results:
  - Task: Image Classification
    Dataset: ImageNet-1k val
    Metrics:
      certified_accuracy: 37.0
      clean_accuracy: 65.0
      clean_accuracy_with_alerts: 47.5
