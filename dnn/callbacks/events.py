"""TensorBoard's event files, written with its own package and without TensorFlow."""

import functools
import os
import struct
import time
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn.callbacks.callback import Logs, despite_deletion
from dnn.core import extras

_BINS = 30


@functools.cache
def require_tensorboard() -> tuple[Any, Any, Any]:
    """Return the classes of an event, of a graph and of the writer that frames records."""
    names = "compat.proto.event_pb2", "compat.proto.graph_pb2", "summary.writer.record_writer"
    event, graph, records = (
        extras.require(f"tensorboard.{name}", "tensorboard", "callbacks.TensorBoard")
        for name in names
    )
    return event.Event, graph.GraphDef, records.RecordWriter


class EventFile:
    """A new file in `folder`. It is open only during a write, so a crash loses nothing."""

    def __init__(self, folder: str) -> None:
        seconds, fraction = divmod(time.time_ns(), 10**9)
        name = f"events.out.tfevents.{seconds}.{fraction:09d}.{os.getpid()}"
        self._path = os.path.abspath(os.path.join(folder, name))
        despite_deletion(self._append)

    def scalars(self, pattern: str, logs: Logs, step: int) -> None:
        """Write each number under its formatted key, and the items of an array as `key/index`."""
        values = []
        for key, value in logs.items():
            array, tag = np.asarray(value), pattern.format(key)
            for index, item in enumerate(array.flat if array.dtype.kind in "biuf" else ()):
                suffix = f"/{index}" if array.ndim else ""
                values.append({"tag": tag + suffix, "simple_value": float(item)})
        self._write(step=step, summary={"value": values})

    def histogram(self, tag: str, values: Any, step: int) -> None:
        finite = values[np.isfinite(values)].astype("float64")
        if finite.size:
            counts, edges = np.histogram(finite, _BINS)
            histogram = {
                "min": finite.min(),
                "max": finite.max(),
                "num": finite.size,
                "sum": finite.sum(),
                "sum_squares": np.square(finite).sum(),
                "bucket_limit": edges[1:].tolist(),
                "bucket": counts.tolist(),
            }
            self._write(step=step, summary={"value": [{"tag": tag, "histo": histogram}]})

    def image(self, tag: str, grey: Any, step: int) -> None:
        height, width = grey.shape
        image = {"height": height, "width": width, "colorspace": 1}
        image["encoded_image_string"] = _png(grey)
        self._write(step=step, summary={"value": [{"tag": tag, "image": image}]})

    def graph(self, nodes: Iterable[tuple[str, str, list[str]]]) -> None:
        listed = [{"name": name, "op": kind, "input": sources} for name, kind, sources in nodes]
        self._write(graph_def=require_tensorboard()[1](node=listed).SerializeToString())

    def _write(self, **fields: Any) -> None:
        despite_deletion(functools.partial(self._append, fields))

    def _append(self, *events: dict[str, Any]) -> None:
        """Add to the file, or start it again if somebody has deleted it."""
        event, _, writer = require_tensorboard()
        if not os.path.exists(self._path):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            events = {"file_version": "brain.Event:2"}, *events
        with open(self._path, "ab") as file:
            for fields in events:
                writer(file).write(event(wall_time=time.time(), **fields).SerializeToString())


def _png(grey: Any) -> bytes:
    height, width = grey.shape
    rows = np.pad(grey, ((0, 0), (1, 0)))  # Each row starts with its filter, which is none.
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(rows.tobytes()),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
