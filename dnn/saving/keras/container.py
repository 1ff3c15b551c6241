"""What is in a Keras HDF5 file or archive: its texts, and where each array lies."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import h5py
import numpy as np

from dnn.core.errors import DNNValueError
from dnn.core.serialization import MOST_NESTED, Stored
from dnn.saving.checkpoint import hdf5
from dnn.saving.keras.old_configs import version_of
from dnn.saving.restoring import MOST_LAYERS, SPARE_BYTES

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"

_TEXTS = ("keras_version", "backend", "model_config", "training_config")
_LISTS = ("layer_names", "weight_names")
_MOST_MEMBERS = 10 * MOST_LAYERS


class Outline:
    """The members of an HDF5 file by path. Arrays are read later, without libhdf5.

    Attributes:
        groups: For each group, the attributes that Keras gives a meaning, as lists of strings.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.size = file.seek(0, os.SEEK_END)
        self.arrays: dict[str, Stored] = {}
        self.groups: dict[str, dict[str, list[str]]] = {}
        self._text_left = min(hdf5.MOST_JSON_BYTES, self.size)
        with h5py.File(_Screened(file, self.size), "r") as root:
            self._walk(file, root)
        if sum(a.dtype.itemsize * np.prod(a.shape) for a in self.arrays.values()) > self.size:
            raise DNNValueError("Its arrays add up to more than the file holds.")

    def text(self, name: str) -> str | None:
        return next(iter(self.groups[""].get(name, ())), None)

    def names(self, group: str, attribute: str) -> list[str]:
        """Return a list of names, which Keras splits into numbered parts if it is long."""
        attributes = self.groups[group]
        parts = (attributes.get(f"{attribute}{i}", []) for i in range(len(attributes)))
        return attributes.get(attribute) or [name for part in parts for name in part]

    def listed_paths(self, group: str) -> list[str]:
        """Return the paths of the arrays that a group's `weight_names` list."""
        # h5py reads a name that begins with a slash as a path from the root.
        names = self.names(group, "weight_names")
        return [name[1:] if name.startswith("/") else joined(group, name) for name in names]

    def _walk(self, file: IO[bytes], root: Any) -> None:
        pending, seen = [("", root)], {root.id}
        datasets = []
        while pending:
            path, group = pending.pop()
            wanted = [n for n in group.attrs if n in _TEXTS or n.rstrip("0123456789") in _LISTS]
            wanted += ["name"] * (path.endswith("vars") and "name" in group.attrs)
            self.groups[path] = {name: self._strings(group, name) for name in wanted}
            for name in group:
                inner = joined(path, name.replace("\\", "/"))  # Some versions, on Windows.
                member = hdf5.linked(group, name, h5py.HLObject)
                if member.id in seen or len(seen) > _MOST_MEMBERS or inner.count("/") > MOST_NESTED:
                    raise DNNValueError(f"{inner!r} is in it twice, or is one member too many.")
                seen.add(member.id)
                if isinstance(member, h5py.Group):
                    pending.append((inner, member))
                else:
                    datasets.append((inner, group, name))
        listed = {path for group in self.groups for path in self.listed_paths(group)}
        for path, group, name in datasets:  # Users add others than Keras's, such as class names.
            if path in listed or path.split("/")[-2:-1] == ["vars"]:
                self.arrays[path] = _Array(file, self.size, group, name)

    def _strings(self, group: Any, name: str) -> list[str]:
        attribute = group.attrs.get_id(name)
        count = attribute.get_space().get_simple_extent_npoints()
        if not count:
            return []
        if attribute.get_type().get_class() != h5py.h5t.STRING or count > _MOST_MEMBERS:
            raise DNNValueError(f"Expected its attribute {name!r} to hold text.")
        values = np.ravel(np.asarray(group.attrs[name], object)).tolist()
        self._text_left -= sum(map(len, values))
        if self._text_left < 0:
            raise DNNValueError("It holds too much text.")
        return [value.decode() if isinstance(value, bytes) else value for value in values]


