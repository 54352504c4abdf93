"""``guard()``: the one call that turns a toolbox config into a defended one."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from mmpatchcert.errors import InputError

# The name of each defense: the package for its task, and its model. The first of a task is its default.
DEFENSES = {
    'detectorguard': ('det', 'mmpatchcert.DetectorGuard'),
    'objectseeker': ('det', 'mmpatchcert.ObjectSeeker'),
    'patchcensor': ('cls', 'mmpatchcert.PatchCensor'),
    'patchcleanser': ('cls', 'mmpatchcert.PatchCleanser'),
    'patchguard': ('cls', 'mmpatchcert.PatchGuard'),
    'patchguard++': ('cls', 'mmpatchcert.PatchGuardPlusPlus'),
    'smoothing': ('cls', 'mmpatchcert.Smoothing'),
}
_SHARED = (
    'checkpoint', 'finetune_from', 'classes', 'score_thr', 'precision',
    'patch', 'patches', 'patch_count', 'frame',
)  # fmt: skip


def defense_of(config: Any) -> str | None:
    """The defense that a config already has."""
    kind = (config.get('model') or {}).get('type')
    return next((name for name, (_, model) in DEFENSES.items() if model == kind), None)


def task_of(config: Any) -> str:
    """``'det'`` or ``'cls'``."""
    if defense := defense_of(config):
        return DEFENSES[defense][0]
    kind = config['model'].get('type')
    classifier = 'Classifier' in str(kind) or config.get('default_scope') == 'mmpretrain'
    return 'cls' if classifier else 'det'


def _unwrap(config: Any) -> dict[str, Any]:
    """Take the defense off, and return those of its settings that hold for any other."""
    old = config['model']
    config['model'] = old.get('detector') or old['classifier']
    return {key: old[key] for key in _SHARED if key in old}


def guard(config: Any, defense: str | None = None, **settings: Any) -> None:
    """Wrap a config's model in a defense, and add certification to its evaluation, in place.

    Args:
        config: ``_base_`` inside a config file, or an ``mmengine.Config``. If it is guarded already,
            ``settings`` update those that it has.
        defense: A key of ``DEFENSES``. By default DetectorGuard or PatchCensor, as the model needs.
            It replaces any other defense that the config has.
        settings: ``patch``, ``frame``, ``checkpoint``, and the other arguments of the defense's model.
    """
    from mmpatchcert.engine.configs import add_certification

    if not (config.get('model') or {}).get('type'):
        raise InputError('This config defines no model, so there is nothing to guard.')
    if config.get('load_from'):  # the wrapper loads it itself, and strictly
        settings.setdefault('checkpoint', config['load_from'])
        config['load_from'] = None
    task = task_of(config)
    fitting = [name for name, (home, _) in DEFENSES.items() if home == task]
    defense = defense or defense_of(config) or fitting[0]
    if defense not in fitting:
        kind = 'detector' if task == 'det' else 'classifier'
        raise InputError(
            f'{defense!r} is no defense for a {kind}. Choose from: {", ".join(fitting)}.'
        )
    if defense_of(config) not in (None, defense):
        kept = _unwrap(config)
        if 'patch' in settings:
            kept.pop('patches', None)
        settings = kept | settings
    metric = import_module(f'mmpatchcert.{task}.configs').wrap(
        config, DEFENSES[defense][1], settings
    )
    add_certification(config, metric)
