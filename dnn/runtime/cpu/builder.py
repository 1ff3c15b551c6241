"""`Builder`: the buffers and the instructions of a program, as they are written."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn.ir.dataflow import Dataflow, Node, Value
from dnn.ir.types import ArrayType
from dnn.runtime.cpu.fusion import MAP_TYPES, MOST_AXES, MOST_NODES, Group
from dnn.runtime.cpu.views import View, whole


class Builder:
    """Gives each value a `place`: a view, or the open group that will compute it.

    Attributes:
        nodes: For each instruction, the nodes whose work it does.
        old_readers: Once weights may be overwritten: how many nodes have yet to read each one's
            old value, by its buffer.
    """

    def __init__(self, flow: Dataflow) -> None:
        self.sizes = [value.type.nbytes for value in flow.inputs]
        self.input_count = len(self.sizes)
        self.instructions: list[tuple[Any, ...]] = []
        self.nodes: list[Sequence[Node]] = []
        self.old_readers: Counter[int] | None = None
        self._open: dict[Group, None] = {}
        self._written = {weight.position for weight in flow.writes}
        for value in flow.inputs:
            value.place = whole(value.position, value.type)

    def may_change(self, buffer: int) -> bool:
        return buffer in self._written

    def allocate(self, type: ArrayType) -> View:
        self.sizes.append(type.nbytes)
        return whole(len(self.sizes) - 1, type)

    def emit(self, instruction: tuple[Any, ...], nodes: Sequence[Node] = ()) -> None:
        self.instructions.append(instruction)
        self.nodes.append(nodes)

    def view(self, value: Value) -> View:
        if type(value.place) is Group:
            self._close(value.place)
        view: View = value.place
        return view

    def contiguous(self, value: Value) -> View:
        view = self.view(value)
        return view if view.is_contiguous else self.copy_of(value)

    def is_whole(self, value: Value) -> bool:
        """Tell whether a value fills a buffer of the program's own."""
        view = self.view(value)
        fills = self.sizes[view.buffer] == value.type.nbytes and not view.offset
        return view.buffer >= self.input_count and fills and view.is_contiguous

    def owns(self, value: Value) -> bool:
        """Tell whether no other value lies in the buffer of this one."""
        return value.node is not None and value.node.op.kind == "elementwise"

    def copy_of(self, value: Value) -> View:
        source, copy = self.view(value), self.allocate(value.type)
        nodes = [value.node] if value.node and value.node.op.kind == "view" else []
        if can_map(source):
            self.copy(source, copy, nodes)
        else:
            self.emit(("call", np.ndarray.copy, [source], [copy.buffer]), nodes)
        return copy

    def copy(self, source: View, destination: View, nodes: Sequence[Node] = ()) -> None:
        if can_map(source):
            self.emit(("map", source.shape, [source], [], [(0, destination)], []), nodes)
        else:
            self.emit(("call", np.copyto, [destination, source], []), nodes)

    def call(self, node: Node, function: Callable[..., Any], arguments: list[Any]) -> None:
        """Let a function of these views give the node's results."""
        self.close_groups()
        for value in node.outputs:
            value.place = self.allocate(value.type)
        self.emit(("call", function, arguments, [y.place.buffer for y in node.outputs]), [node])

    def fuse(self, node: Node) -> None:
        """Add an elementwise node or a reduction to the groups that compute its inputs."""
        reduces = node.op.kind == "reduction"
        own = Group((node.inputs[0] if reduces else node.outputs[0]).type.shape)
        own.axes = tuple(sorted(node.options["axes"])) if reduces else None
        for value in node.inputs:
            group = value.place
            if type(group) is Group and (
                group.shape != own.shape
                or value.node.op.kind == "reduction"
                or len(group.nodes) >= MOST_NODES
            ):
                self._close(group)
        for value in node.inputs:
            group = value.place
            if type(group) is Group and group is not own:
                if group.can_join(own):
                    self._open.pop(own, None)
                    group.join(own)
                    own = group
                else:
                    self._close(group)
        for value in node.inputs:
            if value.place is not own:
                own.reads[value] = value.place.broadcast_to(own.shape)
        own.nodes.append(node)
        node.outputs[0].place = own
        self._open[own] = None

    def close_groups(self) -> None:
        """Emit all open groups, so that what they read is still in the cache, and can be freed."""
        for group in list(self._open):
            self._close(group)

    def _close(self, group: Group) -> None:
        del self._open[group]
        if self.old_readers is not None:
            reads = group.reads
            self.old_readers.subtract(
                reads[x].buffer for node in group.nodes for x in node.inputs if x in reads
            )
        stored = {value: self._home(value, group) for value in group.read_outside()}
        self.emit(group.instruction(stored), group.nodes)
        for node in group.nodes:
            node.outputs[0].place = stored.get(node.outputs[0])

    def _home(self, value: Value, group: Group) -> View:
        """Return the weight that `value` is bound for, if it can be overwritten now."""
        if value.target is not None and self.old_readers is not None:
            home: View = value.target.place
            reads = [view for view in group.reads.values() if view.buffer == home.buffer]
            aligned = value.type.shape == group.shape and all(view == home for view in reads)
            if aligned and self.claim(home):
                return home
        return self.allocate(value.type)

    def claim(self, weight: View) -> bool:
        """Tell whether nothing else needs what a weight's buffer holds. If so, it is taken."""
        if self.old_readers is None or self.old_readers[weight.buffer] != 0:
            return False
        self.old_readers[weight.buffer] = -1
        return True


def can_map(view: View) -> bool:
    return view.dtype in MAP_TYPES and len(view.shape) <= MOST_AXES
