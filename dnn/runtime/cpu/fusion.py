"""`Group`: elementwise nodes of one shape, and reductions of them, that run as one pass."""

import functools
from typing import Any

from dnn.ir.dataflow import Node, Value
from dnn.runtime.cpu.views import View, dtype_name
from dnn.runtime.kernels.dispatch import cpu

MAP_TYPES = frozenset({"float32", "float64", "int32", "int64", "bool", "uint8"})
MOST_AXES = 8
MOST_NODES = 48

_REDUCTIONS = frozenset({"sum", "mean", "max", "min", "any", "all"})


class Group:
    """The nodes, and the views of what they read from outside.

    Attributes:
        axes: Those of its reductions, if it has any.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.nodes: list[Node] = []
        self.reads: dict[Value, View] = {}
        self.axes: tuple[int, ...] | None = None

    def can_join(self, other: "Group") -> bool:
        agree = self.axes is None or other.axes is None or self.axes == other.axes
        return agree and len(self.nodes) + len(other.nodes) < MOST_NODES

    def join(self, other: "Group") -> None:
        """Take over the nodes of a group that this one reads nothing from."""
        self.nodes += other.nodes
        self.reads |= other.reads
        self.axes = other.axes if self.axes is None else self.axes
        for node in other.nodes:
            node.outputs[0].place = self

    def read_outside(self) -> list[Value]:
        """Return the results that have to be stored."""
        inside: dict[Value, int] = {}
        for node in self.nodes:
            for value in node.inputs:
                inside[value] = inside.get(value, 0) + 1
        results = [node.outputs[0] for node in self.nodes]
        return [value for value in results if value.kept or value.uses > inside.get(value, 0)]

    def instruction(self, stored: dict[Value, View]) -> tuple[Any, ...]:
        numbers = {value: number for number, value in enumerate(self.reads)}
        code, writes, reductions = [], [], []
        for node in self.nodes:
            (result,), operands = node.outputs, [numbers[value] for value in node.inputs]
            if node.op.kind == "reduction":
                reductions.append((operands[0], node.op.name, self.axes, stored[result]))
                continue
            numbers[result] = len(numbers)
            parameter = node.options.get("activation")
            code.append((node.op.name, dtype_name(result.type.dtype), operands, parameter))
            if result in stored:
                writes.append((numbers[result], stored[result]))
        return "map", self.shape, list(self.reads.values()), code, writes, reductions


def is_fusable(node: Node) -> bool:
    """Tell whether the extension's interpreter can do this node."""
    kind = node.op.kind
    if kind != "elementwise" and kind != "reduction":
        return False
    name, result = node.op.name, node.outputs[0].type
    operand = node.inputs[-1].type
    dtype = dtype_name(operand.dtype)
    if max(len(result.shape), len(operand.shape)) > MOST_AXES or dtype not in MAP_TYPES:
        return False
    if kind == "reduction":
        logical = name in ("any", "all")
        fits = operand.size and result.dtype == operand.dtype and logical == (dtype == "bool")
        return bool(fits) and name in _REDUCTIONS
    if name == "cast":
        return dtype_name(result.dtype) in MAP_TYPES
    alike = node.inputs[name == "where" :]
    if name == "where" and node.inputs[0].type.dtype.kind != "b":
        return False
    if result.dtype != operand.dtype and result.dtype.kind != "b":
        return False
    return (name, dtype) in _supported() and all(x.type.dtype == operand.dtype for x in alike)


@functools.cache
def _supported() -> frozenset[tuple[str, str]]:
    return frozenset(cpu.map_operations())
