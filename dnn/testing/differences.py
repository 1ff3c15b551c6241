"""Finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import xumo
from dnn.core import arguments, journal, tree
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError
from dnn.graph.tensor import Tensor, as_array
from dnn.testing.failures import NondifferentiableError, element
from dnn.xumo import Array

Arrays = list[NDArray[Any]]

KINK_TOLERANCES = (0.0, 1e-2)
# A third difference sums eight values, each of which has been rounded a few times.
_ROUNDINGS = 32


def numerical_grad(
    f: Callable[[], Any],
    inputs: Array | Tensor | Sequence[Array | Tensor],
    grad_outputs: Any,
    eps: float = 1e-3,
    detect_nondifferentiable: bool = False,
    diff_atol: float = KINK_TOLERANCES[0],
    diff_rtol: float = KINK_TOLERANCES[1],
    center_outputs: Any = None,
) -> list[Array]:
    """Return the gradient of `sum(f() * grad_outputs)` for each input, by central differences.

    Args:
        f: Takes no arguments and reads `inputs`. What it does to weights and random counters is
            undone.
        inputs: Arrays, leaves or weights, whose elements are moved one at a time and put back.
        grad_outputs: One array or number for each output; None leaves that output out.
        detect_nondifferentiable: Raise `NondifferentiableError` where five points of an output
            leave a parabola by more than `diff_atol + diff_rtol * (their range)`.
        center_outputs: `f()` at `inputs`, if it is known; it saves the detection one call.
    """
    arguments.positive("numerical_grad", "eps", eps)
    arrays = tree.flatten(inputs)
    for x in arrays:
        if not (xumo.is_array(x) or isinstance(x, Tensor)) or x.dtype.kind != "f":
            raise DNNTypeError(
                "numerical_grad: `inputs` must be float arrays or Tensors, which it changes in "
                f"place, but got {type(x).__name__} of {getattr(x, 'dtype', 'no dtype')}."
            )

    def evaluate() -> Arrays:
        with journal.Transaction(keep=False):
            return host_copies(f())

    center = evaluate() if center_outputs is None else host_copies(center_outputs)
    dys = one_for_each("numerical_grad", "grad_outputs", grad_outputs, center)
    kinks = (diff_atol, diff_rtol) if detect_nondifferentiable else None

    def partial(x: Any, flat: int, name: str) -> float:
        index = np.unravel_index(flat, x.shape)
        original = as_array(x)[index].copy()

        def moved(step: float) -> Arrays:
            _put(x, index, original + step)
            return evaluate() if step else center

        try:
            return slope(moved, dys, eps, kinks, element(name, flat, x.shape))
        finally:
            _put(x, index, original)

    gradients = []
    for position, x in enumerate(arrays):
        slopes = [partial(x, flat, f"input {position}") for flat in range(x.size)]
        gradients.append(xumo.move_beside(np.array(slopes, x.dtype).reshape(x.shape), x))
    return gradients


def _put(x: Any, index: Any, value: Any) -> None:
    if isinstance(x, Tensor):
        values = x._data.copy()
        values[index] = value
        x.data = values
    else:
        x[index] = value


def slope(
    moved: Callable[[float], Arrays],
    dys: Sequence[Any],
    eps: float,
    kinks: tuple[float, float] | None,
    name: str,
) -> float:
    """Return the derivative at 0 of `sum(moved(step) * dys)`; `kinks` are detection tolerances."""
    below, above = moved(-eps), moved(eps)
    if kinks is not None:
        points = zip(moved(-2 * eps), below, moved(0), above, moved(2 * eps), dys, strict=True)
        for position, (*values, dy) in enumerate(points):
            if dy is not None and values[0].dtype.kind == "f":
                _reject_kinks(np.stack(values), kinks, f"output {position}", name, eps)
    rises = [
        np.sum((high.astype(float) - low.astype(float)) * dy)
        for low, high, dy in zip(below, above, dys, strict=True)
        if dy is not None
    ]
    return float(sum(rises)) / (2 * eps)


def _reject_kinks(
    values: NDArray[Any], tolerances: tuple[float, float], output: str, name: str, eps: float
) -> None:
    precision = np.finfo(values.dtype).eps
    shape, values = values.shape[1:], values.astype(float).reshape(len(values), -1)
    finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        bend = np.abs(np.diff(values, 3, axis=0)).max(axis=0)
        rounding = _ROUNDINGS * precision * np.abs(values[finite]).max(initial=0)
        allowed = tolerances[0] + tolerances[1] * np.ptp(values, axis=0) + rounding
    for flat in np.flatnonzero((bend > allowed) | (finite.any(axis=0) & ~finite.all(axis=0))):
        raise NondifferentiableError(
            f"{element(output, int(flat), shape)} is not smooth in {name}: at steps of {eps:g} it "
            f"is {values[:, flat].tolist()}. Choose another point, or a smaller `eps`."
        )


def host_copies(outputs: Any) -> Arrays:
    """Return copies, since an output may be a view of the input that is about to move."""
    return [xumo.to_cpu(as_array(y)).copy() for y in tree.flatten(outputs) if y is not None]


def one_for_each(owner: str, name: str, values: Any, arrays: Sequence[Array]) -> list[Any]:
    """Return `values` as one host array or None for each of `arrays`; a number is spread out."""
    given = [
        None if v is None else xumo.to_cpu(as_array(v, "float64")) for v in tree.flatten(values)
    ]
    if len(given) != len(arrays):
        raise DNNValueError(
            f"{owner}: `{name}` must hold {len(arrays)} arrays, but holds {len(given)}."
        )
    for position, (value, array) in enumerate(zip(given, arrays, strict=True)):
        if value is not None and value.ndim and value.shape != array.shape:
            raise DNNShapeError(
                f"{owner}: entry {position} of `{name}` must have shape {array.shape}, "
                f"but has {value.shape}."
            )
    return [
        None if value is None else np.broadcast_to(value, array.shape)
        for value, array in zip(given, arrays, strict=True)
    ]
