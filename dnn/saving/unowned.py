"""Refusing to save a model whose predictions depend on weights that the file would lack."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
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
    owned = set(model.weights).union(*(layer._not_weights() for layer in family))
    strays = _referred_to(family) - owned
    if strays and (paths := sorted(weight.path for weight in _needed(model, strays))):
        listed = ", ".join(map(repr, paths[:4])) + ", ..." * (len(paths) > 4)
        raise DNNValueError(
            f"The predictions of {model.label} depend on weights that it does not own, so a file "
            f"would lack them: {listed}. {HOW_TO_OWN} Frozen ones stay frozen."
        )


def _referred_to(layers: list[Layer]) -> set[Param]:
    found = Reach(layers, (Layer, Param, Metric, Optimizer), _COMPUTING).found
    weights = {weight for each in found if isinstance(each, Layer) for weight in each.weights}
    return weights.union(each for each in found if isinstance(each, Param))


def _needed(model: Any, strays: set[Param]) -> set[Param]:
    """Ask the parts of what cannot run, as a model that has only a `train_step` cannot."""
    needed: set[Param] = set()
    layers = [model]
    for layer in layers:
        if layer.built and (found := _behind_outputs(layer, strays)) is not None:
            needed |= found
            continue
        if layer.built:  # It runs only on real data, so its code is all there is to go by.
            needed |= strays & _referred_to([layer])
        layers += [each for each in layer._sublayers() if each not in layers]
    return needed


def _behind_outputs(layer: Any, strays: set[Param]) -> set[Param] | None:
    flow = _Flow(strays)
    with suppress(Exception), overriding(observer=flow):
        wired = hasattr(layer, "input")
        inputs = layer.input if wired else placeholders(layer._first_shapes, layer._dtype)
        probe(partial(flow.run, layer), (inputs,), {})
        return flow.needed
    return None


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

    def run(self, layer: Layer, inputs: Any) -> Any:
        outputs = layer(inputs, training=False)
        self.needed |= self._behind([y for y in tree.flatten(outputs) if isinstance(y, Tensor)])
        return outputs

    def _behind(self, tensors: Sequence[Tensor]) -> set[Param]:
        arrays = [array for x in tensors for array in (x._array, getattr(x._array, "base", None))]
        return {w for array in arrays for w in self._arrays.get(id(array), (None, ()))[1]}
