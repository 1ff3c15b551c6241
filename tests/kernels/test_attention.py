"""Attention, layer normalisation, softmax and embeddings, against float64 formulas."""

import numpy as np
import pytest

from dnn.core.errors import DNNShapeError, DNNTypeError
from dnn.runtime import kernels
from tests.kernels import attention_cases as cases
from tests.kernels.helpers import normal, on_every_instruction_set

pytestmark = on_every_instruction_set


def run(name, *arguments):
    return getattr(kernels, name)(*arguments)


@pytest.mark.parametrize("seed", range(40))
def test_attention(seed):
    cases.check_attention(run, seed, 150 if seed % 2 else 20)


def test_attention_at_the_extremes():
    cases.check_attention_at_the_extremes(run)


@pytest.mark.parametrize(
    ("mask", "error"),
    [
        (np.ones((1, 1, 3, 3), "uint8"), DNNTypeError),
        (np.ones((3, 3), bool), DNNTypeError),
        (None, DNNTypeError),
        (np.ones((1, 1, 3, 2), bool), DNNShapeError),
    ],
)
def test_masks_are_checked(mask, error):
    (x,) = normal((2, 3, 2, 4))
    with pytest.raises(error, match="each mask"):
        kernels.attention(x, x, x, 1.0, [mask], (None, None), None)


@pytest.mark.parametrize("shape", [(5,), (0, 3), (7, 3), (2, 150, 37), (300, 128), (2, 5000)])
@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_layer_norm(shape, centered, weighted):
    cases.check_layer_norm(run, shape, centered, weighted)


def test_layer_norm_where_squares_overflow():
    cases.check_layer_norm(run, (3, 21), True, True, 1e30)


@pytest.mark.parametrize("size", [1, 3, 8, 37, 20_000])
def test_softmax(size):
    cases.check_softmax(run, size)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
@pytest.mark.parametrize("sizes", [(1, 5, 1), (4, 0, 3), (700, 900, 67)])
def test_embedding(sizes, dtype):
    cases.check_embedding(run, *sizes, dtype)


@pytest.mark.parametrize("index", [-1, 4, 2**40, *np.float32([0.5, np.nan, np.inf, -1, 4])])
def test_a_bad_index_raises(index):
    table, indices = np.ones((4, 2), "float32"), np.array([index] * 4)
    with pytest.raises(IndexError):
        kernels.gather_rows(table, indices)
    with pytest.raises(IndexError):
        kernels.scatter_rows(table, indices, 4)
