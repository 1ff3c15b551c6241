"""Refusing to save a model whose predictions depend on weights that the file would lack."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dnn.core import tree
from dnn.core.errors import DNNValueError
from dnn.graph import Param, Tensor
from dnn.graph.context import overriding
from dnn.graph.skipping import can_skip
from dnn.graph.watching import Watch
from dnn.layers import Layer
from dnn.layers.base.owner import HOW_TO_OWN
from dnn.saving import trials


def check(model: Any) -> None:
    """A model that has any code of the user's runs, on zeros."""
    if not _runs_users_code(model):
        return
    with trials.undone(model):
        needed = _needed(model)
    family = model._family()
    owned = set(model.weights).union(*(layer._not_weights() for layer in family))
    if paths := sorted(weight.path for weight in needed - owned):
        listed = ", ".join(map(repr, paths[:4])) + ", ..." * (len(paths) > 4)
        raise DNNValueError(
            f"The predictions of {model.label} depend on weights that it does not own, so a file "
            f"would lack them: {listed}. {HOW_TO_OWN} Frozen ones stay frozen."
        )


def _runs_users_code(layer: Any) -> bool:
    """A `Lambda` counts as the user's, even if its function is a built-in layer's method."""
    return not can_skip(layer) or any(type(each)._unaudited for each in layer._family())


def _needed(model: Any) -> set[Param]:
    """Ask the parts of what cannot run, as a model that has only a `train_step` cannot."""
    needed: set[Param] = set()
    layers = [model]
    for layer in layers:
        flow = _Flow()
        with overriding(observer=flow), flow.reads.running():
            works = layer.built and trials.runs_once(layer, partial(flow.run, layer))
        needed |= flow.needed if works else flow.reads.weights
        if not works:
            layers += [x for x in layer._sublayers() if x not in layers and _runs_users_code(x)]
    return needed


class _Reads(Watch):
    """The weights that a run reads.

    Attributes:
        arrays: By the `id` of an array: that array, and the weights that it depends on.
    """

    def __init__(self) -> None:
        self.weights: set[Param] = set()
        self.arrays: dict[int, tuple[Any, set[Param]]] = {}

    def read_weight(self, weight: Param) -> None:
        self.weights.add(weight)
        self.arrays[id(weight._array)] = weight._array, {weight}


class _Flow:
    """An observer that follows weights through the operations of a run."""

    def __init__(self) -> None:
        self.needed: set[Param] = set()
        self.reads = _Reads()

    def around(self, layer: Layer, call: Any, *args: Any) -> Any:
        return call(*args)

    def ran(self, node: Any, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> None:
        if weights := self._behind(inputs):
            self.reads.arrays |= {id(array): (array, weights) for array in outputs}

    def run(self, layer: Layer, inputs: Any) -> None:
        outputs = layer(inputs, training=False)
        self.needed |= self._behind([y for y in tree.flatten(outputs) if isinstance(y, Tensor)])

    def _behind(self, tensors: Sequence[Tensor]) -> set[Param]:
        for weight in (x for x in tensors if isinstance(x, Param)):
            self.reads.read_weight(weight)
        arrays = [array for x in tensors for array in (x._array, getattr(x._array, "base", None))]
        return {w for array in arrays for w in self.reads.arrays.get(id(array), (None, ()))[1]}
