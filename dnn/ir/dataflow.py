"""A record as a graph of nodes and values, which passes may rewrite."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from dnn.ir.op import ADVISE, ATOMIC, FREE, INPUT, REJECT, WRITE, Op
from dnn.ir.steps import Step
from dnn.ir.types import ArrayType

# These exist for the sake of gradients, and give their first input as it is.
_IDENTITIES = frozenset({"alias", "detach", "shortcut"})


class Value:
    """An input of the plan, or a result of a node.

    Attributes:
        position: Which input it is, if it has no node.
        weight, requires_grad: What it is, as an input.
        uses: How often nodes and writes read it. Tensors that a user holds are not counted, so
            that they cannot change what is fused, or how it rounds.
        kept: Whether the plan returns it.
        target: The input of the weight that it is written to.
        place: For the runtime: where it is.
    """

    __slots__ = (
        "kept",
        "node",
        "place",
        "position",
        "requires_grad",
        "target",
        "type",
        "uses",
        "weight",
    )

    def __init__(self, type: ArrayType, node: "Node | None" = None) -> None:
        self.type, self.node = type, node
        self.position, self.uses = -1, 0
        self.kept = self.weight = self.requires_grad = False
        self.target: Value | None = None
        self.place: Any = None

    @property
    def op_name(self) -> str:
        """The name of the op that makes it; empty for an input."""
        return self.node.op.name if self.node else ""


class Node:
    """One op. After a rewrite, some of its `inputs` may be None, for operands that are left out.

    Attributes:
        tracked: Whether a gradient may be asked through it.
        origins: Those of the steps whose work it does.
    """

    __slots__ = ("inputs", "op", "options", "origins", "outputs", "tracked")

    def __init__(self, op: Op, inputs: list[Any], options: dict[str, Any], types: Any) -> None:
        self.op, self.inputs, self.options = op, inputs, options
        self.outputs = [Value(type, self) for type in types]
        self.tracked = False
        self.origins: tuple[Any, ...] = ()

    def take_over(self, earlier: "Node", inputs: list[Any], **options: Any) -> None:
        """Do the work of an `earlier` node too, as its op. That node stays for other readers."""
        self.op, self.inputs, self.options = earlier.op, inputs, earlier.options | options
        self.origins = earlier.origins + self.origins

    def set_outputs(self, outputs: list[Value]) -> None:
        """Become the maker of these values. Their former makers must leave the graph."""
        self.outputs = outputs
        for value in outputs:
            value.node = self


class Derived(NamedTuple):
    """Inputs that are computed from weights alone, and kept until one of those changes.

    Attributes:
        function: From the weights' arrays to a tuple of arrays.
        key: Tells this function from others of the same first weight.
    """

    function: Callable[..., tuple[Any, ...]]
    positions: tuple[int, ...]
    key: Hashable


class Dataflow:
    """The nodes of a record, in an order in which they can run.

    Attributes:
        inputs: Those of the record, then the results of `derived`.
        values: By slot.
        writes: For the input of each weight that is written, its last value.
        advice: For each step that may warn, its slot and its booleans.
    """

    def __init__(self, steps: list[Step]) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.values: list[Any] = []
        self.writes: dict[Value, Value] = {}
        self.advice: list[tuple[int, Node]] = []
        self.derived: list[Derived] = []
        for step in steps:
            self._add(step)
        self.count_uses()

    def _add(self, step: Step) -> None:
        op, values = step.op, self.values
        if op is INPUT:
            values.append(value := self._new_input(step.types[0]))
            value.weight, value.requires_grad = step.options["weight"], step.tracked
        elif op is WRITE:
            self.writes[values[step.inputs[0]]] = value = values[step.inputs[1]]
            values.append(value)
        elif op is FREE or op is ATOMIC:
            values.append(None)
        elif op.name in _IDENTITIES:
            values.append(values[step.inputs[0]])
        else:
            operands = [values[slot] for slot in step.inputs]
            node = Node(op, operands[:1] if op is REJECT else operands, step.options, step.types)
            node.tracked = step.tracked
            if step.origin is not None:
                node.origins = (step.origin,)
            if op is ADVISE:
                self.advice.append((step.slot, node))
            self.nodes.append(node)
            values += node.outputs or [None]

    def _new_input(self, type: ArrayType) -> Value:
        value = Value(type)
        value.position = len(self.inputs)
        self.inputs.append(value)
        return value

    def is_constant_weight(self, value: Value) -> bool:
        return value.weight and value not in self.writes

    def derive(
        self, function: Callable[..., Any], weights: list[Value], key: Hashable, *types: ArrayType
    ) -> list[Value]:
        """Return new inputs of these types, as `Derived` describes."""
        self.derived.append(Derived(function, tuple(w.position for w in weights), key))
        return [self._new_input(type) for type in types]

    def count_uses(self) -> None:
        for value in self.inputs:
            value.uses = 0
        for node in self.nodes:
            for value in node.outputs:
                value.uses = 0
            for value in node.inputs:
                if value is not None:
                    value.uses += 1
        for value in self.writes.values():
            value.uses += 1
