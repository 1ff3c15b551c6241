"""The matmul instruction of a program, against float64."""

import numpy as np
import pytest

from dnn.core.errors import DNNShapeError
from dnn.runtime import kernels
from tests.kernels.helpers import (
    EVERY_ACTIVATION,
    assert_close,
    needs_extension,
    normal,
    on_every_instruction_set,
)
from tests.kernels.programs import cpu, multiply, scattered

pytestmark = [needs_extension, on_every_instruction_set]


def check(rng, a, b):
    expected = np.float64(a) @ np.float64(b)
    scale = np.abs(expected).max() + a.shape[-1] ** 0.5
    terms = normal(expected.shape[-1:], expected.shape)
    bias, addend = (x if rng.random() < 0.4 else None for x in terms)
    activation = EVERY_ACTIVATION[rng.integers(len(EVERY_ACTIVATION))]
    expected += sum(x for x in (bias, addend) if x is not None)
    expected = kernels.activate(np.float32(expected), activation)
    np.testing.assert_allclose(multiply(a, b, bias, addend, activation), expected, 0, 1e-5 * scale)


@pytest.mark.parametrize("batch", [(), (1,), (3,), (2, 5)], ids=str)
def test_any_sizes_and_strides(batch):
    rng = np.random.default_rng(batch)
    for _ in range(100):
        rows, depth, columns = map(int, rng.choice([1, 1, 2, 7, 16, 33, 70], 3))
        a = scattered(rng, (*batch, rows, depth), "float32", broadcast=rng.random() < 0.2)
        b = scattered(rng, (*batch, depth, columns), "float32", broadcast=rng.random() < 0.4)
        check(rng, a, b)


@pytest.mark.parametrize(
    "sizes", [(8, 900, 70), (1700, 20, 24), (3000, 50, 1), (900, 1, 90), (1, 700, 300)], ids=str
)
def test_the_three_products_of_a_dense_layer(sizes):
    rows, depth, columns = sizes
    rng = np.random.default_rng(0)
    x, kernel, dz = normal((rows, depth), (depth, columns), (rows, columns))
    for a, b in [(x, kernel), (dz, kernel.T), (x.T, dz)] * 3:
        check(rng, a, b)


def test_a_packed_kernel():
    x, kernel, bias = normal((9, 40), (40, 21), (21,))
    packed = cpu.pack(kernel)
    assert_close(multiply(x, packed, bias, columns=21), x @ kernel + bias)
    with pytest.raises(DNNShapeError, match="not packed for this shape"):
        multiply(x, packed, columns=200)


@pytest.mark.parametrize("sizes", [(128, 64, 300), (192, 257, 400), (320, 1100, 470)], ids=str)
def test_a_wide_transposed_matrix(sizes):
    rows, depth, columns = sizes
    x, dz = normal((depth, rows), (depth, columns))
    for seed in range(4):
        check(np.random.default_rng(seed), x.T, dz)
