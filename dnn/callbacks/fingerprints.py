"""Short summaries of weights and data, by which a file is known to be from this run or another."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.graph import Tensor

_SAMPLE, _MOST_SUMMED = 1024, 2**22


def checksum(values: Iterable[Any]) -> int:
    """Return a checksum of a sample from each Tensor among these."""
    total = 0
    for value in values:
        if isinstance(value, Tensor) and value.dtype.kind in "biuf":
            with xumo.Device.of(array := value._data):
                sample = xumo.to_cpu(array.ravel()[:: value.size // _SAMPLE + 1].copy())
            total = zlib.crc32(sample.tobytes(), total)
    return total


def summary(batches: Any) -> list[list[float]] | None:
    """Return the size and some means of each array, in which the order of the rows plays no part.

    Data that comes in batches has none, since it may be drawn anew at each pass.
    """
    if (samples := getattr(batches, "samples", None)) is None:
        return None
    rows = samples.rows
    rows = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
    found = []
    for column in tree.flatten(samples.parts[:2]):
        means = [0.0, 0.0, 0.0]
        small = type(column) is np.ndarray and 0 < column.size <= _MOST_SUMMED
        if small and column.dtype.kind in "biuf":
            values = np.nan_to_num(column[rows].astype("float64"), copy=False, posinf=0, neginf=0)
            sizes = np.abs(values)
            means = [sizes.mean(), values.mean(), np.copysign(np.sqrt(sizes), values).mean() ** 2]
        found.append([len(samples.rows), *map(float, means)])
    return found


def may_be_same(first: Any, second: Any) -> bool:
    """Compare two results of `summary`. Another machine may have rounded the data otherwise."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a[0] == b[0] and np.allclose(a[1:], b[1:], rtol=0, atol=1e-6 * a[1])
        for a, b in zip(first, second, strict=True)
    )
