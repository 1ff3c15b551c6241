"""The kernels of the transformer's layers, against their definitions."""

import tracemalloc

import numpy as np
import pytest

import dnn
from dnn import layers, ops
from dnn.core.errors import DNNIndexError, DNNValueError
from dnn.graph.context import overriding
from dnn.runtime import kernels

pytestmark = pytest.mark.skipif(not kernels.instruction_sets(), reason="no extension")

RNG = np.random.default_rng(0)
TOKENS, LABELS = RNG.integers(1, 9, (3, 7), "int32"), np.array([0, 2, 1])
PADDED = TOKENS * (np.arange(7) < np.array([[7], [3], [0]]))


def heads(**options):
    return layers.MultiHeadAttention(2, 3, **options)


def frozen_keys(x):
    y = (layer := heads())(x, x)
    layer.key_dense.trainable = False
    return y


def twice(x):
    layer = heads(dropout=0.3)
    return layer(layer(x, x), x)


VARIANTS = {
    "self": lambda x: heads()(x, x),
    "causal": lambda x: heads(dropout=0.3)(x, x, use_causal_mask=True),
    "cross": lambda x: heads(value_dim=2, use_bias=False)(x, layers.MaxPooling1D()(x)),
    "own key": lambda x: heads()(x, value=x, key=layers.Dense(4)(x)),
    "grouped": lambda x: layers.GroupQueryAttention(3, 4, 2, sliding_window=3)(x, x),
    "frozen keys": frozen_keys,
    "twice": twice,
    "einsum": lambda x: layers.EinsumDense("abcd,cde->abe", (None, 5), "gelu", "e")(
        heads(output_shape=(2, 3))(x, x)
    ),
    "gate": lambda x: heads(use_gate=True)(x, x),
    "penalty": lambda x: heads(activity_regularizer="l2")(x, x),
    "explicit": lambda x: heads()(x, x, attention_mask=np.tri(7, dtype=bool)[None, ::-1]),
    "one head": lambda x: layers.Attention(True, dropout=0.3)([x, x], use_causal_mask=True),
}


