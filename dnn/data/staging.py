"""Sending each batch to a GPU while the step before it runs."""

from collections.abc import Iterator
from typing import Any

from dnn.core import tree
from dnn.graph.tensor import wrap
from dnn.graph.transfer import move
from dnn.xumo import Device
from dnn.xumo.staging import Stager


def staged(batches: Iterator[tuple[Any, Any]], stager: Stager) -> Iterator[tuple[Any, Any]]:
    """Yield each `(rows, data)` with its data on the stager's device, one batch ahead."""
    waiting = None
    for rows, data in batches:
        ticket = stager.send([x._data if _travels(x) else None for x in tree.flatten(data)])
        if waiting:
            yield _receive(*waiting)
        waiting = rows, data, ticket
    if waiting:
        yield _receive(*waiting)


def moved(data: Any, device: Device) -> Any:
    """Return a batch on `device`, where there is no step before it to hide the copy."""
    return tree.map_structure(lambda x: x if x is None else move(x, device), data)


def _travels(x: Any) -> bool:
    """Strings stay on the host."""
    return x is not None and not x._data.dtype.hasobject


def _receive(rows: Any, data: Any, ticket: Any) -> tuple[Any, Any]:
    pairs = zip(tree.flatten(data), ticket.receive(), strict=True)
    return rows, tree.pack_as(data, [x if array is None else wrap(array) for x, array in pairs])
