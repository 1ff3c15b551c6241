"""Going on after the process has died."""

import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from dnn.callbacks import backup_folder, fingerprints, script_settings
from dnn.callbacks.callback import (
    Callback,
    Logs,
    despite_deletion,
    local_path,
    plain_logs,
    step_period,
)
from dnn.callbacks.checkpoint import is_spoiled
from dnn.core import arguments, ignored, names
from dnn.core.communicator import first_ranks, is_first, on_first
from dnn.core.errors import DNNError, DNNValueError, warn


class BackupAndRestore(ignored.Checked, Callback):
    """Lets a script that is run again go on from its last backup, as if it had never stopped.

    A backup holds the model, its optimizers and random counters, the position in the data, the
    metrics, and each callback's `saved_state`. A setting that was edited in the script between
    the runs keeps its new value. The fits of one script may share a `backup_dir`.

    Args:
        save_freq: "epoch", or a number of steps.
        double_checkpoint: Also keeps the backup before the last, in case that one gets damaged.
        delete_checkpoint: Deletes the backup when `fit` ends without an error.
    """

    _accepts_tensors = _goes_last = True
    _run: Any = None
    # The folder, for as long as a `fit` has a backup in it.
    _folder: Any = None

    def __init__(
        self,
        backup_dir: str | os.PathLike[str],
        save_freq: str | int = "epoch",
        double_checkpoint: bool = False,
        delete_checkpoint: bool = True,
    ) -> None:
        self.backup_dir = local_path(self, "backup_dir", backup_dir)
        self.save_freq, self._period = save_freq, step_period(self, "save_freq", save_freq)
        self._hears_batches = bool(self._period)
        self.double_checkpoint = arguments.flag(self, "double_checkpoint", double_checkpoint)
        self.delete_checkpoint = arguments.flag(self, "delete_checkpoint", delete_checkpoint)

    def on_train_begin(self, logs: Any = None) -> None:
        if self._run is None:
            raise DNNValueError("BackupAndRestore works only in `fit`, which it has to rewind.")
        self._steps, self._due, self._mid_epoch = 0, False, False
        if not self.model.built:
            self._run.rehearse()
        folder, settings = (
            backup_folder.folder_for(self.backup_dir, self._run.epoch),
            script_settings.read(self.model),
        )
        self._settings = script_settings.checksums(settings)
        self._edits: dict[str, Any] = {}
        traits = first_ranks(
            "the traits of a `fit`", backup_folder.traits_of(self._run, self._settings)
        )
        self._fits = [*folder.finished, traits]
        places = first_ranks("the backups", folder.backups())
        chosen = folder.choose(self.model, traits, {x: self._fits_in(x) for x in places})
        self._latest = chosen or folder.free_place(places)
        self._previous = _previous(self._latest)
        self.model._check_saving(self._latest, quiet=True)
        if not (chosen and self._resume(settings, folder.settings_left(chosen, self.model))):
            # Without it, what the callbacks write before the first backup would be written twice.
            self._save(None, {})
        self._folder = folder
        folder.in_use.add(self._latest)
        folder.kept.discard(self._latest)
        folder.interrupted.pop(self._latest, None)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._mid_epoch:
            # This epoch had begun already: take back what the callbacks have just done again.
            self._mid_epoch = False
            self._restore_callbacks(self._restore_model(self._latest))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self._period:
            return
        self._steps += 1
        self._due |= self._steps % self._period == 0
        # After an epoch's last step, wait for its end: a resumed epoch needs a step to take.
        if self._due and batch + 1 != self._run.batches.steps and not self.model.stop_training:
            self._save(self._run.position(self._run.epoch, batch + 1), plain_logs(logs or {}))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._due or not self._period:
            self._run.hooks._settle()
            self._save(self._run.position(epoch + 1, 0), logs or {})

    def on_train_end(self, logs: Any = None) -> None:
        if self.delete_checkpoint:
            on_first("deleting the backup", self._delete)
        folder, self._folder = self._folder, None
        if folder is not None:
            folder.in_use.discard(self._latest)
            folder.finished = self._fits
            if not self.delete_checkpoint:
                folder.kept.add(self._latest)

    def _close(self) -> None:
        folder, self._folder = self._folder, None
        if folder is not None:  # The script, or this `fit` alone, may be run again.
            folder.in_use.discard(self._latest)
            folder.finished, folder.kept = [], set()
            left = script_settings.checksums(script_settings.read(self.model))
            folder.interrupted[self._latest] = backup_folder.Interruption(
                weakref.ref(self.model), left
            )

    def _delete(self) -> None:
        self._previous.unlink(missing_ok=True)
        self._latest.unlink(missing_ok=True)
        with suppress(OSError):  # Other files in the folder are not ours to delete.
            os.rmdir(self.backup_dir)

    def _join(self, run: Any) -> None:
        self._run = run

    def _save(self, position: dict[str, Any] | None, logs: Logs) -> None:
        self._due = False
        if position and is_spoiled(self, logs):
            return
        states = {key: callback.saved_state() for key, callback in self._callbacks().items()}
        if self.double_checkpoint and is_first():
            with suppress(FileNotFoundError):
                self._latest.replace(self._previous)
        extra: dict[str, Any] = {"position": position, "steps": self._steps, "callbacks": states}
        extra |= {"fits": self._fits, "settings": self._settings}
        despite_deletion(lambda: self.model._save(self._latest, extra=extra))

    def _fits_in(self, place: Path) -> list[backup_folder.Traits]:
        """Return the traits that a backup lists. Damage is reported once it is chosen."""
        for path in (place, _previous(place)):
            with suppress(DNNError, FileNotFoundError):
                extra = self.model._read_extra(path)
                return list(extra.get("fits", ())) if isinstance(extra, dict) else []
        return []

    def _resume(self, settings: script_settings.Settings, left: dict[str, int] | None) -> bool:
        """Go on from the newest backup that loads. Return False if there is none.

        Args:
            left: The settings that the interrupted `fit` has left, if that was of this very model.
        """
        paths = [path for path in (self._latest, self._previous) if path.exists()]
        paths = first_ranks("the start of BackupAndRestore", paths)
        errors: list[DNNError] = []
        for path in paths:
            try:
                self._load(path, settings, left)
            except DNNError as error:
                errors.append(error)
                continue
            if errors:
                warn(f"{errors[0]} BackupAndRestore goes on from the backup before it.")
            if is_first():
                path.replace(self._latest)
            return True
        if errors:
            errors[0].args = (f"{errors[0]} To train from the start, delete {str(paths[0])!r}.",)
            raise errors[0]
        return False

    def _load(
        self, path: Path, settings: script_settings.Settings, left: dict[str, int] | None
    ) -> None:
        run, extra = self._run, self.model._read_extra(path)
        if not isinstance(extra, dict) or not extra.keys() >= {"position", "steps", "callbacks"}:
            raise DNNValueError(f"{str(path)!r} was not written by BackupAndRestore.")
        *earlier, traits = extra.get("fits", self._fits)
        # A backup from before the first step has no training to save, so the script's model stays.
        if position := extra["position"]:
            if traits["layers"] != self._fits[-1]["layers"]:
                raise DNNValueError(
                    f"{str(path)!r} is from another model. Give this one another `backup_dir`."
                )
            if not fingerprints.may_be_same(traits["data"], self._fits[-1]["data"]):
                raise DNNValueError(
                    f"{str(path)!r} is from a `fit` on other data. If this is the same `fit`, give "
                    "a seed to whatever splits or makes its data; if not, give it another "
                    "`backup_dir`."
                )
            if (position["epoch"], position["step"]) > (run.epochs, 0):
                raise DNNValueError(
                    f"{str(path)!r} is from beyond epoch {run.epochs}, where this `fit` ends. "
                    "Raise `epochs`, or give this `fit` another `backup_dir`."
                )
            run.rehearse()
            self._edits = script_settings.edits(settings, left or extra.get("settings", {}))
            self._restore_model(path)
            if left is not None:  # What the model has now is not what the script sets.
                self._settings, self._fits[-1] = extra.get("settings", {}), traits
            run.resume(position)
            self._mid_epoch = position["step"] > 0
            if self.params["verbose"]:
                print(f"Resuming from {path} at epoch {run.epoch + 1}, step {run.first_step + 1}.")
        self._restore_callbacks(extra)
        self._fits = [*earlier, self._fits[-1]]

    def _restore_model(self, path: Path) -> Any:
        extra = self.model._restore(path)
        script_settings.write(self.model, self._edits)
        return extra

    def _restore_callbacks(self, extra: dict[str, Any]) -> None:
        self._steps = extra["steps"]
        for key, callback in self._callbacks().items():
            if state := extra["callbacks"].get(key):
                callback.restore_state(state)

    def _callbacks(self) -> dict[str, Callback]:
        """Return the callbacks, each under its class's name and its rank among its like."""
        taken, counts = set[str](), dict[str, int]()
        listed = self._run.hooks.callbacks
        return {names.unused(type(each).__name__, taken, counts): each for each in listed}


def _previous(latest: Path) -> Path:
    return latest.with_suffix(".previous.h5")
