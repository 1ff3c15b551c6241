"""The HDF5 container of a checkpoint: one JSON tree, and the arrays in it.

libhdf5 trusts what it reads, so the file holds only what has checksums: metadata of version 1.10,
and plain contiguous datasets with a CRC-32 each. It is given a file object, and so takes no lock.
"""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import h5py
import numpy as np

from dnn import xumo
from dnn.core.errors import DNNValueError
from dnn.core.serialization import Stored
from dnn.saving.checkpoint import checksums

VERSION = 1
SIGNATURE = b"\x89HDF\r\n\x1a\n"
MOST_JSON_BYTES = 2**28

_ARRAY = "__array__"


def write(file: IO[bytes], tree: dict[str, Any]) -> None:
    """Write a tree of JSON values and arrays, which may be on any device."""
    numbers: dict[int, tuple[int, Any]] = {}

    def numbered(array: Any) -> dict[str, int]:
        return {_ARRAY: numbers.setdefault(id(array), (len(numbers), array))[0]}

    text = json.dumps(tree, default=numbered, allow_nan=False, separators=(",", ":")).encode()
    if len(text) > MOST_JSON_BYTES:
        raise DNNValueError(
            f"A checkpoint holds at most {MOST_JSON_BYTES:,} bytes of JSON, but this one has "
            f"{len(text):,}. Keep long lists of numbers as arrays."
        )
    sink = _Sink(file)
    with h5py.File(sink, "w", libver=("v110", "v110")) as root:
        root.attrs["dnn_format"] = np.uint32(VERSION)
        _write_array(root, "manifest", np.frombuffer(text, np.uint8))
        group = root.create_group("arrays")
        for number, array in numbers.values():
            if sink.error is None:
                _write_array(group, str(number), xumo.to_cpu(array))
    if sink.error is not None:
        raise sink.error


def _write_array(group: Any, name: str, array: Any) -> None:
    array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    group.create_dataset(name, data=array).attrs["crc32"] = np.uint32(checksums.crc32(array))


class _Sink:
    """Keeps the first failure to write from libhdf5, which cannot close a file after one."""

    def __init__(self, file: IO[bytes]) -> None:
        self.error: BaseException | None = None
        self._file = file
        self.seek, self.tell, self.read = file.seek, file.tell, file.read

    def write(self, data: Any) -> None:
        rest = memoryview(data).cast("B")
        with self._noting_failure():
            while rest and self.error is None:
                rest = rest[self._file.write(rest) :]

    def truncate(self, size: int) -> None:
        with self._noting_failure():
            self._file.truncate(size)

    def flush(self) -> None:
        with self._noting_failure():
            self._file.flush()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.error = self.error or error


@contextmanager
def read(file: IO[bytes]) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield the tree, whose arrays can be read while the block lasts, and the file's size."""
    size = file.seek(0, os.SEEK_END)
    with h5py.File(file, "r") as root:
        version = _number(root, "dnn_format")
        if version is None:
            raise DNNValueError("It is an HDF5 file, but dnn did not write it.")
        if version > VERSION:
            raise DNNValueError(
                f"It has format version {version}, and this dnn reads versions up to {VERSION}. "
                "Upgrade dnn."
            )
        group = linked(root, "arrays", h5py.Group)
        manifest = Dataset(file, size, root, "manifest")
        if manifest.size > MOST_JSON_BYTES:
            raise DNNValueError(f"Its JSON is longer than {MOST_JSON_BYTES:,} bytes.")
        arrays: dict[int, Dataset] = {}

        def resolved(node: dict[str, Any]) -> Any:
            if _ARRAY not in node:
                return node
            number = int(node[_ARRAY])
            if number not in arrays:
                arrays[number] = Dataset(file, size, group, str(number))
            return arrays[number]

        tree = json.loads(manifest.read().tobytes(), object_hook=resolved)
    if sum(array.size for array in arrays.values()) > size:
        raise DNNValueError("Its arrays add up to more than the file holds.")
    yield tree, size


def linked(group: Any, name: str, kind: type) -> Any:
    """Return a member of a group, if it is of this kind and in this very file."""
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise DNNValueError(f"{name!r} is missing from it, or is a link, which is never followed.")
    member = group[name]
    if not isinstance(member, kind):
        raise DNNValueError(f"Expected {name!r} to be a {kind.__name__} in it.")
    return member


def _number(owner: Any, name: str) -> int | None:
    """Return an attribute if it is one integer. Any other is left unread."""
    if name not in owner.attrs:
        return None
    attribute = owner.attrs.get_id(name)
    plain = attribute.shape == () and attribute.dtype.kind in "iu"
    return int(owner.attrs[name]) if plain else None


class Dataset(Stored):
    """A dataset that lies whole in the file. Its bytes are read without libhdf5."""

    def __init__(self, file: Any, file_size: int, group: Any, name: str) -> None:
        dataset = linked(group, name, h5py.Dataset)
        self._file, self._name, self._checksum = file, name, _number(dataset, "crc32")
        self.shape, self.dtype = dataset.shape, dataset.dtype
        layout = dataset.id.get_create_plist()
        if layout.get_layout() != h5py.h5d.CONTIGUOUS or layout.get_external_count():
            raise DNNValueError(
                f"The dataset {name!r} is virtual, external or chunked, and such are never read."
            )
        if self.shape is None or self.dtype.kind not in "biuf":
            raise DNNValueError(f"The dataset {name!r} does not hold plain numbers.")
        self.size = math.prod(self.shape) * self.dtype.itemsize
        self._start = dataset.id.get_offset() or 0
        if self.size and not 0 < self._start <= file_size - self.size:
            raise DNNValueError(
                f"The dataset {name!r} declares {self.size:,} bytes, which the file does not hold."
            )

    def read(self, out: Any = None) -> Any:
        fits = type(out) is np.ndarray and (out.shape, out.dtype) == (self.shape, self.dtype)
        array = out if fits and out.flags.carray else np.empty(self.shape, self.dtype)
        content = array.reshape(-1).view(np.uint8).data
        if checksums.read_into(self._file, self._start, content) != self._checksum:
            raise DNNValueError(f"It is damaged: the dataset {self._name!r} fails its checksum.")
        return array
