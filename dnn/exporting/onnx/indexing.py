"""NumPy's indexing, sorting and searching, for Values."""

import functools
import math
from typing import Any

import numpy as np

from dnn.core.errors import DNNIndexError
from dnn.exporting.onnx.formulas import nan_flags, where
from dnn.exporting.onnx.shapes import (
    arange,
    asarray,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    provided,
    ravel,
    reshape,
    stack,
    transpose,
)
from dnn.exporting.onnx.values import (
    FUNCTIONS,
    Node,
    Refusal,
    Size,
    Value,
    emit,
    integers,
    is_traced,
    lacking,
    samples,
)

_END = np.iinfo("int64").max


@provided
def get_item(x: Any, key: Any) -> Any:
    if not is_traced(x, key):
        return x[key]
    parts = _spelt_out(key if isinstance(key, tuple) else (key,), x.ndim)
    indices = {}
    for axis, part in enumerate(parts):
        if part is None:
            x = expand_dims(x, axis)
        elif isinstance(part, slice):
            x = _sliced(x, axis, part)
        else:
            indices[axis] = asarray(part, "int64")
    if len(indices) > 1 and any(index.ndim for index in indices.values()):
        return _gathered(x, indices)
    for axis, index in reversed(indices.items()):
        x = take(x, index, axis)
    return x


def _spelt_out(key: tuple[Any, ...], rank: int) -> list[Any]:
    """Return a key with indices for its masks, and slices for its ellipsis."""
    parts: list[Any] = []
    for part in key:
        is_mask = isinstance(part, bool) or getattr(part, "dtype", None) == np.bool_
        if is_mask and (isinstance(part, Value) or not np.ndim(part)):
            raise Refusal("selects with a mask, so a shape depends on values. Use `ops.where`")
        parts += np.nonzero(part) if is_mask else [part]
    skipped = rank - sum(part is not None and part is not Ellipsis for part in parts)
    if skipped < 0:
        raise DNNIndexError(f"There are too many indices for {rank} axes.")
    return [p for part in parts for p in ([slice(None)] * skipped if part is ... else [part])]


def _sliced(x: Any, axis: int, part: slice) -> Any:
    size, step = x.shape[axis], 1 if part.step is None else int(part.step)
    start, stop = (
        n if n is None or isinstance(n, Size) else int(n) for n in (part.start, part.stop)
    )
    whole = start is None and stop is None and abs(step) == 1
    if whole and step == 1:
        return x
    if step < 0 and start is not None:  # ONNX would move a start before the first entry onto it.
        mirrored = slice(-1 - start, None if stop is None else -1 - stop, -step)
        return _sliced(_sliced(x, axis, slice(None, None, -1)), axis, mirrored)
    first = (0 if step > 0 else -1) if start is None else start
    last = (_END if step > 0 else -_END) if stop is None else stop
    y = emit("Slice", [x, *(integers([n]) for n in (first, last, axis, step))], x.shape)
    cases = zip(*map(samples, (size, start, stop)), strict=True)
    lengths = [len(range(n)[begin:end:step]) for n, begin, end in cases]
    if not whole:
        known = not is_traced(size, start, stop) or (set(lengths) == {1} and abs(step) == 1)
        size = lengths[0] if known else Size.of(y, axis, lengths)
    y.shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return y


@provided
def take(x: Any, indices: Any, axis: int | None = None) -> Any:
    x, axis = (ravel(x), 0) if axis is None else (x, axis % x.ndim)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return emit("Gather", [x, asarray(indices, "int64")], shape, axis=axis)


def _gathered(x: Any, indices: dict[int, Any]) -> Any:
    """Index several axes at once. The new axes take their place if they are adjacent."""
    axes, shape = list(indices), broadcast_shapes(*(index.shape for index in indices.values()))
    x = transpose(x, axes + [axis for axis in range(x.ndim) if axis not in axes])
    places = [broadcast_to(index, shape) for index in indices.values()]
    joined = stack(places, -1) if is_traced(places) else np.stack(places, -1)
    y = emit("GatherND", [x, joined], shape + x.shape[len(axes) :])
    new, others = list(range(len(shape))), list(range(len(shape), y.ndim))
    place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    return transpose(y, others[:place] + new + others[place:])


@provided
def take_along_axis(x: Any, indices: Any, axis: int) -> Any:
    key = [reshape(arange(n), (n,) + (1,) * (x.ndim - 1 - i)) for i, n in enumerate(x.shape)]
    key[axis] = indices
    return get_item(x, tuple(key))


def scattered(x: Any, key: Any, updates: Any, reduction: str) -> Any:
    """Return `x` with `updates` combined into `x[key]`."""
    places = get_item(reshape(arange(math.prod(x.shape)), x.shape), key)
    updates = ravel(broadcast_to(asarray(updates, x.dtype), places.shape))

    def combined(start: Any, values: Any, how: str) -> Any:
        return emit("ScatterElements", [start, ravel(places), values], (x.size,), reduction=how)

    flat = combined(ravel(x), updates, reduction)
    if reduction in ("max", "min") and x.dtype.kind == "f":
        flat = where(combined(nan_flags(ravel(x)), nan_flags(updates), "add") > 0, math.nan, flat)
    return reshape(flat, x.shape)


def _sorted(output: int, x: Any, axis: int = -1, kind: Any = None) -> Any:
    """TopK is stable: of equal values, that with the lower index comes first."""
    wide = x if x.dtype.kind == "f" else asarray(x, "int64")
    node = Node("TopK", [wide, integers([x.shape[axis]])], {"axis": axis, "largest": 0})
    return (asarray(node.output(x.shape, wide.dtype), x.dtype), node.output(x.shape, "int64"))[
        output
    ]


FUNCTIONS.update(sort=functools.partial(_sorted, 0), argsort=functools.partial(_sorted, 1))


@provided
def searchsorted(ordered: Any, x: Any, side: str = "left") -> Any:
    """Search by halves, with a few operators for each bit of the result."""
    count, found = ordered.shape[0], np.zeros((), "int64")
    if isinstance(count, Size):
        raise lacking("`searchsorted` along an axis that is None")
    for bit in reversed(range(count.bit_length())):
        trial = found + 2**bit
        bound = take(ordered, np.minimum(trial, count) - 1)
        before = ~(x <= bound) if side == "left" else ~(x < bound)
        found = where(before & (trial <= count), trial, found)
    return broadcast_to(found, x.shape)
