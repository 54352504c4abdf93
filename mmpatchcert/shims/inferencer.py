"""MMPretrain's inferencer returns a fixed set of keys, which would hide a failed verification."""

from __future__ import annotations

from functools import wraps
from typing import Any

from mmpretrain.apis import ImageClassificationInferencer


def keep_fields(*names: str) -> None:
    """Copy these fields from each prediction that has them into its result."""
    stock = ImageClassificationInferencer.postprocess

    @wraps(stock)
    def postprocess(self: Any, preds: list, *args: Any, **kwargs: Any) -> list:
        results = stock(self, preds, *args, **kwargs)
        for sample, result in zip(preds, results):
            if isinstance(result, dict):
                result.update({name: sample.get(name) for name in names if name in sample})
        return results

    ImageClassificationInferencer.postprocess = postprocess
