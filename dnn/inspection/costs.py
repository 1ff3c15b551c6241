"""The FLOPs and the memory of each layer, found by running its definition on one sample.

Every layer that is written in `dnn.ops` multiplies through a few ops, so counting those counts
users' layers too. Heavy ops, such as attention, run as their definitions in those ops.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.graph import Tensor
from dnn.graph.symbolic import Spec
from dnn.graph.tensor import wrap
from dnn.inspection.observing import Observer, Route, has_own_pair
from dnn.ir.op import Op
from dnn.layers import Layer
from dnn.layers.base.building import specs_from_shapes
from dnn.xumo import Array


def _sweep(y: Array, kernel: Array) -> int:
    """Each element of a convolution's output sums over one filter."""
    return int(y.size * math.prod(kernel.shape[:-1]))


# By an op's name: its multiply-adds, from its output and its inputs.
_PRODUCTS: dict[str, Callable[..., int]] = {
    "matmul": lambda y, a, b: y.size * a.shape[-1],
    "conv": lambda y, x, kernel: _sweep(y, kernel),
    "conv_transpose": lambda y, x, kernel: _sweep(x, kernel),
    "depthwise_conv": lambda y, x, kernel: _sweep(y, kernel),
}
# What an unknown size other than the batch's is taken to be: the first of these that runs.
_SIZES = (64, 256, 16, 4)
_MOST_ELEMENTS = 2**24


class Costs(Observer):
    """Totals for one batch, by route.

    Attributes:
        size: What the unknown sizes were taken to be, or None if there are none.
    """

    def __init__(self, batch: int, size: int | None) -> None:
        self._batch, self.size = batch, size
        self._flops: Counter[Route] = Counter()
        self._bytes: Counter[Route] = Counter()
        self._opaque: set[Route] = set()

    def ran(self, node: Any, inputs: Sequence[Tensor], outputs: Sequence[Array]) -> None:
        if has_own_pair(node):
            self._opaque.update(self._enclosing())
        elif isinstance(node, Op) and (count := _PRODUCTS.get(node.name)):
            self._flops.update(dict.fromkeys(self._enclosing(), 2 * count(outputs[0], *inputs)))

    def returned(self, outputs: Any) -> None:
        tensors = [y for y in tree.flatten(outputs) if isinstance(y, Tensor)]
        self._bytes[self.route] += sum(y.size * y.dtype.itemsize for y in tensors)

    def reached(self, route: Route) -> bool:
        return route in self._bytes

    def flops(self, route: Route) -> int:
        """Return the FLOPs for each sample of a layer's calls, with those of its sublayers."""
        return self._flops[route] // self._batch

    def complete(self, route: Route) -> bool:
        """Tell whether `flops` is all: what a pair does on raw arrays cannot be seen."""
        return route not in self._opaque

    def memory(self, route: Route) -> int:
        """Return the bytes for each sample of a layer's outputs; for a model, of its layers'."""
        inner = [r for r in self._bytes if r[:-1] == route] if _is_model(route[-1]) else []
        return sum(map(self.memory, inner)) if inner else self._bytes[route] // self._batch

    def _enclosing(self) -> list[Route]:
        return [self.route[:end] for end in range(1, len(self.route) + 1)]


def measure(model: Any) -> Costs | None:
    """Return a model's costs, or None if it is not built or does not run on zeros."""
    for specs, batch, size in _trials(model):
        costs = Costs(batch, size)
        fields = {"dry_run": True, "recording": False, "by_definition": True}
        with suppress(Exception), costs.watching(model, **fields), np.errstate(all="ignore"):
            zeros = [_zeros(_filled(x, batch, size), x.dtype) for x in tree.flatten(specs)]
            model(tree.pack_as(specs, zeros), training=False)
            return costs
    return None


def _trials(model: Any) -> Iterator[tuple[Any, int, int | None]]:
    """Yield the inputs' Specs, a batch size, and a size for any other None."""
    for specs in _input_specs(model) if model.built else ():
        flat = tree.flatten(specs)
        fixed = [x.shape[0] for x in flat if x.shape and x.shape[0]]
        sizes = _SIZES if any(None in x.shape[1:] for x in flat) else (None,)
        # A subclass knows only the batch that it first saw, which may be all the data.
        batches = fixed[:1] if fixed and model._find_graph() else dict.fromkeys([1, 2, *fixed[:1]])
        for batch in batches:
            for size in sizes:
                if all(math.prod(_filled(x, batch, size)) <= _MOST_ELEMENTS for x in flat):
                    yield specs, batch, size


def _input_specs(model: Any) -> list[Any]:
    if model._find_graph():
        return [tree.map_structure(lambda x: x._spec, model.input)]
    shapes = model._first_shapes
    if shapes is None and model._built_with and model._built_with[0]:
        shapes = model._built_with[0][0]
    with suppress(TypeError):  # The types of a subclass's inputs are not on record.
        return [specs_from_shapes(shapes, dtype) for dtype in (model.dtype, "int32")]
    return []


def _filled(spec: Spec, batch: int, size: int | None) -> list[int]:
    return [batch, *(size or 1 if n is None else n for n in spec.shape[1:])][: len(spec.shape)]


def _zeros(shape: list[int], dtype: Any) -> Tensor:
    if dtype.hasobject:
        return wrap(np.full(shape, "", object))
    return wrap(xumo.current_module().zeros(shape, dtype))


def _is_model(layer: Layer) -> bool:
    return hasattr(layer, "_labels")
