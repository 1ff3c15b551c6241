"""`check_layer`: the contract that every layer keeps, built-in or not.

A check is a function of a `Subject`, a `Case` and `training`. To add one, list it in `_CHECKS`.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments, journal, seeds, tree
from dnn.core.errors import DNNValueError
from dnn.core.members import members
from dnn.core.seeds import SeedGenerator
from dnn.graph import Tensor
from dnn.graph.context import no_grad, overriding
from dnn.layers import Input, Layer
from dnn.models import Model
from dnn.runtime import kernels
from dnn.testing.derivatives import gradients, second_derivatives
from dnn.testing.failures import Case, CheckError, NondifferentiableError, describe
from dnn.testing.round_trip import round_trip
from dnn.testing.subject import Results, Run, Subject, fits
from dnn.xumo import Array


def check_layer(
    layer: Layer,
    input_shape: Any = None,
    *,
    input_data: Any = None,
    call_kwargs: Mapping[str, Any] | None = None,
    spread: bool = False,
    training: bool | None = None,
    skip: Collection[str] = (),
    atol: float = 1e-4,
    rtol: float = 1e-4,
    seed: int = 0,
) -> None:
    """Raise `CheckError` unless `layer` keeps the contract.

    It works on copies of the layer, on the current device.

    Args:
        input_shape: With the batch axis, and None for a size that may vary; a list or dict of
            shapes for several inputs. The values are drawn from a unit normal.
        input_data: Arrays to use instead, for a layer that needs integers or a certain range.
        call_kwargs: Further keywords for each call, such as `mask`.
        spread: Whether a list of inputs is passed as separate arguments, as attention takes them.
        training: The one mode to check; both by default.
        skip: The names of checks to leave out.
        atol: With `rtol`, how far two runs in the layer's own type may differ.
    """
    owner = "check_layer"
    if not isinstance(layer, Layer):
        raise arguments.invalid(owner, "layer", "an instance of Layer", layer)
    if input_shape is None and input_data is None:
        raise DNNValueError(f"{owner} needs `input_shape` or `input_data`, but got neither.")
    options = dict(call_kwargs or {})
    if "training" in options:
        raise DNNValueError(f"{owner} takes `training` itself, not in `call_kwargs`.")
    names = tuple(check.__name__ for check in _CHECKS)
    skipped = [arguments.choice(owner, "skip", name, names) for name in _listed(skip)]
    modes = (False, True) if training is None else (arguments.flag(owner, "training", training),)
    seed = arguments.integer(owner, "seed", seed, 0)
    with seeds.aside(seed), overriding(recording=True, stream=SeedGenerator(seed)):
        subject = Subject(layer, input_shape, input_data, options, seed, spread)
        inputs = [describe(x) for x in subject.inputs()]
        parameters = {"layer": _constructor_call(layer), "inputs": inputs, "options": [*options]}
        for check in _CHECKS:
            for mode in modes if check.__name__ not in skipped else ():
                title = f"{layer.label} failed the check {check.__name__!r}"
                case = Case(title, parameters, seed, atol, rtol)
                _run_check(check, subject, case.where(training=mode), mode)


def _listed(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _constructor_call(layer: Layer) -> str:
    given = layer._recorded
    listing = [*map(repr, given.args), *(f"{k}={v!r}" for k, v in given.kwargs.items())]
    return f"{type(layer).__name__}({', '.join(listing)})"


def _run_check(check: "_Check", subject: Subject, case: Case, training: bool) -> None:
    sets = kernels.instruction_sets()
    # On a GPU, each set's name stands for the same CUDA kernels.
    paths = ("portable", *(sets[-1:] if xumo.use_cupy() else sets))
    for path in paths if check in _ON_EVERY_PATH else (kernels.selected(),):
        with kernels.use(path), overriding(isolating=False):
            try:
                check(subject, case.where(kernels=path), training)
            except (CheckError, NondifferentiableError):
                raise
            except Exception as error:
                problem = f"it raised {type(error).__name__}: {error}"
                raise case.where(kernels=path).failure(problem) from error


def _usual(subject: Subject, training: bool) -> Results:
    return subject.run(subject.fresh(), subject.inputs(), training).results()


def arguments_unchanged(subject: Subject, case: Case, training: bool) -> None:
    """Neither pass writes into the inputs, the weights or the gradients of the outputs."""
    layer, arrays = subject.fresh(), subject.inputs()
    held = {f"input {i}": x for i, x in enumerate(arrays)}
    held |= {f"weight {i} ({w.path})": w._data for i, w in enumerate(layer.weights)}
    before = {name: array.copy() for name, array in held.items()}
    run = subject.run(layer, arrays, training)
    later = {f"the gradient of {name}": dy for name, dy in run.dys.items()}
    later |= {name: y._data for name, y in run.outputs.items()}
    before |= {name: array.copy() for name, array in later.items()}
    for name, y in run.outputs.items():
        if y.dtype.kind == "f" and np.isnan(y.numpy()).any():
            raise case.failure(f"{name} holds NaN. Give `input_data` in the layer's domain.")
    run.gradients()
    case.exact().compare_all(held | later, before, ("after the two passes", "before"))


def independent_calls(subject: Subject, case: Case, training: bool) -> None:
    """A call is not disturbed by the next one, nor a backward pass by an earlier one."""
    expected, layer = [], subject.fresh()
    with journal.Transaction(keep=False):
        for draw in range(2):
            run = Run(subject, layer, subject.inputs(draw), training)
            expected.append(run.values() | run.gradients())
    layer = subject.fresh()
    runs = [Run(subject, layer, subject.inputs(draw), training) for draw in range(2)]
    sources = "with two forward passes before backward", "when each call is made alone"
    for index in (0, 1, 0):
        results = runs[index].values() | runs[index].gradients()
        case.where(call=index).compare_all(results, expected[index], sources)


def partial_gradients(subject: Subject, case: Case, training: bool) -> None:
    """A gradient is the same when no other is needed, as with frozen weights."""
    run = subject.run(subject.fresh(), subject.inputs(), training)
    together = run.gradients()
    alone: Results = {}
    for name in run.sources:
        alone |= run.gradients([name])
    case.compare_all(alone, together, ("when it alone is needed", "when all are"))
    for name in run.sources:
        alone |= subject.run(subject.fresh(), subject.inputs(), training, name).gradients()
    case.compare_all(alone, together, ("when the others are frozen", "when none is"))


def memory_layout(subject: Subject, case: Case, training: bool) -> None:
    """Inputs and output gradients that are not contiguous give the same results."""
    expected = _usual(subject, training)
    for arrange in (_with_gaps, _transposed):
        run = subject.run(subject.fresh(), [*map(arrange, subject.inputs())], training)
        run.dys = {name: arrange(dy) for name, dy in run.dys.items()}
        sources = f"for arrays that are {arrange.__name__[1:].replace('_', ' ')}", "otherwise"
        case.compare_all(run.results(), expected, sources)


def _with_gaps(x: Array) -> Array:
    return xumo.get_array_module(x).stack([x, x[::-1] if x.ndim else x], -1)[..., 0]


def _transposed(x: Array) -> Array:
    return x.T.copy().T


def fast_path(subject: Subject, case: Case, training: bool) -> None:
    """The kernels and the node pair give what `call` gives on the portable path."""
    with kernels.use("portable"), overriding(by_definition=True):
        expected = _usual(subject, training)
    sources = "on the fast path", "through `call`"
    case.compare_all(_usual(subject, training), expected, sources)
    # Other kernels run if both passes are one plan, and yet others if there is no backward pass.
    together = subject.run(subject.fresh(), subject.inputs(), training).gradients()
    with no_grad():
        values = subject.run(subject.fresh(), subject.inputs(), training).values()
    for passes, found in (("both in one plan", together), ("forward only", values)):
        wanted = {name: expected[name] for name in found if name in expected}
        case.where(passes=passes).compare_all(found, wanted, sources)


def same_as_cpu(subject: Subject, case: Case, training: bool) -> None:
    """A GPU gives the outputs, gradients, state and random draws that NumPy gives."""
    if xumo.use_cupy():
        with xumo.Device("cpu"), kernels.use("portable"):
            expected = _usual(subject, training)
        sources = f"on {xumo.Device.current()}", "on the CPU"
        case.compare_all(_usual(subject, training), expected, sources)


def symbolic_shapes(subject: Subject, case: Case, training: bool) -> None:
    """A symbolic call predicts each output's shape and type, with an unknown batch size too."""
    specs = tree.flatten(subject.specs)
    declared = [spec.shape for spec in specs]
    for shapes in (declared, [(None, *shape[1:])[: len(shape)] for shape in declared]):
        pairs = zip(shapes, specs, strict=True)
        inputs = [Input(batch_shape=shape, dtype=spec.dtype) for shape, spec in pairs]
        predicted = tree.flatten(subject.call(subject.fresh(), inputs, training))
        for extra in (0, 1):
            arrays = [Tensor(x) for x in subject.inputs(extra=extra)]
            real = tree.flatten(subject.call(subject.fresh(), arrays, training))
            _compare_specs(case.where(symbolic=shapes), predicted, real)


