"""Which of the backups in a folder is that of a `fit`.

A script that is run again repeats the fits that had finished, and those must leave the backup of
the interrupted one alone. Without a seed nothing need be the same in two runs, so a backup lists
the traits of its own fit and of those before it, and a fit takes it if it is most like the last.
"""

import os
import re
import weakref
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dnn.callbacks import fingerprints
from dnn.core import tree

Traits = dict[str, Any]


def traits_of(run: Any, settings: dict[str, int]) -> Traits:
    model, sources = run.model, [run.batches, run.validation]
    heads = [each.first() for each in sources if each is not None]
    layers = [(type(layer).__name__, _activation(layer)) for layer in model._family()]
    shapes, optimizer = [weight.shape for weight in model.weights], type(model.optimizer).__name__
    losses = [getattr(loss, "name", None) for loss in tree.flatten(model._compiled.loss._losses)]
    return {
        "data": fingerprints.summary(run.batches),
        "batches": fingerprints.checksum(tree.flatten(heads)),
        "steps": [each and each.steps for each in sources],
        "layers": zlib.crc32(ascii(layers).encode()),
        "parts": zlib.crc32(ascii((shapes, optimizer, losses)).encode()),
        "weights": fingerprints.checksum(model.weights),
        "settings": zlib.crc32(ascii(settings).encode()),
        "trained": model.optimizer._steps_taken() if model.optimizer else model._shuffler.counter,
        "epochs": run.epochs,
    }


def _activation(layer: Any) -> str | None:
    return getattr(vars(layer).get("activation"), "__name__", None)


def _differences(first: Traits, second: Traits) -> set[str]:
    same_data = fingerprints.may_be_same(first["data"], second["data"])
    unequal = {key for key in first if first[key] != second.get(key)}
    return unequal - {"data"} if same_data else unequal


@dataclass
class Interruption:
    """A fit of this process that has ended with an error, and its model's settings then."""

    model: weakref.ref[Any]
    settings: dict[str, int]


@dataclass
class Folder:
    """What this process knows of the backups that have one folder and one `initial_epoch`.

    Attributes:
        finished: The traits of the fits that have finished since the last that failed.
        kept: The backups that those have left.
        in_use: The backups of the fits that are running.
    """

    path: Path
    stem: str
    finished: list[Traits] = field(default_factory=list)
    kept: set[Path] = field(default_factory=set)
    in_use: set[Path] = field(default_factory=set)
    interrupted: dict[Path, Interruption] = field(default_factory=dict)

    def backups(self) -> list[Path]:
        """Return the place of each fit's latest backup, even if only the one before it is left."""
        pattern = re.compile(rf"({self.stem}(-[0-9]+)?)(\.previous)?\.h5")
        matches = map(pattern.fullmatch, os.listdir(self.path) if self.path.is_dir() else ())
        return sorted({self.path / f"{match[1]}.h5" for match in matches if match})

    def free_place(self, taken: list[Path]) -> Path:
        place, number = self.path / f"{self.stem}.h5", 1
        while place in taken or place in self.in_use:
            place = self.path / f"{self.stem}-{(number := number + 1)}.h5"
        return place

    def choose(self, model: Any, own: Traits, fits: dict[Path, list[Traits]]) -> Path | None:
        """Return the backup of the fit with these traits, if there is one.

        Args:
            fits: For each backup, the traits of the fits up to its own, if it lists them.
        """
        ranks = {
            place: (len(_differences(own, listed[-1])), len(listed) != len(self.finished) + 1)
            if listed
            else (len(own), True)
            for place, listed in fits.items()
            if place not in self.in_use and (not listed or self._fits(place, model, own, listed))
        }
        return min(ranks, key=ranks.__getitem__, default=None)

    def settings_left(self, place: Path, model: Any) -> dict[str, int] | None:
        """Return the settings that this very model had when the backup's fit was interrupted."""
        known = self.interrupted.get(place)
        return known.settings if known and known.model() is model else None

    def _fits(self, place: Path, model: Any, own: Traits, listed: list[Traits]) -> bool:
        differences = _differences(own, listed[-1])
        if place in self.kept:  # It may be extended, but a later fit has a backup of its own.
            return differences <= {"epochs"}
        if place in self.interrupted and not differences:
            return True
        if self.settings_left(place, model) is not None and "data" not in differences:
            return True
        ranks = [
            (len(_differences(own, traits)), number != len(self.finished))
            for number, traits in enumerate(listed)
        ]
        return all(ranks[-1] < rank for rank in ranks[:-1])


_folders: dict[tuple[str, str], Folder] = {}


def folder_for(path: str, initial_epoch: int) -> Folder:
    stem = f"backup-from-{initial_epoch}" if initial_epoch else "backup"
    folder = _folders.setdefault((os.path.abspath(path), stem), Folder(Path(path), stem))
    folder.path = Path(path)
    return folder
