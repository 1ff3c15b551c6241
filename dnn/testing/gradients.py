"""Checks of backpropagation against finite differences."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import ops, xumo
from dnn.core import arguments, journal, tree
from dnn.core.dtypes import as_dtype
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.core.seeds import SeedGenerator
from dnn.graph import Param, Tensor, grad
from dnn.graph.context import overriding
from dnn.graph.tensor import as_array
from dnn.testing import differences
from dnn.testing.differences import Arrays, host_copies, one_for_each
from dnn.testing.failures import Case, describe, element
from dnn.xumo import Array


def check_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    params: Param | Sequence[Param] = (),
    eps: float = 1e-3,
    atol: float = 1e-5,
    rtol: float = 1e-4,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
    *,
    seed: int = 0,
) -> None:
    """Raise `CheckError` unless the gradients of `func(*x_data)` match central differences.

    Each argument is moved along a random unit direction of its own; as far as rounding allows,
    `atol` is divided by the root of its size. Weights, statistics and random counters are put back
    after every call, so a random `func` repeats its draw.

    Args:
        x_data: An array, or a tuple of them; `func` gets them as Tensors.
        y_grad: The gradient of each output; random if None.
        params: Weights that `func` reads, to be checked too.
        no_grads: For each input, whether to leave it out. Integers always are.
        dtype: The type of the inputs and weights in the finite differences; theirs by default.
        detect_nondifferentiable: Raise `NondifferentiableError` at a kink.
    """
    owner = "check_backward"
    problem = Problem.checked(owner, func, x_data, params, no_grads, seed)
    dys = problem.output_gradients(owner, "y_grad", y_grad)
    case = Case(owner, problem.parameters(), seed, atol, rtol)
    problem.check(case, dys, eps, dtype, detect_nondifferentiable)


def check_double_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    x_grad_grad: Any,
    params: Param | Sequence[Param] = (),
    params_grad_grad: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-4,
    rtol: float = 1e-3,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
    *,
    seed: int = 0,
) -> None:
    """Apply `check_backward` to (inputs, output gradients) -> gradients of inputs and weights.

    It does not check the first derivatives themselves.

    Args:
        x_grad_grad: The gradient of each float input's gradient; random if None.
        params_grad_grad: Likewise for `params`; random if empty.
    """
    owner = "check_double_backward"
    first = Problem.checked(owner, func, x_data, params, no_grads, seed)
    problem = first.differentiated(first.output_gradients(owner, "y_grad", y_grad))
    floats = [x for x in first.inputs if x.dtype.kind == "f"]
    ddxs = problem.output_gradients(owner, "x_grad_grad", None)
    if x_grad_grad is not None:
        given = [value for value in tree.flatten(x_grad_grad) if value is not None]
        ddxs[: len(floats)] = one_for_each(owner, "x_grad_grad", given, floats)
    if params_grad_grad is not None and tree.flatten(params_grad_grad):
        weights = [weight._data for weight in first.params]
        ddxs[len(floats) :] = one_for_each(owner, "params_grad_grad", params_grad_grad, weights)
    case = Case(owner, first.parameters(), seed, atol, rtol)
    problem.check(case, ddxs, eps, dtype, detect_nondifferentiable)


@dataclass(frozen=True)
class Problem:
    """A function of inputs and weights at one point.

    Attributes:
        names: What messages call each input, and then each weight.
        skipped: The positions of the float inputs that are not checked.
    """

    func: Callable[..., Any]
    inputs: list[Array]
    params: list[Param]
    names: list[str]
    skipped: frozenset[int]
    seed: int

    @staticmethod
    def checked(
        owner: str, func: Callable[..., Any], x_data: Any, params: Any, no_grads: Any, seed: int
    ) -> "Problem":
        inputs = [Tensor(as_array(x))._data for x in tree.flatten(x_data)]
        weights = tree.flatten(params)
        for weight in weights:
            if not (isinstance(weight, Param) and weight.trainable):
                raise arguments.invalid(owner, "params", "trainable weights", weight)
        if no_grads is not None and len(no_grads) != len(inputs):
            raise arguments.invalid(owner, "no_grads", f"{len(inputs)} flags", no_grads)
        skipped = frozenset(
            i for i, flag in enumerate(() if no_grads is None else no_grads) if flag
        )
        if not weights and all(i in skipped or x.dtype.kind != "f" for i, x in enumerate(inputs)):
            raise DNNValueError(f"{owner} has nothing to check: give it a float input or `params`.")
        seed = arguments.integer(owner, "seed", seed, 0)
        return Problem(func, inputs, weights, argument_labels(inputs, weights), skipped, seed)

    def parameters(self) -> dict[str, Any]:
        name = getattr(self.func, "__qualname__", None) or repr(self.func)
        return {"func": name, "x_data": [describe(x) for x in self.inputs]}

    def has_derivatives(self) -> bool:
        """Tell whether there is a float among the arguments, and one among the outputs."""
        sides = self._point(), self._values(self._point())
        return all(any(x.dtype.kind == "f" for x in side) for side in sides)

    def output_gradients(self, owner: str, name: str, given: Any) -> list[Any]:
        """Return `given`, or else random values, for each output; None for an integer one."""
        ys = self._values(self._point())
        if not any(y.dtype.kind == "f" for y in ys):
            raise DNNTypeError(f"{owner}: `func` must return a float tensor, but returned none.")
        if given is None:
            rng = np.random.default_rng([self.seed, len(self.inputs)])
            given = [np.asarray(rng.uniform(-1, 1, y.shape)) for y in ys]
        dys = one_for_each(owner, name, given, ys)
        return [
            dy.astype(y.dtype) if dy is not None and y.dtype.kind == "f" else None
            for dy, y in zip(dys, ys, strict=True)
        ]

    def differentiated(self, dys: Sequence[Any]) -> "Problem":
        """Return the problem whose outputs are this one's gradients, with `dys` as more inputs."""
        count = len(self.inputs)
        used = [position for position, dy in enumerate(dys) if dy is not None]

        def gradients(*tensors: Tensor) -> list[Any]:
            ys = _tensors(self.func(*tensors[:count]))
            sources = [x for x in tensors[:count] if x.requires_grad] + self.params
            dxs = grad([ys[i] for i in used], sources, list(tensors[count:]), create_graph=True)
            pairs = zip(sources, dxs, strict=True)
            return [ops.zeros_like(x) if dx is None else dx for x, dx in pairs]

        names = [*self.names]
        names[count:count] = [f"the gradient of output {position}" for position in used]
        inputs = self.inputs + [xumo.current_module().asarray(dys[i]) for i in used]
        return replace(self, func=gradients, inputs=inputs, names=names)

    def check(self, case: Case, dys: Sequence[Any], eps: float, dtype: Any, kinks: bool) -> None:
        arguments.positive(case.title, "eps", eps)
        point = self._point()
        if dtype is not None:
            if (dtype := as_dtype(dtype)).kind != "f":
                raise arguments.invalid(case.title, "dtype", "a float type", dtype.name)
            point = [x.astype(dtype) if x.dtype.kind == "f" else x for x in point]
        case = case.where(eps=eps, dtype=None if dtype is None else dtype.name)
        rng = np.random.default_rng(self.seed)
        noise = self._rounding(point, dys) / eps
        for position, gradient in self._backpropagate(dys).items():
            if position not in self.skipped and gradient.size:
                along = self._slopes(point, position, dys, eps, kinks)
                # Along a unit direction, the slope of a mean shrinks with the number of elements.
                atol = min(case.atol, max(case.atol / math.sqrt(gradient.size), noise))
                _compare(case, atol, self.names[position], gradient, along, rng)

    def _rounding(self, point: Sequence[Array], dys: Sequence[Any]) -> float:
        """Return a generous bound on the rounding error of `sum(outputs * dys)`."""
        pairs = [(y, dy) for y, dy in zip(self._values(point), dys, strict=True) if dy is not None]
        floats = [x.dtype for x in (*point, *(y for y, _ in pairs)) if x.dtype.kind == "f"]
        size = sum(float(np.abs(y * dy).sum()) for y, dy in pairs)
        return 32 * max(float(np.finfo(dtype).eps) for dtype in floats) * max(size, 1)

    def _point(self) -> list[Array]:
        return self.inputs + [weight._data for weight in self.params]

    @contextmanager
    def _running(self, point: Sequence[Array]) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """Give the arguments and the outputs at `point`, and undo every change of state."""
        stream = SeedGenerator(self.seed)
        with journal.Transaction(keep=False), overriding(recording=True, stream=stream):
            count = len(self.inputs)
            xs = [Tensor(x, x.dtype.kind == "f") for x in point[:count]]
            for weight, value in zip(self.params, point[count:], strict=True):
                weight._adopt(value.copy())
            yield [*xs, *self.params], _tensors(self.func(*xs))

    def _values(self, point: Sequence[Array]) -> Arrays:
        with self._running(point) as (_, ys):
            return host_copies(ys)

    def _backpropagate(self, dys: Sequence[Any]) -> dict[int, NDArray[Any]]:
        with self._running(self._point()) as (sources, ys):
            used = [i for i, dy in enumerate(dys) if dy is not None]
            wanted = {i: x for i, x in enumerate(sources) if x.requires_grad}
            dxs = grad([ys[i] for i in used], [*wanted.values()], [dys[i].copy() for i in used])
        return {
            position: np.zeros(x.shape) if dx is None else dx.numpy().astype(float)
            for (position, x), dx in zip(wanted.items(), dxs, strict=True)
        }

    def _slopes(
        self, point: list[Array], position: int, dys: Sequence[Any], eps: float, kinks: bool
    ) -> Callable[[NDArray[Any]], float]:
        """Return the numerical derivative along a direction of one argument, as a function."""
        x = point[position]
        tolerances = differences.KINK_TOLERANCES if kinks else None

        def along(direction: NDArray[Any]) -> float:
            def moved(step: float) -> Arrays:
                shift = xumo.move_beside(step * direction.reshape(x.shape), x)
                value = xumo.get_array_module(x).asarray(x + shift, x.dtype)
                return self._values([*point[:position], value, *point[position + 1 :]])

            return differences.slope(moved, dys, eps, tolerances, self.names[position])

        return along


