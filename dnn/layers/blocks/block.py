"""`Block`: fused layers that run on raw arrays, and share one Link.

For a small model most of a step is the cost of each layer call and of each Link, and for a large
one much of it is passes over memory. Nobody can ask for the values inside a block, so it needs no
calls or Links there, and a layer can do the work of those after it in its own pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from dnn.core.seeds import KeyTape
from dnn.graph import LayerNode, Link, Param, Tensor
from dnn.graph.context import context, overriding
from dnn.graph.link import record
from dnn.graph.node import Gradients
from dnn.graph.tensor import own, wrap
from dnn.layers.base.pair import as_it_was, inventory, snapshot
from dnn.layers.blocks.call import Call, Slot, Values
from dnn.layers.blocks.fusable import Fusable, Pull
from dnn.layers.blocks.packing import Packs, version_of
from dnn.runtime import kernels
from dnn.xumo import Array

_data_of = attrgetter("data")


@dataclass(slots=True, eq=False)
class Stage:
    """One layer of a block, with those that it has absorbed.

    Attributes:
        node: The block's copy of the layer.
        examples: An array without values for each source.
        addend: What an absorbed addition adds.
        pooled: Whether it has absorbed a pooling.
        needs: For each source, then each weight, then any addend: whether it needs a gradient.
    """

    node: Fusable
    sources: list[Slot]
    examples: list[Array]
    weights: list[Param]
    result: Slot
    needs: tuple[bool, ...]
    addend: Slot | None = None
    pooled: bool = False
    spent: list[Slot] = field(default_factory=list)

    @property
    def inputs(self) -> list[Slot]:
        return self.sources if self.addend is None else [self.addend, *self.sources]

    def train(self, *inputs: Array) -> tuple[Array, Pull]:
        """Compute the result on a copy of the node, which then holds what backward needs."""
        node, weights = self.node._copy(), map(_data_of, self.weights)
        if self.addend is None:
            return node._fused_forward(*inputs, *weights), node._pull
        return node._fused_forward(*inputs[1:], *weights, addend=inputs[0]), node._pull

    def infer(self, *inputs: Array) -> Array:
        return self.train(*inputs)[0]


class _Route(NamedTuple):
    """Where the gradients of a stage go: to a value's Slot, or to ~place for a weight.

    Attributes:
        first: The first source, whose earlier gradient the stage itself adds to.
        targets: One for each gradient; None if it is not needed, or is in `summed`.
        summed: The position and target of each gradient that may have an earlier one to join.
    """

    result: Slot
    first: Slot
    targets: list[Any]
    summed: list[tuple[int, Any]]


def _routes(stages: list[Stage], outputs: list[Slot], weights: list[Param]) -> list[_Route]:
    """Return the routes of the stages, from the last to the first."""
    places = {weight: ~place for place, weight in reversed(list(enumerate(weights)))}
    reached: set[Any] = set(outputs)
    routes = []
    for stage in reversed(stages):
        route = _Route(stage.result, stage.sources[0], [], [])
        every = [*stage.sources, *map(places.get, stage.weights), stage.addend]
        for position, (target, needed) in enumerate(zip(every, stage.needs, strict=False)):
            joins = needed and position > 0 and target in reached
            route.targets.append(target if needed and not joins else None)
            route.summed.extend([(position, target)] * joins)
            reached.add(target)
        routes.append(route)
    return routes


class Block:
    """The plan for some consecutive calls, given the shapes of the values that they read.

    Attributes:
        calls: Each call, with the layer that defines it: a copy, if it leaves `activation` out.
        activation: What the last layer still has to apply, to a Tensor.
        weights: Those of all calls, a shared one as often as it is used.
    """

    def __init__(
        self,
        calls: list[tuple[Call, Fusable]],
        stages: list[Stage],
        inputs: list[Slot],
        outputs: list[Slot],
        activation: Any,
        packs: Packs | None,
    ) -> None:
        self.calls, self.inputs, self.outputs = calls, inputs, outputs
        self.activation = activation
        self.weights = [weight for _, layer in calls for weight in layer._block_weights()]
        self._stages, self._packs = stages, packs
        trained = [stage for stage in stages if True in stage.needs]
        self._routes = _routes(trained, outputs, self.weights)
        self._returned = [*inputs, *range(-1, ~len(self.weights), -1)]
        learning = {w for stage in trained for w in stage.weights if w.requires_grad}
        inert = [layer for _, layer in calls if learning.isdisjoint(layer._block_weights())]
        held = (weight for layer in inert for weight in layer.weights)
        self._watched = list(held) if packs and len(trained) < len(stages) else []
        self._prepared: tuple[Any, list[Any]] = None, []

    def forward(self, arrays: Sequence[Array]) -> tuple[Values, list[Pull]]:
        """Return the outputs by their Slots, and what `backward` needs."""
        versions, steps = self._prepared
        if versions != [*map(version_of, self._watched)]:
            steps = self._prepare()
        values: Values = dict(zip(self.inputs, arrays, strict=True))
        read, pulls = values.__getitem__, []
        try:
            for stage, function, inputs, trained in steps:
                if trained:
                    values[stage.result], pull = function(*map(read, inputs))
                    pulls.append(pull)
                else:
                    values[stage.result] = function(*map(read, inputs))
                for slot in stage.spent:
                    del values[slot]
        except Exception as error:
            stage.node._sign(error)
            raise
        return values, pulls

    def _prepare(self) -> list[Any]:
        versions = [*map(version_of, self._watched)]
        steps = [(s, self._function(s), s.inputs, True in s.needs) for s in self._stages]
        self._prepared = versions, steps
        return steps

    def _function(self, stage: Stage) -> Callable[..., Any]:
        if True in stage.needs:
            return stage.node._training(stage.examples) or stage.train
        return (self._packs and stage.node._inference(stage.examples, self._packs)) or stage.infer

    def backward(self, pulls: list[Pull], dys: dict[Any, Array]) -> list[Array]:
        """Return the gradients of `inputs`, then of `weights`. Both arguments are used up."""
        for result, first, targets, summed in self._routes:
            pull = pulls.pop()
            if (dy := dys.pop(result, None)) is None:
                continue
            dxs = pull(dy, dys.pop(first, None))
            dys.update(zip(targets, dxs))  # noqa: B905  (Those left over are not needed.)
            for position, target in summed:
                earlier, dx = dys.get(target), dxs[position]
                dys[target] = dx if earlier is None else kernels.add(earlier, dx)
        return [*map(dys.get, self._returned)]

    def run(self, values: Values) -> None:
        """Read Tensors from `values` and add the outputs to it, under one Link."""
        inputs = [values[slot] for slot in self.inputs]
        if context.recording:
            own(inputs)
        node = _BlockNode(self)
        with KeyTape() as node._keys:
            arrays, node.pulls = self.forward([x.data for x in inputs])
        ys = record(node, inputs + self.weights, [arrays[slot] for slot in self.outputs], {})
        if self.activation is not None:
            ys[-1] = self.activation(ys[-1])
        values.update(zip(self.outputs, ys, strict=True))


class _BlockNode(LayerNode):
    """One run of a block. The inputs of its Link are the block's, and all the weights."""

    pulls: list[Pull]

    def __init__(self, block: Block) -> None:
        self._block, self._num_weights = block, len(block.weights)
        self._training, self._first_row = context.training, context.first_row
        self._states = {
            position: snapshot(layer, names)
            for position, (_, layer) in enumerate(block.calls if context.recording else ())
            if (names := inventory(layer).state_names)
        }

    @property
    def label(self) -> str:
        calls = self._block.calls
        return f"the layers from {calls[0][1].name!r} to {calls[-1][1].name!r}"

    def _pull_back(self, link: Link, dys: Gradients, needs: tuple[bool, ...]) -> Gradients:
        if context.recording:
            return self._pull_back_by_replay(link, dys, needs)
        pairs = zip(self._block.outputs, dys, strict=True)
        given: Values = {slot: dy.data for slot, dy in pairs if dy is not None}
        dxs = self._block.backward(self.pulls.copy(), given)
        return [None if dx is None else wrap(dx) for dx in dxs]

    def _has_definition(self) -> bool:
        return True

    def _replay(self, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        values: Values = dict(zip(self._block.inputs, inputs, strict=True))
        with overriding(training=self._training, first_row=self._first_row):
            for position, (call, layer) in enumerate(self._block.calls):
                call.run(values, as_it_was(layer, self._states.get(position)).call)
        return [values[slot] for slot in self._block.outputs]
