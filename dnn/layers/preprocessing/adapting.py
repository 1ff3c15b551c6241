"""`adapt`: learning a layer's state from data, one batch at a time."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import xumo
from dnn.core import arguments, frames, revision
from dnn.core.errors import DNNError, DNNTypeError, DNNValueError, sign
from dnn.graph import Tensor
from dnn.graph.tensor import as_array
from dnn.layers.base.layer import Layer

# Large arrays are read in parts of about this many elements, which bounds the memory of copies.
_PART = 2**20


class AdaptedLayer(Layer):
    """A layer whose state comes from `reset_state`, `update_state` and `finalize_state`."""

    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learn the state from `data`, and forget any earlier one.

        Args:
            data: An array, a list or a frame of samples; or an iterable of batches, each of
                which may be a tuple `(x, y)`.
            steps: The most batches to read, for an iterable that does not end.
        """
        limit = None if steps is None else arguments.integer(self.label, "steps", steps, 1)
        self.reset_state()
        try:
            for batch in itertools.islice(_batches(data), limit):
                self.update_state(batch)
            self.finalize_state()
        except DNNError as error:
            sign(error, self.label)
            raise
        finally:
            self.reset_state()
            revision.advance()

    def reset_state(self) -> None:
        """Forget the batches that `update_state` has seen."""
        raise NotImplementedError

    def update_state(self, data: Any) -> None:
        """Take account of one batch."""
        raise NotImplementedError

    def finalize_state(self) -> None:
        """Start to use what the batches have shown."""
        raise NotImplementedError


def nothing_seen(layer: Layer) -> DNNValueError:
    return DNNValueError(f"{layer.label} has nothing to adapt to: the data is empty, or spent.")


def finite_parts(data: Any) -> Iterator[NDArray[Any]]:
    """Yield the rows of one batch as float64 arrays on the host."""
    if hasattr(data, "to_numpy"):
        data = frames.values(data, "float64")
        if isinstance(data, np.ndarray) and data.dtype.kind == "O":
            raise DNNTypeError("Expected numbers in every column, but got text.")
    exact = "float64" if isinstance(data, (list, tuple)) else None
    array = np.atleast_1d(xumo.to_cpu(as_array(data, exact)))
    rows = max(_PART * len(array) // max(array.size, 1), 1)
    for start in range(0, len(array) if array.size else 0, rows):
        part = as_array(array[start : start + rows], "float64")
        if not (finite := np.isfinite(part)).all():
            row, *rest = np.argwhere(~finite)[0].tolist()
            raise DNNValueError(
                f"Expected finite numbers to adapt to, but got {part[(row, *rest)]} at "
                f"{[start + row, *rest]}. Fill in or drop such values."
            )
        yield part


def _batches(data: Any) -> Iterator[Any]:
    if _is_one_batch(data):
        return iter([data])
    if hasattr(data, "_with_column_names"):  # A Dataset.
        data = data._with_column_names()
    if callable(data) and not isinstance(data, Iterable):
        data = data()
    if not isinstance(data, Iterable) and hasattr(data, "__len__"):
        data = map(data.__getitem__, range(len(data)))
    if isinstance(data, (tuple, Mapping)) or not isinstance(data, Iterable):
        raise DNNTypeError(
            "`adapt` expects one input, as an array, a list, a frame or an iterable of batches, "
            f"but got {type(data).__name__}."
        )
    return (_inputs_of(item) for item in data)


def _inputs_of(item: Any) -> Any:
    batch = item[0] if isinstance(item, tuple) and item else item
    if isinstance(batch, Mapping):
        raise DNNTypeError(f"`adapt` expects one input, but a batch has the keys {list(batch)}.")
    return batch


def _is_one_batch(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        while isinstance(data, (list, tuple)) and data:
            data = data[0]
        return data is None or np.isscalar(data)
    whole = isinstance(data, Tensor) or xumo.is_array(data) or hasattr(data, "__array__")
    return whole or np.isscalar(data) or isinstance(data, range)
