"""Maps, the fused elementwise instructions of a program, against NumPy."""

import itertools
import math

import numpy as np
import pytest

from dnn.runtime import kernels
from tests.kernels.helpers import EVERY_ACTIVATION, needs_extension, on_every_instruction_set
from tests.kernels.programs import TYPES, Builder, cpu, draw, scattered

pytestmark = [
    needs_extension,
    on_every_instruction_set,
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

DEFINITIONS = {
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "relu": lambda x: np.maximum(x, x.dtype.type(0)),
    "where": np.where,
}
INEXACT = {"exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "softplus", "power"}
SPECIAL = {"cast", "constant", "activate", "activate_backward"}
EDGES = [0.0, 1.0, 0.5, 2.0, 1.5, 3.0, 1e-30, 1e-8, 80.0, 88.7, 89.0, 200.0, 2.0**23 + 1, 3e38]
SHAPES = [(), (1,), (0, 3), (7,), (32, 64), (5000,), (700, 3), (300, 10), (41, 1, 67), (3, 1500)]
SHAPES += [(4, 9, 9, 24), (70, 90), (2, 3, 2, 1, 3, 2, 5, 4), (130, 520), (2, 40, 3, 50)]


def definition(name):
    return DEFINITIONS.get(name) or getattr(np, name)


def arity(name):
    return 3 if name == "where" else 1 if name in DEFINITIONS else getattr(np, name).nin


def apply(name, dtype, *operands, parameter=None):
    builder, shape = Builder(), np.shape(operands[0])
    out = builder.result(shape, dtype)
    code = [(name, np.dtype(dtype).name, range_of(operands), parameter)]
    builder.map(shape, map(builder.input, operands), code, [(len(operands), out)])
    return builder.run()[0]


def range_of(items):
    return tuple(range(len(items)))


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype.startswith("float"):
        return np.array([*EDGES, *np.negative(EDGES), np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 100, -1, -7, limits.min, limits.max]).astype(dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_operation_at_the_edges(dtype):
    for name in {name for name, operand in cpu.map_operations() if operand == dtype} - SPECIAL:
        axes = [edge_values(dtype)] * arity(name)
        if name == "where":
            axes[0] = edge_values("bool")
        operands = [np.ascontiguousarray(axis) for axis in np.meshgrid(*axes)]
        if name in INEXACT:
            expected = definition(name)(*map(np.float64, operands)).astype(dtype)
        else:
            expected = definition(name)(*operands)
        actual = apply(name, expected.dtype, *operands)
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected, name)
            continue
        limits = np.finfo(dtype)
        error = (4 if dtype == "float32" else 256) * limits.eps * (name in INEXACT)
        np.testing.assert_allclose(actual, expected, error, limits.tiny, err_msg=name)
        if name not in ("maximum", "minimum", "relu"):
            zeros = expected == 0
            assert (np.signbit(actual[zeros]) == np.signbit(expected[zeros])).all(), name


@pytest.mark.parametrize("name", sorted(INEXACT))
def test_float32_functions_are_within_a_few_ulp(name):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 5000), rng.uniform(0, 90, 5000)])
    sizes = np.concatenate([sizes, rng.uniform(0, 2, 5000), np.arange(5000) * (np.pi / 2)])
    operands = [np.float32([sizes, -sizes])]
    if name == "power":
        operands.append(np.float32(rng.uniform(-4, 4, operands[0].shape).round(1)))
    expected = np.float32(definition(name)(*map(np.float64, operands)))
    np.testing.assert_allclose(apply(name, "float32", *operands), expected, 5e-7, 1e-37)


@pytest.mark.parametrize("source", TYPES)
def test_casts_and_constants(source):
    x = edge_values(source)
    for target in TYPES:
        actual = apply("cast", target, x)
        defined = np.ones(x.shape, bool)
        if x.dtype.kind == "f" and actual.dtype.kind in "iu":
            defined = (x >= np.iinfo(target).min) & (x <= np.iinfo(target).max)
        np.testing.assert_array_equal(actual[defined], x.astype(target)[defined])
    for value in x:
        actual = apply_constant(value.item(), source)
        assert actual.tobytes() == np.full(3, value).tobytes()


def apply_constant(value, dtype):
    builder = Builder()
    builder.map((3,), [], [("constant", dtype, (), value)], [(0, builder.result((3,), dtype))])
    return builder.run()[0]


