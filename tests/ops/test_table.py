"""Takes every row of every `cases_*.py` through the same checks."""

import importlib
import inspect
import re
import warnings
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import dnn
import dnn.testing
from dnn import ops
from dnn.core.errors import DNNError

HERE = Path(__file__).parent
CASES = [
    case
    for path in sorted(HERE.glob("cases_*.py"))
    for case in importlib.import_module(f"tests.ops.{path.stem}").CASES
]


def each_case(keep=lambda case: True):
    return pytest.mark.parametrize("case", list(filter(keep, CASES)), ids=attrgetter("name"))


def draw(args, float_type="float64"):
    rng = np.random.default_rng(0)
    return [arg.draw(rng, float_type) for arg in args]


def is_variable(arg):
    return arg.dtype == "float" and arg.gradient


def is_differentiable(case):
    return case.gradient and any(map(is_variable, case.args))


def as_tensors(args, arrays):
    return [dnn.Tensor(x, is_variable(arg)) for arg, x in zip(args, arrays, strict=True)]


def assert_outputs(outputs, expected, tolerance):
    assert [y.shape for y in outputs] == [y.shape for y in expected]
    for y, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(np.asarray(y), wanted, rtol=tolerance, atol=tolerance)


def gradients(outputs, tensors):
    """Of a fixed weighted sum of the outputs, with zeros where there is no path."""
    outputs = [y for y in outputs if y.requires_grad]
    variables = [x for x in tensors if x.requires_grad]
    assert outputs, "no output carries a gradient"
    seeds = [np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype) for y in outputs]
    pairs = zip(dnn.grad(outputs, variables, seeds), variables, strict=True)
    result = [np.zeros(x.shape, x.dtype) if dx is None else dx.numpy() for dx, x in pairs]
    assert [(dx.shape, dx.dtype) for dx in result] == [(x.shape, x.dtype) for x in variables]
    return result


def check_derivatives(case, args, order):
    arrays = draw(args)
    places = [place for place, arg in enumerate(args) if is_variable(arg)]
    xs = [arrays[place] for place in places]

    def function(*variables):
        given = dict(zip(places, variables, strict=True))
        outputs = case.run(*[given.get(place, x) for place, x in enumerate(arrays)])
        # The sine gives a linear operation a second derivative, which passes through its rule.
        return tuple(ops.sin(y) if order == 2 else y for y in outputs if y.dtype.kind == "f")

    rng = np.random.default_rng(1)
    dys = [rng.normal(size=y.shape) for y in function(*xs)]
    options = {"eps": case.eps, "atol": case.gradient_tolerance, "rtol": case.gradient_tolerance}
    if order == 1:
        dnn.testing.check_backward(function, xs, dys, **options)
    else:
        ddxs = [rng.normal(size=x.shape) for x in xs]
        dnn.testing.check_double_backward(function, xs, dys, ddxs, **options)


def check_edge(case, args):
    """Values, and the shapes of gradients; or a refusal, where the reference refuses."""
    arrays = draw(args)
    tensors = as_tensors(args, arrays)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # The mean of nothing is NaN.
        warnings.filterwarnings("error", "Calling nonzero on 0d")  # NumPy raises from 2.1 on.
        try:
            expected = case.expect(*arrays)
        except (DeprecationWarning, IndexError, TypeError, ValueError):
            with pytest.raises(DNNError):
                case.run(*tensors)
            return
        outputs = case.run(*tensors)
        assert_outputs(outputs, expected, case.tolerance)
        assert all(dnn.xumo.is_array(y.data) for y in outputs)
        if is_differentiable(case):
            gradients(outputs, tensors)


@each_case()
def test_results_do_not_follow_the_arrays_that_were_given(case):
    arrays = draw(case.args)
    outputs = case.run(*arrays)
    for x in arrays:
        x[...] = 0
    assert_outputs(outputs, case.expect(*draw(case.args)), case.tolerance)


@each_case()
def test_values_from_arrays_and_tensors(case):
    arrays = draw(case.args)
    for x in arrays:
        x.flags.writeable = False
    tensors = as_tensors(case.args, arrays)
    for inputs in (arrays, tensors):
        outputs = case.run(*inputs)
        assert all(isinstance(y, dnn.Tensor) for y in outputs)
        assert_outputs(outputs, case.expect(*arrays), case.tolerance)
    if is_differentiable(case):
        gradients(outputs, tensors)
    else:
        assert not any(y.requires_grad for y in outputs)
    for x, fresh in zip(tensors, draw(case.args), strict=True):
        np.testing.assert_array_equal(x.numpy(), fresh)


