"""`Schedule`: the calls of a functional or sequential model, in order."""

import itertools
from collections.abc import Sequence
from typing import Any

from dnn.core import tree
from dnn.graph import Param, Tensor
from dnn.graph.context import context
from dnn.layers.blocks.block import Block
from dnn.layers.blocks.call import Call, Slot, Values
from dnn.layers.blocks.packing import Packs
from dnn.layers.blocks.planning import plan
from dnn.runtime import kernels

# How many plans to keep for each place in the graph, when shapes keep changing.
_MAX_PLANS = 64


class Schedule:
    """Runs calls in order. The inputs are the first Slots, and `outputs` those to return."""

    def __init__(self, calls: Sequence[Call], outputs: Sequence[Slot]) -> None:
        self.calls, self.outputs = calls, outputs
        needed = set(outputs)
        for call in reversed(calls):
            call.spent = list({*call.sources, *tree.flatten(call.result)} - needed)
            needed.update(call.sources)
        self._plans = _Plans()

    @classmethod
    def in_turn(cls, layers: Sequence[Any]) -> "Schedule":
        """Return the schedule of `for layer in layers: x = layer(x)`."""
        calls = [Call(layer, (Slot(i),), {}, Slot(i + 1)) for i, layer in enumerate(layers)]
        return cls(calls, [Slot(len(layers))])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        values: Values = dict(enumerate(inputs))
        calls, position = self.calls, 0
        while position < len(calls):
            call = calls[position]
            block = self._block_at(position, values) if call.operands and context.fusing else None
            if block is None:
                call.run(values, call.node)
                done = 1
            else:
                block.run(values)
                done = len(block.calls)
            for call in calls[position : position + done]:
                for slot in call.spent:
                    values.pop(slot, None)
            position += done
        return [values[slot] for slot in self.outputs]

    def whole(self, x: Tensor) -> Block | None:
        """Return the block from `x` to the only output, if one covers all the calls."""
        block = self._block_at(0, {0: x}) if self.calls and self.calls[0].operands else None
        covers = block and len(block.calls) == len(self.calls) and block.outputs == self.outputs
        return block if covers and len(self.outputs) == 1 else None

    def _block_at(self, position: int, values: Values) -> Block | None:
        plans = self._plans
        if plans.revision != Param._revision:
            plans = self._plans = _Plans()
        place = plans.places.get(position)
        if place is None:
            place = plans.places[position] = _Place(self.calls[position:])
        inputs = map(_signature, map(values.get, place.reads))
        key = (context.training, context.recording, kernels.selected(), *inputs)
        block = place.blocks.get(key, place)
        if isinstance(block, _Place):
            if len(place.blocks) >= _MAX_PLANS:
                place.blocks.clear()
            block = place.blocks[key] = plan(place.calls, values, plans.packs)
        return block


class _Place:
    """The calls that may join a block that starts here, and the plans made for them."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = list(itertools.takewhile(lambda call: call.operands, calls))
        made = {call.result for call in self.calls}
        self.reads = list({slot for call in self.calls for slot in call.operands} - made)
        self.blocks: dict[Any, Block | None] = {}


class _Plans:
    """What holds until a layer is edited, frozen or moved."""

    def __init__(self) -> None:
        self.revision = Param._revision
        self.places: dict[int, _Place] = {}
        self.packs = Packs()

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Plans":
        return _Plans()  # A copied plan's closures would still read the original's weights.


def _signature(x: Any) -> Any:
    if type(x) is not Tensor or x.mask is not None:
        return None
    array = x.data
    return array.shape, array.dtype, type(array), kernels.fits(array), x.requires_grad
