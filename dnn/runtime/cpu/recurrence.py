"""Running a recurrence on weights that were packed once, as long as they stay the same."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn.ir.dataflow import Dataflow
from dnn.ir.op import Op
from dnn.ir.types import FLOAT32, ArrayType
from dnn.runtime import kernels
from dnn.runtime.kernels.types import Array, Recurrence


def pack_recurrences(flow: Dataflow) -> None:
    """The packed kernel starts from zero states, and has no mask, no dropout and no history."""
    for node in flow.nodes:
        if node.op.name != "recurrent" or node.options["history"]:
            continue
        weights = node.inputs[1:3]
        if node.options["given"] in ((), ("bias",)) and all(map(flow.is_constant_weight, weights)):
            key = "recurrent", kernels.selected()
            types = [_packed_type(weight.type) for weight in weights]
            packed = flow.derive(_pack, weights, key, *types)
            node.op, node.inputs = _PACKED, [node.inputs[0], *packed, *node.inputs[3:]]


def _pack(*weights: Array) -> tuple[Array, ...]:
    return tuple(map(kernels.pack, weights))


def _packed_type(weight: ArrayType) -> ArrayType:
    panels, _, width = kernels.pack(np.zeros((1, weight.shape[1]), FLOAT32)).shape
    return weight.with_shape((panels, weight.shape[0], width))


def _run(
    settings: Recurrence, x: Array, kernel: Array, recurrent: Array, bias: Array | None = None
) -> Array:
    return kernels.packed_recurrent(settings, kernel, recurrent, bias, x)


def _kernel(*types: ArrayType, settings: Recurrence, **options: Any) -> Callable[..., Array]:
    return functools.partial(_run, settings)


_PACKED = Op("packed_recurrent")
_PACKED.kernel = _kernel
