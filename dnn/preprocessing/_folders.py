"""What the directory loaders share: finding the files, their labels, and the split."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn.core import arguments
from dnn.core.communicator import say
from dnn.core.dtypes import FLOATX
from dnn.core.errors import DNNValueError, warn
from dnn.core.seeds import new_seed
from dnn.data.dataset import Dataset

# What archives and systems leave among the files, beside names that start with a dot.
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


@dataclass
class Folder:
    """The arguments that the loaders have in common.

    Args:
        kind: What messages call the files to read.
        wanted: Tells from its path whether a file is one of those.

    Attributes:
        paths: The files that `load` has found.
    """

    owner: str
    directory: str | os.PathLike[str]
    labels: Any
    label_mode: str | None
    class_names: Sequence[str] | None
    batch_size: int | None
    shuffle: bool
    seed: int | None
    validation_split: float | None
    subset: str | None
    follow_links: bool | None
    verbose: bool
    kind: str
    wanted: Callable[[str], bool]
    paths: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        owner, modes = self.owner, ("int", "categorical", "binary", None)
        self.label_mode = arguments.choice(owner, "label_mode", self.label_mode, modes)
        if isinstance(self.labels, str) and self.labels != "inferred":
            raise arguments.invalid(owner, "labels", "'inferred', None or a list", self.labels)
        if self.labels is None or self.label_mode is None:
            self.labels = self.label_mode = None
        if self.class_names is not None and not isinstance(self.labels, str):
            expected = "None unless the labels are inferred"
            raise arguments.invalid(owner, "class_names", expected, self.class_names)
        if self.batch_size is not None:
            arguments.integer(owner, "batch_size", self.batch_size, 1)
        if self.seed is not None:
            self.seed = arguments.integer(owner, "seed", self.seed, 0) % 2**32
        self.shuffle = arguments.flag(owner, "shuffle", self.shuffle)
        subsets = ("training", "validation", "both", None)
        self.subset = arguments.choice(owner, "subset", self.subset, subsets)
        share = arguments.number(owner, "validation_split", self.validation_split or 0, 0, below=1)
        if bool(share) != bool(self.subset):
            raise DNNValueError(f"{owner}: pass both `validation_split` and `subset`, or neither.")
        if self.subset in subsets[:2] and self.shuffle and self.seed is None:
            raise DNNValueError(
                f"{owner}: pass the same `seed` for both subsets, or they will overlap. "
                "Or take them from one call, with subset='both'."
            )

    def load(self, read: Callable[[str], Any], workers: int | None = None) -> Any:
        """Return the dataset of `read(path)` and its label, or a list of two for "both"."""
        paths, labels, names = self._index()
        self.paths = paths
        classes = f" belonging to {len(names)} classes" if names else ""
        self._say(f"Found {len(paths)} files{classes}.")
        targets = None if labels is None else self._encoded(labels, names)
        seed = new_seed() if self.seed is None else self.seed
        parts = self._split(len(paths), seed)
        if self.subset and labels is not None and isinstance(self.labels, str):
            self._warn_of_lopsided(parts, labels, names or [])

        def dataset(subset: str) -> Dataset:
            rows = parts[subset]

            def element(index: int) -> Any:
                sample = read(paths[rows[index]])
                return sample if targets is None else (sample, targets[rows[index]])

            if self.subset:
                self._say(f"Using {len(rows)} files for {subset}.")
            result = Dataset.from_function(len(rows), element, workers)
            if self.shuffle and not (self.subset == "both" and subset == "validation"):
                result = result.shuffle(len(rows), seed)
            if self.batch_size is not None:
                result = result.batch(self.batch_size)
            result.class_names = names
            vars(result)["file_paths"] = [paths[row] for row in rows]
            return result

        if self.subset == "both":
            return [dataset("training"), dataset("validation")]
        return dataset(self.subset or "training")

    def _index(self) -> tuple[list[str], NDArray[Any] | None, list[str] | None]:
        root = os.path.expanduser(self.directory)
        if not isinstance(self.labels, str):
            paths = self._files([root])[0]
            return paths, *self._given_labels(len(paths))
        folders = self._class_folders(root)
        groups, names = self._files(list(folders.values())), list(folders)
        if empty := [name for name, group in zip(names, groups, strict=True) if not group]:
            warn(
                f"{self.owner}: the folders {empty} have no files to read, and still count as "
                "classes. Remove them, or list the real classes in `class_names`."
            )
        labels = np.repeat(np.arange(len(names), dtype=np.int32), [len(g) for g in groups])
        return [path for group in groups for path in group], labels, names

    def _class_folders(self, root: str) -> dict[str, str]:
        found = {_composed(e.name): e.path for e in _entries(root) if e.is_dir()}
        if self.class_names is None:
            return found
        names = [_composed(str(name)) for name in self.class_names]
        if len(set(names) & set(found)) != len(names) or not names:
            expected = f"a list of different folders of {root}, which has {list(found)}"
            raise arguments.invalid(self.owner, "class_names", expected, self.class_names)
        return {name: found[name] for name in names}

    def _files(self, folders: list[str]) -> list[list[str]]:
        """Return the files to read under each folder, in Keras's order."""
        walk = _Walk(folders, self.follow_links)
        groups = [sorted(filter(self.wanted, walk.files(x)), key=_place) for x in folders]
        if not any(groups):
            where = "the folders of " if isinstance(self.labels, str) else ""
            advice = " Make a folder for each class, or pass `labels=None`." if where else ""
            raise DNNValueError(
                f"{self.owner} found no {self.kind} files in {where}{self.directory}.{advice}"
            )
        return groups

    def _given_labels(self, count: int) -> tuple[NDArray[Any] | None, list[str] | None]:
        if self.labels is None:
            return None, None
        labels = np.asarray(self.labels)
        if labels.shape[:1] != (count,) or labels.dtype.kind not in "biuf":
            raise DNNValueError(
                f"{self.owner}: `labels` needs a number for each of the {count} files, in the "
                f"order of their paths, but has shape {labels.shape} and type {labels.dtype}."
            )
        names = [str(label) for label in np.unique(labels)] if labels.ndim == 1 else None
        return labels, names

    def _encoded(self, labels: NDArray[Any], names: list[str] | None) -> Any:
        if self.label_mode == "int":
            narrow = labels.astype(FLOATX if labels.dtype.kind == "f" else np.int32)
            return narrow if labels.dtype.kind == "f" or (narrow == labels).all() else labels
        count = len(names or ())
        if self.label_mode == "binary" and count != 2:
            raise DNNValueError(
                f"{self.owner}: label_mode='binary' needs two classes, but there are {names}."
            )
        if not np.isin(labels, np.arange(count)).all():
            raise DNNValueError(
                f"{self.owner}: label_mode={self.label_mode!r} needs one label a file, counted "
                f"from 0 without gaps, but they are {names or 'lists'}."
            )
        if self.label_mode == "binary":
            return labels.astype(FLOATX)[:, None]
        return _OneHot(labels, count)

    def _split(self, count: int, seed: int) -> dict[str, NDArray[Any]]:
        # A seed decides the split even without `shuffle`. Otherwise a shuffled training set and an
        # unshuffled validation set would share files. The stream is Keras's, and so is the split.
        mixed = self.shuffle or self.seed is not None
        order = np.random.RandomState(seed).permutation(count) if mixed else np.arange(count)
        held = int((self.validation_split or 0) * count)
        if self.subset and not held:
            raise DNNValueError(
                f"{self.owner}: validation_split={self.validation_split} of {count} files is "
                "less than one. Raise it."
            )
        parts = {"training": order[: count - held], "validation": order[count - held :]}
        return parts if self.shuffle else {name: np.sort(rows) for name, rows in parts.items()}

    def _warn_of_lopsided(self, parts: dict[str, Any], labels: Any, names: list[str]) -> None:
        for subset, rows in parts.items():
            missing = [names[label] for label in np.setdiff1d(labels, labels[rows])]
            if missing and self.subset in (subset, "both"):
                mixed = self.shuffle or self.seed is not None
                advice = "" if mixed else " Pass a `seed`, to split at random."
                warn(f"{self.owner}: the {subset} files lack the classes {missing}.{advice}")

    def _say(self, line: str) -> None:
        if self.verbose:
            say(line)


