"""The primitives of convolution, on channels-last arrays of any rank.

A convolution is linear in its input and in its kernel, so it and its two adjoints are each other's
derivatives. The formulas here serve where no kernel fits. They copy windows only a block at a time.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dnn.ir.types import ArrayType
from dnn.ops.nn import planar
from dnn.ops.nn.windows import Sweep
from dnn.ops.primitive import Primitive
from dnn.xumo import Array

# Elements in a block. A CPU wants it to stay in the cache; a GPU wants few launches.
_CPU_BLOCK, _GPU_BLOCK = 2**19, 2**26


def _canvas(xp: Any, like: Array, channels: int, sweep: Sweep) -> tuple[Array, Array]:
    """Return padded images of zeros, and the view of them that leaves out the padding."""
    axes = list(zip(sweep.sizes, sweep.margins, strict=True))
    padded = xp.zeros((len(like), *(n + sum(pair) for n, pair in axes), channels), like.dtype)
    return padded, padded[(slice(None), *(slice(start, start + n) for n, (start, _) in axes))]


def _padded(xp: Any, x: Array, sweep: Sweep) -> Array:
    if not any(map(any, sweep.margins)):
        return xp.ascontiguousarray(x)
    padded, inside = _canvas(xp, x, x.shape[-1], sweep)
    inside[...] = x
    return padded


def _windows(xp: Any, padded: Array, sweep: Sweep) -> Array:
    """Return a view of shape (batch, *positions, *window, channels)."""
    window, (first, *steps, last) = sweep.window, padded.strides
    moves = [n * step for n, step in zip(window.strides + window.dilation, steps * 2, strict=True)]
    shape = (len(padded), *sweep.positions, *window.size, padded.shape[-1])
    return xp.lib.stride_tricks.as_strided(padded, shape, (first, *moves, last))


def _blocks(xp: Any, windows: Array, least: int = 0) -> Iterator[tuple[slice, ...]]:
    """Cut `windows` into runs of samples or, if one sample is too large, of its lines."""
    limit = max(_CPU_BLOCK if xp is np else _GPU_BLOCK, least)
    batch, lines = windows.shape[:2]
    step = max(limit // max(math.prod(windows.shape[2:]), 1), 1)
    samples = max(step // lines, 1)
    for start, line in itertools.product(range(0, batch, samples), range(0, lines, step)):
        yield slice(start, start + samples), slice(line, line + step)


def _cells(sweep: Sweep) -> list[tuple[Any, ...]]:
    """Return the index of each cell, in a kernel or in a view of windows."""
    cells = itertools.product(*map(range, sweep.window.size))
    return [(..., *cell, slice(None)) for cell in cells]


def _by_group(x: Array, rows: int, groups: int) -> Array:
    """From (*rows, *cells, channels) to (groups, rows, cells * channels / groups)."""
    grouped = x.reshape(*x.shape[:-1], groups, -1)
    return grouped.transpose(x.ndim - 1, *range(x.ndim - 1), x.ndim).reshape(groups, rows, -1)


def _matrices(kernel: Array, groups: int) -> Array:
    return _by_group(kernel, math.prod(kernel.shape[:-1]), groups)


def _correlate(xp: Any, x: Array, kernel: Array, sweep: Sweep) -> Array:
    windows, right = _windows(xp, _padded(xp, x, sweep), sweep), _matrices(kernel, sweep.groups)
    y = xp.empty((len(x), *sweep.positions, kernel.shape[-1]), x.dtype)
    for block in _blocks(xp, windows, kernel.size):
        shape = y[block].shape
        left = _by_group(windows[block], math.prod(shape[:-1]), sweep.groups)
        y[block] = xp.matmul(left, right).transpose(1, 0, 2).reshape(shape)
    return y


def _spread(xp: Any, y: Array, kernel: Array, sweep: Sweep) -> Array:
    groups, depth = sweep.groups, kernel.shape[-2]
    padded, x = _canvas(xp, y, groups * depth, sweep)
    windows, right = _windows(xp, padded, sweep), _matrices(kernel, groups).transpose(0, 2, 1)
    for block in _blocks(xp, windows, kernel.size):
        part = windows[block]
        left = _by_group(y[block], math.prod(y[block].shape[:-1]), groups)
        shares = xp.matmul(left, right).reshape(groups, -1, depth).transpose(1, 0, 2)
        shares = shares.reshape(part.shape)
        for cell in _cells(sweep):  # Windows overlap, but not in the same cell.
            part[cell] += shares[cell]
    return x


def _weigh(xp: Any, x: Array, y: Array, sweep: Sweep) -> Array:
    groups, windows = sweep.groups, _windows(xp, _padded(xp, x, sweep), sweep)
    shape = (*sweep.window.size, x.shape[-1] // groups, y.shape[-1])
    total = xp.zeros((groups, math.prod(shape[:-1]), shape[-1] // groups), x.dtype)
    for block in _blocks(xp, windows, total.size):
        rows = math.prod(y[block].shape[:-1])
        left, right = (_by_group(part[block], rows, groups) for part in (windows, y))
        total += xp.matmul(left.transpose(0, 2, 1), right)
    return total.transpose(1, 0, 2).reshape(shape)


def _taps(xp: Any, kernel: Array, sweep: Sweep) -> list[tuple[tuple[Any, ...], Array]]:
    """Pair each cell with its weights, repeated along a line so that NumPy's loops are long."""
    weights = kernel.reshape(-1, 1, kernel.shape[-1])
    if len(sweep.positions) > 1:  # Blocks cut the first axis.
        weights = xp.repeat(weights, sweep.positions[-1], 1)
    return [(cell, weights[i]) for i, cell in enumerate(_cells(sweep))]


