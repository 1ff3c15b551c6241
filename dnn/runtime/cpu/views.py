"""`View`: where a value lies in a program's buffers. Reshapes, slices and the like only move it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dnn.ir.types import ArrayType

Shape = tuple[int, ...]
_BYTE = np.zeros(1, "uint8")


class View(NamedTuple):
    """The offset and the strides count elements."""

    buffer: int
    dtype: str
    offset: int
    shape: Shape
    strides: Shape

    @property
    def is_contiguous(self) -> bool:
        dense = dense_strides(self.shape)
        return self.strides == dense or all(
            size == 1 or step == wanted
            for size, step, wanted in zip(self.shape, self.strides, dense, strict=True)
        )

    def laid_out(self, shape: Shape, strides: Shape) -> "View":
        return View(self.buffer, self.dtype, self.offset, shape, strides)

    def broadcast_to(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        steps = [0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True)]
        return self.laid_out(shape, (0,) * (len(shape) - len(steps)) + tuple(steps))

    def transposed(self, axes: Shape) -> "View":
        shape, strides = (tuple([part[axis] for axis in axes]) for part in self[3:])
        return self.laid_out(shape, strides)

    def reshaped(self, shape: Shape) -> "View | None":
        """Return the same elements in another shape, or None if that takes a copy."""
        if self.is_contiguous or not math.prod(shape):
            return self.laid_out(shape, dense_strides(shape))
        # From the last axis on, each new one must lie within a run of evenly spaced old ones.
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides, left, step = [], 1, 0
        for size in reversed(shape):
            while left % size:
                more, stride = axes.pop()
                if left == 1:
                    step = stride
                elif stride != step * left:
                    return None
                left *= more
            strides.append(step)
            left, step = left // size, step * size
        return self.laid_out(shape, tuple(strides[::-1]))

    def through(self, function: Callable[[Any], Any]) -> "View":
        """Apply a NumPy function that returns a view, to an array whose memory is never read."""
        result = function(as_strided(_BYTE, self.shape, self.strides))
        moved = result.__array_interface__["data"][0] - _BYTE.__array_interface__["data"][0]
        offset = self.offset + moved if result.size else 0
        return View(self.buffer, self.dtype, offset, result.shape, result.strides)


@functools.lru_cache(4096)
def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(strides[::-1])


@functools.cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, which NumPy works out anew each time."""
    return dtype.name


def whole(buffer: int, type: ArrayType) -> View:
    return View(buffer, dtype_name(type.dtype), 0, type.shape, dense_strides(type.shape))
