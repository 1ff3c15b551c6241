"""Refusing an evaluation whose loss is not a number."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dnn.callbacks.callback import Logs, plain_logs
from dnn.core import tree
from dnn.core.errors import NonFiniteError
from dnn.data.batches import ArrayBatches, Batches
from dnn.data.staging import moved
from dnn.graph.context import dry_run
from dnn.layers.base.placement import device_of
from dnn.training.tallies import Tally

_UNKNOWN = (
    "Either a batch holds NaN or infinity, or the model computes one. Inside "
    "`with dnn.debug_nans():`, the operation that first gives NaN raises."
)


def require_loss(logs: Logs, batches: Batches) -> None:
    """Raise for a loss that is NaN, or that the data has made infinite."""
    if not _is_finite(logs):
        cause = next((cause for _, cause in _suspects(batches)), "")
        if cause or math.isnan(logs["loss"]):
            raise NonFiniteError(f"The loss is {logs['loss']}. {cause or _UNKNOWN}")


def try_first_gap(model: Any, batches: Batches) -> None:
    """Score the first batch in memory that has NaN or infinity, since a model may handle those."""
    columns = tree.flatten(batches.samples.parts) if isinstance(batches, ArrayBatches) else ()
    arrays = [column for column in columns if column is not None]
    if not all(type(array) is np.ndarray for array in arrays):
        return
    if arrays and not any(map(_has_gap, arrays)):
        return
    for data, cause in _suspects(batches):
        with Tally(model) as tally, tally.turn, device_of(model) as on, dry_run(recording=False):
            logs = plain_logs(model.test_step(moved(data, on)))
        if not _is_finite(logs):
            raise NonFiniteError(f"The loss is {logs['loss']}. {cause}")
        return


def _is_finite(logs: Logs) -> bool:
    return not isinstance(loss := logs.get("loss"), float) or math.isfinite(loss)


def _has_gap(array: Any) -> bool:
    if array.dtype.kind != "f" or not array.size:
        return False
    return not float(np.maximum(array.max(), -array.min())) <= float(np.finfo("float32").max)


def _suspects(batches: Batches) -> Iterator[tuple[Any, str]]:
    """Yield each batch that is not finite, and where. Of a stream only the first can be seen."""
    if not isinstance(batches, ArrayBatches):
        if cause := batches.blame(data := batches.first()):
            yield data, f"The first batch is to blame. {cause}"
        return
    for rows in batches.rows_in_order():
        if cause := batches.blame(rows):
            yield batches.samples.take(rows), cause
