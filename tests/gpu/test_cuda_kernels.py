"""The CUDA kernels, through the public interface, against float64 formulas."""

import numpy as np
import pytest
from scipy import special

from dnn import xumo
from dnn.runtime import kernels
from dnn.runtime.cuda import columns, im2col, launch, program
from tests.gpu import shim, standin
from tests.kernels import attention_cases, reference
from tests.kernels.convolutions import check_depthwise, check_transposed
from tests.kernels.helpers import (
    ACTIVATIONS,
    EVERY_ACTIVATION,
    NO_PADS,
    SAME_PADS,
    assert_close,
    normal,
)
from tests.kernels.recurrences import KINDS, check_recurrence

pytestmark = pytest.mark.gpu_only

PLAIN = 1e-3, None, "linear"
CHECKED = set()
"""The kernels that the tests of this file launch, which the last of them inspects."""


@pytest.fixture(autouse=True, params=["ascending", "descending", "few blocks"])
def _schedule(request, monkeypatch):
    if request.param == "few blocks":
        # Makes every kernel go round its grid-stride loop, and every convolution split its batch.
        monkeypatch.setattr(launch, "MAX_BLOCKS", 2)
        monkeypatch.setattr(columns, "_BLOCKS", 3)
        monkeypatch.setattr(im2col, "BUFFER_BYTES", 30_000)
    before = shim.launches.copy()
    with shim.thread_order("descending" if request.param == "descending" else "ascending"):
        yield
    CHECKED.update(shim.launches - before)


def up(value):
    if isinstance(value, list):
        return [up(item) for item in value]
    return xumo.to_gpu(value) if isinstance(value, np.ndarray) else value


def down(value):
    if isinstance(value, tuple | list):
        return [down(item) for item in value]
    return None if value is None else xumo.to_cpu(value)


def on_card(name, *arguments, **keywords):
    """Call a kernel, which must neither transfer anything nor wait."""
    with standin.counting() as counts:
        results = getattr(kernels, name)(*arguments, **keywords)
    assert (counts.to_host, counts.to_device, counts.syncs) == (0, 0, 0)
    return results


def run(name, *arguments):
    return down(on_card(name, *map(up, arguments)))


def assert_all_close(results, expected, tolerance=1e-5):
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted, tolerance)


@pytest.mark.parametrize("activation", EVERY_ACTIVATION, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (33, 41)])
def test_activations(shape, activation):
    x, addend, dy = normal(shape, shape, shape)
    z = np.asarray(3 * x + addend)
    y = run("activate", np.asarray(3 * x), activation, addend)
    assert_close(y, reference.activate(z, activation))
    dx = run("activate_backward", z if activation in kernels.KEEP_INPUT else y, dy, activation)
    assert_close(dx, dy * reference.slope(z, activation), 2e-5)


@pytest.mark.parametrize("first", [0, 2**32 - 500, 2**64 - 500])
def test_dropout_draws_the_bits_of_the_cpu(first):
    (x,), key = normal(1301), 0xFEDCBA9876543210
    kept = reference.random_bits(key, first, x.size) >= int(0.3 * 2**32)
    expected = np.where(kept, x * np.float32(1 / 0.7), 0)
    np.testing.assert_array_equal(run("dropout", x, 0.3, key, first), expected)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("sizes", [(1, 1, 1), (301, 7, 37), (0, 3, 2), (3, 0, 2), (3, 2, 0)])
def test_bias(sizes, activation):
    x, bias, dy = normal(sizes, sizes[-1], sizes)
    y = run("add_bias", x, bias, activation)
    assert_close(y, reference.activate(x.astype(float) + bias, activation))
    assert_close(run("bias_gradient", dy), dy.astype(float).sum(axis=(0, 1)))


