"""`MonitorCallback`: what the callbacks that follow one entry of the logs share."""

import math
import operator
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from dnn.callbacks.callback import Callback, Logs
from dnn.core import arguments
from dnn.core.errors import DNNValueError, NonFiniteError

# A score may be undefined at first, as precision is while nothing is predicted to be positive.
_MOST_UNDEFINED_EPOCHS = 3


class MonitorCallback(Callback):
    """Finds `monitor` in the logs, knows which way is better, and keeps the `best` value.

    Attributes:
        monitor_op: Tells whether one value is better than another. None until the mode is known.
    """

    # The attributes that a backup keeps.
    _kept: tuple[str, ...] = ("best",)
    _run: Any = None

    def __init__(self, monitor: str, mode: str, min_delta: float = 0.0) -> None:
        if not isinstance(monitor, str):
            raise arguments.invalid(self, "monitor", "a key of the logs, like 'val_loss'", monitor)
        self.monitor = monitor
        self.mode = arguments.choice(self, "mode", mode, ("auto", "min", "max"))
        self.min_delta = abs(arguments.number(self, "min_delta", min_delta))
        self.monitor_op: Callable[[float, float], bool] | None = None
        self.best: float | None = None
        self._seen = False
        # The epochs in which the value was NaN, for as long as it has been nothing else.
        self._undefined: set[int] | None = set()

    def saved_state(self) -> dict[str, Any]:
        names = ("monitor", "mode", "_seen", *self._kept)
        return {name.lstrip("_"): getattr(self, name) for name in names}

    def restore_state(self, state: dict[str, Any]) -> None:
        if state["monitor"] == self.monitor and state.get("mode", self.mode) == self.mode:
            for name in ("_seen", *self._kept):
                setattr(self, name, state[name.lstrip("_")])
            self._undefined = set() if self.best is None else None

    def get_monitor_value(self, logs: Logs | None) -> float | None:
        """Return the value, or None in an epoch that does not measure it. A wrong key raises."""
        logs = logs or {}
        value = logs.get(self.monitor)
        if value is None:
            if self._seen or (self.monitor.startswith("val_") and self._skips_validation()):
                return None
            raise self._unknown_key(logs)
        if np.size(value) != 1 or isinstance(value, str):
            raise DNNValueError(
                f"{type(self).__name__} must monitor one number, but {self.monitor!r} is "
                f"{value!r}. A metric with a value for each class needs `average=`."
            )
        self._seen = True
        number = float(np.asarray(value).item())
        if not math.isnan(number):
            self._undefined = None
        elif self._run and self._undefined is not None and self._run.epoch >= self._first_epoch():
            self._undefined.add(self._run.epoch)
            self._require_number(_MOST_UNDEFINED_EPOCHS)
        return number

    def on_train_end(self, logs: Any = None) -> None:
        self._require_number(1)

    def _first_epoch(self) -> int:
        """Return the first epoch whose value counts."""
        return 0

    def _require_number(self, epochs: int) -> None:
        """Raise if the value has been NaN in so many epochs, and never anything else."""
        if len(self._undefined or ()) >= epochs:
            self._undefined = None
            raise NonFiniteError(
                f"{type(self).__name__} monitors {self.monitor!r}, which has been NaN in every "
                "epoch, so none is the best. Look for NaN in the data, let the metric return a "
                "number where it is undefined, or monitor another key."
            )

    def _join(self, run: Any) -> None:
        self._run = run

    @contextmanager
    def _scored_weights(self) -> Iterator[None]:
        """Surround a block in which the model has the weights that earned the monitored score."""
        with ExitStack() as stack:
            if self._run and self.monitor.startswith("val_"):
                for callback in self._run.hooks.callbacks:
                    stack.enter_context(callback._as_validated())
            yield

    def _skips_validation(self) -> bool:
        run = self._run
        return bool(run and run.validation is not None and not run.validates(run.epoch))

    def _begin(self, keys: Collection[str] | None) -> None:
        """Start a `fit`. If the `keys` of its logs are known already, raise now for a wrong one."""
        self.monitor_op, self._seen, self._undefined = None, False, set()
        if keys is not None:
            if self.monitor not in keys:
                raise self._unknown_key(keys)
            self._better()

    def _is_improvement(self, value: float, reference: float | None) -> bool:
        better = self._better()
        if reference is None:
            return not math.isnan(value)
        return better(value + self.min_delta * (1 if better(0, 1) else -1), reference)

    def _better(self) -> Callable[[float, float], bool]:
        if self.monitor_op is None:
            higher = self._higher_is_better() if self.mode == "auto" else self.mode == "max"
            self.monitor_op = operator.gt if higher else operator.lt
        return self.monitor_op

    def _higher_is_better(self) -> bool:
        key = self.monitor.removeprefix("val_")
        known: bool | None = getattr(
            self.model._metrics_by_key().get(key), "higher_is_better", None
        )
        if known is None and key != "loss" and not key.endswith("_loss"):
            raise DNNValueError(
                f"{type(self).__name__} cannot tell whether a higher {self.monitor!r} is better. "
                "Pass `mode='max'` or `mode='min'`, or set the metric's `higher_is_better`."
            )
        return bool(known)

    def _unknown_key(self, keys: Collection[str]) -> DNNValueError:
        hint = arguments.suggest(self.monitor, keys)
        if self.monitor.startswith("val_") and not any(key.startswith("val_") for key in keys):
            hint = self._without_validation()
        return DNNValueError(
            f"{type(self).__name__} monitors {self.monitor!r}, but the logs have "
            f"{sorted(keys)}.{hint}"
        )

    def _without_validation(self) -> str:
        return " Give `fit` some `validation_data` or a `validation_split`."


def epoch_keys(run: Any) -> list[str] | None:
    return run.epoch_keys if run else None


def optional_number(owner: Any, name: str, value: Any) -> float | None:
    if value is None or value in (math.inf, -math.inf):
        return None if value is None else float(value)
    return arguments.number(owner, name, value)
