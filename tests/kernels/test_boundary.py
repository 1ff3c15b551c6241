"""Any layout works, and any bad argument is an exception."""

import contextlib

import numpy as np
import pytest

from dnn.core.errors import DNNError, DNNShapeError, DNNTypeError, DNNValueError
from dnn.runtime import kernels
from tests.kernels.helpers import (
    NO_PADS,
    call,
    needs_extension,
    on_every_instruction_set,
    sample_calls,
)

pytestmark = needs_extension
every_kernel = pytest.mark.parametrize("name", sample_calls())


def ones(*shape):
    return np.ones(shape, np.float32)


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def backwards(array):
    return array[::-1].copy()[::-1]


def unaligned_and_read_only(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def broadcast(array):
    return np.broadcast_to(array[:1], array.shape)


def map_arrays(function, value):
    if isinstance(value, list | tuple):
        return [map_arrays(function, item) for item in value]
    return function(value) if isinstance(value, np.ndarray) else value


@every_kernel
@pytest.mark.parametrize(
    "layout", [strided, backwards, np.asfortranarray, unaligned_and_read_only, broadcast]
)
def test_layout_does_not_matter(name, layout):
    arguments = map_arrays(layout, sample_calls()[name])
    np.testing.assert_equal(
        call(name, arguments), call(name, map_arrays(np.ndarray.copy, arguments))
    )


@every_kernel
@on_every_instruction_set
@pytest.mark.parametrize("batch", [0, 3, 40])
def test_results_are_fresh_and_inputs_unchanged(name, batch):
    arguments = sample_calls(batch)[name]
    for result in call(name, arguments):
        if isinstance(result, np.ndarray):
            assert type(result) is np.ndarray
            assert result.flags.c_contiguous
            result[...] = 7
    np.testing.assert_equal(arguments, sample_calls(batch)[name])


@every_kernel
def test_no_argument_crashes(name):
    arguments = sample_calls()[name]
    strays = [None, "x", b"abcd", -1, 2**70, np.nan, (), (0, 0), (2**24, 1), ((9, 0), (0, 9))]
    strays += [ones(), ones(0), ones(2, 2), ones(0, 0, 0, 0), ones(1, 1, 1, 1), [ones(1), 1]]
    strays += [np.ones(5, dtype) for dtype in ("f8", ">f4", "i8", "O", "M8[s]", "f4,f4")]
    for position in range(len(arguments)):
        for stray in strays:
            # A plain ValueError is NumPy's, for an array in the place of a flag.
            with contextlib.suppress(DNNError, IndexError, ValueError):
                call(name, (*arguments[:position], stray, *arguments[position + 1 :]))


@every_kernel
def test_every_array_has_its_type_and_shape_checked(name):
    arguments = sample_calls()[name]
    positions = [i for i, argument in enumerate(arguments) if isinstance(argument, np.ndarray)]
    for i in positions:
        before, after = arguments[:i], arguments[i + 1 :]
        with pytest.raises(DNNTypeError, match=f"{name}: .* must be a float32.*float64"):
            call(name, (*before, arguments[i].astype(np.float64), *after))
        if len(positions) > 1 and name != "gather_rows":  # whose shapes are independent
            smaller = arguments[i][(slice(1, None),) * arguments[i].ndim]
            with pytest.raises(DNNShapeError, match=name):
                call(name, (*before, smaller, *after))


IMAGE, UNIT = ones(1, 4, 4, 1), (1, 1)
PLAIN = None, UNIT, NO_PADS, UNIT, "linear"


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("conv2d", (IMAGE, ones(1, 1, 4, 5), *PLAIN), r"\(1, 1, 1, 5\); got \(1, 1, 4, 5\)"),
        ("activate", (IMAGE, "mish"), "activation must be .*; got 'mish'"),
        ("activate", (IMAGE, ("leaky_relu", 0.0)), "activation must be"),
        ("dropout", (IMAGE, 1.0, 0, 0), r"rate must be in \[0, 1\); got 1.0"),
        ("dropout", (IMAGE, 0.5, -1, 0), "key must be in"),
        ("moments", (ones(3),), "at least 2 axes"),
        ("max_pool2d", (IMAGE, (5, 1), UNIT, NO_PADS), "height, 5, exceeds"),
        ("max_pool2d", (IMAGE, UNIT, (0, 1), NO_PADS), "strides must be from 1"),
        ("average_pool2d", (IMAGE, UNIT, UNIT, ((0, 1), (0, 0))), "nothing but padding"),
    ],
)
def test_messages(name, arguments, message):
    with pytest.raises(DNNValueError, match=message):
        call(name, arguments)


def test_an_impossible_size_is_a_memory_error():
    with pytest.raises(MemoryError):
        kernels.conv2d(ones(2**40, 1, 1, 0), ones(1, 1, 0, 2**40), *PLAIN)
