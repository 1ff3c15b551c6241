"""Evaluating with the moving averages of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dnn.callbacks.callback import Callback
from dnn.core import arguments
from dnn.core.errors import DNNValueError


class SwapEMAWeights(Callback):
    """Validates, evaluates and predicts with the averages of an optimizer that has `use_ema`.

    Args:
        swap_on_epoch: Also shows the averages to the `on_epoch_end` of the callbacks that come
            after this one, such as a `ModelCheckpoint`.
    """

    def __init__(self, swap_on_epoch: bool = False) -> None:
        self.swap_on_epoch = arguments.flag(self, "swap_on_epoch", swap_on_epoch)
        self._swapped: list[Any] = []

    def on_train_begin(self, logs: Any = None) -> None:
        self._optimizer()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._settle()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.swap_on_epoch:
            self._swap_in()

    def on_test_begin(self, logs: Any = None) -> None:
        self._swap_in()

    def on_test_end(self, logs: Any = None) -> None:
        self._settle()

    def on_predict_begin(self, logs: Any = None) -> None:
        self._swap_in()

    def on_predict_end(self, logs: Any = None) -> None:
        self._settle()

    def _swap_in(self) -> None:
        optimizer = self._optimizer()
        # A checkpoint that was written during a swap loads with the averages in place.
        shown = set(optimizer._averages.swapped)
        weights = [weight for weight in self.model.trainable_weights if weight not in shown]
        optimizer.swap_ema(weights)
        self._swapped += weights

    def _settle(self) -> None:
        if self._swapped:
            optimizer = self._optimizer()
            shown = set(optimizer._averages.swapped)
            optimizer.swap_ema([weight for weight in self._swapped if weight in shown])
            self._swapped = []

    @contextmanager
    def _as_validated(self) -> Iterator[None]:
        was_swapped = bool(self._swapped)
        self._swap_in()
        try:
            yield
        finally:
            if not was_swapped:
                self._settle()

    def _close(self) -> None:
        self._settle()

    def _optimizer(self) -> Any:
        if not getattr(self.model.optimizer, "use_ema", False):
            raise DNNValueError(
                "SwapEMAWeights needs moving averages. Compile the model with an optimizer that "
                "has `use_ema=True`."
            )
        return self.model.optimizer
