"""Joining the outputs of `predict`'s batches, in little more memory than the result takes."""

from typing import Any

import numpy as np

from dnn.core import tree
from dnn.core.errors import DNNShapeError


class Predictions:
    """Copies each batch's outputs into the arrays of the result, so that none has to be kept.

    Args:
        batches: How many are expected, if that is known.
    """

    def __init__(self, label: str, batches: int | None) -> None:
        self._label, self._batches = label, batches or 1
        self._columns: list[_Column] = []
        self._structure: Any = None

    def add(self, outputs: Any) -> None:
        if type(outputs) is np.ndarray and len(self._columns) == 1:
            return self._columns[0].add(outputs)
        parts = tree.flatten(outputs)
        if not self._columns:
            self._structure = outputs
            self._columns = [_Column(self._label, part, self._batches) for part in parts]
        for column, part in zip(self._columns, parts, strict=True):
            column.add(part)

    def joined(self) -> Any:
        return tree.pack_as(self._structure, [column.trimmed() for column in self._columns])


class _Column:
    """One output. `resize` moves the pages of a large array, and does not copy them."""

    def __init__(self, label: str, first: Any, batches: int) -> None:
        self._label, self._rows = label, 0
        self._array: Any = None
        if first is not None:
            self._row_shape = first.shape[1:]
            rows = len(first) * batches if first.ndim else 0
            self._array = np.empty((rows, *self._row_shape), first.dtype)

    def add(self, part: Any) -> None:
        if self._array is None:
            return
        if not part.ndim or part.shape[1:] != self._row_shape:
            raise self._misfit(part)
        if part.dtype != self._array.dtype:
            self._array = self._array.astype(np.result_type(self._array, part), copy=False)
        start, self._rows = self._rows, self._rows + len(part)
        if self._rows > len(self._array):
            self._resize(self._rows + self._rows // 8)
        self._array[start : self._rows] = part

    def trimmed(self) -> Any:
        if self._array is not None:
            self._resize(self._rows)
        return self._array

    def _resize(self, rows: int) -> None:
        self._array.resize((rows, *self._row_shape), refcheck=False)

    def _misfit(self, part: Any) -> DNNShapeError:
        if not part.ndim:
            return DNNShapeError(
                f"`predict` expects one row per sample from {self._label}, but got a scalar. "
                "Use `predict_on_batch`."
            )
        shapes = sorted([self._row_shape, part.shape[1:]])
        return DNNShapeError(
            f"`predict` cannot join rows of shapes {shapes} from {self._label}. Give its outputs "
            "one length, as `output_sequence_length` does, or use `predict_on_batch`."
        )
