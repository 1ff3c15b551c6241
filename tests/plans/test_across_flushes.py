"""Backward passes whose forward pass was jumped over, or has run in several pieces."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops

pytestmark = pytest.mark.cpu_only


class Softsign(layers.Layer):
    def forward_node(self, x):
        self.scale = 1 / (1 + abs(x))
        return x * self.scale

    def backward_node(self, dy):
        return dy * self.scale**2


@pytest.mark.parametrize("read", [False, True])
def test_the_gradient_of_dropout_uses_the_key_of_its_own_step(read):
    dropout, x = layers.Dropout(0.5), dnn.Variable(np.ones((4, 16), "float32"))
    for _ in range(3):  # So that the layer is skipped before any backward pass is traced.
        dropout(x * 1.0, training=True).numpy()
    for _ in range(6):
        y = dropout(x * 1.0, training=True)
        if read:
            y.numpy()
        assert_array_equal(dnn.grad(ops.sum(y), x)[0].numpy(), y.numpy())


def gradients_of_random_program(seed):
    """Return those of several steps, in which the numbers change and the structure does not."""
    dnn.utils.set_random_seed(seed)
    dense = [layers.Dense(6, activation) for activation in ("tanh", "relu", "sigmoid", None)]
    stack = [*dense, layers.Dropout(0.3), layers.LayerNormalization(), Softsign(), Softsign()]
    loss, found = dnn.losses.CategoricalCrossentropy(), []
    for step in range(6):
        r = random.Random(seed)
        x = dnn.Tensor(np.random.normal(size=(5, 6)).astype("float32"), requires_grad=True)
        values = [dense[0](x)]
        for _ in range(12):
            a, b = values[-1], r.choice(values)
            y = r.choice(
                [
                    lambda a, b, layer: layer(a, training=True),
                    lambda a, b, layer: layer(a, training=True) + b,
                    lambda a, b, _: a * b * np.random.uniform(0.5, 1),
                    lambda a, b, _: ops.reshape(ops.reshape(a, -1) ** 2, b.shape) / 4,
                    lambda a, b, _: a * np.random.uniform(size=6) + b.detach(),
                    lambda a, b, _: ops.take(a, np.random.permutation(6), axis=1),
                ]
            )(a, b, r.choice(stack))
            if r.random() < 0.25:
                y.numpy()
            values.append(y)
        probabilities = ops.softmax(values[-1])
        if r.random() < 0.5:
            probabilities.numpy()
        total = loss(np.eye(6)[np.random.randint(6, size=5)], probabilities)
        leaves = [x, *(weight for layer in stack for weight in layer.trainable_weights)]
        if r.random() < 0.5:
            total.item()
        if step and r.random() < 0.5:
            total.backward()
            grads = [leaf.grad for leaf in leaves]
        elif step:
            grads = dnn.grad(total, r.sample(leaves, 2))
        found += [np.zeros(0) if g is None else g.numpy() for g in grads] if step else []
    return found


@pytest.mark.parametrize("seed", range(30))
def test_gradients_are_those_of_single_ops(seed):
    with dnn.debug_nans():
        expected = gradients_of_random_program(seed)
    for actual, wanted in zip(gradients_of_random_program(seed), expected, strict=True):
        assert_allclose(actual, wanted, rtol=2e-3, atol=2e-5)


def test_a_step_with_a_node_pair_records_no_op_once_it_is_known(work):
    stack = [layers.Dense(8, "relu"), layers.Flatten(), Softsign(), layers.Dense(3)]
    model = dnn.Sequential([dnn.Input((2, 4)), *stack])
    model.compile("adam", "mse")
    x, y = np.ones((20, 2, 4), "float32"), np.ones((20, 3), "float32")
    model.fit(x, y, batch_size=4, epochs=2, verbose=0)
    counts = []
    hook = dnn.callbacks.LambdaCallback(on_train_batch_end=lambda *_: counts.append(work["ops"]))
    model.fit(x, y, batch_size=4, verbose=0, callbacks=[hook])
    assert counts[1] == counts[-1]


def test_a_skipped_pass_frees_the_graph_and_notices_a_changed_weight():
    weight = dnn.Variable(np.ones(3, "float32"))

    def forward():
        hidden = ops.tanh(weight * weight)
        hidden.numpy()
        return hidden, ops.sum(hidden * 2)

    for _ in range(4):
        hidden, total = forward()
        total.backward()
        with pytest.raises(dnn.DNNError, match="has freed the graph"):
            ops.sum(hidden).backward()
    _, total = forward()
    weight.assign(np.zeros(3))
    with pytest.raises(dnn.DNNError, match="has changed since"):
        total.backward()


@pytest.mark.parametrize("activation", [ops.softmax, ops.sigmoid])
def test_a_loss_goes_by_the_logits_after_the_probabilities_have_been_read(activation):
    logits, target = dnn.Variable([[40.0, -40.0]]), np.array([[0, 1]], "float32")
    loss = ops.categorical_crossentropy if activation is ops.softmax else ops.binary_crossentropy
    for _ in range(4):
        probabilities = activation(logits * 1.0)
        expected = probabilities.numpy() - target
        assert_allclose(dnn.grad(loss(target, probabilities), logits)[0].numpy(), expected)


def test_a_skipped_pass_notices_new_data_in_a_constant_that_the_tape_computed():
    weight = dnn.Variable(np.ones(3, "float32"))

    def forward():
        scale = (weight * 2).detach() * 3
        total = ops.sum(weight * scale)
        total.item()
        return scale, total

    for _ in range(4):
        scale, total = forward()
        dnn.grad(total, weight)
    scale, total = forward()
    scale.data = np.zeros(3, "float32")
    with pytest.raises(dnn.DNNError, match="has been assigned since"):
        dnn.grad(total, weight)