@pytest.mark.parametrize("activation", EVERY_ACTIVATION)
def test_activations_are_those_of_the_kernels(activation):
    x, dy = np.float32(np.random.default_rng(0).normal(0, 4, (2, 333)))
    expected = kernels.activate(x, activation), kernels.activate_backward(x, dy, activation)
    for dtype in ("float32", "float64"):
        operands = x.astype(dtype), dy.astype(dtype)
        forward = apply("activate", dtype, operands[0], parameter=activation)
        backward = apply("activate_backward", dtype, *operands, parameter=activation)
        np.testing.assert_allclose([forward, backward], expected, 1e-5, 1e-5)


def random_code(rng, values, count):
    """Append `count` exact operations' results to `values`, and return the code."""
    exact = sorted(pair for pair in cpu.map_operations() if pair[0] not in INEXACT | SPECIAL)
    exact = [pair for pair in exact if pair[0] not in ("maximum", "minimum", "relu", "square")]
    code = []
    while len(code) < count:
        first = rng.integers(len(values))
        dtype = values[first].dtype.name
        names = [name for name, operand in exact if operand == dtype]
        name = rng.choice([*names, *["cast", "constant"] * 3])
        if name == "constant":
            operands, value = [], np.full(values[0].shape, 3).astype(dtype)
        elif name == "cast":
            safe = ("float32", "float64", "bool") if dtype.startswith("float") else TYPES
            operands, value = [first], values[first].astype(rng.choice(safe))
        else:
            wanted = ["bool", dtype, dtype] if name == "where" else [dtype] * arity(name)
            choices = [[i for i, x in enumerate(values) if x.dtype == each] for each in wanted]
            if not all(choices):
                continue
            operands = [rng.choice(each) for each in choices]
            value = np.asarray(definition(name)(*(values[i] for i in operands)))
        code.append((str(name), value.dtype.name, operands, 3 if name == "constant" else None))
        values.append(value)
    return code


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_random_maps(shape):
    rng = np.random.default_rng([len(shape), *shape])
    for _ in range(25):
        builder, common = Builder(), rng.choice(TYPES)
        dtypes = rng.choice([common, "float32"], rng.integers(1, 5))
        arrays = [scattered(rng, shape, dtype, broadcast=rng.random() < 0.5) for dtype in dtypes]
        reads, values = [builder.input(x) for x in arrays], [x.copy() for x in arrays]
        code = random_code(rng, values, rng.choice([0, 1, 4, 12]))
        writes, targets, free = [], [], [i for i, x in enumerate(arrays) if x.flags.writeable]
        for value in rng.integers(len(values), size=rng.integers(1, 4)):
            dtype = values[value].dtype
            in_place = [i for i in free if arrays[i].dtype == dtype and rng.random() < 0.6]
            if in_place:
                free.remove(in_place[0])
            target = arrays[in_place[0]] if in_place else scattered(rng, shape, dtype)
            writes.append((value, reads[in_place[0]] if in_place else builder.input(target)))
            # The rest of the memory must stay as it is.
            before = target.copy()
            target[...] = values[value]
            targets.append((target.base, target.base.copy()))
            target[...] = before
        builder.map(shape, reads, code, writes)
        builder.run()
        for actual, expected in targets:
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("size", [1, 31, 96, 2500])
def test_chains_of_arithmetic_round_as_numpy_does(size):
    rng, names = np.random.default_rng(size), ["add", "subtract", "multiply", "divide"] * 2
    names += ["negative", "square", "sqrt", "absolute"]
    for _ in range(100):
        builder, code = Builder(), []
        arrays = [np.broadcast_to(draw(rng, n, "float32"), (size,)) for n in (1, 1, size, size)]
        reads, values = [builder.input(x) for x in arrays], [x.copy() for x in arrays]
        for name in rng.choice(names, 6):
            last = len(values) - 1
            operands = [rng.choice([last, rng.integers(last)]) for _ in range(arity(name))]
            code.append((str(name), "float32", operands, None))
            values.append(definition(name)(*(values[i] for i in operands)))
        in_place, other = rng.integers(4, len(values), size=2)
        writes = [(in_place, reads[3]), *((i, builder.result((size,))) for i in (other, 9))]
        builder.map((size,), reads, code, writes)
        actual = [*builder.run(), arrays[3]]
        expected = [values[other], values[9], values[in_place]]
        np.testing.assert_allclose(actual, expected, 0, 1e-37)


def reduce(x, kinds, axes):
    builder = Builder()
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    reductions = [(0, kind, axes, builder.result(kept, x.dtype)) for kind in kinds]
    builder.map(x.shape, [builder.input(x)], [], [], reductions)
    return builder.run()


