"""What a trial run of a user's code does to Python objects, noticed and undone."""

from typing import Any, Self

from dnn.graph.context import context
from dnn.graph.skipping import can_skip
from dnn.layers.base.snapshots import Snapshot


class SideEffects:
    """Surrounds a call. It watches a model's metrics and attributes, and random generators.

    Attributes:
        found: After the block, whether any of them had changed, or a Tensor had been read.
    """

    found = False

    def __init__(self, model: Any) -> None:
        self._model = model

    def __enter__(self) -> Self:
        model = self._model
        built = [layer for layer in model._family() if layer.built]
        self._snapshot = None if can_skip(model) else Snapshot(built)
        self._counts = self._counters()
        return self

    def __exit__(self, *_: object) -> None:
        self.found = self._counts != self._counters()
        if self._snapshot and self._snapshot.restore():
            self.found = True

    def _counters(self) -> list[int]:
        metrics = self._model._take_census().metrics
        return [context.reads, *(each.version for metric in metrics for each in metric.variables)]
