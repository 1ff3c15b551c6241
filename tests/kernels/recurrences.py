"""Seeded random recurrent layers, on the kernels against their definition in float64."""

import numpy as np

import dnn
from dnn import layers
from dnn.core import tree
from tests.kernels.helpers import assert_close, normal

KINDS = {
    "simple": (layers.SimpleRNN, {}),
    "lstm": (layers.LSTM, {}),
    "gru": (layers.GRU, {}),
    "gru_before": (layers.GRU, {"reset_after": False}),
}


def random_options(rng):
    flags = ("use_bias", "return_sequences", "go_backwards", "zero_output_for_mask")
    return {
        "activation": str(rng.choice(["tanh", "tanh", "tanh", "elu", "linear"])),
        "dropout": float(rng.choice([0, 0.3])),
        "recurrent_dropout": float(rng.choice([0, 0, 0.3])),
        **{name: bool(rng.random() < 0.6) for name in flags},
    }


def results_and_gradients(layer, x, states, mask, seed):
    sources = [dnn.Tensor(a.astype(layer.dtype), requires_grad=True) for a in (x, *states)]
    ys = tree.flatten(layer(sources[0], sources[1:] or None, mask, training=True))
    dys = [dy.astype(layer.dtype) for dy in normal(*(y.shape for y in ys), seed=seed)]
    return ys, dnn.grad(ys, sources + layer.weights, dys)


def check_recurrence(kind, seed, batch, steps, features, units, **fixed):
    rng, (cls, own) = np.random.default_rng(seed), KINDS[kind]
    options = random_options(rng) | own | {"return_state": True, "seed": seed} | fixed
    fused, exact = (cls(units, dtype=dtype, **options) for dtype in ("float32", "float64"))
    for layer in (fused, exact):
        layer.build((batch, steps, features))
        weights = normal(*(w.shape for w in layer.weights), seed=seed)
        layer.set_weights([w / np.sqrt(features + units) / 2 for w in weights])
    count = len(fused.state_size) * (rng.random() < 0.6)
    x, *states = normal((batch, steps, features), *[(batch, units)] * count, seed=seed + 1)
    mask = rng.random((batch, steps)) < rng.choice([0.2, 0.7]) if rng.random() < 0.6 else None
    if mask is not None:
        x[~mask] = np.nan
    actual, expected = (results_and_gradients(k, x, states, mask, seed) for k in (fused, exact))
    for a, b in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        assert np.isfinite(b.numpy()).all()
        assert_close(a.numpy(), b.numpy(), 2e-5)
    assert actual[0][-1].link.layer_node.name == "recurrent"
