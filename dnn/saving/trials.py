"""Running a model on made-up inputs, to see what its outputs depend on."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from dnn import ops, xumo
from dnn.core import holders, seeds, tree
from dnn.graph import Tensor
from dnn.graph.probing import probe
from dnn.layers import Layer
from dnn.layers.base.building import placeholders
from dnn.layers.base.outlines import equal
from dnn.layers.base.snapshots import Snapshot

_ABSENT = object()


@contextmanager
def undone(layer: Layer) -> Iterator[None]:
    """Run a block that changes neither the layer's attributes nor what the program will draw."""
    snapshot = Snapshot(layer._family())
    try:
        with seeds.aside(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        snapshot.restore()


def runs(layer: Any, call: Callable[[Any], Any]) -> bool:
    """Give `call` zeros like the layer's first inputs, and tell whether that has worked."""
    with suppress(Exception):
        if hasattr(layer, "input"):
            probe(call, (layer.input,), {})
            return True
        if layer._first_shapes is not None:
            probe(call, (placeholders(layer._first_shapes, layer._dtype),), {})
            return True
    return False


def can_do_without(
    model: Layer, layer: Layer, name: str, changes: dict[str, Any] | None = None
) -> bool | None:
    """Tell whether the outputs stay the same if an attribute is absent, None or empty.

    Args:
        changes: Values for other attributes of the layer, to go with that.

    Returns:
        None if neither the model nor the layer gives outputs that can be compared.
    """
    value = vars(layer)[name]
    empty = [holders.refill(value, [], in_place=False)] if isinstance(value, list | dict) else []
    for root in dict.fromkeys([model, layer]):
        if (usual := _outputs(root, layer, {})) and equal(usual, _outputs(root, layer, {})):
            trials = ({name: x, **(changes or {})} for x in (_ABSENT, None, *empty))
            return any(equal(usual, _outputs(root, layer, each)) for each in trials)
    return None


def _outputs(root: Layer, layer: Layer, changes: dict[str, Any]) -> list[Any] | None:
    found: list[Any] = []

    def call(zeros: Any) -> None:
        for training in (False, True):
            outputs = tree.flatten(root(tree.map_structure(_varied, zeros), training=training))
            found.extend(xumo.to_cpu(y._data) for y in outputs if isinstance(y, Tensor))

    with undone(root):
        vars(layer).update(changes)
        for name in (name for name, value in changes.items() if value is _ABSENT):
            del vars(layer)[name]
        return found if runs(root, call) else None


def _varied(zeros: Tensor) -> Any:
    """Zeros would hide a factor."""
    if zeros.dtype.kind != "f":
        return zeros
    return ops.add(zeros, np.linspace(0.1, 0.9, zeros.size, dtype=zeros.dtype).reshape(zeros.shape))