def joined(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


class _Array(hdf5.Dataset):
    """A dataset under the rules for a checkpoint's, but for the checksum, which Keras lacks."""

    def read(self, out: Any = None) -> Any:
        array = np.empty(self.shape, self.dtype)
        self._file.seek(self._start)
        content = array.reshape(-1).view(np.uint8).data
        while content and (count := self._file.readinto(content)):
            content = content[count:]
        if content:
            raise DNNValueError(f"It was cut short within the dataset {self._name!r}.")
        return array


class _Screened:
    """The file as libhdf5 sees it. A damaged heap of strings would keep it in a loop for ever."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size = file, size
        self.seek, self.tell = file.seek, file.tell

    def read(self, count: int) -> bytes:
        start = self.tell()
        data = self._file.read(min(count, self._size))
        if data.startswith(b"GCOL"):
            self._check_heap(start, start + int.from_bytes(data[8:16], "little"))
            self.seek(start + len(data))
        return data

    def _check_heap(self, start: int, end: int) -> None:
        """Each object has a number and a size. Number 0 is free space, its header included."""
        position = start + 16
        while position + 16 <= end <= self._size:
            self.seek(position)
            header = self._file.read(16)
            size = int.from_bytes(header[8:], "little")
            if header[:2] == b"\0\0" and size < 16:
                break
            position += size if header[:2] == b"\0\0" else 16 + size + -size % 8
        if not end - 16 < position <= end:
            raise DNNValueError("It is damaged: its strings do not fill the space that they claim.")


class Archive:
    """A zip archive whose members are checked against their CRC-32, and never extracted by name."""

    def __init__(self, file: IO[bytes]) -> None:
        limit = 2 * file.seek(0, os.SEEK_END) + SPARE_BYTES
        self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        self.members = {member.filename.replace("\\", "/"): member for member in members}
        self.size = sum(member.file_size for member in members)
        if len(self.members) < len(members):
            raise DNNValueError("Two members of the archive have one name.")
        if self.size > limit:
            raise DNNValueError(f"It would unpack to {self.size:,} bytes, far more than it holds.")
        if CONFIG not in self.members or WEIGHTS not in self.members:
            raise DNNValueError(f"It is a zip archive, but lacks {CONFIG} or {WEIGHTS}.")

    def checksum(self, name: str) -> int:
        return self.members[name].CRC

    def text(self, name: str) -> str:
        if self.members[name].file_size > hdf5.MOST_JSON_BYTES:
            raise DNNValueError(f"Its {name} is longer than {hdf5.MOST_JSON_BYTES:,} bytes.")
        with self.opened(name) as file:
            return file.read().decode()

    @contextmanager
    def opened(self, name: str) -> Iterator[IO[bytes]]:
        """Yield a copy that can seek."""
        member = self.members[name]
        # zipfile unpacks the other methods with no bound on a single read.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DNNValueError(f"Expected {name} to be stored or deflated in the archive.")
        with tempfile.SpooledTemporaryFile(2**26) as copy:
            with self._zip.open(member) as stream:
                shutil.copyfileobj(stream, copy, 2**20)
            copy.seek(0)
            yield copy


class KerasFile:
    """A file that Keras wrote.

    Attributes:
        version: Such as "2.2.4-tf". Keras 1 put none into a file of weights, nor does Keras 3.
        listed: The group whose `layer_names` list the layers; None if paths lead to them instead.
    """

    def __init__(self, outline: Outline, archive: Archive | None = None) -> None:
        self.outline, self._archive = outline, archive
        self.size = (archive or outline).size
        lists = {"layer_names", "layer_names0"}
        groups = [g for g in ("model_weights", "") if lists & outline.groups.get(g, {}).keys()]
        self.listed = next(iter(groups), None)
        if self.listed is None and not any(p.endswith("vars") for p in outline.groups):
            raise DNNValueError("It is an HDF5 file, but from another program than Keras or dnn.")
        self.version = outline.text("keras_version") or ("3" if self.listed is None else "1")
        if archive and METADATA in archive.members:
            self.version = str(json.loads(archive.text(METADATA))["keras_version"])

    def configs(self) -> tuple[Any, Any]:
        """Return the config of the model and that of its `compile`. Either may be None."""
        if self._archive:
            config = json.loads(self._archive.text(CONFIG))
            return config, config.get("compile_config")
        texts = map(self.outline.text, ("model_config", "training_config"))
        model, training = (json.loads(text or "null") for text in texts)
        return model, training

    def asset(self, path: str) -> str | None:
        present = self._archive and f"assets/{path}" in self._archive.members
        return self._archive.text(f"assets/{path}") if self._archive and present else None

    def variables(self, path: str) -> list[Stored]:
        """Return the numbered arrays of the object at this path."""
        found: list[Stored] = []
        while (array := self.outline.arrays.get(joined(path, f"vars/{len(found)}"))) is not None:
            found.append(array)
        return found

    def name_at(self, path: str) -> str | None:
        """Return the name of the layer at this path, which early versions of Keras 3 left out."""
        return next(iter(self.outline.groups.get(joined(path, "vars"), {}).get("name", ())), None)

    def named_arrays(self, group: str) -> list[tuple[str, Stored]]:
        """Return the arrays that a group's `weight_names` list."""
        names, paths = self.outline.names(group, "weight_names"), self.outline.listed_paths(group)
        return [(name, self.outline.arrays[path]) for name, path in zip(names, paths, strict=True)]

    @property
    def major(self) -> int:
        return version_of(self.version)[0]

    @property
    def has_mask_operations(self) -> bool:
        """Tell whether the graph may have held the operations that compute its masks."""
        return (3,) <= version_of(self.version) < (3, 16)

    @property
    def from_theano(self) -> bool:
        """Keras 1 named no backend, but TensorFlow ends the name of each variable with ":0"."""
        if (backend := self.outline.text("backend")) or self.major > 1:
            return backend == "theano"
        return any(":" not in path and "/param_" not in path for path in self.outline.arrays)
