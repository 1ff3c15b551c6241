"""Data frames and series, which are known by their attributes: values, columns and indexes."""

import math
import re
from collections.abc import Callable
from numbers import Integral, Number
from typing import Any

import numpy as np

from dnn.core import tree
from dnn.core.dtypes import FLOATX
from dnn.core.errors import DNNTypeError, DNNValueError

Names = tuple[str, ...]
Path = tuple[str, ...]
"""The keys and positions that lead to a leaf of nested lists, tuples and dicts."""
Headings = dict[Path, Names]
"""The column names of each frame in a nested value."""


class Sources(tuple[str, ...]):
    """The columns of the frame from which a user's function has made an array.

    Nothing says where each has ended up, so they can be compared, but not aligned.
    """

    __slots__ = ()


class Table:
    """An array that was made from a frame, with the names along its last axis."""

    def __init__(self, values: Any, names: Names) -> None:
        self.values, self.column_names, self.shape = values, names, values.shape

    def to_numpy(self) -> Any:
        return self.values


class Rows:
    """Stands for pandas objects in `require_same_row_order`, and holds none of their values."""

    iloc = None

    def __init__(self, index: Any) -> None:
        self.index = index


def rows_of(structure: Any) -> Rows | None:
    leaves = tree.flatten(structure)
    return next((Rows(leaf.index) for leaf in leaves if hasattr(type(leaf), "iloc")), None)


def column_names(value: Any) -> Names:
    """Return those of a frame, as strings. Anything else has none."""
    if type(value) is Table:
        return value.column_names
    return tuple(map(str, _labels(value)))


def map_with_paths(function: Callable[[Path, Any], Any], structure: Any, path: Path = ()) -> Any:
    """Return `structure` with `function(path, leaf)` in place of each leaf."""
    if not isinstance(structure, tree.CONTAINERS):
        return function(path, structure)
    if isinstance(structure, dict):
        return {k: map_with_paths(function, x, (*path, str(k))) for k, x in structure.items()}
    items = [map_with_paths(function, x, (*path, str(i))) for i, x in enumerate(structure)]
    if isinstance(structure, list):
        return items
    return type(structure)(*items) if hasattr(structure, "_fields") else tuple(items)


def headings_of(structure: Any) -> Headings:
    found: Headings = {}
    map_with_paths(lambda path, leaf: found.update({path: column_names(leaf)}), structure)
    return {path: names for path, names in found.items() if names}


def has_frames(structure: Any) -> bool:
    """Tell whether any leaf is a frame or a series."""
    for leaf in tree.flatten(structure):
        if type(leaf) is not np.ndarray and hasattr(leaf, "to_numpy"):
            return True
    return False


def are_numbered(names: Names) -> bool:
    """Tell whether these are mere numbers, as pandas and polars give to the columns of an array."""
    return all(re.fullmatch(r"(column_)?\d+", name) for name in names)


def aligned(frame: Any, expected: Names, origin: str, *, allow_extra: bool = False) -> Any:
    """Return the `expected` columns of a frame, in that order.

    Numbered columns that are not the expected ones are read by position, as an array's are.

    Args:
        origin: Ends the error's phrase "the columns that ...".
    """
    names = column_names(frame)
    if names == expected:
        return frame
    given, wanted = set(names), set(expected)
    mapped = Sources in (type(names), type(expected))
    if given != wanted and (mapped or are_numbered(names) or are_numbered(expected)):
        return frame
    if mapped:
        raise DNNValueError(
            f"Expected the columns that {origin} in their order, {_listed(expected)}, but got "
            f"{_listed(names)}. They cannot be aligned across a Dataset's `map`, whose function "
            "reads them by position. Select them in that order first, or pass `frame.to_numpy()`."
        )
    faults = []
    if missing := [name for name in expected if name not in given]:
        faults.append(f"lacks {_listed(missing)}")
    if (extra := [name for name in names if name not in wanted]) and (missing or not allow_extra):
        faults.append(f"has {_listed(extra)} besides")
    if not faults and not len(names) - len(extra) == len(wanted) == len(expected):
        faults.append("has them in another order, and some share a name")
    if faults:
        raise DNNValueError(
            f"Expected the columns that {origin}, {_listed(expected)}, but this frame "
            f"{' and '.join(faults)}. Select or rename its columns, or pass `frame.to_numpy()` to "
            "have them read by position."
        )
    places = {name: place for place, name in enumerate(names)}
    order = [places[name] for name in expected]
    if type(frame) is Table:
        return Table(frame.values[..., order], expected)
    return getattr(frame, "iloc", frame)[:, order]


