"""A record of every step, in memory."""

from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn.callbacks.callback import Callback
from dnn.core import arguments
from dnn.core.errors import DNNValueError


class Logger(Callback):
    """Records each training step and each epoch, through any number of calls of `fit`.

    The tags of a step are `step`, counted from 1; `train_loss`, the loss of that batch alone; and
    the keys of its logs, which are means over the epoch so far. Those of an epoch are `epoch`,
    counted from 1, and the other keys of its logs. `test_loss` is the same as `val_loss`.
    """

    _run: Any = None

    def __init__(self) -> None:
        self._log: dict[str, list[Any]] = {}
        self._step_keys: set[str] = set()
        self._sums = [0.0, 0.0]

    def get_log(self, tag: str) -> NDArray[Any]:
        """Return the values that were recorded under `tag`, in order."""
        for key in (tag, tag.replace("test_", "val_", 1), tag.removeprefix("train_")):
            if key in self._log:
                return np.array(self._log[key])
        raise DNNValueError(
            f"Logger has recorded {sorted(self._log)}, but not {tag!r}."
            + arguments.suggest(tag, self._log)
        )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch == 0:
            self._sums = [0.0, 0.0]
        entries = {"step": len(self._log.get("step", ())) + 1, **(logs or {})}
        if "loss" in entries:
            with self._run.tally.turn if self._run else nullcontext():
                entries.setdefault("train_loss", self._batch_loss(entries["loss"]))
        self._step_keys.update(entries)
        self._record(entries)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        own = {key: value for key, value in (logs or {}).items() if key not in self._step_keys}
        self._record({"epoch": epoch + 1, **own})

    def saved_state(self) -> dict[str, Any]:
        log = {tag: _packed(values) for tag, values in self._log.items()}
        return {"log": log, "step_keys": sorted(self._step_keys), "sums": self._sums}

    def restore_state(self, state: dict[str, Any]) -> None:
        self._log = {tag: list(values) for tag, values in state["log"].items()}
        self._step_keys, self._sums = set(state["step_keys"]), list(state["sums"])

    def _join(self, run: Any) -> None:
        self._run = run

    def _batch_loss(self, logged: float) -> float:
        """Return what the step added to the model's running mean; `logged`, if it has none."""
        for mean in self._loss_means():
            total, count = mean.total.item(), mean.count.item()
            if count > self._sums[1]:
                (old_total, old_count), self._sums = self._sums, [total, count]
                return float((total - old_total) / (count - old_count))
        return logged

    def _loss_means(self) -> list[Any]:
        compiled = getattr(self.model, "_compiled", None)
        means = [compiled.loss_tracker, compiled.loss_tracker._computed] if compiled else []
        own = [m for m in getattr(self.model, "metrics", ()) if m.name == "loss" and m not in means]
        return [mean for mean in own + means if hasattr(mean, "total")]

    def _record(self, entries: dict[str, Any]) -> None:
        for tag, value in entries.items():
            self._log.setdefault(tag, []).append(value)


def _packed(values: list[Any]) -> Any:
    """Return many numbers as one array, which is far quicker to save."""
    return np.array(values) if np.asarray(values[0]).dtype.kind in "biuf" else list(values)
