# The PatchCensor paper's section 5.2: each picture shrunk from 32 to 20 pixels, and padded.
_base_ = './patchguard_tiled-vit_cifar10.py'

shrink = dict(type='mmpatchcert.RescaleAndPad', scale=20 / 32)
_base_.train_dataloader.dataset.pipeline.insert(1, shrink)
_base_.test_dataloader.dataset.pipeline.insert(1, shrink)
