"""Programs as a whole: inputs, calls, checks, memory, threads and bad arguments."""

import contextlib
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dnn.core.errors import DNNError, DNNShapeError, DNNTypeError, DNNValueError
from tests.kernels.helpers import needs_extension, normal, output_of
from tests.kernels.programs import Builder, cpu, whole

pytestmark = needs_extension

# One for each kind of storage.
SIZES = [6, 8000, 100_000]


def negation(source, target):
    return ("map", source[3], [source], [("negative", source[1], [0], None)], [(1, target)], [])


def negating(size):
    x, y = whole(0, (size,)), whole(1, (size,))
    return cpu.make_program([4 * size] * 2, 1, [negation(x, y)], [y])


def test_inputs_of_any_layout():
    x = np.arange(12, dtype=np.float32)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1)
    for given in (x, x[::-1], x.reshape(3, 4).T, unaligned, x.astype(">f4"), np.ma.array(x)):
        np.testing.assert_array_equal(cpu.run_program(negating(12), [given])[0], -given.ravel())
    assert cpu.run_program(negating(1), [np.float32(2)])[0] == -2


def test_bad_inputs():
    program = negating(2)
    for given in ([1.0, 2.0], 1.0, None, np.array([None]), np.str_("ab")):
        with pytest.raises(DNNTypeError, match="input 0 must be a NumPy array"):
            cpu.run_program(program, [given])
    with pytest.raises(DNNShapeError, match="8 bytes; got 12"):
        cpu.run_program(program, [np.ones(3, np.float32)])
    with pytest.raises(DNNValueError, match="1 items"):
        cpu.run_program(program, [])
    with pytest.raises(DNNTypeError, match="make_program"):
        cpu.run_program(object(), [])


def test_written_inputs_are_checked_before_anything_runs():
    first, second = whole(1, (2,)), whole(2, (2,))
    instructions = [negation(first, first), negation(second, second)]
    program = cpu.make_program([8] * 3, 3, instructions, [])
    x = np.ones(2, np.float32)
    for bad in (np.ones(4, np.float32)[::2], np.frombuffer(bytes(8), np.float32), np.float64(1)):
        with pytest.raises(DNNValueError, match="input 2 must be writable"):
            cpu.run_program(program, ["unused", x, bad])
    assert cpu.run_program(program, ["unused", x, x.copy()]) == []
    assert x.tolist() == [-1, -1]


def test_a_check_stops_the_run():
    x = whole(1, ())
    program = cpu.make_program([1, 4], 2, [("check", whole(0, (), bool)), negation(x, x)], [])
    value = np.ones((), np.float32)
    assert cpu.run_program(program, [np.True_, value]) is None
    assert value == 1
    assert cpu.run_program(program, [np.False_, value]) == []
    assert value == -1


def test_the_arguments_and_results_of_a_call():
    x, seen = np.arange(6, dtype=np.int16), []

    def function(*arguments):
        seen.extend(arguments)
        return arguments[1], "ignored", np.complex64(2j)

    backwards = (0, "int16", 5, (3,), (-2,))
    call = (
        "call",
        function,
        [whole(0, (6,), "int16"), backwards, None, whole(1, ())],
        [2, None, 3],
    )
    results = [whole(2, (3,), "int16"), whole(3, (), "complex64"), whole(4, (0, 2))]
    program = cpu.make_program([12, 4, 6, 8, 0], 2, [call], results)
    picked, number, empty = cpu.run_program(program, [x, np.float32(7)])
    assert (picked.tolist(), number.tolist(), empty.shape) == ([5, 3, 1], 2j, (0, 2))
    assert seen[0] is x
    assert np.shares_memory(seen[1], x)
    assert seen[2] is None
    assert seen[3] == 7
    assert not seen[3].flags.writeable


