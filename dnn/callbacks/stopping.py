"""Callbacks that end training."""

import math
from typing import Any

import numpy as np

from dnn.callbacks.callback import Callback
from dnn.callbacks.monitor import MonitorCallback, epoch_keys, optional_number
from dnn.core import arguments, communicator
from dnn.core.errors import NonFiniteError


class EarlyStopping(MonitorCallback):
    """Stops when `monitor` no longer improves, or when it reaches `target`.

    Args:
        min_delta: A change of no more than this is no improvement.
        patience: How many epochs may pass without one. None waits for ever.
        baseline: Until `monitor` beats this, an improvement does not renew the patience.
        restore_best_weights: Ends with the weights of the best epoch, however training ends.
        start_from_epoch: How many epochs to ignore at first.
        target: Stops as soon as `monitor` is at least this good.
    """

    _kept = ("best", "best_epoch", "best_weights", "stopped_epoch", "wait")

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: float | None = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
        *,
        target: float | None = None,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        if patience not in (None, math.inf):
            arguments.number(self, "patience", patience, 0)
        self.patience = patience
        self.verbose = verbose
        self.baseline = optional_number(self, "baseline", baseline)
        self.restore_best_weights = arguments.flag(
            self, "restore_best_weights", restore_best_weights
        )
        self.start_from_epoch = arguments.integer(self, "start_from_epoch", start_from_epoch, 0)
        self.target = optional_number(self, "target", target)
        self._reset()

    def _reset(self) -> None:
        self.best, self.wait, self.best_epoch, self.stopped_epoch = None, 0, 0, 0
        self.best_weights: list[Any] | None = None
        self._restored = False
        self._reason: str | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._reset()
        self._begin(epoch_keys(self._run))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        value = self.get_monitor_value(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        reached = self.target is not None and (
            value == self.target or self._better()(value, self.target)
        )
        improved = reached or self._is_improvement(value, self.best)
        if improved:
            if self.restore_best_weights:
                with self._scored_weights():
                    self.best_weights = self.model.get_weights()
            self.best, self.best_epoch = value, epoch
            if self.baseline is None or self._is_improvement(value, self.baseline):
                self.wait = 0
        spent = self.patience is not None and self.wait >= self.patience
        if reached or (spent and not improved and epoch > 0):
            self.stopped_epoch, self.model.stop_training = epoch, True
            self._reason = f"has reached {self.target:g}" if reached else "has stopped improving"

    def on_train_end(self, logs: Any = None) -> None:
        if self._reason:  # Only now has the last epoch's line of progress been printed.
            epoch = self.stopped_epoch + 1
            self._say(f"Epoch {epoch}: early stopping, since {self.monitor} {self._reason}.")
        self._restore_best()
        super().on_train_end(logs)

    def _first_epoch(self) -> int:
        return self.start_from_epoch

    def _close(self) -> None:
        if self._run:
            self._restore_best()

    def _join(self, run: Any) -> None:
        super()._join(run)
        self._restored = True  # Until `on_train_begin`, the best weights are an earlier fit's.

    def _restore_best(self) -> None:
        if self.restore_best_weights and self.best_weights is not None and not self._restored:
            self.model.set_weights(self.best_weights)
            self._restored = True
            self._say(f"Restored the weights of the best epoch, {self.best_epoch + 1}.")


class TerminatedError(NonFiniteError, RuntimeError):
    """What `TerminateOnNaN(raise_error=True)` raises. Keras programs catch it as RuntimeError."""


class TerminateOnNaN(Callback):
    """Ends `fit` with a message, not an error, at a loss or a gradient that is not finite.

    The model stays as it was before that step, and the unfinished epoch gets no `on_epoch_end`.

    Args:
        raise_error: Raises a RuntimeError instead, so that `on_train_end` does not run either.
    """

    _in_fit = False

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = arguments.flag(self, "raise_error", raise_error)

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        """Check the logged loss. Only a user's step or loop can get here with a bad one."""
        loss = (logs or {}).get("loss", 0.0)
        if not np.isfinite(loss).all():
            error = NonFiniteError(f"The loss is {loss} after batch {batch + 1}.")
            if self._in_fit:
                raise error
            self._absorbs(error)

    def _join(self, run: Any) -> None:
        self._in_fit = run is not None
        self._hears_batches = run is None or run.model._overrides("train_step")

    def _absorbs(self, error: Exception) -> bool:
        if self.raise_error:
            raise TerminatedError(str(error)) from None
        communicator.say(f"Terminating training. {error}")
        self.model.stop_training = True
        return True
