"""Moving the scaling of a cross-entropy's slope into the products and sums that read it.

The gradient of the logits is the kernel's slope, with each row scaled by the gradient of its loss.
With many classes it is the largest array of a step. A product can scale its other operand or its
result instead, which are far smaller, and a sum scales as it reads. Then it is never written.
"""

from collections import defaultdict
from typing import Any

from dnn.ir.dataflow import Dataflow, Node, Value
from dnn.ir.op import OPS
from dnn.ir.types import ArrayType

# A smaller slope stays in the cache, where scaling it costs less than more instructions would.
LEAST_SIZE = 1 << 16


def fold_row_scales(flow: Dataflow) -> None:
    scalings = list(filter(_scales_slope, flow.nodes))
    if not scalings:
        return
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in flow.nodes:
        for value in node.inputs:
            readers[value].append(node)
    before: dict[Node, list[Node]] = {}
    for scaling in scalings:
        found = _final_readers(scaling.outputs[0], readers)
        if found and all(node not in before and _can_fold(node, value) for node, value in found):
            before |= {node: _fold(node, value, scaling) for node, value in found}
    flow.nodes = [each for node in flow.nodes for each in (*before.get(node, ()), node)]
    flow.count_uses()


def _scales_slope(node: Node) -> bool:
    if node.op.name != "multiply":
        return False
    slope, scales = node.inputs
    if slope.op_name != "softmax_cross_entropy" or slope.type.size < LEAST_SIZE:
        return False
    return bool(slope.type.ndim == 2 and scales.type.shape == (slope.type.shape[0], 1))


def _final_readers(gradient: Value, readers: dict[Value, list[Node]]) -> list[tuple[Node, Value]]:
    """Return who reads the gradient, past reshapes that keep its rows; nobody if it is written."""
    found, pending = [], [gradient]
    while pending:
        value = pending.pop()
        if value.uses != len(readers[value]):
            return []
        for node in readers[value]:
            if (
                node.op.name == "reshape"
                and node.outputs[0].type.shape[-1:] == value.type.shape[-1:]
            ):
                pending.append(node.outputs[0])
            else:
                found.append((node, value))
    return found if len(dict(found)) == len(found) else []


def _can_fold(node: Node, gradient: Value) -> bool:
    if gradient.type.ndim < 2:
        return False
    if node.op.name != "matmul":
        return node.op.name == "sum"
    scaled = node.outputs[0] if node.inputs[0] is gradient else node.inputs[0]
    same_stack = scaled.type.shape[:-2] == gradient.type.shape[:-2]
    return bool(same_stack and 2 * scaled.type.size <= gradient.type.size)


def _fold(node: Node, gradient: Value, scaling: Node) -> list[Node]:
    """Make `node` read the slope in place of the gradient. Return the new nodes that it needs."""
    added: list[Node] = []

    def add(name: str, inputs: list[Value], type: ArrayType, **options: Any) -> Value:
        added.append(Node(OPS[name], inputs, options, [type]))
        added[-1].origins = node.origins
        return added[-1].outputs[0]

    def reshaped(value: Value, *shape: int) -> Value:
        return add("reshape", [value], value.type.with_shape(shape), shape=shape)

    *stack, rows, classes = gradient.type.shape
    slope, scales = reshaped(scaling.inputs[0], *stack, rows, classes), scaling.inputs[1]
    if node.op.name == "sum":
        node.inputs = [add("multiply", [slope, reshaped(scales, *stack, rows, 1)], gradient.type)]
    elif node.inputs[0] is gradient:
        product = add("matmul", [slope, node.inputs[1]], node.outputs[0].type)
        node.op, node.inputs = OPS["multiply"], [product, reshaped(scales, *stack, rows, 1)]
    else:
        left = node.inputs[0]
        node.inputs = [add("multiply", [left, reshaped(scales, *stack, 1, rows)], left.type), slope]
    return added
