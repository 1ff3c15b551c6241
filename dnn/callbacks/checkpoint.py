"""Saving the model as it trains."""

import itertools
import math
import os
import re
import string
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from dnn import xumo
from dnn.callbacks import fingerprints
from dnn.callbacks.callback import (
    Callback,
    Logs,
    despite_deletion,
    local_path,
    plain_logs,
    step_period,
)
from dnn.callbacks.monitor import MonitorCallback, epoch_keys, optional_number
from dnn.core import arguments, checks, hooks, ignored
from dnn.core.communicator import on_first
from dnn.core.errors import DNNValueError, warn

# What would make a logged text more than a piece of one file's name.
_PATH_SYNTAX = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^\.+$')


@hooks.refused(
    "_get_file_path _save_model _should_save_model _should_save_on_batch",
    "Override `on_epoch_end` or `on_train_batch_end`.",
)
class ModelCheckpoint(ignored.Checked, MonitorCallback):
    """Saves the model, or its weights, after each epoch or every `save_freq` steps.

    Args:
        filepath: May hold fields, as in `"{epoch:02d}-{val_loss:.2f}.h5"`: `epoch`, any key of the
            logs, and `batch` if `save_freq` is a number.
        save_best_only: Saves only when `monitor` improves. The file records its score, so a run
            that is resumed does not replace it with a worse model either. The better file of
            another run is kept beside it, as `earlier-1-<name>`.
        initial_value_threshold: The score to beat at first.
        keep_last: Deletes all but the last so many of the files that this callback has written.
    """

    _accepts_tensors = True
    _kept = ("best", "_steps")

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
        *,
        keep_last: int | None = None,
    ) -> None:
        super().__init__(monitor, mode)
        self.filepath = local_path(self, "filepath", filepath)
        self.verbose = verbose
        self.save_best_only = arguments.flag(self, "save_best_only", save_best_only)
        self.save_weights_only = arguments.flag(self, "save_weights_only", save_weights_only)
        self.save_freq, self._period = save_freq, step_period(self, "save_freq", save_freq)
        self._hears_batches = bool(self._period)
        self.best = optional_number(self, "initial_value_threshold", initial_value_threshold)
        self._threshold = self.best
        if keep_last is not None:
            keep_last = arguments.integer(self, "keep_last", keep_last, 1)
        self.keep_last = keep_last
        if not _Template(self.filepath).keys and (keep_last or 1) > 1:
            raise DNNValueError(
                f"ModelCheckpoint cannot keep {keep_last} files under the one name "
                f"{self.filepath!r}. Put a field such as {{epoch}} into it."
            )
        self._epoch = self._steps = 0
        self._written: list[list[str]] = []
        # Where the better files of other runs have been moved, and their scores.
        self._set_aside: dict[Path, float] = {}
        self._origin: dict[str, Any] = {}
        self._scored_model: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        template, run = _Template(self.filepath), self._run
        keys = run.batch_keys if run and self._period else epoch_keys(run)
        if self.save_best_only:
            self._begin(keys)
        known = template.keys if keys is None else keys
        trial = dict.fromkeys(known, _AnyValue()) | self._counts(0)
        self.model._check_saving(template.path(template.fill(trial), True), self.save_weights_only)
        if self.save_best_only:
            scored = run and (run.validation if self.monitor.startswith("val_") else run.batches)
            data, weights = fingerprints.summary(scored), fingerprints.checksum(self.model.weights)
            if self._origin and not (
                self.model is self._scored_model
                and fingerprints.may_be_same(self._origin["data"], data)
            ):
                self.best = self._threshold  # The next fold does not compete with the last.
            self._origin, self._scored_model = {"data": data, "weights": weights}, self.model

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._period:
            self._steps += 1
            if self._steps % self._period == 0:
                self._save(batch, plain_logs(logs or {}))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        if not self._period:
            with _recorded_early(self._run and self.model.history, epoch, logs or {}):
                self._save(0, logs or {})

    def on_train_end(self, logs: Any = None) -> None:
        super().on_train_end(logs)
        for path, score in self._set_aside.items():
            if self.best is not None and not self._better()(score, self.best):
                on_first("deleting a checkpoint", partial(path.unlink, missing_ok=True))
        self._set_aside = {}

    def saved_state(self) -> dict[str, Any]:
        return super().saved_state() | {"filepath": self.filepath, "written": list(self._written)}

    def restore_state(self, state: dict[str, Any]) -> None:
        if state["filepath"] == self.filepath:
            super().restore_state(state)
            self._written = list(state["written"])

    def _counts(self, batch: int) -> dict[str, int]:
        return {"epoch": self._epoch + 1} | ({"batch": batch + 1} if self._period else {})

    def _save(self, batch: int, logs: Logs) -> None:
        template = _Template(self.filepath)
        score = self.get_monitor_value(logs) if self.save_best_only else None
        if self.save_best_only and (score is None or not self._is_new_best(score)):
            return
        if self._awaits_validation(template.keys, logs) or is_spoiled(self, logs):
            return
        fields = template.fill(logs | self._counts(batch))
        path = template.path(fields)
        save = partial(self.model._save, path, self.save_weights_only, quiet=False)
        if score is None:
            despite_deletion(save)
        elif self._holds_better(path, score):
            return
        else:
            with self._scored_weights():
                record = self._origin | {"monitor": self.monitor, "score": score}
                record["weights"] = fingerprints.checksum(self.model.weights)
                despite_deletion(partial(save, record))
            self.best = score
        self._say(f"Epoch {self._epoch + 1}: saved {path}")
        if self.keep_last:
            self._written = [*(old for old in self._written if old != fields), fields]
            while len(self._written) > self.keep_last:
                oldest = Path(template.path(self._written.pop(0)))
                on_first("deleting a checkpoint", partial(oldest.unlink, missing_ok=True))

    def _is_new_best(self, score: float) -> bool:
        improved = self._is_improvement(score, self.best)
        if self.best is not None:
            change = f"improved from {self.best:.5g} to {score:.5g}"
            change = change if improved else f"did not improve from {self.best:.5g}"
            self._say(f"Epoch {self._epoch + 1}: {self.monitor} {change}")
        return improved

    def _awaits_validation(self, keys: Collection[str], logs: Logs) -> bool:
        missing = any(key.startswith("val_") and key not in logs for key in keys)
        return missing and not self._period and self._skips_validation()

    def _holds_better(self, path: str, score: float) -> bool:
        """Tell whether the file has a better model of this run, and if so take its score.

        That of another run is moved out of the way.
        """
        record = None
        with suppress(FileNotFoundError, DNNValueError):  # Damaged or foreign, it has no score.
            record = self.model._read_extra(path)
        if not isinstance(record, dict) or record.get("monitor") != self.monitor:
            return False
        if not isinstance(record.get("score"), float) or not self._better()(record["score"], score):
            return False
        if not self._continues(record):
            if aside := on_first("keeping a checkpoint", partial(_move_aside, Path(path))):
                self._set_aside[aside] = record["score"]
                self._say(f"Epoch {self._epoch + 1}: moved an earlier run's {path} to {aside}")
            return False
        self.best = record["score"]
        self._say(f"Epoch {self._epoch + 1}: kept {path}, whose {self.monitor} is {self.best:.5g}")
        return True

    def _continues(self, record: dict[str, Any]) -> bool:
        """Tell whether this run goes on from that of a file, and is scored on the same data."""
        loaded = record.get("weights", -1) == self._origin.get("weights")
        resumed = loaded or bool(self._run and self._run.continues)
        return resumed and fingerprints.may_be_same(record.get("data"), self._origin.get("data"))

    def _without_validation(self) -> str:
        if self._period:
            return " A step has no validation scores: monitor another key, or save by epochs."
        return super()._without_validation()


