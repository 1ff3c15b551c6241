"""`ArrayType`: all that is known of a value before it is computed."""

import math
from typing import Any, NamedTuple

import numpy as np

FLOAT32 = np.dtype("float32")
BOOL = np.dtype("bool")


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def with_shape(self, shape: Any) -> "ArrayType":
        return tuple.__new__(ArrayType, (tuple(shape), self.dtype))

    def without_values(self) -> Any:
        """Return an array of this type that takes no memory, for NumPy's own shape rules."""
        return np.ndarray(self.shape, self.dtype, _ZEROS, 0, (0,) * len(self.shape))


_ZEROS = bytes(16)


def same_as_first(first: ArrayType, *others: ArrayType, **options: Any) -> ArrayType:
    """The shape rule of an op whose result is like its first input."""
    return first


def broadcast(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    distinct = {shape for shape in shapes if shape}
    return np.broadcast_shapes(*distinct) if len(distinct) > 1 else next(iter(distinct), ())
