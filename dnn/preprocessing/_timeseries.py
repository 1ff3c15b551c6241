"""`timeseries_dataset_from_array`."""

from typing import Any

import numpy as np

from dnn.core import arguments, frames
from dnn.core.errors import DNNValueError
from dnn.data.columns import as_values
from dnn.data.dataset import Dataset
from dnn.preprocessing._arrays import on_host

_OWNER = "timeseries_dataset_from_array"


def timeseries_dataset_from_array(
    data: Any,
    targets: Any,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
    format: str = "tf",
) -> Dataset:
    """Return a `Dataset` of windows over the rows of `data`, which are copied only batch by batch.

    Args:
        targets: `targets[i]` belongs to the window that *starts* at row `i`. None for no targets.
        sequence_length: The number of rows in a window.
        sequence_stride: The distance between the starts of two windows.
        sampling_rate: The distance between two rows of a window.
        start_index: The first row that may be used.
        end_index: The first row that may not.
    """
    arguments.choice(_OWNER, "format", format, ("tf",))
    length = arguments.integer(_OWNER, "sequence_length", sequence_length, 1)
    offsets = np.arange(length) * arguments.integer(_OWNER, "sampling_rate", sampling_rate, 1)
    stride = arguments.integer(_OWNER, "sequence_stride", sequence_stride, 1)
    frames.require_same_row_order({"data": data, "targets": targets})
    names = [frames.column_names(data), frames.column_names(targets)]
    paths: list[frames.Path] = [()] if targets is None else [("0",), ("1",)]
    headings = {path: each for path, each in zip(paths, names, strict=False) if each}
    data, targets = _rows("data", data), None if targets is None else _rows("targets", targets)
    start = arguments.integer(_OWNER, "start_index", start_index or 0, 0)
    end = len(data) if end_index is None else arguments.integer(_OWNER, "end_index", end_index, 1)
    if end > len(data):
        raise arguments.invalid(_OWNER, "end_index", f"at most {len(data)}", end_index)
    starts = np.arange(start, min(end - offsets[-1], len(data if targets is None else targets)))
    if not starts.size:
        few = "" if targets is None else f", and there are {len(targets)} targets"
        raise DNNValueError(
            f"{_OWNER}: no window fits. Each spans {offsets[-1] + 1} rows, from row {start} on and "
            f"before row {end}{few}."
        )

    def windows(first: Any) -> Any:
        rows = on_host(first)
        x = data[rows[..., None] + offsets]
        return x if targets is None else (x, targets[rows])

    dataset = Dataset.from_tensor_slices(starts[::stride])
    if arguments.flag(_OWNER, "shuffle", shuffle):
        dataset = dataset.shuffle(len(dataset), seed)
    dataset = (dataset if batch_size is None else dataset.batch(batch_size)).map(windows)
    dataset._headings = lambda: headings
    return dataset


def _rows(name: str, value: Any) -> Any:
    array = on_host(as_values(value))
    if not array.ndim:
        raise arguments.invalid(_OWNER, name, "an array with a row for each time", value)
    return array