@pytest.mark.parametrize("size", SIZES)
def test_what_a_function_keeps_is_never_overwritten(size):
    builder, kept, (x,) = Builder(), [], normal((size,))
    view = builder.input(x)
    for _ in range(4):
        builder.instructions.append(negation(view, view := builder.temporary((size,))))
        builder.call(kept.append, [view], [])
    builder.run()
    builder.run()
    np.testing.assert_array_equal(kept, [-x, x] * 4)


@pytest.mark.parametrize("size", SIZES)
def test_a_returned_array_is_copied_only_if_it_is_shared(size):
    builder, (x,), addresses = Builder(), normal((size,)), []
    original, constant = x.copy(), np.ones(size, np.float32)

    def function(x):
        fresh = x + 1
        addresses.append(fresh.ctypes.data)
        return fresh, x[:], constant, constant

    view, results = builder.input(x), [builder.result((size,)) for _ in range(4)]
    builder.call(function, [view], results)
    builder.instructions += [negation(each, each) for each in (view, results[0], results[2])]
    actual = builder.run()
    np.testing.assert_array_equal(actual, [-(original + 1), original, -constant, constant])
    assert actual[0].ctypes.data == addresses[0]
    assert not np.shares_memory(actual[3], constant)


@pytest.mark.parametrize("size", SIZES)
def test_a_function_may_fill_a_new_buffer(size):
    builder = Builder()
    builder.call(lambda out: out.fill(3), [builder.result((size,))], [])
    assert (builder.run()[0] == 3).all()


@pytest.mark.parametrize("returned", [None, 1.0, (), (np.float32(1),) * 2, np.ones(2, np.float32)])
def test_a_function_that_returns_the_wrong_thing(returned):
    builder = Builder()
    builder.call(lambda: returned, [], [builder.result(())])
    with pytest.raises(DNNError, match="run_program"):
        builder.run()


@pytest.mark.parametrize("size", SIZES)
def test_an_exception_leaks_nothing(size):
    builder, references = Builder(), []

    def failing(*arrays):
        references.extend(map(weakref.ref, arrays))
        raise KeyError("from the function")

    x = builder.input(np.ones(size, np.float32))
    first, second = builder.temporary((size,)), builder.temporary((size,))
    builder.instructions.append(negation(x, first))
    builder.call(np.negative, [first], [second])
    builder.call(failing, [first, second], [])
    before = sys.getrefcount(builder.inputs[0])
    with contextlib.suppress(KeyError):
        builder.run()
    after = sys.getrefcount(builder.inputs[0])
    assert [reference() for reference in references] == [None, None]
    assert after == before


def random_chain(seed):
    """Many buffers of several sizes and lifetimes, and the results that they should give."""
    rng, builder, expected = np.random.default_rng(seed), Builder(), []
    live = [(builder.input(x), x) for x in normal(*[(size,) for size in (1, 50, *SIZES)])]
    for _ in range(150):
        view, x = live[rng.integers(len(live))]
        others = [pair for pair in live if pair[1].shape == x.shape]
        other, y = others[rng.integers(len(others))]
        returned = rng.random() < 0.1
        out = (builder.result if returned else builder.temporary)(x.shape)
        if rng.random() < 0.2:
            builder.call(np.add, [view, other], [out])
        else:
            builder.map(x.shape, [view, other], [("add", "float32", (0, 1), None)], [(2, out)])
        live.append((out, x + y))
        expected += [x + y] * returned
    return builder, expected


@pytest.mark.parametrize("seed", range(3))
def test_threads_share_a_program_that_reuses_memory(seed):
    builder, expected = random_chain(seed)
    program = builder.make()
    with ThreadPoolExecutor(3) as threads:
        runs = list(threads.map(lambda _: cpu.run_program(program, builder.inputs), range(6)))
    for results in runs:
        for actual, result in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual, result)


def test_memory_stays_flat_while_the_sizes_change():
    code = """
        import numpy as np
        from tests.kernels.programs import Builder, cpu
        rng, most = np.random.default_rng(0), 0
        for rows in rng.integers(100, 1000, 60):
            builder = Builder()
            views = [builder.temporary((int(rows) * width,)) for width in range(100, 1000, 70)]
            for view in views + views[::-2]:
                builder.map(view[3], [], [("constant", "float32", (), 1)], [(0, view)])
            most = max(most, cpu.time_program(builder.make(), [])[2])
            assert most / 2 <= cpu.cached_bytes() <= 1.3 * most
    """
    output_of(code)


