# The paper's objectness predictor, untrained. "mmpatchcert train" starts it from ImageNet weights.
_base_ = './perfect_voc.py'

objectness_recipe = dict(
    epochs=20,
    lr=1e-4,
    pretrained='https://bitbucket.org/wielandbrendel/bag-of-feature-pretrained-models/raw/249e8fa82c0913623a807d9d35eeab9da7dcc2a8/bagnet32-2ddd53ed.pth.tar',
)
