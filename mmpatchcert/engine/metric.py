"""The base of the certifying evaluators: one record per image, and results from records alone."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from mmengine.evaluator import BaseMetric

from mmpatchcert.engine.records import Record


class RecordMetric(BaseMetric):
    default_prefix = 'certified'

    @abstractmethod
    def certify(self, sample: dict[str, Any]) -> Record:
        """Judge one prediction against its labels. The result must be JSON."""

    @abstractmethod
    def summarise(self, records: Iterable[Record]) -> dict[str, Any]:
        """``metrics``, ``counts`` and ``intervals``, in one pass over the records."""

    @abstractmethod
    def plain(self, sample: dict[str, Any]) -> dict[str, Any]:
        """A prediction as the undefended model made it, for the toolbox's own metrics."""

    @abstractmethod
    def replay(self, record: Record) -> dict[str, Any]:
        """The same, rebuilt from a record."""

    @abstractmethod
    def adopt(self, metric: BaseMetric, dataset: Any, images: int) -> bool:
        """Set up one of the toolbox's metrics for the first ``images`` of ``dataset``, and say
        whether ``replay`` gives all that it reads."""

    @abstractmethod
    def check(self, model: Any, infos: Iterable[dict[str, Any]]) -> None:
        """Refuse, before any work, labels that do not fit the model."""

    def protocol(self) -> dict[str, Any]:
        return {}

    def record(self, sample: dict[str, Any]) -> Record:
        start = time.perf_counter()
        record = self.certify(sample)
        record['seconds'] = {**sample['seconds'], 'certification': time.perf_counter() - start}
        return record

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        self.results.extend(self.record(sample) for sample in data_samples)

    def compute_metrics(self, results: list) -> dict[str, float]:
        metrics = self.summarise(results)['metrics']
        return {name: value for name, value in metrics.items() if value is not None}