@dataclass
class _OneHot:
    """Rows made on demand: a table for a million files in a thousand classes would take 4 GB."""

    labels: NDArray[Any]
    count: int

    def __getitem__(self, row: int) -> Any:
        return (np.arange(self.count) == self.labels[row]).astype(FLOATX)


def _composed(name: str) -> str:
    """macOS may store an accent apart from its letter, which would change the order of classes."""
    return unicodedata.normalize("NFC", name)


def _place(path: str) -> tuple[str, str]:
    return os.path.split(_composed(path))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not _is_litter(e.name)]
    for entry in visible:
        # A broken link with a suffix is reported when it is read, if it is a file to read.
        if entry.is_symlink() and "." not in entry.name and not os.path.exists(entry):
            raise DNNValueError(
                f"{entry.path} is a link to {os.readlink(entry)}, which is not there. Mend or "
                "remove the link."
            )
    return sorted(visible, key=lambda entry: _composed(entry.name))


class _Walk:
    """Lists the files under `folders`. If `follow_links` is None, no folder is entered twice."""

    def __init__(self, folders: list[str], follow_links: bool | None) -> None:
        self._follow_links = follow_links
        self._starts = {Path(folder).resolve() for folder in folders}
        self._seen: set[Path] = set()

    def files(self, folder: str, above: tuple[Path, ...] = ()) -> Iterator[str]:
        real = Path(folder).resolve()
        if real in above or (above and self._follow_links is None and real in self._seen):
            return
        self._seen.add(real)
        for entry in _entries(folder):
            if not entry.is_dir():
                yield entry.path
            elif not entry.is_symlink() or self._enters(Path(entry).resolve()):
                yield from self.files(entry.path, (*above, real))

    def _enters(self, target: Path) -> bool:
        if self._follow_links is not None:
            return self._follow_links
        for start in self._starts:
            if start.is_relative_to(target):
                return False
            if target.is_relative_to(start) and not any(
                map(_is_litter, target.relative_to(start).parts)
            ):
                return False
        return True


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER
