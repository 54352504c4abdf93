import itertools

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmpretrain.registry import MODELS
from PIL import Image

from mmpatchcert import Inferencer, InputError, guard
from mmpatchcert.cls.patchcensor import PatchCensor
from tests import toys


@MODELS.register_module()
class Flattening(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 2, 8, 8)

    def forward(self, x):
        return (super().forward(x).view(len(x), -1),)


ARCH = dict(embed_dims=16, num_layers=2, num_heads=2, feedforward_channels=24)
HEAD = dict(type='LinearClsHead', num_classes=5, in_channels=16)


def toolbox(kind='VisionTransformer', head=HEAD, neck=None, **options):
    backbone = dict(type=kind, arch=ARCH, img_size=40, patch_size=8) | options
    return dict(type='ImageClassifier', backbone=backbone, neck=neck, head=head)


def from_timm(name='vit_tiny_patch16_224', **options):
    sizes = dict(img_size=40, patch_size=8, embed_dim=16, depth=2, num_heads=2, num_classes=5)
    return dict(type='TimmClassifier', model_name=name, **sizes, **options)


DROPPING = {
    'vit': toolbox(head=dict(HEAD, type='VisionTransformerClsHead', hidden_dim=8)),
    'vit average': toolbox(out_type='avg_featmap', final_norm=False, layer_scale_init_value=0.5),
    'vit no class token': toolbox(out_type='avg_featmap', with_cls_token=False, pre_norm=True),
    'vit neck': toolbox(out_type='featmap', neck=dict(type='GlobalAveragePooling')),
    'vit swiglu': toolbox(layer_cfgs=dict(ffn_type='swiglu_fused')),
    'vit overlapping': toolbox(patch_cfg=dict(kernel_size=12, padding='same')),
    'vit padded': toolbox(patch_size=7),
    'deit': toolbox('DistilledVisionTransformer', dict(HEAD, type='DeiTClsHead')),
    'deit average': toolbox('DistilledVisionTransformer', out_type='avg_featmap'),
    'deit3': toolbox('DeiT3'),
    'timm': from_timm(),
    'timm average': from_timm(global_pool='avg', init_values=0.5, reg_tokens=2),
    'timm attention pool': from_timm(global_pool='map', class_token=False),
    'timm query norm': from_timm(qk_norm=True),
    'timm distilled': from_timm('deit_tiny_distilled_patch16_224'),
    'timm deit3': from_timm('deit3_small_patch16_224'),
}
ERASING = {
    'resnet': dict(type='TimmClassifier', model_name='test_resnet', num_classes=5),
    'squeeze-excite': dict(type='TimmClassifier', model_name='test_efficientnet', num_classes=5),
    'eva02': toolbox('ViTEVA02', out_type='avg_featmap'),
    'vgg': dict(
        type='ImageClassifier', backbone=dict(type='Flattening'), head=dict(HEAD, in_channels=50)
    ),
    'beit': toolbox('BEiTViT'),
}


def build(classifier, **settings):
    model = PatchCensor(classifier, **{'patch': 8, **settings}).eval()
    for weight in model.parameters():
        weight.data += (0.02 if weight.ndim == 4 else 0.2) * torch.randn_like(weight)
    model.load_state_dict(model.state_dict())
    return model


def predict(model, image):
    return model.test_step({'inputs': [image]})[0]


@pytest.mark.parametrize('precision', ['float32', 'bfloat16'])
@pytest.mark.parametrize(
    ('name', 'mode'),
    [*itertools.product(DROPPING, ['drop', 'erase']), *((name, 'auto') for name in ERASING)],
)
@torch.no_grad()
def test_no_value_under_a_mask_changes_its_vote(name, mode, precision):
    model, image = build((DROPPING | ERASING)[name], mode=mode), torch.randn(1, 3, 40, 40)
    masks = model.masks(image, (8, 8))
    chosen = torch.arange(len(masks))
    clean = model.masker.logits(image, masks)(precision, chosen)
    assert clean.isfinite().all() and not torch.equal(clean[0], clean[-1])
    for mask, value in zip(torch.randperm(len(masks)).tolist(), (torch.nan, torch.inf, -1e30, 3.0)):
        patched = image.masked_fill(masks.pixels(chosen[mask, None]), value)
        assert torch.equal(
            model.masker.logits(patched, masks)(precision, chosen)[mask], clean[mask]
        )


@pytest.mark.parametrize('name', DROPPING)
@torch.no_grad()
def test_the_fast_blocks_equal_the_models_own(name):
    model, image = build(DROPPING[name]), torch.randn(1, 3, 40, 40)
    assert model.masker.mode == 'drop'
    vit, masks = model.masker.vit, model.masks(image, (8, 8))
    of_masks = model.masker.fast.of_masks(vit.embed(image), 'float32')
    hidden = masks.cells(torch.arange(4))

    def logits(cells):
        return of_masks(cells, torch.zeros(len(cells), dtype=torch.long))

    torch.testing.assert_close(logits(hidden[:1] & False), model.base(image, mode='tensor'))
    torch.testing.assert_close(
        logits(hidden),
        vit.head(
            vit.run_blocks(
                vit.embed(image)[0, vit.visible(hidden).nonzero()[:, 1].view(len(hidden), -1)]
            )
        ),
    )


@pytest.mark.parametrize('mode', ['drop', 'erase'])
def test_no_patch_gives_a_verified_image_another_verified_label(mode):
    model = build(DROPPING['timm'], mode=mode, patch=(5, 9))
    images = (torch.randn(3, 1, 1) + 0.1 * torch.randn(3, 40, 40) for _ in range(100))
    image = next(image for image in images if predict(model, image).verified)
    label, changed = predict(model, image).pred_label, 0
    for y, x in itertools.product((0, 3, 4, 15, 20, 35), (0, 7, 8, 15, 23, 31)):
        for content in (1e3 * torch.randn(3, 5, 9), torch.nan):
            patched = image.clone()
            patched[:, y : y + 5, x : x + 9] = content
            result = predict(model, patched)
            changed += bool(result.pred_label != label)
            assert result.pred_label == label or not result.verified
    assert changed


