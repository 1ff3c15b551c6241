"""Train through the public `fit` of dnn or of Keras, or in a user's own loop in dnn."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.workloads import SEED

_MORE_EPOCHS_THAN_NEEDED = 1_000_000


class KerasTrainer:
    """A model of `api`, which is `dnn` or `keras`. If not compiled, it becomes a classifier."""

    def __init__(self, api: ModuleType, model: Any, batch_size: int) -> None:
        self.api = api
        self.batch_size = batch_size
        self.model = model
        if not model.compiled:
            model.compile("adam", api.losses.SparseCategoricalCrossentropy(from_logits=True))

    def count_parameters(self) -> int:
        return _count_parameters(self.model)

    def train(self, x: Any, y: np.ndarray | None, is_done: Callable[[], bool]) -> float:
        """Train until `is_done()` after an epoch, and return that epoch's mean loss."""
        model = self.model

        class Stop(self.api.callbacks.Callback):
            def on_epoch_end(self, epoch: int, logs: object = None) -> None:
                model.stop_training = is_done()

        arrays = {} if y is None else {"y": y, "batch_size": self.batch_size, "shuffle": True}
        history = model.fit(
            x, **arrays, epochs=_MORE_EPOCHS_THAN_NEEDED, callbacks=[Stop()], verbose=0
        )
        return float(history.history["loss"][-1])


class LoopTrainer:
    """A model of dnn that Adam trains on `loss(dnn, model, x, y)`, without `fit`."""

    def __init__(self, dnn: ModuleType, model: Any, batch_size: int, loss: Callable) -> None:
        self.dnn = dnn
        self.model = model
        self.batch_size = batch_size
        self.loss = loss
        self.optimizer = dnn.optimizers.Adam()
        self.rng = np.random.default_rng(SEED)

    def count_parameters(self) -> int:
        return _count_parameters(self.model)

    def train(self, x: np.ndarray, y: np.ndarray, is_done: Callable[[], bool]) -> float:
        """Train until `is_done()` after an epoch, and return that epoch's mean loss."""
        while True:
            batches = self.rng.permutation(len(x)).reshape(-1, self.batch_size)
            total = sum(self._step(x[rows], y[rows]) for rows in batches)
            if is_done():
                return total / len(batches)

    def _step(self, x: np.ndarray, y: np.ndarray) -> float:
        loss = self.loss(self.dnn, self.model, x, y)
        weights = self.model.trainable_weights
        self.optimizer.apply(self.dnn.grad(loss, weights), weights)
        return float(loss)


def _count_parameters(model: Any) -> int:
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)
