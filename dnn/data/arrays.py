"""Data with one row per sample: checking it, and taking rows from it."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import frames, tree
from dnn.core.errors import DNNError, DNNShapeError, DNNTypeError, DNNValueError
from dnn.data.alignment import Alignment
from dnn.data.columns import as_column, take_rows
from dnn.graph.tensor import gather_numbers, wrap
from dnn.layers.base.columns import in_key_order

_PARTS = ("x", "y", "sample_weight")


class Samples:
    """Inputs, targets and sample weights with one row per sample. Each may be nested, or None.

    The arrays keep their types and are not copied; models cast each batch.

    Args:
        alignment: Puts the columns of frames in a model's order; with `learn`, it notes new ones.

    Attributes:
        rows: Which rows of the arrays are in use: a range, or an array of indices.
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        alignment: Alignment | None = None,
        learn: bool = False,
    ) -> None:
        if x is None:
            raise DNNTypeError("`x` must be an array, or a list or dict of arrays, but got None.")
        self.alignment, parts, has_frames = alignment, [x, y, sample_weight], False
        for place, part in enumerate(parts):
            if type(part) is dict and all(type(item) is np.ndarray for item in part.values()):
                parts[place] = {key: part[key] for key in sorted(part)}
            elif part is not None and type(part) is not np.ndarray:
                parts[place] = _in_part(_PARTS[place], _gathered, part)
                has_frames = has_frames or frames.has_frames(parts[place])
        if has_frames:
            frames.require_same_row_order(dict(zip(_PARTS, parts, strict=True)))
            if alignment:
                parts[:2] = alignment.of(parts[0], parts[1], learn)
        self.hold(*map(_as_columns, _PARTS, parts))
        sizes = [
            (name, len(array))
            for name, part in zip(_PARTS, self.parts, strict=True)
            for array in tree.flatten(part)
            if array is not None
        ]
        if len({size for _, size in sizes}) > 1:
            listing = ", ".join(f"{size} in `{name}`" for name, size in sizes[:8])
            hint = " Join a list of samples into one array with `np.stack`." * (len(sizes) > 8)
            raise DNNShapeError(
                f"All arrays must have as many rows as each other, but got {listing}.{hint}"
            )
        if not sizes or not sizes[0][1] or not tree.flatten(self.parts[0]):
            raise DNNValueError("`x` must have at least one sample, but it is empty.")
        self.rows: Any = range(sizes[0][1])
        self.on_gpu = xumo.gpu_in_use() and any(map(xumo.on_gpu, tree.flatten(self.parts)))

    def hold(self, *parts: Any) -> None:
        """Use these columns as `x`, `y` and `sample_weight`."""
        self.parts, self._packed = parts, pack_x_y_sample_weight(*parts)
        self._flat = type(self._packed) is tuple and all(map(xumo.is_array, self._packed))

    def take(self, rows: Any) -> Any:
        """Return these rows of the arrays, a slice or an array of indices, as a step's data."""
        if self._flat:
            return tuple([wrap(take_rows(array, rows)) for array in self._packed])
        return tree.map_structure(
            lambda column: column if column is None else wrap(take_rows(column, rows)), self._packed
        )

    def only(self, rows: Any) -> "Samples":
        """Return samples that use other rows of the same arrays."""
        subset = copy.copy(self)
        subset.rows = rows
        return subset


def pack_x_y_sample_weight(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """Return the data of a step: `x`, `(x, y)` or `(x, y, sample_weight)`."""
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, (list, tuple)) else x


def unpack_x_y_sample_weight(data: Any) -> tuple[Any, Any, Any]:
    """Return `(x, y, sample_weight)` from the data of a step, with None for what it lacks."""
    if not isinstance(data, (list, tuple)):
        return data, None, None
    if not 1 <= len(data) <= 3:
        raise DNNValueError(
            f"Expected `x`, `(x, y)` or `(x, y, sample_weight)`, but got {len(data)} items."
        )
    padded = [*data, None, None]
    return padded[0], padded[1], padded[2]


def find_non_finite(data: Any, rows: Any = None) -> str:
    """Say where a batch, these `rows` of some arrays, has NaN or infinity, if it has."""
    parts = data if isinstance(data, (list, tuple)) else [data]
    for name, part in zip(_PARTS, parts, strict=False):
        keys = sorted(part) if isinstance(part, dict) else range(len(tree.flatten(part)))
        for key, tensor in zip(keys, tree.flatten(part), strict=False):
            if tensor is None or tensor.dtype.kind != "f" or not tensor.ndim:
                continue
            array = xumo.to_cpu(tensor._data)
            # A float64 may be finite, and yet too large for the model's float32.
            if (usable := abs(array) <= np.finfo("float32").max).all():
                continue
            row, *rest = np.argwhere(~usable)[0].tolist()
            value, whose = array[(row, *rest)], "Its " * (rows is None)
            if rows is not None:
                row = rows.start + row if isinstance(rows, slice) else int(rows[row])
            which = f"[{key!r}]" if isinstance(part, tree.CONTAINERS) else ""
            return f"{whose}{name}{which}{[row, *rest]} is {value}: fill in or drop such values."
    return ""


def _gathered(structure: Any) -> Any:
    """Return plain lists, tuples and dicts of columns. As in Keras, keys are sorted."""
    plain = tree.map_structure(
        lambda value: _gathered(dict(value)) if isinstance(value, Mapping) else value,
        gather_numbers(structure),
    )
    return in_key_order(plain)


def _as_columns(name: str, structure: Any) -> Any:
    def convert(value: Any) -> Any:
        if type(value) is not np.ndarray:
            if value is None:
                return None
            if isinstance(value, Iterator) or callable(value):
                raise DNNTypeError(
                    f"Expected arrays, but got {type(value).__name__}. A source of batches goes "
                    "alone, as the `x` of `fit`, `evaluate` or `predict`."
                )
        return as_column(value, strings=name == "x")

    return None if structure is None else _in_part(name, tree.map_structure, convert, structure)


def _in_part(name: str, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except DNNError as error:
        raise type(error)(f"`{name}`: {error}") from None
