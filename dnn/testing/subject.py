"""The layer under check: private copies of it, data for them, and the record of one run."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments, tree
from dnn.core.errors import DNNTypeError
from dnn.core.members import members
from dnn.graph import Tensor, grad
from dnn.graph.context import context, dry_run
from dnn.graph.symbolic import Spec
from dnn.graph.tensor import as_data, gather_numbers, wrap
from dnn.graph.transfer import relocate
from dnn.layers import Layer
from dnn.layers.base.building import specs_from_shapes
from dnn.testing.gradients import argument_labels
from dnn.xumo import Array

Results = dict[str, Array]

_UNKNOWN_BATCH, _UNKNOWN_SIZE = 3, 8


class Subject:
    """A built copy of a layer, with uneven weights, and the call to make on it.

    Attributes:
        specs: The inputs' shapes and types, arranged as the layer takes them.
        options: The keywords of each call, other than `training`.
    """

    def __init__(
        self,
        layer: Layer,
        input_shape: Any,
        input_data: Any,
        options: dict[str, Any],
        seed: int,
        spread: bool = False,
    ) -> None:
        self.options, self.seed, self._spread = options, seed, spread
        self._data = None
        if input_data is not None:
            data = tree.map_structure(as_data, gather_numbers(input_data))
            self._data = [_in_type_of(layer, x) for x in tree.flatten(data)]
        if input_shape is None:
            self.specs = tree.pack_as(data, [Spec(x.shape, x.dtype) for x in self._data or ()])
        else:
            self.specs = specs_from_shapes(input_shape, layer.dtype)
        if self._data is not None:
            self.specs = tree.pack_as(self.specs, _typed(tree.flatten(self.specs), self._data))
        self._layer = _copy_of(layer)
        self.build(self._layer)
        _make_uneven(self._layer, np.random.default_rng(seed))

    def fresh(self) -> Layer:
        """Return a copy of the layer for one use, on the current device."""
        return _copy_of(self._layer)

    def build(self, layer: Layer) -> None:
        with dry_run():
            self.call(layer, [Tensor(x) for x in self.inputs()], training=False)
        for weight in layer.weights:  # Frozen weights have gradients to check too.
            weight.trainable = weight._created_trainable

    def call(self, layer: Layer, inputs: Sequence[Any], training: bool) -> Any:
        packed = tree.pack_as(self.specs, inputs)
        return layer(*(packed if self._spread else [packed]), training=training, **self.options)

    def run(self, layer: Layer, arrays: list[Array], training: bool, only: str = "") -> "Run":
        """Start a run from the first of the unseeded draws."""
        assert context.stream is not None
        context.stream.counter = 0
        return Run(self, layer, arrays, training, only)

    def inputs(self, draw: int = 0, extra: int = 0) -> list[Array]:
        """Return new arrays, which `draw` chooses. Unknown sizes of drawn data grow by `extra`."""
        rng = np.random.default_rng([self.seed, 1, draw])
        if self._data is not None:
            put = xumo.Device.current().put
            data = [x if x.dtype.hasobject else put(x) for x in self._data]
            return [_vary(x, rng) if draw else x.copy() for x in data]
        arrays = []
        for spec in tree.flatten(self.specs):
            shape = [
                (_UNKNOWN_SIZE if axis else _UNKNOWN_BATCH) + extra if size is None else size
                for axis, size in enumerate(spec.shape)
            ]
            arrays.append(xumo.current_module().asarray(rng.standard_normal(shape), spec.dtype))
        return arrays


class Run:
    """One forward pass, and backward passes through it on demand.

    With `only`, every other source is frozen during the call.

    Attributes:
        sources: The inputs and weights that take a gradient, by name.
        outputs: The layer's outputs and losses, by name.
        dys: A gradient for each output that is a float, by name.
    """

    def __init__(
        self,
        subject: Subject,
        layer: Layer,
        arrays: Sequence[Array],
        training: bool,
        only: str = "",
    ) -> None:
        self.layer = layer
        # Not copies, which would hide a write into them, and their strides.
        inputs = [wrap(x if x.dtype.hasobject else xumo.Device.current().put(x)) for x in arrays]
        for x in inputs:
            x.requires_grad = x.dtype.kind == "f"
        weights = layer.weights
        named = zip(argument_labels(inputs, weights), inputs + weights, strict=True)
        self.sources = {name: x for name, x in named if x.requires_grad}
        frozen = [self.sources.pop(name) for name in list(self.sources) if only not in ("", name)]
        for x in frozen:
            x.requires_grad = False
        returned = subject.call(layer, inputs, training)
        for x in frozen:  # A frozen weight has no penalty among the losses.
            x.requires_grad = True
        self.outputs = outputs_of(layer, returned)
        rng = np.random.default_rng([subject.seed, 2])
        self.dys = {
            name: xumo.Device.of(y).put(np.asarray(rng.uniform(-1, 1, y.shape), y.dtype))
            for name, y in self.outputs.items()
            if y.dtype.kind == "f"
        }

    def values(self) -> Results:
        return {name: y._data.copy() for name, y in self.outputs.items()}

    def gradients(self, names: Sequence[str] | None = None, create_graph: bool = False) -> Results:
        """Return the gradients for these sources; all of them by default."""
        sources = {name: self.sources[name] for name in names or self.sources}
        ys = [self.outputs[name] for name in self.dys]
        dys = [*map(wrap, self.dys.values())]
        dxs = grad(ys, [*sources.values()], dys, create_graph=create_graph)
        return {
            f"the gradient for {name}": xumo.get_array_module(x._data).zeros_like(x._data)
            if dx is None
            else dx._data.copy()
            for (name, x), dx in zip(sources.items(), dxs, strict=True)
        }

    def results(self) -> Results:
        """Return the outputs, their masks, the gradients, and the weights after the call."""
        masks = {f"the mask of {name}": y._keras_mask for name, y in self.outputs.items()}
        return {
            **self.values(),
            **{name: mask._data for name, mask in masks.items() if mask is not None},
            **self.gradients(),
            **{f"weight {i} after the call": w.numpy() for i, w in enumerate(self.layer.weights)},
        }


def outputs_of(layer: Layer, returned: Any) -> dict[str, Tensor]:
    """Name the tensors that a call has returned, and the layer's losses."""
    outputs = {f"output {i}": y for i, y in enumerate(tree.flatten(returned))}
    outputs |= {f"loss {i}": loss for i, loss in enumerate(layer.losses)}
    return {name: y for name, y in outputs.items() if isinstance(y, Tensor)}