@pytest.mark.parametrize(
    ("image", "window", "sliding"),
    [
        ((5, 9, 8, 5), (3, 3), ((1, 1), SAME_PADS, (1, 1))),
        ((3, 13, 11, 3), (2, 3), ((2, 3), ((0, 1), (2, 0)), (1, 1))),
        ((3, 13, 11, 3), (3, 2), ((2, 1), ((4, 1), (0, 3)), (2, 3))),
        ((2, 7, 5, 9), (1, 1), ((1, 1), NO_PADS, (1, 1))),
        ((2, 3, 3, 9), (1, 1), ((2, 2), SAME_PADS, (1, 1))),
        ((0, 4, 4, 2), (3, 3), ((1, 1), NO_PADS, (1, 1))),
    ],
)
def test_convolution(image, window, sliding):
    x, kernel, bias = normal(image, (*window, image[3], 7), 7)
    z = reference.conv2d(x, kernel, *sliding)
    assert_close(run("conv2d", x, kernel, None, *sliding, "linear"), z)
    y = run("conv2d", x, kernel, bias, *sliding, "relu")
    assert_close(y, np.maximum(z + bias, 0))
    (dy,) = normal(y.shape, seed=1)
    gradients = run("conv2d_backward", x, kernel, y, dy, *sliding, "relu", True, True, True)
    assert_all_close(gradients, reference.conv2d_backward(x, kernel, dy * (y > 0), *sliding))


@pytest.mark.parametrize("check", [check_depthwise, check_transposed])
@pytest.mark.parametrize(
    ("image", "window", "units", "sliding"),
    [
        ((2, 7, 6, 5), (3, 3), 1, ((1, 1), SAME_PADS, (1, 1))),
        ((3, 9, 8, 3), (3, 2), 2, ((2, 1), ((4, 1), (0, 3)), (2, 3))),
        ((0, 4, 4, 2), (3, 3), 1, ((1, 1), NO_PADS, (1, 1))),
    ],
)
def test_depthwise_and_transposed_convolution(check, image, window, units, sliding):
    check(run, image, window, units, sliding, "tanh")


@pytest.mark.parametrize(
    "geometry",
    [
        ((2, 2), (2, 2), NO_PADS),
        ((3, 3), (1, 2), SAME_PADS),
        ((2, 3), (3, 4), ((1, 0), (2, 1))),
        ((11, 9), (1, 1), NO_PADS),
    ],
)
def test_pooling(geometry):
    x = normal((3, 11, 9, 7))[0].round() - 3  # many ties, and all below the padding's zero
    y = run("max_pool2d", x, *geometry)
    np.testing.assert_array_equal(y, reference.max_pool2d(x, *geometry))
    (dy,) = normal(y.shape)
    dx = run("max_pool2d_backward", x, y, dy, *geometry)
    assert_close(dx, reference.max_pool2d_backward(x, dy, *geometry))
    (trend,) = normal((3, 7))
    sloped = run("max_pool2d_backward", x, y, dy, *geometry, trend)
    assert_close(sloped, dx + (x - trend[0]) * trend[1] + trend[2])
    assert_close(run("average_pool2d", x, *geometry), reference.average_pool2d(x, *geometry))
    dx = run("average_pool2d_backward", x.shape, dy, *geometry)
    assert_close(dx, reference.average_pool2d_backward(x.shape, dy, *geometry))


def test_nan_wins_a_maximum():
    x, geometry = np.float32([1, np.nan, 5, 2]).reshape(1, 2, 2, 1), ((2, 2), (1, 1), NO_PADS)
    y = run("max_pool2d", x, *geometry)
    assert np.isnan(y).all()
    dx = run("max_pool2d_backward", x, y, np.ones_like(y), *geometry)
    assert dx.ravel().tolist() == [0, 1, 0, 0]


def test_global_maxima_share_their_gradient():
    x, dy = normal((19, 9, 37), (19, 37))
    x = x.round()
    ties = x == x.max(axis=1, keepdims=True)
    dx = run("global_max_pool_backward", x, x.max(axis=1), dy)
    assert_close(dx, ties * (dy / ties.sum(axis=1))[:, None])