def argument_labels(inputs: Sequence[Any], weights: Sequence[Param]) -> list[str]:
    labels = [f"input {position}" for position in range(len(inputs))]
    return labels + [f"weight {i} ({weight.path})" for i, weight in enumerate(weights)]


def _tensors(outputs: Any) -> list[Tensor]:
    return [ops.convert_to_tensor(y) for y in tree.flatten(outputs) if y is not None]


def _compare(
    case: Case,
    atol: float,
    name: str,
    gradient: NDArray[Any],
    along: Callable[[NDArray[Any]], float],
    rng: "np.random.Generator",
) -> None:
    """Compare along one direction and, if that fails, find an element to blame by bisection."""
    flat = gradient.ravel()
    # No component is near zero, so no element goes unchecked.
    direction = rng.uniform(0.5, 1.5, flat.size) * rng.choice((-1, 1), flat.size)

    def both(start: int, stop: int) -> tuple[float, float]:
        part = np.zeros(flat.size)
        part[start:stop] = direction[start:stop] / np.linalg.norm(direction[start:stop])
        part = np.abs(part) if stop - start == 1 else part
        return float(flat[start:stop] @ part[start:stop]), along(part)

    def gap(span: tuple[int, int]) -> float:
        return float(np.nan_to_num(abs(np.subtract(*both(*span))), nan=np.inf))

    start, stop = 0, flat.size
    whole = both(start, stop)
    if replace(case, atol=atol).agree(*whole):
        return
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = max((start, middle), (middle, stop), key=gap)
    analytical, numerical = both(start, stop)
    raise case.failure(
        f"the gradient for {element(name, start, gradient.shape)} is {analytical:.8g} by "
        f"backpropagation, but {numerical:.8g} by finite differences. Along a random direction "
        f"of the whole argument, they give {whole[0]:.8g} and {whole[1]:.8g}."
    )
