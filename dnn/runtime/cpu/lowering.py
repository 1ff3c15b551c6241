"""From each node to the extension's instructions. `RULES` has those of particular ops."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn.ir import keys
from dnn.ir.dataflow import Node, Value
from dnn.ir.types import BOOL, FLOAT32, ArrayType
from dnn.runtime.cpu.builder import Builder, can_map
from dnn.runtime.cpu.views import View, whole
from dnn.runtime.numpy.interpreter import checked

Rule = Callable[[Builder, Node], bool | None]
RULES: dict[str, Rule] = {}
"""By the op's name. A rule returns False to leave a node to the op's kernel or formula."""


def lowers(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def lower(builder: Builder, node: Node) -> None:
    """Emit a node that is not fused with others."""
    op, rule = node.op, RULES.get(node.op.name)
    if rule is not None and rule(builder, node) is not False:
        return
    if op.kind == "view":
        _view(builder, node)
    elif op.updates is not None:
        _update(builder, node)
    elif op.kernel is not None:
        function = op.kernel(*[x.type for x in node.inputs], **node.options)
        builder.call(node, function, list(map(builder.contiguous, node.inputs)))
    else:
        arguments = list(map(builder.view, node.inputs))
        inputs = [i for i, view in enumerate(arguments) if view.buffer < builder.input_count]
        types = [y.type for y in node.outputs]
        builder.call(node, Formula(op, node.options, types, inputs), arguments)


class Formula:
    """Calls an op's `forward`. No result is a view of the program's `inputs`, which may change."""

    def __init__(self, op: Any, options: dict[str, Any], types: Any, inputs: list[int]) -> None:
        self._op, self._options, self._types, self._inputs = op, options, types, inputs

    def __call__(self, *arrays: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            results = self._op.forward(np, *arrays, **self._options)
        return [
            y.copy() if any(np.may_share_memory(y, arrays[i]) for i in self._inputs) else y
            for y in checked(self._op.name, results, self._types)
        ]


def _view(builder: Builder, node: Node) -> None:
    source, (result,) = builder.view(node.inputs[0]), node.outputs
    name, shape = node.op.name, result.type.shape
    if name == "reshape":
        result.place = source.reshaped(shape) or builder.copy_of(node.inputs[0]).reshaped(shape)
    elif name == "transpose":
        result.place = source.transposed(node.options["axes"])
    elif name == "broadcast_to":
        result.place = source.broadcast_to(shape)
    else:
        result.place = source.through(functools.partial(node.op.forward, np, **node.options))


def _update(builder: Builder, node: Node) -> None:
    op, types = node.op, [x.type for x in node.inputs]
    assert op.kernel is not None
    assert op.updates is not None
    arguments = updated_in_place(builder, node, op.updates(*types, **node.options))
    builder.emit(("call", op.kernel(*types, **node.options), arguments, []), [node])


def updated_in_place(builder: Builder, node: Node, count: int) -> list[View]:
    """Return a view of each input. The first `count` are the weights if they may be, or copies."""
    builder.close_groups()
    others = list(map(builder.contiguous, node.inputs[count:]))
    for source, result in zip(node.inputs, node.outputs, strict=False):
        if builder.old_readers is not None and source.node is None:
            builder.old_readers[source.position] -= 1
        if source.node is None:
            is_home = source is result.target
            expendable = is_home and builder.claim(source.place)
        else:
            expendable = source.uses == 1 and not source.kept and builder.owns(source)
        result.place = source.place if expendable else builder.copy_of(source)
    return [y.place for y in node.outputs] + others


@lowers("reject", "advise")
def _check(builder: Builder, node: Node) -> None:
    flags = builder.view(node.inputs[0])
    flag = builder.allocate(ArrayType((), BOOL))
    if 0 in flags.shape or not can_map(flags):
        builder.emit(("call", np.any, [flags], [flag.buffer]), [node])
    else:
        reduction = 0, "any", tuple(range(len(flags.shape))), flag
        builder.emit(("map", flags.shape, [flags], [], [], [reduction]), [node])
    if node.op.name == "reject":
        builder.emit(("check", flag), [node])
    else:
        node.outputs = [Value(ArrayType((), BOOL), node)]
        node.outputs[0].place = flag


@lowers("matmul")
def _matmul(builder: Builder, node: Node) -> bool:
    (a, b), (bias, addend) = node.inputs[:2], (*node.inputs[2:], None, None)[:2]
    product = node.options.get("product")
    if product is None or product.dtype != FLOAT32:
        return False
    (result,), batch, packed = node.outputs, product.shape[:-2], node.options.get("packed", False)
    left = builder.view(a).broadcast_to(batch + a.type.shape[-2:])
    right = b.place if packed else builder.view(b).broadcast_to(batch + b.type.shape[-2:])
    row = bias and builder.contiguous(bias).reshaped(product.shape[-1:])
    added = addend and builder.contiguous(addend).reshaped(product.shape)
    builder.close_groups()
    result.place = builder.allocate(result.type)
    out = whole(result.place.buffer, product)
    if a.type.size and b.type.size:
        activation = node.options["activation"]
        builder.emit(("matmul", out, left, right, row, added, activation, packed), [node])
    else:
        fill(builder, node, out, 0)
    return True


@lowers("concatenate", "stack")
def _join(builder: Builder, node: Node) -> bool:
    (result,), parts = node.outputs, list(map(builder.view, node.inputs))
    axis, joined = node.options["axis"] % result.type.ndim, builder.allocate(result.type)
    if not can_map(joined) or any(part.dtype != joined.dtype for part in parts):
        return False
    strides, sizes = joined.strides, [1] * len(parts)
    if node.op.name == "stack":
        strides = strides[:axis] + strides[axis + 1 :]
    else:
        sizes = [part.shape[axis] for part in parts]
    for part, start in zip(parts, itertools.accumulate(sizes, initial=0), strict=False):
        offset = start * joined.strides[axis] if 0 not in part.shape else 0
        builder.copy(part, View(joined.buffer, part.dtype, offset, part.shape, strides), [node])
    result.place = joined
    return True


@lowers("split", "unstack")
def _parts(builder: Builder, node: Node) -> None:
    (joined,), axis = node.inputs, node.options["axis"]
    source = builder.view(joined)
    if builder.may_change(source.buffer):
        source = builder.copy_of(joined)  # The commit follows only `view` ops to their weights.
    strides, start = source.strides, 0
    if node.op.name == "unstack":
        strides = strides[:axis] + strides[axis + 1 :]
    for part in node.outputs:
        offset = source.offset + start * source.strides[axis] if part.type.size else 0
        part.place = View(source.buffer, source.dtype, offset, part.type.shape, strides)
        start += 1 if node.op.name == "unstack" else part.type.shape[axis]


@lowers("place")
def _place(builder: Builder, node: Node) -> bool:
    """Zeros, with the input at a slice of them."""
    (result,), source = node.outputs, builder.view(node.inputs[0])
    zeros = builder.allocate(result.type)
    if not (can_map(zeros) and can_map(source)):
        return False
    part = zeros.through(functools.partial(keys.view_of, key=node.options["key"]))
    fill(builder, node, zeros, 0)
    builder.copy(source.broadcast_to(part.shape), part, [node])
    result.place = zeros
    return True


def fill(builder: Builder, node: Node, view: View, value: float) -> None:
    code: list[Any] = [("constant", view.dtype, [], value)]
    builder.emit(("map", view.shape, [], code, [(0, view)], []), [node])
