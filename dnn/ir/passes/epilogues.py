"""Folding a bias, an addition and an activation into the product whose result they alone read.

Such a node has the inputs (first, second, bias, addend), where the last two may be None, and the
options `activation` and `product`, the type of its result before any reshape.
"""

from typing import Any

from dnn.ir.dataflow import Dataflow, Node, Value
from dnn.ir.types import FLOAT32

EPILOGUES: dict[str, tuple[str, ...]] = {"matmul": ("bias", "addend", "activation")}
"""What the kernel of each product can do to its result."""

# Their gradients are found from their inputs, which a backward pass would have to compute again.
_KEEP_INPUT = ("gelu", "silu")


def fold_epilogues(flow: Dataflow) -> None:
    for node in flow.nodes:
        if len(node.outputs) != 1 or node.outputs[0].type.dtype != FLOAT32:
            continue
        name = node.op.name
        if name in EPILOGUES:
            node.inputs = [*node.inputs, None, None]
            node.options = node.options | {"activation": "linear", "product": node.outputs[0].type}
        elif name == "add":
            first, second = node.inputs
            # The later product is likelier to have its operands in the cache.
            if not _fold_addition(node, second, first):
                _fold_addition(node, first, second)
        elif activation := activation_of(node):
            product = open_product(node.inputs[0])
            if product and not (node.tracked and activation in _KEEP_INPUT):
                node.take_over(product, product.inputs, activation=activation)


def activation_of(node: Node) -> Any:
    """Return what the kernels call the activation that a node applies; None if it is none."""
    name = node.op.name
    if name == "activate":
        return node.options["activation"]
    return name if name in ("relu", "tanh") else None


def only_maker(value: Value) -> Node | None:
    """Return the node behind `value` and any reshapes, if nothing else reads what it makes."""
    while value.uses == 1 and value.node is not None:
        if value.node.op.name != "reshape":
            return value.node
        value = value.node.inputs[0]
    return None


def open_product(value: Value) -> Node | None:
    """Return the `only_maker` of `value`, if it is a product that has no activation yet."""
    node = only_maker(value)
    fits = node and "product" in node.options and node.options["activation"] == "linear"
    return node if fits and value.type.size else None


def _fold_addition(node: Node, value: Value, other: Value) -> bool:
    product, result = open_product(value), node.outputs[0].type
    if product is None or value.type != result:
        return False
    first, second, bias, addend = product.inputs
    offered, columns = EPILOGUES[product.op.name], product.options["product"].shape[-1]
    if bias is None and "bias" in offered and _is_row(other, result.shape, columns):
        bias = other
    elif addend is None and "addend" in offered and other.type == result:
        addend = other
    else:
        return False
    node.take_over(product, [first, second, bias, addend])
    return True


def _is_row(value: Value, shape: tuple[int, ...], columns: int) -> bool:
    """Tell whether `value` broadcasts to `shape` as one row of a matrix of so many columns."""
    sizes = value.type.shape
    while sizes and sizes[0] == 1:
        sizes = sizes[1:]
    return value.type.size == columns and shape[len(shape) - len(sizes) :] == sizes
