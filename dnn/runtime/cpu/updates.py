"""Sparing the passes over memory that come before an optimizer's kernel.

The kernel takes over weight decay and the factor that clips a gradient. The gradient of a large
embedding is handed to it, and to the check and the norm, as the few rows that are not zero.
"""

import functools
from typing import Any

import numpy as np

from dnn.ir.dataflow import Dataflow, Node, Value
from dnn.ir.op import Op
from dnn.ir.types import FLOAT32, ArrayType
from dnn.runtime.cpu.builder import Builder
from dnn.runtime.cpu.lowering import lowers, updated_in_place
from dnn.runtime.kernels.dispatch import cpu
from dnn.runtime.kernels.types import Array

# A map sums fewer squares than this in less time than a call takes.
LEAST_NORM_SIZE = 2048
# What it costs to merge rows, once and for each, in elements of a dense gradient.
MERGING_COST, ROW_COST = 1 << 16, 256

_UPDATES = ("adam_update", "sgd_update")


def _merge_rows(dy: Array, indices: Array, count: int) -> tuple[Array, Array]:
    """Return the sum for each distinct index, then zeros; and those indices, then `count`."""
    distinct, places = np.unique(indices.astype(np.int64) % count, return_inverse=True)
    rows = np.full(len(indices) + 1, count, np.int64)
    rows[: len(distinct)] = distinct
    return cpu.scatter_rows(dy, places, len(indices)), rows


_MERGE_ROWS = Op("merge_rows")
_MERGE_ROWS.kernel = lambda *types, count: functools.partial(_merge_rows, count=count)
_SQUARED_NORM = Op("squared_norm")
_SQUARED_NORM.kernel = lambda type: lambda x: np.float64(cpu.squared_norm(x))


def fold_into_updates(flow: Dataflow) -> None:
    merged: dict[Value, Node] = {}
    for node in flow.nodes:
        if node.op.name == "sum":
            _fuse_squared_norm(node)
        elif node.op.name in _UPDATES:
            _fold_into(node, merged)
    if merged:
        nodes = []
        for node in flow.nodes:
            if node.op is _SQUARED_NORM or node.op.name == "not_finite":
                node.inputs = [merged[x].outputs[0] if x in merged else x for x in node.inputs]
            nodes += [node, *(merged[y] for y in node.outputs if y in merged)]
        flow.nodes = nodes
    flow.count_uses()


def _operands(value: Value, name: str) -> list[Value]:
    """Return what the op `name` makes `value` from, if it does, and if the value is read once."""
    return value.node.inputs if value.node and value.op_name == name and value.uses == 1 else []


def _fuse_squared_norm(node: Node) -> None:
    if node.outputs[0].type.size != 1 or node.outputs[0].type.dtype != np.float64:
        return
    for wide in _operands(node.inputs[0], "square"):
        for x in _operands(wide, "cast"):
            if x.type.dtype == FLOAT32 and x.type.size >= LEAST_NORM_SIZE:
                node.op, node.inputs, node.options = _SQUARED_NORM, [x], {}


def _unscaled(value: Value) -> tuple[Value, Value | None]:
    """Return x and the scalar, if `value` is their product."""
    match _operands(value, "multiply"):
        case [x, scalar] if x.type == value.type and scalar.type == x.type.with_shape(()):
            return x, scalar
    return value, None


def _undecayed(value: Value) -> tuple[Value, Value | None]:
    """Return the weight and the share, if `value` is weight * share + weight."""
    match _operands(value, "add"):
        case [change, weight]:
            x, share = _unscaled(change)
            if x is weight and share is not None:
                return weight, share
    return value, None


def _is_sparse(gradient: Value) -> bool:
    if gradient.node is None or gradient.op_name != "scatter_rows":
        return False
    (count, width), given = gradient.type.shape, gradient.node.inputs[1].type.size
    return bool(given and (count - 2 * given) * width >= MERGING_COST + ROW_COST * given)


def _merging(scatter: Any) -> Node:
    dy, indices = scatter.inputs
    rows = ArrayType((indices.type.size + 1,), np.dtype("int64"))
    node = Node(_MERGE_ROWS, [dy, indices], scatter.options, [dy.type, rows])
    node.origins = scatter.origins
    return node


def _fold_into(update: Node, merged: dict[Value, Node]) -> None:
    """Append the kernel's extras to the inputs. The option `extras` tells which there are."""
    inputs, extras = list(update.inputs), []
    count, written = update.options["count"], update.options["written"]
    for i in range(count):
        inputs[i], decay = _undecayed(inputs[i])
        gradient, scale = _unscaled(inputs[written + i])
        rows = None
        if _is_sparse(gradient):
            gradient, rows = merged.setdefault(gradient, _merging(gradient.node)).outputs
        inputs[written + i] = gradient
        extras += [scale, decay, rows]
    if any(extras):
        update.inputs = [*inputs, *filter(None, extras)]
        update.options = dict(update.options, extras=tuple(map(bool, extras)))


@lowers(*_UPDATES)
def _update_with_extras(builder: Builder, node: Node) -> bool:
    present = node.options.get("extras")
    if present is None:
        return False
    views = updated_in_place(builder, node, node.options["written"])
    given = iter(views[-sum(present) :])
    arguments = [*views[: -sum(present)], *(next(given) if p else None for p in present)]
    kernel = functools.partial(getattr(cpu, f"{node.op.name}_folded"), node.options["count"])
    builder.emit(("call", kernel, arguments, []), [node])
    return True
