"""`Run`: where one `fit` stands, for the callbacks that look ahead in it or resume it."""

import functools
from collections.abc import Container
from contextlib import nullcontext, suppress
from typing import Any

from dnn.callbacks import CallbackList
from dnn.callbacks.callback import plain_logs, users_own
from dnn.core import journal
from dnn.core.errors import DNNError, warn
from dnn.data.batches import Batches
from dnn.data.staging import moved
from dnn.graph.context import dry_run
from dnn.layers.base.placement import device_of
from dnn.optimizers.optimizer import revocable_updates
from dnn.training.runner import run_step
from dnn.training.tallies import Tally


class Run:
    """The plan of a `fit`, and its progress.

    Attributes:
        epoch: The epoch that is running, or the one to begin with.
        first_step: How many steps of that epoch an earlier process has taken.
        continues: Whether the training began before this `fit`.
        tally: The counts of the epoch that is running.
    """

    tally: Tally

    def __init__(
        self,
        model: Any,
        hooks: CallbackList,
        batches: Batches,
        epochs: range,
        validation: Batches | None,
        validated_epochs: Container[int],
    ) -> None:
        self.model, self.hooks, self.batches, self.validation = model, hooks, batches, validation
        self.epoch, self.epochs, self.first_step = epochs.start, epochs.stop, 0
        self.continues = epochs.start > 0
        self._validated_epochs = validated_epochs
        self._counts: list[Any] = []

    def validates(self, epoch: int) -> bool:
        return self.validation is not None and epoch + 1 in self._validated_epochs

    @functools.cached_property
    def batch_keys(self) -> list[str] | None:
        """The keys of a step's logs, or None if only a user's code can tell."""
        if self.model._overrides("train_step", "test_step", "compute_loss", "compute_metrics"):
            return None
        from dnn.layers.base.snapshots import undone

        # A fault in the data is left to the real step, which says where it is.
        with suppress(DNNError), device_of(self.model) as device, dry_run(recording=False):
            batch = moved(self.batches.first(), device)
            own = any(not x._is_dnns or type(x)._unaudited for x in self.model._family())
            with undone(self.model) if own else nullcontext():
                return list(plain_logs(self.model.test_step(batch)))
        return None

    @property
    def epoch_keys(self) -> list[str] | None:
        """The keys that an epoch's logs may have, or None if only a user's code can tell."""
        callbacks = self.hooks.callbacks
        if any(users_own(callback, "on_epoch_end") for callback in callbacks):
            return None
        if (keys := self.batch_keys) is None:
            return None
        validated = [f"val_{key}" for key in keys if self.validation is not None]
        return sorted({*keys, *validated, *(key for c in callbacks for key in c._adds_to_logs)})

    def position(self, epoch: int, step: int) -> dict[str, Any]:
        """Return what `resume` needs, at the moment when `step` steps of `epoch` are done."""
        with self.tally.turn:
            counts = [variable.numpy() for variable in self._counters() if step]
        return {
            "epoch": epoch,
            "step": step,
            "stopped": bool(self.model.stop_training),
            "data": self.batches.position(),
            "counts": counts,
        }

    def rehearse(self) -> None:
        """Take a step and undo it, so that all state that is made on first use exists."""
        model, device = self.model, device_of(self.model)
        model.reset_metrics()
        with device, suppress(DNNError), revocable_updates(), journal.Transaction(keep=False):
            run_step(model, model.train_step, moved(self.batches.first(), device), recording=True)

    def resume(self, position: dict[str, Any]) -> None:
        """Go on from a `position`. Call it before the first epoch begins, after `rehearse`."""
        self.epoch, self.model.stop_training = position["epoch"], position["stopped"]
        self.continues = True
        shapes = [count.shape for count in position["counts"]]
        if position["step"] and shapes != [variable.shape for variable in self._counters()]:
            trouble = "The metrics are not those of the backup"
        elif not self.batches.seek(position["data"]):
            trouble = "The data is not divided as it was for the backup, or cannot seek"
        else:
            self.first_step, self._counts = position["step"], position["counts"]
            return
        warn(
            f"{trouble}, so epoch {self.epoch + 1} starts from the beginning of the data, and "
            "the result will differ from that of an uninterrupted run."
        )

    def take_up(self) -> int:
        """Give the metrics what they had counted in this epoch, and return its first step."""
        first, counts, self.first_step, self._counts = self.first_step, self._counts, 0, []
        if first:
            with self.tally.turn:
                for variable, count in zip(self._counters(), counts, strict=True):
                    variable.assign(count)
                self.model._compiled.loss_tracker.resume()
        return first

    def _counters(self) -> list[Any]:
        return [variable for metric in self.model.metrics for variable in metric.variables]
