"""The graph of a functional model: the symbolic Links between its inputs and its outputs."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from dnn.core import tree
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.core.revision import Tracked
from dnn.graph import SymbolicTensor, Tensor
from dnn.graph.symbolic import Spec, SymbolicLink, walk
from dnn.layers import InputLayer, Layer
from dnn.models.schedule import Call, Schedule, Slot


class Graph(Tracked):
    """Replays the calls that lead from `inputs` to `outputs`.

    Attributes:
        links: The calls, in the order in which they run.
        layers: Each layer once, in Keras's order, which is also that of the weights.
        constants: The weights and Tensors that operations in the graph were given as arguments.
    """

    _unrelated = frozenset({"links"})

    def __init__(self, inputs: Any, outputs: Any) -> None:
        self.inputs, self.outputs = _symbolic("inputs", inputs), _symbolic("outputs", outputs)
        self._input_keys = [_key(x) for x in self.inputs]
        self._output_keys = [_key(y) for y in self.outputs]
        if len(set(self._input_keys)) < len(self.inputs):
            raise DNNValueError(f"Model: `inputs` lists a tensor twice: {self.inputs}.")
        singleton = isinstance(outputs, (list, tuple)) and len(outputs) == 1
        self.output_structure = (
            outputs[0] if singleton else tree.map_structure(lambda y: y, outputs)
        )
        links, self.layers = _order(self.inputs, self.outputs)
        self.links = [link for link in links if link.invocation.args or link.invocation.kwargs]
        given = tree.flatten([link.invocation[:2] for link in self.links])
        self.constants = [value for value in given if isinstance(value, Tensor)]
        self.schedule = self._scheduled()

    def run(self, inputs: Sequence[Any]) -> Any:
        """Return the outputs for real or symbolic tensors, one for each input."""
        return tree.pack_as(self.output_structure, self.schedule.run(inputs))

    def _scheduled(self) -> Schedule:
        fresh = map(Slot, itertools.count())
        slots = dict(zip(self._input_keys, fresh, strict=False))
        calls = []
        for link in self.links:
            args, kwargs = tree.map_structure(
                lambda x: slots[_key(x)] if type(x) is SymbolicTensor else x, link.invocation[:2]
            )
            results = [next(fresh) for _ in range(link.num_outputs)]
            for index, slot in enumerate(results):
                slots.setdefault((link, index), slot)  # It may be given as an input.
            bare = isinstance(link.invocation.specs, Spec)
            calls.append(Call(link.layer_node, args, kwargs, results[0] if bare else results))
        return Schedule(calls, [slots[key] for key in self._output_keys])


def _key(x: SymbolicTensor) -> Hashable:
    return x.link, x.index


def _symbolic(name: str, structure: Any) -> list[SymbolicTensor]:
    flat = tree.flatten(structure)
    if not flat or not all(isinstance(x, SymbolicTensor) for x in flat):
        raise DNNTypeError(
            f"Model: `{name}` must be symbolic tensors, which come from `dnn.Input` and from the "
            f"layers called on it, but got {structure!r}."
        )
    return flat


def _order(
    inputs: list[SymbolicTensor], outputs: list[SymbolicTensor]
) -> tuple[list[SymbolicLink], list[Layer]]:
    """Sort the Links and the layers as Keras does: by falling distance from the outputs.

    All calls of a shared layer are at least as far as its later ones. Between equals, the layer
    that a depth-first walk from the outputs meets first comes first.
    """
    given = {_key(x) for x in inputs}

    def parents(link: SymbolicLink) -> list[SymbolicLink]:
        return [x.link for x in link.inputs if _key(x) not in given or _is_input(x.link)]

    roots = [y.link for y in outputs if _key(y) not in given or _is_input(y.link)]
    entered, finished = walk(roots, parents)
    for link in entered:
        if not link.inputs and (link, 0) not in given:
            raise DNNValueError(
                f"Model: the outputs depend on {link.outputs()!r}, which is not among the `inputs` "
                f"{inputs}. Add it, or, if a layer is used in several models, note that its "
                "`output` belongs to the first."
            )
    depths: dict[SymbolicLink, int] = {}
    layer_depths: dict[Any, int] = {}
    for link in reversed(finished):
        owner = link.layer_node if isinstance(link.layer_node, Layer) else link
        depth = max(depths.get(link, 0), layer_depths.get(owner, 0))
        depths[link] = layer_depths[owner] = depth
        for parent in parents(link):
            depths[parent] = max(depths.get(parent, 0), depth + 1)
    unused = [x.link.layer_node for x in inputs if _is_input(x.link) and x.link not in depths]
    met = dict.fromkeys(unused + [link.layer_node for link in entered])
    layers = [node for node in met if isinstance(node, Layer)]
    layers.sort(key=lambda layer: -layer_depths.get(layer, 0))
    return sorted(depths, key=lambda link: -depths[link]), layers


def _is_input(link: SymbolicLink) -> bool:
    return isinstance(link.layer_node, InputLayer) and not link.inputs
