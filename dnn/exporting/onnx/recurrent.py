"""The loop of a recurrent layer: ONNX's own for the usual cells, and a `Scan` for any other."""

import functools
from typing import Any

import numpy as np

from dnn import activations, ops
from dnn.core import tree
from dnn.core.members import overrides
from dnn.exporting.onnx import shapes
from dnn.exporting.onnx.values import Node, Refusal, placeholder, running
from dnn.exporting.onnx.writing import Body
from dnn.graph.context import context
from dnn.graph.tensor import Tensor, wrap
from dnn.layers import RNN, GRUCell, LSTMCell, SimpleRNNCell
from dnn.layers.base import conversion
from dnn.layers.base.masks import select
from dnn.layers.recurrent import protocol
from dnn.ops.nn.scan import in_running_order, masked_step

# The operator of each cell, and which of dnn's gates it has first, second and so on.
_NATIVE: dict[type, tuple[str, list[int]]] = {
    SimpleRNNCell: ("RNN", [0]),
    GRUCell: ("GRU", [0, 1, 2]),
    LSTMCell: ("LSTM", [0, 3, 1, 2]),
}
_ACTIVATIONS = {
    id(activations.tanh): "Tanh",
    id(activations.sigmoid): "Sigmoid",
    id(activations.relu): "Relu",
}


def with_exported_loop(layer: RNN) -> RNN:
    """Return a copy of the layer whose `inner_loop` is one operator."""
    if layer.stateful:
        raise Refusal(
            "is stateful, and an ONNX file keeps nothing between calls. Export a copy that takes "
            "`initial_state` as an input and has `return_state=True`"
        )
    if overrides(layer, RNN, "inner_loop"):
        return layer
    twin = layer._copy()
    vars(twin)["inner_loop"] = functools.partial(_loop, layer)
    return twin


@running(users_code=False)
def _loop(layer: RNN, sequences: Tensor, states: Any, mask: Any, training: Any = None) -> Any:
    cell, x = layer.cell, in_running_order(sequences, layer.go_backwards)
    mask = None if mask is None else in_running_order(mask, layer.go_backwards)
    if cell.autocast:
        states = tree.map_structure(
            lambda s: conversion.cast(s, cell._dtype) if s.dtype.kind == "f" else s, states
        )
    if not (functions := _native_functions(cell)) or training or x.dtype != cell._dtype:
        last, outputs, states = _scan(cell, x, states, mask, training)
    elif mask is None:
        outputs, *states = _native(cell, functions, x, states, None)
        last = states[0]
    else:
        outputs, *states = _native_under_mask(cell, functions, x, states, mask)
        last = states[0]
    if layer.return_sequences and mask is not None and layer.zero_output_for_mask:
        outputs = select(mask, outputs, 0)
    return last, ops.swapaxes(outputs, 0, 1), states


def _native_functions(cell: Any) -> list[Any]:
    """Return the activations of the operator that can run this cell, if there is one."""
    if type(cell) not in _NATIVE or not cell._is_plain() or cell.dtype != "float32":
        return []
    gates = [cell.recurrent_activation] if cell._gates > 1 else []
    names = [_ACTIVATIONS.get(id(f)) for f in gates + [cell.activation] * cell._state_count]
    return names if all(names) else []


def _native(cell: Any, functions: list[str], x: Tensor, states: Any, lengths: Any) -> list[Any]:
    """Return the output of every step, and then the final states."""
    kind, order = _NATIVE[type(cell)]
    cell._begin(x[0], states, False)

    def rows(weight: Any) -> Any:
        gates = np.split(weight, len(order), -1)
        return np.concatenate([gates[i] for i in order], -1).T[None]

    bias = np.zeros((2, len(order) * cell.units), x.dtype)
    if cell.bias is not None:
        bias[: cell.bias.ndim] = cell.bias._data
    weights = [rows(w._data) for w in (cell.kernel, cell.recurrent_kernel)]
    weights.append(np.concatenate([rows(half) for half in bias], -1))
    settings = {"hidden_size": cell.units, "activations": functions}
    if kind == "GRU":
        settings["linear_before_reset"] = int(cell.reset_after)
    starts = [np.expand_dims(state._data, 0) for state in states]
    node = Node(kind, [x._data, *weights, lengths, *starts], settings)
    steps, state = x.shape[0], (x.shape[1], cell.units)
    outputs = shapes.reshape(node.output((steps, 1, *state), x.dtype), (steps, *state))
    finals = [shapes.reshape(node.output((1, *state), x.dtype), state) for _ in states]
    gaps = _gaps(x._data, states[0]._data, lengths)
    return list(map(wrap, [outputs + gaps, *(final + gaps[-1] for final in finals)]))


def _gaps(x: Any, start: Any, lengths: Any) -> Any:
    """Return NaN from the step that meets one on, and else 0. The operators clip NaN away."""
    sizes = abs(x).sum(-1, keepdims=True) + abs(start).sum(-1, keepdims=True)
    if lengths is not None:
        steps = shapes.reshape(shapes.arange(x.shape[0]), (-1, 1, 1))
        sizes = np.where(steps < np.expand_dims(lengths, 1), sizes, 0)
    return np.minimum(np.cumsum(sizes, 0), 0)


def _native_under_mask(cell: Any, functions: list[str], x: Tensor, states: Any, mask: Any) -> Any:
    """The operators skip only the last steps, so the masked ones are moved there and back."""
    rows, lengths = ops.arange(x.shape[1]), ops.sum(mask, 0)
    packed = x[ops.argsort(~mask, 0), rows]
    outputs, *finals = _native(cell, functions, packed, states, lengths._data)
    outputs = ops.concatenate([states[0][None], outputs])[ops.cumsum(mask, 0), rows]
    return outputs, *(select(lengths > 0, *pair) for pair in zip(finals, states, strict=True))


def _scan(cell: Any, x: Tensor, states: Any, mask: Any, training: Any) -> Any:
    """Trace one step. The output is carried along too, since a masked step repeats it."""
    own, flat = context.exporter, tree.flatten(states)
    sequences = [x] if mask is None else [x, mask]
    with own.one_loop_deeper() as depth:
        carried = [wrap(placeholder(s.shape, s.dtype, depth)) for s in flat]
        step = [wrap(placeholder(s.shape[1:], s.dtype, depth)) for s in sequences]
        earlier = tree.pack_as(states, carried)
        y, later = protocol.advance(cell, step[0], earlier, training)
        carried.append(wrap(placeholder(y.shape, y.dtype, depth)))
        if mask is not None:
            y, later = masked_step(step[1], y, later, carried[-1], earlier)
        y = wrap(own.guards.before(y._data, depth))
    results = [*tree.flatten(later), y]
    if [(s.shape, s.dtype) for s in results] != [(s.shape, s.dtype) for s in carried]:
        raise Refusal("has a cell whose states change their shape or type from step to step")
    body = Body([s._data for s in carried + step], [s._data for s in (*results, y)], depth)
    # Made outside the loop, where the sizes of `y` may not be known.
    sizes = [x.shape[1] if n == x.shape[1] and i == 0 else n for i, n in enumerate(y.shape)]
    inputs = [*(s._data for s in flat), shapes.zeros(sizes, y.dtype), *(s._data for s in sequences)]
    node = Node("Scan", inputs, {"body": body, "num_scan_inputs": len(sequences)})
    node.depth = depth - 1
    finals = [wrap(node.output(s.shape, s.dtype)) for s in flat]
    last, outputs = (wrap(node.output((*steps, *sizes), y.dtype)) for steps in ((), x.shape[:1]))
    return last, outputs, tree.pack_as(states, finals)