def require_same_row_order(parts: dict[str, Any]) -> None:
    """Raise if two pandas objects in these nested values have the same rows in two orders."""
    seen: list[tuple[str, Any]] = []

    def check(path: Path, leaf: Any) -> None:
        if not hasattr(type(leaf), "iloc") or any(leaf.index.equals(i) for _, i in seen):
            return
        own, index = path[0] + "".join(f"[{key}]" for key in path[1:]), leaf.index
        for other, theirs in seen:
            alike = (len(index), index.nlevels) == (len(theirs), theirs.nlevels)
            if alike and index.isin(theirs).all() and theirs.isin(index).all():
                raise DNNValueError(
                    f"`{other}` and `{own}` have the same index in different orders, so their rows "
                    "would be paired wrongly. Align them, as in `y.loc[x.index]`, or pass "
                    "`y.to_numpy()` if they are meant to be paired by position."
                )
        seen.append((own, index))

    map_with_paths(check, parts)


def paired(y_true: Any, y_pred: Any) -> Any:
    """Return predictions in the targets' order of columns. Rows in two orders raise."""
    if not (hasattr(y_pred, "to_numpy") and hasattr(y_true, "to_numpy")):
        return y_pred
    require_same_row_order({"y_true": y_true, "y_pred": y_pred})
    names = column_names(y_true)
    same = {*names} == {*column_names(y_pred)}
    return aligned(y_pred, names, "`y_true` has") if same else y_pred


def values(frame: Any, floats: Any = FLOATX) -> Any:
    """Return a frame or a series as an array, in which a gap is NaN. A column of lists is a list.

    A gap that NaN cannot stand for raises. Columns of mixed kinds become `floats`.
    """
    if type(frame) is Table:
        return from_objects(frame.values) if frame.values.dtype.kind == "O" else frame.values
    with np.errstate(invalid="ignore"):
        table = np.asarray(frame) if hasattr(type(frame), "iloc") else None
    if table is not None and table.dtype.kind == "f":
        return table  # pandas gives floats only for numbers, and is slow to list its types.
    names, has_gaps = _labels(frame), False
    for place, kind in enumerate(frame.dtypes) if names else ():
        if isinstance(kind, np.dtype) and kind.kind not in "mM":
            continue
        # Beside numbers, polars would turn a date into a count of days without a word.
        if getattr(kind, "kind", "") in ("m", "M") or getattr(kind, "is_temporal", bool)():
            raise DNNTypeError(
                f"Column {names[place]!r} holds {kind} values. Encode or drop that column."
            )
        # pandas would cast a missing category to the integers or booleans of the other columns.
        has_gaps |= getattr(kind, "name", "") == "category" and frame.iloc[:, place].hasnans
    if has_gaps or table is None:
        table = np.asarray(frame.astype(object) if has_gaps else frame)
    return from_objects(table, names, floats) if table.dtype.kind == "O" else table


def from_objects(table: Any, names: list[Any] | None = None, floats: Any = FLOATX) -> Any:
    """Return an array of objects as numbers, or a column of lists as a list. Text is left alone."""
    columns = table.T if table.ndim == 2 else [table.flat]
    if all(any(isinstance(value, (str, bytes)) for value in column) for column in columns):
        return table
    kinds = set(map(type, table.flat))
    if table.ndim == 1 and all(issubclass(kind, (list, np.ndarray)) for kind in kinds):
        return table.tolist()
    if all(map(_is_number, kinds)):
        whole = all(issubclass(kind, (Integral, np.bool_)) for kind in kinds)
        return table.astype("int64" if whole else floats)
    place, value = next(each for each in enumerate(table.flat) if not _is_number(type(each[1])))
    row, column = divmod(place, math.prod(table.shape[1:]))
    raise DNNTypeError(
        f"Column {names[column] if names else column!r} holds {value!r} in row {row}, which is "
        "not a number. Encode, fill in or drop that column."
    )


def reject_masked(value: Any) -> None:
    """Raise for a masked array with gaps, or a list of them: NumPy would read beneath the mask."""
    if isinstance(value, (list, tuple)):
        first: Any = value
        while isinstance(first, (list, tuple)) and first:
            first = first[0]
        for item in value if isinstance(first, np.ndarray) else ():
            reject_masked(item)
    elif type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise DNNTypeError("Expected plain values, but got a masked array. Use its `filled()`.")


def _labels(value: Any) -> list[Any]:
    labels: Any = value.columns if hasattr(type(value), "columns") else []
    return list(labels.tolist() if hasattr(labels, "tolist") else labels)


def _is_number(kind: type) -> bool:
    """`Number` includes the Decimals that come from databases, but NumPy's durations too."""
    return issubclass(kind, (Number, np.bool_)) and not issubclass(kind, np.timedelta64)


def _listed(names: Any) -> str:
    return repr(list(names[:12])) + f" and {len(names) - 12} more" * (len(names) > 12)
