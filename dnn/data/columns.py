"""From what users hold to arrays. Other libraries' objects are known by their attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments, frames
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import as_array, as_data
from dnn.xumo import Array


class Stored:
    """Rows that are too large to hold as one array, and are read when they are asked for.

    `read` takes a slice or an array of indices.
    """

    def __init__(self, read: Callable[[Any], Array], count: int) -> None:
        self.read, self._count = read, count

    def __len__(self) -> int:
        return self._count


def as_column(value: Any, strings: bool = True) -> Array | Stored:
    """Return something with one row per sample as an array, or as `Stored` if it is not one yet."""
    if type(value) is np.ndarray or not (read := _reader(value)) or not value.shape:
        array = as_values(value, strings)
        if not array.ndim:
            raise DNNShapeError(f"Expected one row per sample, but got the scalar {value!r}.")
        return array
    column = Stored(lambda rows: as_values(read(rows), strings), value.shape[0])
    column.read(slice(0, 1))  # Raises now for a type that is of no use.
    return column


def take_rows(column: Array | Stored, rows: Any) -> Array:
    """Return these rows, a slice or an array of indices."""
    if type(column) is not np.ndarray:
        if type(column) is Stored:
            return column.read(rows)
        array: Array = column
        with xumo.Device.of(array) as device:
            return array[rows if type(rows) is slice else device.put(rows)]
    # `take` is quicker, but would first copy the whole of an array that is not laid out plainly.
    if type(rows) is not slice and (flags := column.flags).c_contiguous and flags.aligned:
        return column.take(rows, axis=0)
    return column[rows]


def as_values(value: Any, strings: bool = True) -> Array:
    """Return all of an array, a frame, a sparse matrix or any library's tensor as an array."""
    if type(value) is not np.ndarray:
        if hasattr(value, "to_numpy"):
            value = frames.values(value)
        elif hasattr(value, "toarray"):
            value = value.toarray()
        elif hasattr(value, "detach") and hasattr(value, "cpu"):
            value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "O":
            frames.reject_masked(value)
            value = frames.from_objects(value)
        elif not value.dtype.isnative:
            value = value.astype(value.dtype.newbyteorder("="))
    return as_data(value) if strings else as_array(value)


def as_count(owner: str, name: str, value: Any, minimum: int) -> int:
    """Accept an integer, or a Tensor of one: scripts compute counts from `cardinality()`."""
    plain = value.item() if getattr(value, "shape", None) == () else value
    return arguments.integer(owner, name, plain, minimum)


def is_data(value: Any) -> bool:
    """Tell whether `value` holds samples itself, rather than giving batches of them."""
    return any(hasattr(value, name) for name in ("__array__", "to_numpy", "tocsr")) or (
        xumo.is_array(value) or np.isscalar(value) or isinstance(value, range)
    )


def _reader(value: Any) -> Callable[[Any], Any] | None:
    if hasattr(type(value), "tocsr"):
        return value.tocsr().__getitem__  # type: ignore[no-any-return]
    if isinstance(value, np.memmap):
        whole = np.asarray(value)
        return lambda rows: take_rows(whole, rows)
    on_disk = hasattr(type(value), "chunks") or type(value).__module__.startswith("h5py.")
    if not on_disk or hasattr(value, "to_numpy") or not hasattr(value, "shape"):
        return None

    def read(rows: Any) -> Any:
        if type(rows) is slice:
            return np.asanyarray(value[rows])  # It may be masked.
        # HDF5 wants each row once, and in order.
        distinct, places = np.unique(rows, return_inverse=True)
        return np.asanyarray(value[distinct])[places]

    return read
