"""Folding a bias, an addition and an activation into the product whose result they alone read.

Such a node has the inputs (first, second, bias, addend), where the last two may be None, and these
options:

- `activation`.
- `product`: the type of its result before any reshape.
- `constant`: whether `second` is a weight that is not being trained, which a runtime may pack.
- `norm`, if a batch normalisation by constant weights comes after the bias: a `Norm`.
"""

from typing import Any, NamedTuple

from dnn.ir.dataflow import Dataflow, Node, Value
from dnn.ir.types import FLOAT32

EPILOGUES: dict[str, tuple[str, ...]] = {
    "matmul": ("bias", "addend", "activation"),
    "conv": ("bias", "addend", "activation"),
    "conv_transpose": ("bias", "addend", "activation"),
    "depthwise_conv": ("bias", "activation"),
}
"""What the kernel of each product can do to its result."""

KEEP_INPUT = ("gelu", "silu")
"""Their slopes are found from their inputs, which a backward pass would have to compute again."""


class Norm(NamedTuple):
    """The `weights` are the mean, the variance, gamma and beta. The last two may be None."""

    weights: tuple[Value | None, ...]
    epsilon: float


def fold_epilogues(flow: Dataflow) -> None:
    constants = _constant_weights(flow)
    for node in flow.nodes:
        if len(node.outputs) != 1 or node.outputs[0].type.dtype != FLOAT32:
            continue
        name = node.op.name
        if name in EPILOGUES:
            _open(node, constants)
        elif name == "add":
            first, second = node.inputs
            # The later product is likelier to have its operands in the cache.
            if not _fold_addition(node, second, first):
                _fold_addition(node, first, second)
        elif name == "batch_norm":
            _fold_norm(node, constants)
        elif activation := activation_of(node):
            product = open_product(node.inputs[0])
            if product and not (node.tracked and activation in KEEP_INPUT):
                node.take_over(product, product.inputs, activation=activation)


def activation_of(node: Node) -> Any:
    """Return what the kernels call the activation that a node applies; None if it is none."""
    name = node.op.name
    if name == "activate":
        return node.options["activation"]
    return name if name in ("relu", "tanh") else None


def before_reshapes(value: Value) -> Value:
    while value.node is not None and value.node.op.name == "reshape":
        value = value.node.inputs[0]
    return value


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


def has_one_kernel(node: Node) -> bool:
    """Tell whether a primitive of convolution is a single call of a kernel."""
    first = node.inputs[0].type
    whole = node.options["sweep"].groups == 1 or node.op.name.startswith("depthwise")
    return bool(whole and first.dtype == FLOAT32 and first.size and first.ndim <= 4)


def _constant_weights(flow: Dataflow) -> set[Value]:
    """Return the weights that the record neither writes nor takes a gradient for."""
    constants = set(filter(flow.is_constant_weight, flow.inputs))
    trainable = {value for value in constants if value.requires_grad}
    if trainable:
        for node in flow.nodes:
            if node.tracked:
                constants.difference_update(trainable.intersection(node.inputs))
            elif node.op.name == "conv_kernel_gradient":
                # The forward pass may be in an earlier record, with the weights that it tracked.
                return constants - trainable
    return constants


def _open(node: Node, constants: set[Value]) -> None:
    first, second = node.inputs
    if not (first.type.size and second.type.size):
        return
    if node.op.name == "matmul" or has_one_kernel(node):
        product = node.outputs[0].type
        # A stack cannot be packed, and a single column is faster as it is.
        packs = node.op.name != "matmul" or (product.ndim == 2 and product.shape[1] > 1)
        constant = packs and before_reshapes(second) in constants
        node.inputs = [first, second, None, None]
        node.options = dict(node.options, activation="linear", product=product, constant=constant)


def _fold_addition(node: Node, value: Value, other: Value) -> bool:
    product, result = open_product(value), node.outputs[0].type
    if product is None or value.type != result:
        return False
    first, second, bias, addend = product.inputs
    offered, columns = EPILOGUES[product.op.name], product.options["product"].shape[-1]
    if bias is None and "norm" not in product.options and _is_row(other, result.shape, columns):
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


def _fold_norm(node: Node, constants: set[Value]) -> None:
    x, *vectors, _ = node.inputs
    product = open_product(x)
    if product is None or not product.options["constant"] or "norm" in product.options:
        return
    bias, addend = product.inputs[2:]
    weights = [value and before_reshapes(value) for value in (*vectors, bias)]
    by_column = x.type.shape[-1] == product.options["product"].shape[-1]
    if by_column and addend is None and constants.issuperset(filter(None, weights)):
        norm = Norm(tuple(weights[:4]), node.options["epsilon"])
        node.take_over(product, product.inputs, norm=norm)