def _move_aside(path: Path) -> Path:
    names = (path.with_name(f"earlier-{number}-{path.name}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def is_spoiled(callback: Callback, logs: Logs) -> bool:
    """Tell, with a warning, whether training has gone so wrong that no file should be replaced."""
    checks.read()
    loss, weights = logs.get("loss"), callback.model.weights
    culprit = "the loss" if isinstance(loss, float) and not math.isfinite(loss) else None
    for weight in weights:
        if weight.dtype.kind == "f" and not culprit:
            with xumo.Device.of(weight._data) as device:
                xp = device.xm  # A constant, such as an additive mask, may be infinite.
                good = xp.isfinite(weight._data) if weight.trainable else ~xp.isnan(weight._data)
                culprit = None if good.all() else repr(weight.path)
    if culprit:
        warn(f"{type(callback).__name__} saves nothing, because {culprit} is not finite.")
    return bool(culprit)


@contextmanager
def _recorded_early(history: Any, epoch: int, logs: Logs) -> Iterator[None]:
    """Lend the History an epoch that it will hear of only after the checkpoint is written."""
    if not history:
        yield
        return
    known = set(history.history)
    history.on_epoch_end(epoch, logs)
    try:
        yield
    finally:
        history.epoch.pop()
        for key in list(history.history):
            history.history[key].pop()
            if key not in known:
                del history.history[key]


class _AnyValue:
    """Stands for a logged value whose type is not known yet."""

    def __format__(self, spec: str) -> str:
        for sample in (0.0, 0):
            with suppress(ValueError):
                return format(sample, spec)
        return format("0", spec)


class _Template:
    """A path with fields. A field's name is a key as it stands, whatever characters it has."""

    def __init__(self, text: str) -> None:
        self._text = text
        try:
            self._parts = list(string.Formatter().parse(text))
        except ValueError as error:
            raise self._error(f"{error}. Write a brace of the name itself twice.") from None
        self.keys = [key for _, key, _, _ in self._parts if key is not None]

    def fill(self, values: Logs) -> list[str]:
        """Return the text of each field."""
        fields, formatter = [], string.Formatter()
        for _, key, spec, conversion in self._parts:
            if key is None:
                continue
            if key not in values:
                hint = arguments.suggest(key, values)
                raise self._error(f"{key!r} is not among {sorted(values)}.{hint}")
            try:
                fields.append(format(formatter.convert_field(values[key], conversion), spec or ""))
            except (TypeError, ValueError) as error:
                raise self._error(f"{key!r} does not take the format {spec!r}: {error}.") from None
        return fields

    def path(self, fields: list[str], trial: bool = False) -> str:
        """Return the path. For a `trial`, it is one in the deepest folder that has no field."""
        rest = (_PATH_SYNTAX.sub("_", field) for field in fields)
        path = "".join(text + ("" if key is None else next(rest)) for text, key, *_ in self._parts)
        if trial and self.keys:
            fixed = os.path.dirname(self._text[: self._text.index("{")])
            return os.path.join(fixed.replace("}}", "}"), os.path.basename(path))
        return path

    def _error(self, problem: str) -> DNNValueError:
        return DNNValueError(f"ModelCheckpoint cannot fill in {self._text!r}: {problem}")