def test_time_program():
    views = [whole(i, (1000,)) for i in range(6)]
    program = cpu.make_program([4000] * 6, 1, list(map(negation, views, views[1:])), views[-1:])
    (result,), seconds, peak = cpu.time_program(program, [np.ones(1000, np.float32)])
    assert (result == -1).all()
    assert len(seconds) == 5
    assert min(seconds) >= 0
    assert peak == 8000


X, Y = whole(0, (2, 2)), whole(1, (2, 2))


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (negation(Y, Y), "read before it is written"),
        (negation((0, "float32", 1, (2, 2), (2, 1)), Y), "leaves its buffer"),
        (negation((0, "float32", 0, (2, 2), (-2, 1)), Y), "leaves its buffer"),
        (negation((0, "float32", 0, (2**40,), (2**40,)), Y), "leaves its buffer"),
        (negation((0, "float32", 0, (2**40, 2**40), (0, 0)), Y), "too large"),
        (negation(X, whole(1, (4,))), "its map's shape"),
        (negation(X, whole(1, (2, 2), "int32")), "its value's dtype"),
        (negation(whole(0, (2, 2), "int16"), Y), "does not take this dtype"),
        (negation(whole(0, (2, 2), "bool"), Y), "no such operation"),
        (("map", (2, 2), [X], [], [], [(0, "sum", [0], Y)]), "of its size"),
        (("map", (2, 2), [X], [], [], [(0, "any", [], Y)]), "no such reduction"),
        (("matmul", Y, X, whole(0, (1, 2)), None, None, "linear", False), "do not agree"),
        (("call", print, [whole(0, (2,), object)], [1]), "numeric dtype"),
        (("call", print, [], [0]), "a new buffer"),
        (("check", X), "one bool"),
        (("jump",), "an instruction is"),
        (negation(X, X), "read before it is written"),
    ],
)
def test_a_bad_program_is_refused(instruction, message):
    with pytest.raises(DNNValueError, match=message):
        cpu.make_program([16, 16], 1, [instruction], [Y])


def with_one_change(item, replacements):
    """Yield copies of nested sequences in which one part is replaced or left out."""
    yield from replacements
    if isinstance(item, list | tuple):
        for i, part in enumerate(item):
            yield [*item[:i], *item[i + 1 :]]
            for changed in with_one_change(part, replacements):
                yield [*item[:i], changed, *item[i + 1 :]]


def test_a_program_with_any_one_mistake_raises_or_runs():
    x, y, z, row = (*(whole(i, (3, 3)) for i in range(3)), whole(3, (3,)))
    flag = whole(5, (), bool)
    code = [("constant", "float32", [], 2), ("less", "bool", [0, 1], None)]
    code += [("where", "float32", [2, 0, 1], None), ("activate", "float32", [3], "relu")]
    instructions = [
        ("map", (3, 3), [x], code, [(4, y)], [(3, "mean", [0], row)]),
        ("matmul", z, x, y, row, y, "tanh", False),
        ("call", lambda *arrays: np.ones(9, np.float32), [z], [4]),
        ("map", (), [], [("constant", "bool", [], False)], [(0, flag)], []),
        ("check", flag),
    ]
    arguments = [[36, 36, 36, 12, 36, 1], 1, instructions, [whole(4, (9,))]]
    replacements = [None, -1, 0, 1, 2, 4, 2**62, 0.5, "", "float64", "uint8", (), [0]]
    ran = 0
    for changed in with_one_change(arguments, replacements):
        if isinstance(changed, list):
            with contextlib.suppress(DNNError):
                cpu.run_program(cpu.make_program(*changed), [np.ones(9, np.float32)])
                ran += 1
    assert ran > 50
