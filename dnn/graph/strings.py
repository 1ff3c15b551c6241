"""Strings as data: NumPy arrays of `str` or `bytes` objects, which never leave the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn.core import frames
from dnn.core.dtypes import STRING, STRING_KINDS
from dnn.core.errors import DNNShapeError, DNNTypeError

_TEXT = (str, bytes)


def as_strings(value: Any) -> NDArray[Any] | None:
    """Return a string, or an array, column or nested list of them, as an array; else None."""
    if hasattr(value, "to_numpy"):
        value = frames.values(value)
    if isinstance(value, (*_TEXT, list, tuple)):
        # NumPy's own string types would pad all to the longest, and spell out a missing value.
        array = np.array(value, STRING)
    elif isinstance(value, np.ndarray):
        array = np.asarray(value)
    else:
        return None
    if array.dtype.kind not in STRING_KINDS:
        return None
    frames.reject_masked(value)
    array = array.astype(STRING, copy=False)
    kinds = set(map(type, array.flat))
    if all(issubclass(kind, _TEXT) for kind in kinds):
        return array
    if any(issubclass(kind, (list, tuple)) for kind in kinds):
        raise DNNShapeError(
            f"Expected rows of equal length, but this {type(value).__name__} is ragged. Pad them."
        )
    if any(issubclass(kind, _TEXT) for kind in kinds):
        place = next(i for i, item in np.ndenumerate(array) if not isinstance(item, _TEXT))
        raise DNNTypeError(
            f"Expected only strings or only numbers, but {array[place]!r} is among strings, at "
            f"{list(place)}. Fill in missing values, and pass columns of each kind separately."
        )
    return None