@pytest.mark.parametrize("shape", [(1, 1), (5003, 1), (3001, 3), (9, 37, 33), (3, 1031)])
def test_batch_norm(shape):
    x, dy, gamma, beta = normal(shape, shape, shape[-1], shape[-1])
    x += 1000
    wide, axes = x.astype(float), tuple(range(x.ndim - 1))
    mean, variance = run("moments", x)
    assert_all_close((mean, variance), (wide.mean(axes), wide.var(axes)), 1e-6)
    inverse = 1 / np.sqrt(variance.astype(float) + 1e-3)
    unit = (wide - mean) * inverse
    assert_close(run("batch_norm", x, mean, variance, gamma, beta, 1e-3), unit * gamma + beta)
    assert_close(run("batch_norm", x, mean, variance, None, None, 1e-3), unit)
    sums = (dy * unit).sum(axes), dy.sum(axes, float)
    dx = (dy - dy.mean(axes, float) - unit * (dy * unit).mean(axes)) * inverse * gamma
    results = run("batch_norm_backward", x, mean, variance, gamma, beta, *PLAIN, dy, True, True)[:3]
    assert_all_close(results, (dx, *sums))
    results = run("batch_norm_backward", x, mean, variance, None, None, *PLAIN, dy, False, True)[:3]
    assert_all_close(results, (dy * inverse, *sums))


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("activation", ["linear", "relu", "silu"])
def test_batch_norm_with_an_addition_and_an_activation(activation, adds):
    x, addend, dy, gamma, beta = normal(*[(3, 7, 19)] * 3, 19, 19)
    statistics = x.mean((0, 1)), x.var((0, 1))
    operands = x, *statistics, 3 * gamma, beta, 1e-3, addend if adds else None, activation
    results = [run("batch_norm", *operands), *run("batch_norm_backward", *operands, dy, True, True)]
    expected = reference.batch_norm(*operands, dy)
    assert adds or results.pop() is None
    for actual, wanted in zip(results, expected, strict=False):
        assert_close(actual, wanted, 2e-5)


def test_statistics_of_an_empty_batch():
    (x,) = normal((0, 3))
    mean, variance = run("moments", x)
    assert np.isnan([mean, variance]).all()
    dx, *sums, _ = run("batch_norm_backward", x, mean, variance, None, None, *PLAIN, x, True, False)
    assert dx is None
    np.testing.assert_array_equal(sums, np.zeros((2, 3)))


@pytest.mark.parametrize("kind", ["int32", "int64", "float32"])
@pytest.mark.parametrize("shape", [(0, 3), (5, 1), (601, 3), (131, 10), (7, 200), (3, 2051)])
def test_softmax_cross_entropy(shape, kind):
    logits, weights = normal(shape, shape)
    logits = (logits * 3).round()
    labels = np.random.default_rng(0).integers(shape[1], size=shape[0])
    table = np.abs(weights) if kind == "float32" else labels[:, None] == np.arange(shape[1])
    logs = special.log_softmax(logits.astype(float), axis=1)
    slopes = np.exp(logs) * table.sum(axis=1, keepdims=True) - table
    results = run(
        "softmax_cross_entropy", logits, table if kind == "float32" else labels.astype(kind)
    )
    assert_all_close(results, (-(table * logs).sum(axis=1), slopes))


def test_softmax_cross_entropy_at_the_edges():
    logits = np.float32([[30, 0, -np.inf]] * 4 + [[0, np.nan, 1], [np.inf, 0, 0]])
    losses, slopes = run("softmax_cross_entropy", logits, np.array([0, -1, 3, 2**40, 0, 1]))
    np.testing.assert_allclose([losses[0], *slopes[0]], np.exp(-30) * np.r_[1, -1, 1, 0], rtol=1e-5)
    assert np.isnan(losses[1:]).all()
    assert np.isnan(slopes[1:]).all()


def test_sigmoid_cross_entropy():
    logits, targets = normal((37, 35), (37, 35))
    logits, targets = logits * 10, special.expit(targets)
    wide = logits.astype(float)
    expected = np.logaddexp(0, wide) - wide * targets, special.expit(wide) - targets
    assert_all_close(run("sigmoid_cross_entropy", logits, targets), expected)


# More weights than one launch takes, with empty and large ones among them.
SHAPES = [(), (0,), (37, 41), *[(n % 5,) for n in range(2 * program.SLOTS)], (701,)]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_all_finite(bad):
    arrays = normal(*SHAPES)
    arrays[2][0, 0] = np.finfo(np.float32).max
    verdict = on_card("all_finite", up(arrays))
    assert (verdict.dtype, verdict.tolist()) == (bool, [True] * len(arrays))
    for position in (0, 2, -1):
        spoilt = [array.copy() for array in arrays]
        spoilt[position].flat[-1] = bad
        verdict = on_card("all_finite", up(spoilt)).get()
        assert np.flatnonzero(~verdict).tolist() == [position % len(arrays)]


