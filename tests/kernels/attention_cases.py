"""Random problems for attention and for the kernels that work by rows, with float64 answers.

Each check takes `run(name, *arguments)`, so that the CPU's kernels and a GPU's share it.
"""

import numpy as np
from scipy import special

from dnn.core.seeds import random_bits
from tests.kernels.helpers import assert_close, normal


def attention_problem(seed, longest):
    rng = np.random.default_rng(seed)
    batch, groups, sharers = map(int, rng.integers(1, 3, 3))
    targets, sources = map(int, rng.integers(1, longest, 2))
    depth, value_depth = map(int, rng.choice([1, 3, 8, 17, 32, 70], 2))
    scores = batch, groups * sharers, targets, sources
    shapes = [np.where(rng.random(4) < 0.5, scores, 1) for _ in range(rng.integers(3))]
    masks = [np.asarray(rng.random(shape) < 0.8, order=rng.choice(["C", "F"])) for shape in shapes]
    reach = [(None, None), (None, 0), (5, 0), (40, 40)][rng.integers(4)]
    draw = (0.3, seed, 2**32 - int(rng.integers(99))) if rng.random() < 0.4 else None
    q, k, v = normal(
        (batch, targets, scores[1], depth),
        (batch, sources, groups, depth),
        (batch, sources, groups, value_depth),
        seed=seed,
    )
    return q, k, v, 2 * depth**-0.5, masks, reach, draw


def attention_answers(q, k, v, scale, masks, reach, draw, dy):
    """The output and the three gradients."""
    sharers = q.shape[2] // k.shape[2]
    k, v = (np.repeat(x.astype(float), sharers, 2) for x in (k, v))
    logits = np.einsum("bthd,bshd->bhts", q, k) * scale
    lag = np.subtract.outer(*map(np.arange, logits.shape[2:]))
    behind, ahead = (np.inf if distance is None else distance for distance in reach)
    seen = np.broadcast_to((lag <= behind) & (-lag <= ahead), logits.shape)
    for mask in masks:
        seen = seen & mask
    weights, kept = special.softmax(np.where(seen, logits, -1e300), -1) * seen, 1
    if draw:
        bits = random_bits(np, *draw[1:], logits.size).reshape(logits.shape)
        kept = (bits >= int(draw[0] * 2**32)) / (1 - draw[0])
    slopes = np.einsum("bthd,bshd->bhts", dy, v) * kept
    slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True)) * scale
    y, dq = (np.einsum("bhts,bshd->bthd", *pair) for pair in ((weights * kept, v), (slopes, k)))
    shared = (np.einsum("bhts,bthd->bshd", *pair) for pair in ((slopes, q), (weights * kept, dy)))
    return y, dq, *(x.reshape(*x.shape[:2], -1, sharers, x.shape[3]).sum(3) for x in shared)


def check_attention(run, seed, longest):
    problem = attention_problem(seed, longest)
    y, statistics = run("attention", *problem)
    (dy,) = normal(y.shape, seed=99)
    found = y, *run("attention_backward", *problem, y, statistics, dy)
    for actual, expected in zip(found, attention_answers(*problem, dy), strict=True):
        # With one source in sight, dq and dk are zero but for rounding.
        np.testing.assert_allclose(actual, expected, atol=2e-5 * max(1, abs(expected).max()))


def check_attention_at_the_extremes(run):
    q, k, v = normal((1, 3, 1, 2), (1, 70, 1, 2), (1, 70, 1, 2))
    plain = [], (None, None), None
    peaks = np.einsum("bthd,bshd->ts", q, k).argmax(1)
    assert_close(run("attention", q, k, v, 1e20, *plain)[0], v[:, peaks])
    assert not run("attention", q, k[:, :0], v[:, :0], 1.0, *plain)[0].any()
    q[0, 1] = np.nan
    spoilt = np.isnan(run("attention", q, k, v, 1.0, *plain)[0]).all((0, 2, 3))
    assert spoilt.tolist() == [False, True, False]
    k[0, 69] = np.nan
    assert np.isnan(run("attention", q, k, v, 1.0, *plain)[0]).all()
    assert np.isfinite(run("attention", q[:, :1], k, v, 1.0, [], (None, 68), None)[0]).all()
    endless = np.full_like(k, -np.inf)
    assert np.isnan(run("attention", abs(q[:, :1]), endless, v, 1.0, *plain)[0]).all()


def check_layer_norm(run, shape, centered, weighted, size=1.0):
    x, dy, gamma, beta = normal(shape, shape, shape[-1], shape[-1])
    x = (x + 3) * np.float32(size)
    weights = (gamma, beta) if weighted else (None, None)
    gamma, beta = (gamma, beta) if weighted else (1, 0)
    deviation = x - centered * x.mean(-1, float, keepdims=True)
    inverse = ((deviation**2).mean(-1, keepdims=True) + 0.01) ** -0.5
    unit, slope, lead = deviation * inverse, dy.astype(float) * gamma, tuple(range(x.ndim - 1))
    assert_close(run("layer_norm", *weights, 0.01, centered, x), unit * gamma + beta)
    dx = slope - centered * slope.mean(-1, keepdims=True)
    dx = (dx - unit * (slope * unit).mean(-1, keepdims=True)) * inverse
    expected = dx, (dy * unit).sum(lead), dy.sum(lead, float)
    arguments = weights[0], 0.01, centered, x, dy
    for actual, wanted in zip(run("layer_norm_backward", *arguments, True), expected, strict=True):
        assert_close(actual, wanted, 3e-5)
    nothing, dgamma, _ = run("layer_norm_backward", *arguments, False)
    assert nothing is None
    assert_close(dgamma, expected[1], 3e-5)


def check_softmax(run, size):
    (x,) = normal((6, size))
    x[1] = x[1] * 30 - 1e4
    x[2, 1:], x[3, -1], x[4, 0], x[5] = -np.inf, np.nan, np.inf, -np.inf
    y = run("softmax", x)
    np.testing.assert_allclose(y[:3], special.softmax(x[:3].astype(float), -1), 2e-6, 1e-37)
    assert np.isnan(y[3:]).all()


def check_embedding(run, count, given, size, dtype="int64"):
    table, dy = normal((count, size), (given, size))
    indices = np.random.default_rng(0).integers(count, size=given)
    np.testing.assert_array_equal(run("gather_rows", table, indices.astype(dtype)), table[indices])
    expected = np.zeros_like(table)
    np.add.at(expected, indices, dy)
    np.testing.assert_array_equal(run("scatter_rows", dy, indices.astype(dtype), count), expected)
