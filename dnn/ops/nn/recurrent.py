"""The whole loop of a simple recurrence, an LSTM or a GRU, as one op.

Its inputs are x, the kernel and the recurrent kernel, and then the optional ones that the option
`given` names, of "bias", "h", "c", "mask", "noise" and "recurrent_noise". Those, and the option
`settings`, are as in `runtime.kernels.recurrence`, but the mask holds booleans.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.graph.context import context
from dnn.graph.operation import Operation
from dnn.graph.tensor import Tensor, wrap
from dnn.ir.types import FLOAT32, ArrayType
from dnn.ops.nn.activations import elu, leaky_relu, relu, relu6, sigmoid
from dnn.ops.nn.cells import Cell, Noise, linear
from dnn.ops.nn.scan import States, scan
from dnn.ops.numpy import tanh
from dnn.ops.numpy.shapes import stack, unstack
from dnn.ops.primitive import Fused
from dnn.runtime import kernels
from dnn.runtime.kernels.recurrence import history_size
from dnn.runtime.kernels.types import Activation, Recurrence
from dnn.xumo import Array

_Names = tuple[str, ...]
_ALWAYS = ("x", "kernel", "recurrent_kernel")
_CONSTANTS = ("mask", "noise", "recurrent_noise")
# The order of the kernel's gradients.
_DIFFERENTIABLE = (*_ALWAYS, "bias", "h", "c")
# The history has gaps that are never written, so it travels as bits rather than as numbers.
_BITS = np.dtype("int32")
_ACTIVATIONS: dict[Activation, Callable[[Any], Any]] = {
    "linear": lambda x: x,
    "relu": relu,
    "relu6": relu6,
    ("leaky_relu", 0.2): leaky_relu,
    "elu": elu,
    "tanh": tanh,
}


def recurrent(
    settings: Recurrence,
    x: Tensor,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None,
    states: States,
    mask: Tensor | None,
    noises: Sequence[Noise],
) -> list[Tensor]:
    """Return the outputs of every step, if `settings` asks for them, and then the final states.

    With no `states` it starts from zeros, and returns only the outputs, or else the last one.

    Args:
        noises: For the input and for the state.
    """
    optional = {"bias": bias, **dict(zip("hc", states, strict=False)), "mask": mask}
    for name, noise in zip(_CONSTANTS[1:], noises, strict=True):
        optional[name] = stack(noise) if noise else None
    given = {name: value for name, value in optional.items() if value is not None}
    inputs = x, kernel, recurrent_kernel, *given.values()
    history = context.recording and any(value.requires_grad for value in inputs)
    results = _RECURRENT(*inputs, settings=settings, given=tuple(given), history=history)
    return list(results[: len(_result_names(settings, tuple(given)))])


def _result_names(settings: Recurrence, given: _Names) -> _Names:
    outputs = () if settings[3] == "last" else ("y",)
    return (*outputs, *(name for name in "hc" if name in given)) or ("h",)


def _by_name(given: _Names, values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(_ALWAYS + given, values, strict=True))


def _definition(*inputs: Tensor, settings: Recurrence, given: _Names, history: bool) -> list[Any]:
    (kind, activation, backwards, outputs), named = settings, _by_name(given, inputs)
    x, kernel, recurrent_kernel = inputs[:3]
    noise, recurrent_noise = (unstack(named[n]) if n in named else [] for n in _CONSTANTS[1:])
    cell, bias = Cell(recurrent_kernel, recurrent_noise, _ACTIVATIONS[activation], sigmoid), None
    if kind == "gru":
        bias, recurrent_bias = unstack(named["bias"]) if "bias" in named else (None, None)
        step = cell.gru(recurrent_bias)
    else:
        bias, step = named.get("bias"), getattr(cell, kind)()

    def project(x: Tensor) -> Any:
        y = linear(kernel, noise)(x)
        return y if bias is None else y + bias

    with xumo.Device.of(x) as device:
        zeros = wrap(device.xm.zeros((x.shape[0], recurrent_kernel.shape[0]), x.dtype))
    states = [named.get(name, zeros) for name in ("hc" if kind == "lstm" else "h")]
    _, y, states = scan(
        step, x, named.get("mask"), states, backwards=backwards, outputs=outputs, project=project
    )
    results = dict(zip("yhc", [y, *states], strict=False))
    return [results[name] for name in _result_names(settings, given)]


def _common_arguments(settings: Recurrence, named: dict[str, Array]) -> tuple[Any, ...]:
    """Return what the kernels of both passes take first."""
    mask, *noises = map(named.get, _CONSTANTS)
    mask = None if mask is None else mask.astype(FLOAT32)
    return settings, named["kernel"], named["recurrent_kernel"], mask, *noises


def _forward(xp: Any, *arrays: Array, settings: Recurrence, given: _Names, history: bool) -> Any:
    named = _by_name(given, arrays)
    own = map(named.get, ("x", "bias", "h", "c"))
    arguments: Any = *_common_arguments(settings, named), *own, history
    *found, kept = kernels.recurrent(*arguments)
    results = [found["yhc".index(name)] for name in _result_names(settings, given)]
    parts = [] if not history else [kept] if xp is np else kept
    return *results, *[part.view(_BITS) for part in parts]


def _infer(*types: ArrayType, settings: Recurrence, given: _Names, history: bool) -> Any:
    named, (batch, steps, _), units = _by_name(given, types), types[0].shape, types[2].shape[0]
    results = [
        ArrayType((batch, steps, units) if name == "y" else (batch, units), FLOAT32)
        for name in _result_names(settings, given)
    ]
    sets = [named[name].shape[0] if name in named else 0 for name in _CONSTANTS[1:]]
    size = history_size(settings[0], types[0].shape, units, *sets)
    return [*results, ArrayType((size,), _BITS)] if history else results


def _pull_back(
    dys: Any, ys: Any, xs: Any, needs: Any, *, settings: Recurrence, given: _Names, history: bool
) -> list[Any]:
    named, needed, results = (
        _by_name(given, xs),
        _by_name(given, needs),
        _result_names(settings, given),
    )
    operands = {name: named[name] for name in (*_ALWAYS[1:], *_CONSTANTS) if name in named}
    operands |= {f"d{name}": dy for name, dy in zip(results, dys, strict=False) if dy is not None}
    wanted = tuple(name for name in _DIFFERENTIABLE if needed.get(name))
    found = _RECURRENT_BACKWARD(
        *operands.values(),
        *ys[len(results) :],
        settings=settings,
        names=tuple(operands),
        wanted=tuple((name, named[name].shape) for name in wanted),
        shape=xs[0].shape,
    )
    return list(map(dict(zip(wanted, found, strict=True)).get, named))


def _backward(
    xp: Any, *arrays: Array, settings: Recurrence, names: _Names, wanted: Any, shape: Any
) -> tuple[Array, ...]:
    """The arrays after those that have `names` are the history."""
    named, shapes = dict(zip(names, arrays, strict=False)), dict(wanted)
    history = [part.view(FLOAT32) for part in arrays[len(names) :]]
    needs = [name in shapes for name in _DIFFERENTIABLE]
    arguments: Any = (
        *_common_arguments(settings, named),
        shape,
        history[0] if xp is np else history,
        *map(named.get, ("dy", "dh", "dc")),
        [*needs[:4], any(needs[4:])],
    )
    return tuple(itertools.compress(kernels.recurrent_backward(*arguments), needs))


_RECURRENT = Fused(
    "recurrent",
    _forward,
    _pull_back,
    definition=_definition,
    infer=_infer,
    fits=lambda *inputs, given, **_: all(
        x.dtype == FLOAT32 for name, x in _by_name(given, inputs).items() if name != "mask"
    ),
)
_RECURRENT_BACKWARD = Operation(
    "recurrent_backward",
    _backward,
    infer=lambda *types, wanted, **_: [ArrayType(shape, FLOAT32) for _, shape in wanted],
)
_RECURRENT.kernel = lambda *types, **options: functools.partial(_forward, np, **options)
_RECURRENT_BACKWARD.kernel = lambda *types, **options: functools.partial(_backward, np, **options)
