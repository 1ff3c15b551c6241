"""Refusing to save a model whose predictions depend on weights that the file would lack."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dnn.core import tree
from dnn.core.errors import DNNValueError
from dnn.core.reach import Reach
from dnn.graph import Param, Tensor
from dnn.graph.context import overriding
from dnn.graph.probing import probe
from dnn.layers import Layer
from dnn.layers.base.building import placeholders
from dnn.layers.base.owner import HOW_TO_OWN
from dnn.metrics import Metric
from dnn.optimizers import Optimizer

_COMPUTING = ("call", "forward_node", "function", "activation")


def check(model: Any) -> None:
    """The model runs, on zeros, only if its code refers to such a weight."""
    family = model._family()
    reach = Reach(family, (Layer, Param, Metric, Optimizer), _COMPUTING)
    found = [each for each in reach.found if isinstance(each, Layer | Param)]
    strays = {w for each in found for w in (each.weights if isinstance(each, Layer) else [each])}
    strays.difference_update(model.weights, *(layer._not_weights() for layer in family))
    if strays and (paths := sorted(weight.path for weight in _needed(model, strays))):
        listed = ", ".join(map(repr, paths[:4])) + ", ..." * (len(paths) > 4)
        raise DNNValueError(
            f"The predictions of {model.label} depend on weights that it does not own, so a file "
            f"would lack them: {listed}. {HOW_TO_OWN} Frozen ones stay frozen."
        )


def _needed(model: Any, strays: set[Param]) -> set[Param]:
    if not model.built:
        return set()
    flow = _Flow(strays)
    with suppress(Exception), overriding(observer=flow):
        wired = model._find_graph() is not None
        inputs = model.input if wired else placeholders(model._first_shapes, model._dtype)
        probe(lambda x: flow.end(model(x, training=False)), (inputs,), {})
        return flow.needed
    return strays  # It runs only on real data, so its code is all there is to go by.


class _Flow:
    """An observer that follows some weights through the operations of a run."""

    def __init__(self, weights: set[Param]) -> None:
        self.needed: set[Param] = set()
        # By the `id` of an array: that array, and the weights that it depends on.
        self._arrays = {id(w._array): (w._array, {w}) for w in weights}

    def around(self, layer: Layer, call: Any, *args: Any) -> Any:
        return call(*args)

    def ran(self, node: Any, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> None:
        if weights := self._behind(inputs):
            self._arrays |= {id(array): (array, weights) for array in outputs}

    def end(self, outputs: Any) -> Any:
        self.needed |= self._behind([y for y in tree.flatten(outputs) if isinstance(y, Tensor)])
        return outputs

    def _behind(self, tensors: Sequence[Tensor]) -> set[Param]:
        arrays = [array for x in tensors for array in (x._array, getattr(x._array, "base", None))]
        return {w for array in arrays for w in self._arrays.get(id(array), (None, ()))[1]}
