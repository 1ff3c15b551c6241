"""The checks of `check_layer` that use finite differences."""

from dataclasses import replace
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core.errors import DNNError
from dnn.graph import Tensor
from dnn.graph.context import dry_run
from dnn.layers import Layer
from dnn.testing.failures import Case, CheckError, NondifferentiableError
from dnn.testing.gradients import Problem, argument_labels
from dnn.testing.subject import Run, Subject, outputs_of

# (eps, atol, rtol)
_IN_FLOAT64 = 1e-5, 1e-6, 1e-5
_IN_OWN_TYPE = 1e-2, 5e-3, 1e-2
_DRAWS = 5
# Too small to survive rounding to float32.
_NUDGE = 1e-10


def gradients(subject: Subject, case: Case, training: bool) -> None:
    """The gradients of inputs and weights match finite differences."""
    _against_differences(subject, case, training, second=False)


def second_derivatives(subject: Subject, case: Case, training: bool) -> None:
    """Where there is a `call`, `create_graph` gives the same gradients, and theirs are right."""
    layer = subject.fresh()
    if all(part._has_definition() for part in layer._family()):
        run = Run(subject, layer, subject.inputs(), training)
        sources = "under `create_graph`", "without it"
        case.compare_all(run.gradients(create_graph=True), run.gradients(), sources)
        _against_differences(subject, case, training, second=True)


def _against_differences(subject: Subject, case: Case, training: bool, *, second: bool) -> None:
    """Check at one point; if that fails at a kink, try another."""
    layer = _in_float64(subject.fresh())
    precise = _keeps_float64(subject, layer, training)
    layer = layer if precise else subject.fresh()
    eps, atol, rtol = _IN_FLOAT64 if precise else _IN_OWN_TYPE
    case = replace(case, atol=atol, rtol=rtol)
    for draw in range(_DRAWS):
        arrays = _widened(subject.inputs(draw)) if precise else subject.inputs(draw)
        problem = _problem(subject, layer, arrays, training)
        if not problem.has_derivatives():
            return
        if second:
            problem = problem.differentiated(problem.output_gradients(case.title, "dy", None))
        dys = problem.output_gradients(case.title, "dy", None)
        dtype = "float64" if precise else None
        try:
            try:
                return problem.check(case, dys, eps, dtype, kinks=False)
            except CheckError:
                problem.check(case, dys, eps, dtype, kinks=True)
                raise
        except NondifferentiableError as error:
            kink = error
    raise NondifferentiableError(
        f"{case.title}: {_DRAWS} points in turn failed next to a kink. Give `input_data` that is "
        f"away from kinks. At the last, {kink}"
    )


def _problem(subject: Subject, layer: Layer, arrays: list[Any], training: bool) -> Problem:
    def function(*inputs: Tensor) -> list[Tensor]:
        return list(outputs_of(layer, subject.call(layer, inputs, training)).values())

    labels = argument_labels(arrays, layer.weights)
    trained = [i for i, weight in enumerate(layer.weights) if weight.trainable]
    names = labels[: len(arrays)] + [labels[len(arrays) + i] for i in trained]
    weights = [layer.weights[i] for i in trained]
    return Problem(function, arrays, weights, names, frozenset(), subject.seed)


def _in_float64(layer: Layer) -> Layer:
    for part in layer._family():
        if part._dtype.kind == "f":
            part._dtype = np.dtype(np.float64)
    for weight in layer.weights:
        weight._adopt(*_widened([weight._data]))
    return layer


def _widened(arrays: list[Any]) -> list[Any]:
    return [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]


def _keeps_float64(subject: Subject, layer: Layer, training: bool) -> bool:
    """Tell whether the widened layer runs, and rounds nothing to float32 on the way."""

    def outputs(change: float) -> list[Any]:
        rng = np.random.default_rng(subject.seed)
        arrays = _widened(subject.inputs())
        for x in arrays:
            if x.dtype.kind == "f":
                x += xumo.move_beside(change * rng.uniform(-1, 1, x.shape), x) * x
        with dry_run():
            ys = outputs_of(layer, subject.call(layer, [*map(Tensor, arrays)], training))
        return [y.numpy() for name, y in ys.items() if y.dtype.kind == "f" and "output" in name]

    try:
        still, nudged, moved = outputs(0), outputs(_NUDGE), outputs(1e-3)
    except (DNNError, AssertionError, TypeError, ValueError):
        return False
    return all(
        y.dtype == np.float64 and np.array_equal(y, near) == np.array_equal(y, far)
        for y, near, far in zip(still, nudged, moved, strict=True)
    )