def encoder(attend, mask_zero=False):
    dnn.utils.set_random_seed(0)
    tokens = layers.Input((7,), dtype="int32")
    x = layers.Embedding(9, 5, "he_normal", mask_zero=mask_zero)(tokens)
    x = layers.LayerNormalization()(layers.Add()([x, attend(x)]))
    x = layers.Add()([layers.Dense(5)(layers.Dense(6, "gelu")(x)), x])
    x = layers.GlobalAveragePooling1D()(layers.RMSNormalization()(x))
    model = dnn.Model(tokens, layers.Dense(3, "softmax")(x))
    model.compile(dnn.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    return model


def assert_like_the_definition(experiment):
    found = experiment()
    with kernels.use("portable"):
        expected = experiment()
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def trained(model, tokens=TOKENS):
    before = model.predict(tokens, verbose=0)
    model.fit(tokens, LABELS, epochs=2, verbose=0)
    return before, model.predict(tokens, verbose=0), *model.get_weights()


@pytest.mark.parametrize("name", VARIANTS)
def test_training_and_prediction(name):
    assert_like_the_definition(lambda: trained(encoder(VARIANTS[name])))


@pytest.mark.parametrize("name", ["causal", "grouped", "explicit", "one head"])
def test_padding(name):
    assert_like_the_definition(lambda: trained(encoder(VARIANTS[name], True), PADDED))


def test_second_derivatives_see_the_same_dropout():
    def experiment():
        model = encoder(VARIANTS["causal"])
        with overriding(first_row=5):
            y = model(TOKENS, training=True)
        slopes = dnn.grad(ops.sum(y * y), model.trainable_weights, create_graph=True)
        penalty = sum(ops.sum(slope * slope) for slope in slopes)
        return [each.numpy() for each in dnn.grad(penalty, model.trainable_weights)]

    assert_like_the_definition(experiment)


class Doubled(layers.EinsumDense):
    def call(self, inputs, training=None):
        return 2 * super().call(inputs)


def replace_a_projection(layer):
    layer.value_dense = Doubled(layer.value_dense.equation, (2, 3))
    layer.value_dense.build((None, 7, 5))


def patch_a_projection(layer):
    call = layer.query_dense.call
    layer.query_dense.call = lambda inputs: 5 * call(inputs)


def activate_a_projection(layer):
    layer.key_dense.activation = dnn.activations.sigmoid


@pytest.mark.parametrize("edit", [replace_a_projection, patch_a_projection, activate_a_projection])
def test_an_edited_projection_is_not_bypassed(edit):
    def experiment():
        dnn.utils.set_random_seed(0)
        layer = heads()
        model = encoder(lambda x: layer(x, x))
        model.predict(TOKENS, verbose=0)
        edit(layer)
        return [model.predict(TOKENS, verbose=0)]

    assert_like_the_definition(experiment)


@pytest.mark.parametrize(("index", "error"), [(9, DNNIndexError), (0.5, DNNValueError)])
def test_a_plan_explains_a_bad_index(index, error):
    model = dnn.Sequential([layers.Input((1,)), layers.Embedding(9, 2), layers.Flatten()])
    with pytest.raises(error, match="whole numbers from 0 to 8"):
        model.predict(np.array([[index]]), verbose=0)


@pytest.mark.cpu_only
def test_a_long_sequence_needs_no_square_array():
    x, layer = dnn.Tensor(RNG.random((1, 2000, 2), "float32"), requires_grad=True), heads()
    layer(x[:, :2], x[:, :2])
    tracemalloc.start()
    dnn.grad(ops.sum(layer(x, x, value_mask=np.ones((1, 2000), bool), use_causal_mask=True)), x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000**2 / 4


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 1, 1, 5), (2, 4, 3, 5), (2, 1, 3, 1)])
def test_the_op_takes_a_mask_to_the_kernel(shape, causal, monkeypatch):
    rng, calls, kernel = np.random.default_rng(1), [], kernels.attention
    arrays = [rng.standard_normal((2, *rest), "float32") for rest in [(3, 4, 2), *[(5, 2, 2)] * 2]]
    mask = rng.random(shape) < 0.4
    monkeypatch.setattr(kernels, "attention", lambda *args: calls.append(1) or kernel(*args))

    def experiment():
        xs = [dnn.Tensor(array, requires_grad=True) for array in arrays]
        y = ops.dot_product_attention(*xs, mask=mask, scale=0.3, is_causal=causal)
        return [each.numpy() for each in (y, *dnn.grad(ops.sum(y * y), xs))]

    assert_like_the_definition(experiment)
    assert bool(calls) == kernels.fits(dnn.Tensor(arrays[0]).data)


def test_debugging_finds_no_fault_where_a_target_sees_nothing():
    model = encoder(VARIANTS["causal"], mask_zero=True)
    with dnn.debug_nans():
        model.train_on_batch(PADDED, LABELS)


@pytest.mark.parametrize("normalize", [ops.layer_normalization, ops.rms_normalization])
@pytest.mark.parametrize(
    ("axis", "shape"),
    [(-1, (4,)), (-1, (1, 1, 4)), (-1, ()), (-1, (2, 1, 4)), ((1, 2), (3, 4)), (1, (1, 3, 1))],
)
def test_normalization_with_any_scale(normalize, axis, shape):
    arrays = RNG.random((2, 3, 4), "float32"), RNG.random(shape, "float32")

    def experiment():
        xs = [dnn.Tensor(array, requires_grad=True) for array in arrays]
        y = normalize(*xs, axis=axis, epsilon=0.1)
        return [each.numpy() for each in (y, *dnn.grad(ops.sum(y**3), xs))]

    assert_like_the_definition(experiment)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize("shape", [(4,), (4, 3), (4, 2, 3)])
def test_rows_are_taken_from_either_end(shape, dtype):
    table, indices = RNG.random(shape, "float32"), np.array([[0, -1], [3, -4], [1, 1]], dtype)
    x = dnn.Tensor(table, requires_grad=True)
    y = ops.take(x, indices, axis=0)
    (slope,) = dnn.grad(ops.sum(y * y), x)
    expected = np.zeros_like(table)
    np.add.at(expected, indices, 2 * table[indices])
    np.testing.assert_array_equal(y.numpy(), table[indices])
    np.testing.assert_allclose(slope.numpy(), expected, rtol=1e-6)
