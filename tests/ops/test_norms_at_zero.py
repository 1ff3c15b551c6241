"""Norms and deviations at zero, at low rank and at repeated values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import constraints, layers, losses, ops
from dnn.testing import check_backward, check_double_backward

RNG = np.random.default_rng(0)
VECTOR_ORDERS = [None, 2, 3, 10, 1.5, 0.5, -1, -2.5]
MATRIX_ORDERS = ["fro", "nuc", 2, -2]
FLAT_AT_ZERO = {
    **{f"vector {p}": lambda x, p=p: ops.norm(x, p, -1) for p in VECTOR_ORDERS},
    **{f"matrix {p}": lambda x, p=p: ops.norm(x, p) for p in MATRIX_ORDERS},
    "std": ops.std,
    "std of rows": lambda x: ops.std(x + 3, 1, keepdims=True),
    "hypot": lambda x: ops.hypot(x, x[::-1]),
    "arctan2": lambda x: ops.arctan2(x, x[::-1]),
}
OTHERS = {
    **{f"norm {p}": lambda x, p=p: ops.norm(x, p) for p in (1, -1, np.inf, -np.inf)},
    **{f"normalize {p}": lambda x, p=p: ops.normalize(x, order=p) for p in (1, 2, 3)},
    "layer_normalization": ops.layer_normalization,
    "rms_normalization": ops.rms_normalization,
    "cosine": lambda x: losses.cosine_similarity(x + 1, x),
    "det": ops.det,
    "eigenvalues": lambda x: ops.eigh(x)[0],
    "MaxNorm": constraints.MaxNorm(),
    "UnitNorm": constraints.UnitNorm(),
    "MinMaxNorm": constraints.MinMaxNorm(0.5),
    "orthogonal": dnn.regularizers.OrthogonalRegularizer(),
    "UnitNormalization": lambda x: layers.UnitNormalization()(x),
    "GroupNormalization": lambda x: layers.GroupNormalization(1)(x),
    "BatchNormalization": lambda x: layers.BatchNormalization()(x, training=True),
    "Dot": lambda x: layers.Dot(1, normalize=True)([x, x + 1]),
}
COLUMN = np.array([[0.3], [-1.1], [0.7]])
POINTS = {
    "zero": np.zeros((3, 3)),
    "identity": np.eye(3),
    "rank one": COLUMN @ COLUMN.T,
    "constant": np.full((3, 3), 0.1),
}


def slope(function, values, dtype="float32"):
    x = dnn.Tensor(np.asarray(values, dtype), requires_grad=True)
    y = function(x)
    return dnn.grad(y, x, np.linspace(1, 2, y.size).reshape(y.shape))[0].numpy()


def derivatives(function, values, dtype="float32"):
    x = dnn.Tensor(np.asarray(values, dtype), requires_grad=True)
    y = function(x)
    (first,) = dnn.grad(y, x, np.linspace(1, 2, y.size).reshape(y.shape), create_graph=True)
    (second,) = dnn.grad(first, x, np.linspace(-1, 2, x.size).reshape(x.shape))
    return first.numpy(), 0 if second is None else second.numpy()


@pytest.mark.parametrize("name", FLAT_AT_ZERO)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_slope_at_zero_is_zero(name, dtype, both_paths):
    first, second = derivatives(FLAT_AT_ZERO[name], POINTS["zero"], dtype)
    assert_array_equal(first, 0)
    assert np.isfinite(second).all()


@pytest.mark.parametrize("name", FLAT_AT_ZERO | OTHERS)
def test_derivatives_are_finite(name):
    for point, values in POINTS.items():
        first, second = derivatives((FLAT_AT_ZERO | OTHERS)[name], values)
        assert np.isfinite(first).all(), point
        assert np.isfinite(second).all(), point
        assert point == "zero" or np.abs(first).max() < 1000, point


@pytest.mark.parametrize("order", VECTOR_ORDERS)
def test_vector_norms_are_numpys_and_keep_their_slope_at_any_scale(order):
    x = np.array([[3.0, -4, 1], [0, 2, 1], [0, 0, 0], [np.inf, 1, 2]])
    with np.errstate(all="ignore"):
        assert_allclose(ops.norm(x, order, 1), np.linalg.norm(x, order, 1))
    check_double_backward(lambda x: ops.norm(x, order), x[0], None, None)
    slopes = [derivatives(lambda x: ops.norm(x, order), x[0] * scale)[0] for scale in (1, 1e-6)]
    assert_allclose(*slopes, rtol=1e-4)


@pytest.mark.parametrize("shape", [(5, 4), (4, 5), (6, 6)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_nuclear_norm_at_low_rank(shape, dtype):
    left, right = (np.linalg.qr(RNG.normal(size=(size, 2)))[0] for size in shape)
    first, _ = derivatives(lambda x: ops.norm(x, "nuc"), left * [5, 0.01] @ right.T, dtype)
    assert_allclose(first, left @ right.T, atol=1e-3)


@pytest.mark.parametrize("values", [[1, 1, 1], [2, 2, 0.5], [3, 2, 1]])
@pytest.mark.parametrize("rows", [3, 5])
def test_the_nuclear_norm_is_smooth_at_repeated_values(values, rows):
    left, right = (np.linalg.qr(RNG.normal(size=(size, 3)))[0] for size in (rows, 3))
    x = left * values @ right.T
    check_backward(lambda x: ops.norm(x, "nuc"), x, None)
    check_double_backward(lambda x: ops.norm(x, "nuc"), x, None, None)


def test_the_span_of_a_repeated_eigenvalue_has_its_exact_gradient():
    def projector(x):
        vectors = ops.eigh(x)[1][:, :2]
        return vectors @ vectors.T

    check_backward(projector, POINTS["rank one"], None)
    exact, rounded = (slope(projector, POINTS["rank one"], t) for t in ("f8", "f4"))
    assert_allclose(rounded, exact, atol=1e-4)


@pytest.mark.parametrize("point", POINTS)
def test_eigenvectors_alone_have_a_finite_slope(point):
    assert np.abs(slope(lambda x: ops.eigh(x)[1], POINTS[point])).max() < 1000


def exponential(x):
    values, vectors = ops.eigh(x)
    return vectors * ops.exp(values) @ vectors.T


@pytest.mark.parametrize("point", POINTS)
def test_a_matrix_function_raises_at_a_repeated_eigenvalue(point):
    for function in (exponential, lambda x: exponential(x)[0, 1]):
        with pytest.raises(dnn.DNNError, match="more than once"):
            slope(function, POINTS[point])
    with pytest.raises(dnn.DNNError, match="more than once"):
        derivatives(lambda x: ops.exp(ops.eigh(x)[0]), POINTS[point])
    check_backward(exponential, POINTS[point] + np.diag([0, 0.01, 0.02]), None)


def test_repeated_eigenvalues_that_are_not_used_do_no_harm():
    def leading(x):
        values, vectors = ops.eigh(x)
        return values[-1] * ops.outer(vectors[:, -1], vectors[:, -1])

    check_backward(leading, POINTS["rank one"], None)


def test_small_eigenvalues_beside_a_large_one_are_not_taken_for_equal():
    x = np.array([[1e7, 0, 0], [0, 1, 0.1], [0, 0.1, 0.5]])
    exact, rounded = (
        derivatives(lambda x: ops.eigh(x)[1][:, 0] ** 2, x, t)[0] for t in ("f8", "f4")
    )
    assert np.abs(exact).max() > 0.01
    assert_allclose(rounded, exact, atol=1e-4)


@pytest.mark.parametrize("rank", [9, 8])
def test_det_of_a_large_matrix_of_low_rank(rank):
    x = RNG.normal(size=(10, rank)) @ RNG.normal(size=(rank, 10)) / 3
    check_backward(ops.det, x, None)
    check_double_backward(ops.det, x, None, None)


def test_an_equal_pair_does_not_stop_a_fit():
    a, b, tower = dnn.Input((2,)), dnn.Input((2,)), layers.Dense(3)
    model = dnn.Model([a, b], ops.norm(tower(a) - tower(b), axis=1))
    model.compile("sgd", "mse")
    x = np.array([[1.0, 2], [3, 4]])
    history = model.fit([x, x[[0, 0]]], np.ones(2), epochs=3, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
