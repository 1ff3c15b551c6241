"""Helpers for plain arrays: `to_categorical`, `normalize` and `pad_sequences`."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import ops, xumo
from dnn.core import arguments, checks
from dnn.core.errors import DNNIndexError, DNNShapeError, DNNValueError
from dnn.graph.operand import Operand
from dnn.graph.tensor import Tensor


def on_host(x: Any) -> NDArray[Any]:
    """Return an array of any device, a Tensor or a Pillow image as a NumPy array."""
    return xumo.to_cpu(x._data if isinstance(x, Tensor) else x)


def to_categorical(x: Any, num_classes: int | None = None) -> Any:
    """Return labels as one-hot rows. A last axis of size 1 is replaced by the classes.

    An array gives float64, on its device. A Tensor gives `ops.one_hot`, and needs `num_classes`.
    """
    tensor = isinstance(x, Operand)
    labels = x if tensor else _whole_numbers(on_host(x))
    labels = labels[..., 0] if labels.shape[1:][-1:] == (1,) else labels
    if num_classes is None and not tensor:
        num_classes = int(labels.max(initial=0)) + 1
    count = arguments.integer("to_categorical", "num_classes", num_classes, 1)
    values = labels._data if isinstance(labels, Tensor) else labels
    if not isinstance(values, Operand):  # A symbolic tensor has no values to check.
        bad = (values < 0) | (values >= count) | (values % 1 != 0)
        checks.reject(bad, values, partial(_bad_label, count))
    if tensor:
        return ops.one_hot(labels, count)
    rows = np.zeros((*labels.shape, count))
    np.put_along_axis(rows, labels[..., None], 1, -1)
    return xumo.move_beside(rows, x) if xumo.on_gpu(x) else rows


def _bad_label(count: int, label: float) -> DNNIndexError:
    return DNNIndexError(
        f"to_categorical: with {count} classes a label is a whole number from 0 to {count - 1}, "
        f"but got {label}. Count the classes from 0."
    )


def _whole_numbers(values: NDArray[Any]) -> NDArray[np.int64]:
    advice = "Number the classes first, as `np.unique(y, return_inverse=True)` does."
    try:
        numbers = values.astype(np.float64)  # Digits in strings are labels too.
    except (TypeError, ValueError) as error:
        raise DNNValueError(f"to_categorical expects whole numbers: {error}. {advice}") from None
    if (wrong := numbers[~np.isfinite(numbers) | (numbers != np.rint(numbers))]).size:
        raise DNNValueError(f"to_categorical expects whole numbers, but got {wrong[0]}. {advice}")
    return numbers.astype(np.int64)


def normalize(x: Any, axis: Any = -1, order: Any = 2) -> Any:
    """Divide by the norm of that `order` along `axis`. Zeros stay zeros."""
    if isinstance(x, Operand):
        return ops.normalize(x, axis, order)
    array = on_host(x)
    # The squares of float16 overflow from 256 on.
    wide = array.astype(np.float32) if array.dtype == np.float16 else array
    norm = np.linalg.norm(wide, order, axis, keepdims=True)
    result = wide / np.where(norm == 0, 1, norm)
    result = result if wide is array else result.astype(array.dtype)
    return xumo.move_beside(result, x) if xumo.on_gpu(x) else result


def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> NDArray[Any]:
    """Return sequences of many lengths as one array of shape `(len(sequences), maxlen, ...)`.

    Args:
        maxlen: By default the length of the longest.
        dtype: Of the result. It must hold the values: fractions need a float type.
        padding: Whether `value` goes before ("pre") or after ("post") a short sequence.
        truncating: Whether a long one loses its start ("pre") or its end ("post").
    """
    owner, sides = "pad_sequences", ("pre", "post")
    pad_after = arguments.choice(owner, "padding", padding, sides) == "post"
    cut_after = arguments.choice(owner, "truncating", truncating, sides) == "post"
    maxlen = None if maxlen is None else arguments.integer(owner, "maxlen", maxlen, 1)
    kept = slice(maxlen) if cut_after or maxlen is None else slice(-maxlen, None)
    kind, rows = np.dtype(dtype), []
    for index, sequence in enumerate(sequences):
        if isinstance(sequence, str | bytes) or not hasattr(sequence, "__len__"):
            raise DNNValueError(
                f"{owner} expects a list of sequences, but item {index} is {sequence!r:.60}. "
                "Put a single sequence in a list, and turn text into tokens first."
            )
        rows.append(_cast(sequence[kept], kind, f"sequence {index}"))
    filler, filled = _cast(value, kind, "`value`"), [row for row in rows if len(row)]
    if not kind.itemsize:  # Strings, of the width that the longest needs.
        kind = max((array.dtype for array in (filler, *rows)), key=lambda each: each.itemsize)
    width, step = maxlen or max(map(len, rows), default=0), filled[0].shape[1:] if filled else ()
    result = np.full((len(rows), width, *step), filler, kind)
    for index, row in enumerate(rows):
        if len(row) and row.shape[1:] != step:
            raise DNNShapeError(
                f"{owner}: the steps of sequence {index} have shape {row.shape[1:]}, but those "
                f"before have {step}."
            )
        if len(row):
            result[index, slice(len(row)) if pad_after else slice(-len(row), None)] = row
    return result


def _cast(values: Any, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """Convert to `dtype`, but never by cutting off a fraction or wrapping round."""
    try:
        given = np.array(values, object) if dtype.hasobject else on_host(values)
        with np.errstate(invalid="ignore"):
            result = given.astype(dtype, copy=False)
        if dtype.kind in "biu" and given.dtype.kind not in "SU" and (result != given).any():
            raise ValueError(f"it would change {given[result != given][0]}")
    except (TypeError, ValueError, OverflowError) as error:
        raise DNNValueError(
            f"pad_sequences: {what} does not fit dtype={dtype}: {error}. Pass a `dtype` that holds "
            "it, such as 'float32' for fractions or object for strings."
        ) from None
    return result
