"""Second derivatives through whole networks, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops

pytestmark = pytest.mark.usefixtures("both_paths")

IMAGES = np.random.default_rng(0).normal(size=(6, 7, 7, 3)).astype(np.float32)


def critic(*middle):
    model = dnn.Sequential([dnn.Input(IMAGES.shape[1:])])
    model << layers.Conv2D(5, 3, strides=2, padding="same", activation="tanh")
    for layer in (*middle, layers.Flatten(), layers.Dense(8, "relu"), layers.Dense(1)):
        model.add(layer)
    for weight in model.trainable_weights:
        weight.assign_add(np.random.normal(0, 0.1, weight.shape))
    return model


def jax_critic(weights, x, middle=lambda h: h):
    kernel, bias, *_, w1, b1, w2, b2 = weights
    layout = ("NHWC", "HWIO", "NHWC")
    h = jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=layout)
    h = middle(jnp.tanh(h + bias)).reshape(len(x), -1)
    return jax.nn.relu(h @ w1 + b1) @ w2 + b2


def penalty(xp, slopes):
    return xp.mean((xp.sqrt(xp.sum(slopes**2, axis=(1, 2, 3))) - 1) ** 2)


def jax_penalty_gradients(weights, forward):
    def loss(weights):
        return penalty(jnp, jax.grad(lambda x: forward(weights, x).sum())(IMAGES))

    return jax.jit(jax.grad(loss))(weights)


def assert_same_gradients(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_allclose(0 if ours is None else ours, theirs, rtol=1e-4, atol=1e-5)


def values(weights):
    return [weight.numpy() for weight in weights]


def test_gradient_penalty():
    model, x = critic(), dnn.Tensor(IMAGES, requires_grad=True)
    (slopes,) = dnn.grad(model(x), x, create_graph=True)
    actual = dnn.grad(penalty(ops, slopes), model.weights)
    assert_same_gradients(actual, jax_penalty_gradients(values(model.weights), jax_critic))


def test_hessian_vector_product():
    model = critic(layers.AveragePooling2D(1))
    vector = [np.random.normal(size=w.shape).astype(np.float32) for w in model.weights]
    slopes = dnn.grad(ops.mean(model(IMAGES) ** 2), model.weights, create_graph=True)
    slope = jax.grad(lambda weights: jnp.mean(jax_critic(weights, IMAGES) ** 2))
    _, expected = jax.jvp(jax.jit(slope), [values(model.weights)], [vector])
    assert_same_gradients(dnn.grad(slopes, model.weights, vector), expected)


def test_the_penalty_uses_the_forward_mask_and_statistics_move_once():
    norm, dropout = layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5)
    model, x = critic(norm, dropout), dnn.Tensor(IMAGES, requires_grad=True)
    taps = [model.layers[0].output, dropout.output, model.output]
    features, dropped, scores = dnn.Model(model.inputs, taps)(x, training=True)
    dropout(features, training=True)  # A later draw must not replace the first.
    (slopes,) = dnn.grad(scores, x, create_graph=True)
    actual = dnn.grad(penalty(ops, slopes), model.trainable_weights)

    def forward(weights, x):
        def middle(h):
            normal = (h - h.mean((0, 1, 2))) / jnp.sqrt(h.var((0, 1, 2)) + 1e-3)
            return (normal * weights[2] + weights[3]) * (dropped.numpy() != 0) * 2

        return jax_critic(weights, x, middle)

    assert_same_gradients(actual, jax_penalty_gradients(values(model.trainable_weights), forward))
    assert_allclose(norm.moving_mean, features.numpy().mean((0, 1, 2)) / 2, atol=1e-6)
    assert_allclose(norm.moving_variance, features.numpy().var((0, 1, 2)) / 2 + 0.5, rtol=1e-5)
    assert dropout.seed_generator.counter == 2


def test_a_penalty_inside_the_built_in_step_equals_one_in_a_bare_loop():
    class Penalised(dnn.Model):
        def __init__(self):
            super().__init__()
            dnn.utils.set_random_seed(1)
            self.critic = critic(layers.BatchNormalization(), layers.Dropout(0.5))

        def call(self, x):
            with dnn.enable_grad():
                x = dnn.Tensor(x, requires_grad=True)
                scores = self.critic(x)
                self.add_loss(penalty(ops, dnn.grad(scores, x, create_graph=True)[0]))
            return scores

    fitted, looped = Penalised(), Penalised()
    fitted.compile(dnn.optimizers.SGD(0.1), "mse")
    fitted.train_on_batch(IMAGES, np.zeros(6))
    loss = ops.mean(looped(IMAGES, training=True) ** 2) + looped.losses[0]
    weights = looped.trainable_weights
    dnn.optimizers.SGD(0.1).apply(dnn.grad(loss, weights), weights)
    assert_same_gradients(fitted.weights, looped.get_weights())
    assert_array_equal(fitted.critic.layers[2].seed_generator.counter, 1)