@pytest.mark.parametrize("shape", [*SHAPES, (70_000,), (40, 2100), (3, 9000, 2)], ids=str)
def test_reductions(shape):
    rng = np.random.default_rng([len(shape), *shape])
    for dtype in [*TYPES, *["float32"] * 6]:
        x = scattered(rng, shape, dtype, broadcast=rng.random() < 0.3)
        axes = tuple(i for i, size in enumerate(shape) if size and rng.random() < 0.6)
        kinds = ["any", "all"] if dtype == "bool" else ["sum", "max", "min"]
        if x.dtype.kind == "f":
            kinds.append("mean")
            if x.size and rng.random() < 0.3:
                x.base[rng.integers(x.base.size)] = np.nan
        elif dtype == "bool":
            x.base[...] = (rng.random(x.base.shape) < 0.01) ^ (rng.random() < 0.5)
        terms = math.prod(shape[axis] for axis in axes)
        for kind, actual in zip(kinds, reduce(x, kinds, axes), strict=True):
            if x.dtype.kind == "f":
                expected = getattr(np, kind)(np.float64(x), axes)
                error = 8 * np.finfo(dtype).eps * {"sum": terms, "mean": 1}.get(kind, 0)
                np.testing.assert_allclose(actual, expected, 50 * np.finfo(dtype).eps, error)
            else:
                np.testing.assert_array_equal(actual, getattr(np, kind)(x, axes).astype(dtype))


def test_long_sums_are_accurate():
    x = np.broadcast_to(np.float32([0.1, 0.7]), (1_000_000, 2))
    for axes in ((0,), (0, 1)):
        np.testing.assert_allclose(reduce(x, ["sum"], axes)[0], x.sum(axes, np.float64), 1e-6)


@pytest.mark.parametrize("shape", [(37,), (300, 10), (9, 33, 130), (50, 1100)], ids=str)
def test_bits_do_not_depend_on_the_rest_of_the_map(shape):
    rng = np.random.default_rng(0)
    x, y = scattered(rng, shape, "float32", broadcast=True), draw(rng, shape, "float32")
    separate = apply("tanh", "float32", apply("add", "float32", x * y, y))
    code = [("multiply", (0, 1)), ("add", (2, 1)), ("tanh", (3,)), *[("exp", (4,))] * 20]
    for count in range(len(shape) + 1):
        for axes in itertools.combinations(range_of(shape), count):
            (expected,) = reduce(separate, ["sum"], axes)
            builder = Builder()
            builder.map(
                shape,
                [builder.input(x), builder.input(y)],
                [(name, "float32", operands, None) for name, operands in code],
                [(4, builder.result(shape))],
                [(4, "sum", axes, builder.result(expected.shape))],
            )
            fused, total = builder.run()
            assert fused.tobytes() == separate.tobytes()
            assert total.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", sorted(INEXACT))
def test_a_scalar_gets_the_bits_of_an_array(name):
    operands = np.float32(np.random.default_rng(0).uniform(0, 3, (arity(name), 45)))
    one_by_one = [apply(name, "float32", *column) for column in operands.T]
    np.testing.assert_array_equal(one_by_one, apply(name, "float32", *operands))


def test_more_registers_and_scalars_than_a_thread_keeps():
    rng, builder, shape = np.random.default_rng(0), Builder(), (9000,)
    arrays = [draw(rng, shape, "int64")[::-1] for _ in range(40)]
    arrays += [np.broadcast_to(np.array(i), shape) for i in range(100)]
    count = len(arrays)
    code = [("add", "int64", (count + i - 2 if i > 1 else 0, i), None) for i in range(1, count)]
    out = builder.result(shape, "int64")
    builder.map(shape, map(builder.input, arrays), code, [(2 * count - 2, out)])
    np.testing.assert_array_equal(builder.run()[0], sum(arrays))


@pytest.mark.parametrize("exponent", [*range(-9, 10), 0.5, np.nan, np.inf])
def test_a_power_does_not_depend_on_how_its_exponent_is_stored(exponent):
    x = np.concatenate([edge_values("float32"), np.linspace(-3, 3, 77, dtype=np.float32)])
    same = np.broadcast_to(np.float32(exponent), x.shape)
    actual = apply("power", "float32", x, same)
    np.testing.assert_array_equal(actual, apply("power", "float32", x, same.copy()))
    expected = np.float32(np.power(np.float64(x), np.full(x.shape, float(exponent))))
    np.testing.assert_allclose(actual, expected, 2e-7, 1e-37)
