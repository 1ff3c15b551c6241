"""Repeating, reversing, shifting and padding along axes."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ops.axes import Axes, along, many_axes, one_axis
from dnn.ops.conversion import to_host, to_tensor
from dnn.ops.numpy.indexing import add_at, read_at
from dnn.ops.numpy.reductions import max, mean, min
from dnn.ops.numpy.rounding import floor, round
from dnn.ops.numpy.shapes import (
    broadcast_to,
    concatenate,
    expand_dims,
    known_sizes,
    ravel_or_axis,
    reshape,
)
from dnn.ops.numpy.sorting import median
from dnn.ops.primitive import operation, sized_by_values


@operation
def tile(x: TensorLike, repeats: int | Sequence[int]) -> Any:
    """Repeat all of `x` so many times along each axis. `repeats` lines up with the last axes."""
    x, counts = to_tensor(x), known_sizes("tile", repeats)
    extra = len(counts) - x.ndim
    pairs = list(zip((1,) * -extra + counts, (1,) * extra + x.shape, strict=True))
    spaced = reshape(x, [n for _, size in pairs for n in (1, size)])
    return reshape(broadcast_to(spaced, sum(pairs, ())), [int(math.prod(pair)) for pair in pairs])


@sized_by_values
def repeat(x: TensorLike, repeats: TensorLike, axis: int | None = None) -> Any:
    """Repeat each element; `repeats` is one count, or a count for each position on the axis."""
    x, axis = ravel_or_axis("repeat", x, axis)
    counts, size = to_host(repeats), x.shape[axis]
    if (
        counts.shape not in ((), (1,), (size,))
        or counts.dtype.kind not in "iu"
        or (counts < 0).any()
    ):
        raise arguments.invalid("ops.repeat", "repeats", f"a count, or {size} of them", repeats)
    if counts.size != 1:
        return _taken(x, np.arange(size).repeat(counts), axis)
    before, count, after = x.shape[:axis], counts.item(), x.shape[axis + 1 :]
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, count, *after))
    return reshape(copies, (*before, size * count, *after))


@operation
def flip(x: TensorLike, axis: Axes = None) -> Any:
    """Reverse the order of the elements along `axis`; by default along all axes."""
    x = to_tensor(x)
    axes = many_axes("ops.flip", axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


@operation
def roll(x: TensorLike, shift: int | Sequence[int], axis: Axes = None) -> Any:
    """Shift elements forwards along `axis`, wrapping round. None shifts in flattened order."""
    x = to_tensor(x)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x.shape)
    shifts, axes = np.ravel(shift), np.ravel(axis)
    if shifts.dtype.kind not in "iu" or len({shifts.size, axes.size} - {1}) > 1:
        raise arguments.invalid("ops.roll", "shift", "an integer, or one for each axis", shift)
    for distance, item in zip(*np.broadcast_arrays(shifts, axes), strict=True):
        place = one_axis("ops.roll", item, x.ndim)
        cut = -int(distance) % (x.shape[place] or 1)
        x = concatenate([x[along(place, cut, None)], x[along(place, None, cut)]], place)
    return x


@operation
def diff(a: TensorLike, n: int = 1, axis: int = -1) -> Any:
    """Return the `n`-th differences of neighbours; for booleans, whether they differ."""
    a = to_tensor(a)
    axis = one_axis("ops.diff", axis, a.ndim)
    for _ in range(arguments.integer("ops.diff", "n", n, 0)):
        later, earlier = a[along(axis, 1, None)], a[along(axis, None, -1)]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


_COPYING = ("edge", "reflect", "symmetric", "wrap")
_STATISTICS: dict[str, Any] = {"maximum": max, "minimum": min, "mean": mean, "median": median}
_MODES = ("constant", *_COPYING, "circular", *_STATISTICS, "linear_ramp")


@operation
def pad(
    x: TensorLike, pad_width: Any, mode: str = "constant", constant_values: TensorLike = None
) -> Any:
    """Pad as NumPy does. "circular" is another name for "wrap".

    Args:
        pad_width: One width, one (before, after) pair, or a pair for each axis.
        constant_values: Arranged in the same way; 0 by default.
    """
    x = to_tensor(x)
    mode = arguments.choice("ops.pad", "mode", mode, _MODES)
    widths = _widths(pad_width, x.ndim)
    if mode != "constant" and constant_values is not None:
        raise DNNValueError(f"ops.pad takes `constant_values` in mode 'constant', not {mode!r}.")
    if mode == "constant" and constant_values is None:
        spans = list(zip(widths, x.shape, strict=True))
        key = tuple(slice(before, before + size) for (before, _), size in spans)
        return add_at(x, key=key, shape=tuple(sum(pair) + size for pair, size in spans))
    if mode == "constant":
        constants = broadcast_to(to_tensor(constant_values, x.dtype), (x.ndim, 2))
    for axis, pair in enumerate(widths):
        if any(pair) and mode == "constant":
            x = _surround(x, axis, pair, constants[axis])
        elif any(pair):
            x = _extend(x, axis, pair, "wrap" if mode == "circular" else mode)
    return x


def _widths(pad_width: Any, rank: int) -> list[list[int]]:
    try:
        widths = np.broadcast_to(pad_width, (rank, 2))
        if widths.size == 0 or (widths.dtype.kind in "iu" and widths.min() >= 0):
            return [[int(before), int(after)] for before, after in widths]
    except ValueError:
        pass
    expected = f"a width of 0 or more, a pair of them, or a pair for each of {rank} axes"
    raise arguments.invalid("ops.pad", "pad_width", expected, pad_width)


def _surround(x: Tensor, axis: int, widths: list[int], fills: Any) -> Any:
    before, after = (
        broadcast_to(fill, (*x.shape[:axis], width, *x.shape[axis + 1 :])).astype(x.dtype)
        for fill, width in zip(fills, widths, strict=True)
    )
    return concatenate([before, x, after], axis)


def _taken(x: Tensor, positions: Any, axis: int) -> Any:
    return read_at(x, (*[slice(None)] * axis, positions))


def _margins(x: Tensor, axis: int, widths: list[int], mode: str) -> list[Any]:
    """Return views of what goes before and after `x`, which is longer than either."""
    size, (before, after) = x.shape[axis], widths
    if mode == "edge":
        return [x[along(axis, 0, 1)], x[along(axis, -1, None)]]
    if mode == "wrap":
        return [x[along(axis, size - before, size)], x[along(axis, 0, after)]]
    gap = int(mode == "reflect")
    ends = along(axis, gap, gap + before), along(axis, size - gap - after, size - gap)
    return [flip(x[end], axis) for end in ends]


def _extend(x: Tensor, axis: int, widths: list[int], mode: Any) -> Any:
    """Pad one axis with values that come from `x` itself."""
    if x.shape[axis] == 0:
        raise DNNShapeError(f"ops.pad in mode {mode!r} has nothing to extend in shape {x.shape}.")
    if mode in _COPYING and builtins.max(widths) < x.shape[axis]:
        return _surround(x, axis, widths, _margins(x, axis, widths, mode))
    if mode in _COPYING:
        return _taken(x, np.pad(np.arange(x.shape[axis]), widths, mode), axis)
    if mode in _STATISTICS:
        fill = _STATISTICS[mode](x, axis, True)
        return _surround(x, axis, widths, [fill if fill.dtype == x.dtype else round(fill)] * 2)
    xp = xumo.Device.of(x).xm
    shape = (-1,) + (1,) * (x.ndim - 1 - axis)
    rise, fall = (xp.arange(width).reshape(shape) / (width or 1) for width in widths)
    ramps = [x[along(axis, None, 1)] * wrap(rise), x[along(axis, -1, None)] * wrap(fall[::-1])]
    return _surround(x, axis, widths, ramps if x.dtype.kind == "f" else map(floor, ramps))