def flat(arrays):
    return np.concatenate([array.ravel() for array in arrays])


@pytest.mark.parametrize("amsgrad", [False, True])
def test_adam(amsgrad):
    host = [normal(*SHAPES, seed=seed) for seed in range(5)]
    host[3:] = [[np.asarray(array**2) for array in arrays] for arrays in host[3:]]
    w, g, m, v, peak = (flat(arrays).astype(float) for arrays in host)
    lists = up(host)
    arguments = (*lists[:4], lists[4] if amsgrad else None, 0.1, 0.8, 0.95, 0.01)
    on_card("adam_update", *arguments, halted=up(np.array(2**40)))
    on_card("adam_update", *arguments, halted=up(np.array(0)))
    m, v = 0.8 * m + 0.2 * g, 0.95 * v + 0.05 * g**2
    peak = np.maximum(peak, v) if amsgrad else peak
    w -= 0.1 * m / (np.sqrt(peak if amsgrad else v) + 0.01)
    assert_all_close(map(flat, down(lists)), (w, g, m, v, peak), 1e-6)


@pytest.mark.parametrize("halted", [0, 1])
def test_new_weights_can_go_elsewhere(halted):
    host = [normal(*SHAPES, seed=seed) for seed in range(3)]
    w, g, _ = map(flat, host)
    weights, grads, out = lists = up(host)
    on_card("sgd_update", weights, grads, None, 0.1, 0, False, halted=up(np.array(halted)), out=out)
    assert_all_close(map(flat, down(lists)), (w, g, w if halted else w - 0.1 * g), 1e-6)


@pytest.mark.parametrize(("momentum", "nesterov"), [(0, False), (0.9, False), (0.9, True)])
def test_sgd(momentum, nesterov):
    host = [normal(*SHAPES, seed=seed) for seed in range(3)]
    w, g, old = (flat(arrays).astype(float) for arrays in host)
    lists = up(host)
    arguments = (*lists[:2], lists[2] if momentum else None, 0.1, momentum, nesterov)
    on_card("sgd_update", *arguments, halted=up(np.array(1)))
    on_card("sgd_update", *arguments)
    velocity = momentum * old - 0.1 * g
    w += momentum * velocity - 0.1 * g if nesterov else velocity
    assert_all_close(map(flat, down(lists)), (w, g, velocity if momentum else old), 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_recurrent_layers(kind):
    for seed, sizes in enumerate([(3, 3, 2, 5), (1, 1, 1, 1), (23, 2, 3, 25), (4, 3, 3, 2)] * 2):
        check_recurrence(kind, seed, *sizes)


def test_attention():
    for seed in range(12):
        attention_cases.check_attention(run, seed, 12)
    attention_cases.check_attention_at_the_extremes(run)


def test_kernels_that_work_by_rows():
    for shape, centered in [((5,), True), ((0, 3), True), ((2, 40, 7), False), ((3, 300), True)]:
        attention_cases.check_layer_norm(run, shape, centered, len(shape) > 1)
    attention_cases.check_layer_norm(run, (3, 21), True, True, 1e30)
    for size in (1, 37, 300):
        attention_cases.check_softmax(run, size)
    for sizes in [(1, 5, 1), (4, 0, 3), (70, 90, 9)]:
        attention_cases.check_embedding(run, *sizes)
    assert np.isnan(run("gather_rows", *normal((4, 2)), np.array([-1, 4]))).all()


def test_the_tests_above_launch_every_kernel(request):
    here = {item.originalname for item in request.session.items if item.path == request.path}
    if not standin.installed() or here != {name for name in globals() if name.startswith("test_")}:
        pytest.skip("needs the whole file to run, on the stand-in")
    assert set(program.signatures()) == CHECKED
    assert program.source().count("__global__") == 1, "declare kernels with KERNEL"
