"""Running a model on made-up inputs, to see what its outputs depend on."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from dnn import ops, xumo
from dnn.core import holders, seeds, tree
from dnn.graph import Tensor
from dnn.graph.probing import probe
from dnn.layers import Layer
from dnn.layers.base import snapshots
from dnn.layers.base.building import placeholders
from dnn.layers.base.outlines import equal

_ABSENT = object()
# Fewer values take less time to write than a trial does.
_FEW = 2**16


@contextmanager
def undone(layer: Layer) -> Iterator[None]:
    """Run a block that changes neither the layer's attributes nor what the program will draw."""
    with snapshots.undone(layer), seeds.aside(), warnings.catch_warnings(action="ignore"):
        yield


class _Enough(Exception):
    """Ends a probe after its first size."""


def runs_once(layer: Any, call: Callable[[Any], Any]) -> bool:
    """Do as `runs` does, at one size only."""
    done = []

    def once(zeros: Any) -> None:
        done.append(call(zeros))
        raise _Enough

    runs(layer, once)
    return bool(done)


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


def last_outputs(model: Any) -> set[tuple[Layer, str]]:
    """Return the attributes with tensors that each call assigns anew, such as attention maps."""
    kept = {
        (layer, name): sum(x.size for x in found)
        for layer in model._family()
        for name in layer._computed & vars(layer).keys()
        if (found := tree.flatten(vars(layer)[name])) and all(type(x) is Tensor for x in found)
    }
    if sum(kept.values()) < _FEW:
        return set()

    def run(cleared: Iterable[tuple[Layer, str]]) -> tuple[Any, dict[Any, Any]]:
        outputs: list[Any] = []
        with undone(model):
            for layer, name in cleared:
                vars(layer)[name] = None
            runs_once(model, lambda x: outputs.append(_predicted(model, x, training=False)))
            return outputs, {key: vars(key[0]).get(key[1]) for key in kept}

    usual, after = run(())
    anew = {(layer, name) for (layer, name), x in after.items() if x is not vars(layer)[name]}
    if not usual or not anew:
        return set()
    outputs, again = run(anew)
    return {key for key in anew if equal([usual, after[key]], [outputs, again[key]])}


def _predicted(root: Layer, zeros: Any, training: bool) -> list[Any]:
    outputs = tree.flatten(root(tree.map_structure(_varied, zeros), training=training))
    return [xumo.to_cpu(y._data) for y in outputs if isinstance(y, Tensor)]


def _outputs(root: Layer, layer: Layer, changes: dict[str, Any]) -> list[Any] | None:
    found: list[Any] = []

    def call(zeros: Any) -> None:
        for training in (False, True):
            found.extend(_predicted(root, zeros, training))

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