def _copy_of(layer: Layer) -> Layer:
    # A layer's symbolic call leads to every layer before it in its model.
    memo: dict[int, Any] = {id(part._first_call): None for part in layer._family()}
    try:
        twin = copy.deepcopy(layer, memo)
    except TypeError as error:
        raise DNNTypeError(
            f"check_layer works on copies, but {layer.label} cannot be copied: {error}. "
            "Define its `__deepcopy__`."
        ) from error
    family = twin._family()
    held = [x for part in family for x in members(part, Tensor) if x.link is None]
    relocate([*twin.weights, *held], xumo.Device.current())
    for part in family:
        part._home = None
    return twin


def _make_uneven(layer: Layer, rng: "np.random.Generator") -> None:
    """Move the weights, since ones and zeros hide a missing factor or term."""
    for weight in layer.weights:
        if weight.dtype.kind == "f" and weight.size:
            values = weight.numpy()
            # A weight that is not trained may be a variance, so it only grows.
            lowest = -1 if weight._created_trainable else 0
            noise = rng.uniform(lowest, 1, values.shape) * 0.25 * (values.std() or 1)
            weight.assign(np.asarray(values + noise))


def _in_type_of(layer: Layer, x: Array) -> Array:
    return x.astype(layer.dtype) if x.dtype.kind == "f" and layer.autocast else x


def _typed(specs: list[Spec], arrays: list[Array]) -> list[Spec]:
    """Return the declared shapes with the types of the data, which must fit them."""
    shapes = [spec.shape for spec in specs]
    if len(specs) != len(arrays) or not all(map(fits, shapes, [x.shape for x in arrays])):
        given = [x.shape for x in arrays]
        raise arguments.invalid("check_layer", "input_data", f"of shapes {shapes}", given)
    return [Spec(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=True)]


def fits(declared: Sequence[int | None], shape: Sequence[int]) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(a is None or a == b for a, b in pairs)


def _vary(x: Array, rng: "np.random.Generator") -> Array:
    """Return other values that are likely to be as valid as the given ones."""
    if x.dtype.kind != "f":
        return x[::-1].copy() if x.ndim else x.copy()
    factors = xumo.move_beside(rng.uniform(0.9, 1, x.shape), x)
    return xumo.get_array_module(x).asarray(x * factors, x.dtype)