def _compare_specs(case: Case, predicted: list[Any], real: list[Any]) -> None:
    if len(predicted) != len(real):
        raise case.failure(f"it has {len(real)} outputs, but {len(predicted)} symbolic ones.")
    for position, (spec, y) in enumerate(zip(predicted, real, strict=True)):
        if y is not None and (spec.dtype != y.dtype or not fits(spec.shape, y.shape)):
            raise case.failure(
                f"output {position} is {describe(y)}, but {describe(spec)} in a symbolic call."
            )


def config(subject: Subject, case: Case, training: bool) -> None:
    """`from_config(get_config())`, given the same weights and counters, is the same layer."""
    original = subject.fresh()
    if isinstance(original, Model) and original._is_defined_by_layers():
        return  # Its config names the user's classes, which only `round_trip` has at hand.
    rebuilt = type(original).from_config(original.get_config())
    subject.build(rebuilt)
    rebuilt.set_weights(original.get_weights())
    rebuilt.restore_state(original.saved_state())
    for new, old in zip(_generators(rebuilt), _generators(original), strict=True):
        new.seed, new.counter = old.seed, old.counter
    results = subject.run(rebuilt, subject.inputs(), training).results()
    sources = "in the layer rebuilt from `get_config`", "in the original"
    case.compare_all(results, _usual(subject, training), sources)


def _generators(layer: Layer) -> list[SeedGenerator]:
    return [generator for part in layer._family() for generator in members(part, SeedGenerator)]


_Check = Callable[[Subject, Case, bool], None]

# The checks whose failure would confuse the others come first.
_CHECKS: tuple[_Check, ...] = (
    arguments_unchanged,
    independent_calls,
    gradients,
    partial_gradients,
    fast_path,
    second_derivatives,
    memory_layout,
    same_as_cpu,
    symbolic_shapes,
    config,
    round_trip,
)
_ON_EVERY_PATH = (arguments_unchanged, partial_gradients, fast_path, memory_layout, same_as_cpu)
