"""Running one case in dnn and in Keras 3, from the same weights."""

import functools

import jax
import keras
import numpy as np

import dnn
from dnn import layers
from dnn.core import tree
from dnn.runtime import kernels

PATHS = ["portable", *kernels.instruction_sets()[-1:]]
close = functools.partial(np.testing.assert_allclose, rtol=2e-4, atol=2e-5, strict=True)


def cotangent(shape, position=0):
    return np.random.default_rng(2 + position).uniform(-1, 1, shape).astype("float32")


def is_float(x):
    return np.dtype(x.dtype).kind == "f"


def from_keras(case, weights, xs, training, options):
    """Return the outputs, the total penalty, the state after the call, and all gradients."""
    layer = case.make(keras.layers)
    case.call(layer, [keras.Input(batch_shape=x.shape, dtype=x.dtype) for x in xs])
    layer.set_weights(weights)

    def objective(floats, trained):
        remaining = iter(floats)
        inputs = [next(remaining) if is_float(x) else jax.numpy.asarray(x) for x in xs]
        mapping = zip(layer.trainable_weights, trained, strict=True)
        with keras.StatelessScope(list(mapping), collect_losses=True):
            ys = tree.flatten(case.call(layer, inputs, training=training, **options))
            penalty = sum(layer.losses, 0.0)
            state = [w.value for w in layer.non_trainable_weights]
        terms = [(y * cotangent(y.shape, i)).sum() for i, y in enumerate(ys) if is_float(y)]
        return sum(terms) + penalty, (ys, penalty, state)

    floats, trained = [*filter(is_float, xs)], [w.value for w in layer.trainable_weights]
    (dxs, dws), (ys, penalty, state) = jax.jit(jax.grad(objective, (0, 1), True))(floats, trained)
    return [*ys, penalty, *state, *dxs, *dws]


def from_dnn(case, weights, xs, training, options):
    layer = case.make(layers)
    case.call(layer, [dnn.Input(batch_shape=x.shape, dtype=x.dtype) for x in xs])
    layer.set_weights(weights)
    xs = [dnn.Tensor(x, requires_grad=is_float(x)) for x in xs]
    ys = tree.flatten(case.call(layer, xs, training=training, **options))
    penalty = sum(layer.losses, dnn.Tensor(0.0))
    terms = [dnn.ops.sum(y * cotangent(y.shape, i)) for i, y in enumerate(ys) if is_float(y)]
    sources = [*filter(is_float, xs), *layer.trainable_weights]
    found = dnn.grad(sum(terms, penalty), sources) if sources else []
    pairs = zip(sources, found, strict=True)
    gradients = [dnn.ops.zeros_like(x) if dx is None else dx for x, dx in pairs]
    return [*ys, penalty, *layer.non_trainable_weights, *gradients]


def compare(case, xs, training, **options):
    layer = case.make(layers)
    case.call(layer, xs)
    rng = np.random.default_rng(1)
    weights = [(w + rng.uniform(0, 0.3, w.shape)).astype(w.dtype) for w in layer.get_weights()]
    expected = from_keras(case, weights, xs, training, options)
    for path in PATHS:
        with kernels.use(path):
            actual = from_dnn(case, weights, xs, training, options)
        for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            close(ours.numpy(), np.asarray(theirs), err_msg=f"result {position} on {path}")