def test_the_prediction_is_the_classifiers_and_a_dissenter_is_located():
    model, unverified = build(DROPPING['vit'], every_mask=True), 0
    images = list(torch.randn(40, 3, 40, 40) * 20)
    for image, result in zip(images, model.test_step({'inputs': images})):
        assert torch.equal(
            result.pred_score, model.base.test_step({'inputs': [image]})[0].pred_score
        )
        assert result.verified == (set(result.votes) == {int(result.pred_label)})
        assert result.verified == (result.dissenting_mask is None)
        if not result.verified:
            left, top, *_ = result.dissenting_mask
            assert result.votes[top // 8 * 4 + left // 8] != result.pred_label
            unverified += 1
    assert unverified


def test_new_weights_reach_the_masked_votes():
    first, second = (build(DROPPING['timm'], every_mask=True) for _ in range(2))
    images = torch.randn(4, 3, 40, 40)
    before = [predict(first, image).votes for image in images]
    first.load_state_dict(second.state_dict())
    after = [predict(first, image).votes for image in images]
    assert after == [predict(second, image).votes for image in images] != before


def test_a_model_whose_batch_mates_leak_is_refused():
    model = build(ERASING['resnet'])
    model.base.model.bn1.running_mean = model.base.model.bn1.running_var = None
    with pytest.raises(InputError, match='only masked pixels'):
        predict(model, torch.randn(3, 40, 40))


@pytest.mark.parametrize(
    ('classifier', 'settings', 'message'),
    [
        (ERASING['eva02'], {'mode': 'drop'}, 'not supported for this ViTEVA02'),
        (ERASING['resnet'], {'mode': 'drop'}, 'not supported for this ResNet'),
        (DROPPING['vit'], {'mode': 'blur'}, 'mode is'),
        (DROPPING['vit'], {'patch': 34}, 'leave no token'),
        (DROPPING['vit'], {'masks_per_axis': 0}, 'masks_per_axis'),
        (DROPPING['vit'], {'score_thr': 0.3}, 'no setting score_thr'),
        (toolbox(head=dict(HEAD, type='MultiLabelLinearClsHead')), {}, 'one label'),
    ],
)
def test_what_cannot_be_certified_is_refused(classifier, settings, message):
    with pytest.raises(InputError, match=message):
        predict(build(classifier, **settings), torch.randn(3, 40, 40))


def test_the_stock_inferencer_returns_verified(colours):
    from mmpretrain import ImageClassificationInferencer

    image = str(colours.parent / 'test/red/0.png')
    stock = ImageClassificationInferencer(str(colours), pretrained=str(colours.parent / 'vit.pth'))(
        image
    )[0]
    ours = Inferencer(colours)(image)[0]
    assert (stock['verified'], stock['pred_label']) == (ours['verified'], ours['label'])
    assert stock['pred_score'] == pytest.approx(ours['score'])
    assert ours['class'] == ['blue', 'red'][ours['label']]


def test_a_patch_in_source_pixels_grows_with_the_resize(colours):
    model = Inferencer(colours, frame='source', patches=[8, 16])
    small, large = model([np.zeros((32, 32, 3), np.uint8), np.zeros((640, 640, 3), np.uint8)])
    # 8 of 32 pixels touch 23 of 64 through a bicubic resize, so 4 of the 8 tokens on each axis.
    assert [verdict['masks'] for verdict in small['verdicts']] == [5 * 5, 3 * 3]
    assert [verdict['masks'] for verdict in large['verdicts']] == [7 * 7, 7 * 7]


@pytest.mark.parametrize(
    ('place', 'step', 'message'),
    [(1, dict(type='Equalize'), 'Equalize'), (1, dict(type='Pad', size=(65, 65)), 'before Pad'),
     (2, dict(type='CenterCrop', pad_cfg=dict(padding_mode='reflect')), 'repeats pixels')],
)  # fmt: skip
def test_a_pipeline_that_could_spread_a_source_patch_further_is_refused(
    colours, place, step, message
):
    config = Config.fromfile(colours)
    config.test_dataloader.dataset.pipeline.insert(place, step)
    with pytest.raises(InputError, match=message):
        guard(config, frame='source')


def test_a_model_that_caches_its_weights_in_eval_sees_the_checkpoint(tmp_path):
    backbone = dict(
        type='TinyViT',
        arch='5m',
        img_size=(64, 64),
        window_size=[2, 2, 4, 2],
        gap_before_final_norm=True,
    )
    classifier = dict(type='ImageClassifier', backbone=backbone, head=dict(HEAD, in_channels=320))
    source, image = build(classifier).base.eval(), torch.randn(3, 64, 64)
    torch.save(source.state_dict(), tmp_path / 'a.pth')
    late = PatchCensor(classifier, patch=8, checkpoint=str(tmp_path / 'a.pth')).eval()
    assert torch.equal(predict(late, image).pred_score, predict(source, image).pred_score)


def test_load_from_outranks_an_inherited_checkpoint(colours):
    config = Config.fromfile(colours)
    config.load_from = 'mine.pth'
    with pytest.raises(FileNotFoundError, match='mine.pth'):
        Inferencer(config)


@pytest.mark.crosscheck
@pytest.mark.parametrize(('mode', 'stored'), [('drop', 'attention'), ('erase', 'erase')])
def test_patchcensor_matches_its_authors_code(shared, mode, stored):
    folder = shared / 'crosscheck/patchcensor'
    model = Inferencer('patchcensor_vit-tiny_in1k', mode=mode, every_mask=True).model
    lines = toys.lines_of(folder / 'votes.jsonl')
    assert len(lines) == len(list(folder.glob('*.png'))) > 0
    for line in lines:
        pixels = torch.tensor(np.array(Image.open(folder / line['image']).convert('RGB')))
        result, expected = predict(model, pixels.flip(-1).permute(2, 0, 1)), line[stored]
        assert (int(result.pred_label), result.verified) == (
            expected['prediction'],
            expected['verified'],
        )
        assert all(
            ours in (theirs, -1)
            for ours, theirs in zip(result.votes, expected['votes'], strict=True)
        )
        assert result.votes.count(-1) <= 1  # a near tie


@torch.no_grad()
def test_votes_follow_weights_that_are_loaded_into_the_inner_model():
    model, other, image = build(from_timm()), build(from_timm()), torch.randn(1, 3, 40, 40)
    predict(model, image[0])
    model.classifier.load_state_dict(other.classifier.state_dict())
    mine, its = (
        m.masker.logits(image, m.masks(image, (8, 8)))('float32', torch.arange(3))
        for m in (model, other)
    )
    assert torch.equal(mine, its)
