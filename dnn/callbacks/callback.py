"""The callback protocol."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from dnn import xumo
from dnn.core import arguments, checks, communicator, hooks
from dnn.core.members import is_dnns
from dnn.graph import Tensor

Logs = dict[str, Any]


@hooks.outdated
class Callback:
    """Override any of the `on_*` methods. `logs` maps metric names to Python numbers.

    Attributes:
        model: The running model. Set its `stop_training` to end `fit` after this batch.
        params: `epochs`, `steps` and `verbose`.
    """

    model: Any = None
    params: Any = None

    # Whether the built-in batch hooks have anything to do, and whether their logs may hold Tensors.
    _hears_batches = True
    _accepts_tensors = False
    # Whether each event must have reached all other callbacks first.
    _goes_last = False
    # Whether it only prints or writes, so that in a job of several processes rank 0 alone runs it.
    _only_reports = False
    # The keys that the built-in `on_epoch_end` adds to the logs.
    _adds_to_logs: tuple[str, ...] = ()

    def set_model(self, model: Any) -> None:
        """Receive the model, before `fit`, `evaluate` or `predict` sends any event."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Receive `epochs`, `steps` and `verbose`, before any event."""
        self.params = params

    def on_train_begin(self, logs: Any = None) -> None:
        """Called once as `fit` begins."""

    def on_train_end(self, logs: Any = None) -> None:
        """Called with the last epoch's logs as `fit` ends, unless it ends with an error."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Called before each epoch of `fit`. `epoch` counts from 0."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Called after each epoch and its validation, whose keys in `logs` start with `val_`."""

    def on_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Another name for `on_train_batch_begin`, which calls it unless overridden."""

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        """Another name for `on_train_batch_end`, which calls it unless overridden."""

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Called before each training step. `batch` counts from 0 in each epoch."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Called after each training step, with the metrics of the epoch so far."""
        self.on_batch_end(batch, logs)

    def on_test_begin(self, logs: Any = None) -> None:
        """Called as `evaluate`, or a validation in `fit`, begins."""

    def on_test_end(self, logs: Any = None) -> None:
        """Called with the results of `evaluate` or a validation, whose keys have no `val_`."""

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Called before each batch of `evaluate` or a validation."""

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        """Called after each batch of `evaluate` or a validation, with the metrics so far."""

    def on_predict_begin(self, logs: Any = None) -> None:
        """Called once as `predict` begins."""

    def on_predict_end(self, logs: Any = None) -> None:
        """Called once as `predict` ends."""

    def on_predict_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Called before each batch of `predict`."""

    def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
        """Called after each batch of `predict`, whose results are in `logs["outputs"]`."""

    def saved_state(self) -> dict[str, Any]:
        """Return what `BackupAndRestore` should keep: a dict of JSON values and arrays."""
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Take back what `saved_state` returned. `on_train_begin` has run."""

    def _say(self, message: str) -> None:
        if getattr(self, "verbose", 0):
            communicator.say(message)

    def _join(self, run: Any) -> None:
        """Meet the `Run` of a `fit` that is about to begin, or None when it is over."""

    def _absorbs(self, error: Exception) -> bool:
        """Tell whether a step that was not finite should end `fit` without this error."""
        return False

    def _settle(self) -> None:
        """Give the model back the weights that it trains, if the callback has swapped them."""

    def _as_validated(self) -> AbstractContextManager[None]:
        """Surround a block in which the model has the weights that the callback validates with."""
        return nullcontext()

    def _close(self) -> None:
        """Release what the callback holds. This runs however the loop ends."""


def plain_logs(logs: Logs) -> Logs:
    """Return `logs` sorted, with Python numbers for scalars, and with nested dicts merged in."""
    checks.read()
    plain: Logs = {}
    for name, value in logs.items():
        if isinstance(value, dict):
            plain.update(plain_logs(value))
        elif hasattr(value, "shape"):
            array = xumo.to_cpu(value._data if isinstance(value, Tensor) else value)
            plain[name] = array.copy() if array.ndim else array.item()
        else:
            plain[name] = value
    return dict(sorted(plain.items()))


def despite_deletion(write: Callable[[], Any]) -> None:
    """Call a function that makes its folder and writes there; again, if that went meanwhile."""
    try:
        write()
    except FileNotFoundError:
        write()


def overrides(callback: Callback, name: str) -> bool:
    return getattr(getattr(callback, name), "__func__", None) is not getattr(Callback, name)


def users_own(callback: Callback, name: str) -> bool:
    """Tell whether this hook is a user's code, which may do anything with the logs."""
    return name in vars(callback) or not is_dnns(getattr(type(callback), name))


def step_period(owner: Callback, name: str, value: Any) -> int | None:
    """Check a frequency, and return its number of steps, or None for "epoch"."""
    if value != "epoch" and not (arguments.is_integer(value) and value > 0):
        raise arguments.invalid(owner, name, "'epoch' or a positive number of steps", value)
    return None if value == "epoch" else int(value)


def local_path(owner: Callback, name: str, value: Any) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or re.match(r"\w{2,}://", path):
        raise arguments.invalid(owner, name, "a path on this machine", value)
    return os.path.expanduser(path)