def _repeated(xp: Any, x: Array, filters: int) -> Array:
    """Return `x` with a copy of each channel for each of its filters."""
    return x if x.shape[-1] == filters else xp.repeat(x, filters // x.shape[-1], -1)


def _correlate_channels(xp: Any, x: Array, kernel: Array, sweep: Sweep) -> Array:
    x = _repeated(xp, x, kernel.shape[-1])
    windows, taps = _windows(xp, _padded(xp, x, sweep), sweep), _taps(xp, kernel, sweep)
    y = xp.zeros((len(x), *sweep.positions, x.shape[-1]), x.dtype)
    for block in _blocks(xp, windows):
        part, total = windows[block], y[block]
        for cell, weights in taps:
            total += part[cell] * weights
    return y


def _spread_channels(xp: Any, y: Array, kernel: Array, sweep: Sweep) -> Array:
    padded, x = _canvas(xp, y, y.shape[-1], sweep)
    windows, taps = _windows(xp, padded, sweep), _taps(xp, kernel, sweep)
    for block in _blocks(xp, windows):
        part, values = windows[block], y[block]
        for cell, weights in taps:
            part[cell] += values * weights
    copies = y.shape[-1] // sweep.groups
    return x if copies == 1 else x.reshape(*x.shape[:-1], sweep.groups, copies).sum(-1)


def _weigh_channels(xp: Any, x: Array, y: Array, sweep: Sweep) -> Array:
    x = _repeated(xp, x, y.shape[-1])
    windows, axes = _windows(xp, _padded(xp, x, sweep), sweep), "ndhw"[: x.ndim - 1]
    total = xp.zeros((*sweep.window.size, x.shape[-1]), x.dtype)
    for block in _blocks(xp, windows):
        for cell in _cells(sweep):
            total[cell] += xp.einsum(f"{axes}c,{axes}c->c", windows[block][cell], y[block])
    return total[..., None, :]


def _output_type(x: ArrayType, kernel: ArrayType, sweep: Sweep) -> ArrayType:
    return x.with_shape((x.shape[0], *sweep.positions, kernel.shape[-1]))


def _input_type(y: ArrayType, kernel: ArrayType, sweep: Sweep) -> ArrayType:
    return y.with_shape((y.shape[0], *sweep.sizes, sweep.groups * kernel.shape[-2]))


def _kernel_type(x: ArrayType, y: ArrayType, sweep: Sweep) -> ArrayType:
    return x.with_shape((*sweep.window.size, x.shape[-1] // sweep.groups, y.shape[-1]))


def _primitives(name: str, *formulas: Callable[..., Array]) -> tuple[Primitive, Primitive]:
    """Return the convolution and its transpose, from the formulas for `y`, `x` and the kernel."""
    to_y: Primitive = Primitive(
        name,
        formulas[0],
        lambda dy, y, x, kernel, sweep: to_x(dy, kernel, sweep=sweep),
        lambda dy, y, x, kernel, sweep: to_kernel(x, dy, sweep=sweep),
        infer=_output_type,
    )
    to_x: Primitive = Primitive(
        f"{name}_transpose",
        formulas[1],
        lambda dx, x, y, kernel, sweep: to_y(dx, kernel, sweep=sweep),
        lambda dx, x, y, kernel, sweep: to_kernel(dx, y, sweep=sweep),
        infer=_input_type,
    )
    to_kernel: Primitive = Primitive(
        f"{name}_kernel_gradient",
        formulas[2],
        lambda dkernel, kernel, x, y, sweep: to_x(y, dkernel, sweep=sweep),
        lambda dkernel, kernel, x, y, sweep: to_y(x, dkernel, sweep=sweep),
        infer=_kernel_type,
    )
    return to_y, to_x


CORRELATE, SPREAD = _primitives(
    "conv",
    planar.on_planes(planar.correlate, _correlate, 1),
    planar.on_planes(planar.spread, _spread, 1),
    planar.on_planes(planar.weigh, _weigh, 0),
)
# For a kernel of shape (*size, 1, filters), whose products are too small to be matrices.
CORRELATE_CHANNELS, _ = _primitives(
    "depthwise_conv",
    planar.on_planes(planar.correlate_channels, _correlate_channels, 1),
    planar.on_planes(planar.spread_channels, _spread_channels, 1),
    planar.on_planes(planar.weigh_channels, _weigh_channels, 0),
)