@each_case(is_differentiable)
def test_first_derivative(case):
    check_derivatives(case, case.args, 1)


@each_case(lambda case: is_differentiable(case) and case.second)
def test_second_derivative(case):
    check_derivatives(case, case.args, 2)


@each_case()
def test_float32_stays_float32(case):
    arrays = draw(case.args, "float32")
    tensors = as_tensors(case.args, arrays)
    outputs, expected = case.run(*tensors), case.expect(*arrays)
    assert_outputs(outputs, expected, case.tolerance32)
    defaults = {"f": "float32", "i": "int32", "u": "int32", "b": "bool"}
    assert [y.dtype for y in outputs] == [case.dtype or defaults[y.dtype.kind] for y in expected]
    if is_differentiable(case):
        pairs = zip(case.args, arrays, strict=True)
        wide = as_tensors(
            case.args, [x.astype(float) if a.dtype == "float" else x for a, x in pairs]
        )
        wanted = gradients(case.run(*wide), wide)
        assert_outputs(gradients(outputs, tensors), wanted, case.tolerance32)


@each_case(lambda case: case.zero_d and case.inputs)
def test_zero_dimensional(case):
    check_edge(case, [replace(arg, shape=()) for arg in case.args])


@each_case(lambda case: case.empty and case.inputs)
def test_empty(case):
    check_edge(case, [arg.with_batch(0) for arg in case.args])


@each_case(lambda case: case.broadcasts)
@pytest.mark.parametrize(
    "shapes", [[(2, 1, 4), (3, 1), (4,)], [(), (2, 3), (1, 3)]], ids=["a", "b"]
)
def test_broadcasting(case, shapes):
    args = [replace(arg, shape=shapes[place % 3]) for place, arg in enumerate(case.args)]
    check_edge(case, args)
    if is_differentiable(case):
        check_derivatives(case, args, 1)
        if case.second:
            check_derivatives(case, args, 2)


@each_case(lambda case: case.symbolic and any(arg.batch and arg.shape for arg in case.args))
def test_in_a_functional_model(case):
    arrays = draw(case.args, "float32")
    inputs = {
        place: dnn.Input(arg.shape[1:], dtype=arrays[place].dtype.name)
        for place, arg in enumerate(case.args)
        if arg.batch and arg.shape
    }
    outputs = case.run(*[inputs.get(place, x) for place, x in enumerate(arrays)])
    expected = case.expect(*arrays)
    larger = case.expect(*draw([arg.with_batch(11) for arg in case.args], "float32"))
    for y, first, second in zip(outputs, expected, larger, strict=True):
        sizes = zip(first.shape, second.shape, strict=True)
        assert y.shape == tuple(a if a == b else None for a, b in sizes)
    model = dnn.Model(list(inputs.values()), list(outputs))
    results = model([arrays[place] for place in inputs])
    results = results if isinstance(results, (list, tuple)) else [results]
    assert_outputs(results, expected, case.tolerance32)
    assert [y.dtype for y in results] == [y.dtype for y in outputs]


def exported():
    """The dotted name of every function in `dnn.ops` and its namespaces."""
    names = []
    for name in ops.__all__:
        member = getattr(ops, name)
        if inspect.ismodule(member):
            names += [f"{name}.{inner}" for inner in member.__all__]
        else:
            names.append(name)
    return names


def test_every_operation_is_in_the_table_or_has_a_test_of_its_own():
    sources = "\n".join(path.read_text() for path in HERE.glob("test_*.py"))
    tests = "\n".join(re.findall(r"^def test(_\w+)", sources, re.MULTILINE))
    covered = {attrgetter(case.name)(ops) for case in CASES}
    for name in exported():
        if re.search(rf"^_{name.rpartition('.')[2]}(_|$)", tests, re.MULTILINE):
            covered.add(attrgetter(name)(ops))
    assert [name for name in exported() if attrgetter(name)(ops) not in covered] == []


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in listed if p.kind is not p.VAR_KEYWORD]


def test_signatures_are_those_of_keras():
    import keras

    differences = {}
    for name in exported():
        space, _, last = name.rpartition(".")
        theirs = getattr(getattr(keras.ops, space) if space else keras.ops, last, None)
        if theirs is not None and parameters(theirs) != parameters(attrgetter(name)(ops)):
            differences[name] = str(inspect.signature(theirs))
    assert differences == {}
