"""What the table of cases cannot say of the core, noise, merge and normalisation layers."""

import numpy as np
import pytest
from scipy import special

import dnn
from dnn import layers, ops
from dnn.layers.base.masks import KERAS_3_16
from tests.layers.case import case, inner

X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype("float32")
MASK = np.array([[1, 1, 0], [1, 0, 0]], bool)


def close(actual, expected, atol=1e-5):
    np.testing.assert_allclose(ops.convert_to_numpy(actual), expected, atol=atol)


def under(mask, x):
    x = dnn.Tensor(x)
    x.mask = None if mask is None else dnn.Tensor(mask)
    return x


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (layers.Sigmoid, special.expit(X)),
        (layers.Tanh, np.tanh(X)),
        (layers.Softsign, X / (1 + abs(X))),
        (layers.Softplus, np.log1p(np.exp(X))),
        (layers.Swish, X * special.expit(X)),
        (layers.Mish, X * np.tanh(np.log1p(np.exp(X)))),
        (layers.Lasso, 0.01 * abs(X).sum()),
        (layers.Ridge, 0.005 * (X**2).sum()),
        (lambda: layers.LeakyReLU(alpha=0.1), np.maximum(X, 0.1 * X)),
        (lambda: layers.RMSNormalization(1, 0.1), X / np.sqrt((X**2).mean(1, keepdims=True) + 0.1)),
    ],
)
def test_formulas(layer, expected):
    close(layer()(X), expected)


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "average", "maximum", "minimum", "concatenate", "dot"]
)
def test_merge_functions(name):
    a, b = X[0], X[1]
    others = {
        "average": (a + b) / 2,
        "concatenate": np.hstack([a, b]),
        "dot": (a * b).sum(1)[:, None],
    }
    close(
        getattr(layers, name)([a, b]), others[name] if name in others else getattr(np, name)(a, b)
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["Multiply", "Maximum", "Minimum", "Subtract", "Average"])
@pytest.mark.parametrize(
    "masks", [(MASK, MASK[::-1], ~MASK[0] & MASK[::-1]), (MASK, None, MASK[::-1])]
)
def test_merges_under_the_rules_of_keras_treat_masks_as_it_does(name, masks):
    import keras
    from keras.src.backend.common import masking

    pairs = [(np.roll(X, i), mask) for i, mask in enumerate(masks)][
        : 2 if name == "Subtract" else 3
    ]
    theirs = [keras.ops.array(x) for x, _ in pairs]
    for x, (_, mask) in zip(theirs, pairs, strict=True):
        masking.set_keras_mask(x, mask)
    layer = getattr(layers, name)()
    layer._mask_rules = KERAS_3_16
    y = layer([under(mask, x) for x, mask in pairs])
    expected = getattr(keras.layers, name)()(theirs)
    close(y, expected)
    np.testing.assert_array_equal(y.mask, masking.get_keras_mask(expected))


def test_the_mask_of_a_merged_input_of_lower_rank_follows_its_samples():
    y = layers.add([under(MASK, X), under(np.array([False, True]), X[:, 0])])
    assert y.mask.numpy().tolist() == [[True, True, False], [True, True, True]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.LayerNormalization((1, 2)),
        lambda: layers.GroupNormalization(2),
        lambda: layers.RMSNormalization(1),
        lambda: layers.UnitNormalization(1),
        lambda: layers.Softmax(1),
        layers.Softmax,
    ],
)
def test_padding_is_left_out_of_sums_over_steps(make):
    y = make()(under(MASK, np.where(MASK[..., None], X, np.float32("nan"))))
    assert y.mask.numpy().tolist() == MASK.tolist()
    for i, length in enumerate([2, 1]):
        close(y[i, :length], make()(X[i : i + 1, :length]).numpy()[0], 1e-4)


def test_softmax_under_a_given_mask():
    mask = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 0, 1, 0]], "float32")
    close(layers.Softmax()(X, mask=mask), mask * special.softmax(np.where(mask, X, -1e9), -1))


def test_softmax_hands_its_logits_to_the_loss_under_a_mask_of_steps():
    y = layers.Softmax()(under(MASK, np.tile(np.float32([0, 100]), (2, 3, 1))))
    close(dnn.losses.sparse_categorical_crossentropy(np.zeros((2, 3)), y), 100 * MASK)


@pytest.mark.parametrize(("value", "padding"), [(0, 0), (np.nan, np.nan), ([1, 2, 3, 4],) * 2])
def test_masking(value, padding):
    y = layers.Masking(value)(np.where(MASK[..., None], X, padding))
    assert y.mask.numpy().tolist() == MASK.tolist()
    close(y, X * MASK[..., None])


def test_embedding_takes_first_weights_and_whole_floats():
    layer = layers.Embedding(3, 4, mask_zero=True, weights=[X[0]], input_length=2)
    y = layer(np.array([[2.0, 0.0]]))
    close(y, X[0][None, [2, 0]])
    assert y.mask.numpy().tolist() == [[True, False]]
    assert dnn.Sequential([layer]).output_shape == (None, 2, 4)


@pytest.mark.parametrize(("index", "message"), [(3, "index 3"), (-1, "index -1"), (0.5, "0.5")])
def test_a_bad_index_stops_fit_before_any_weight_changes(index, message):
    model = dnn.Sequential([dnn.Input((2,)), layers.Embedding(3, 1), layers.Flatten()])
    model.compile("sgd", "mse")
    weights = model.get_weights()
    with pytest.raises(dnn.DNNError, match=f"Embedding.*0 to 2.*{message}"):
        model.fit(np.array([[1, index]]), np.ones((1, 2)), verbose=0)
    np.testing.assert_equal(model.get_weights(), weights)


@pytest.mark.parametrize(
    ("make", "mean", "variance"),
    [
        (lambda: layers.GaussianNoise(2.0, seed=0), 0, 5),
        (lambda: layers.GaussianDropout(0.2, seed=0), 0, 1.25),
        (lambda: layers.AlphaDropout(0.4, seed=0), 0, 1),
    ],
)
def test_the_moments_of_noise(make, mean, variance):
    x = np.random.default_rng(1).standard_normal((200, 200))
    y = make()(x, training=True).numpy()
    np.testing.assert_allclose([y.mean(), y.var()], [mean, variance], rtol=0.03, atol=0.03)
    assert 0.3 < np.corrcoef(x.ravel(), y.ravel())[0, 1] < 0.95


@pytest.mark.parametrize(
    ("make", "shared"),
    [
        (lambda: layers.SpatialDropout1D(0.5, 0), (1,)),
        (lambda: layers.SpatialDropout2D(0.5, "channels_first", 0), (2, 3)),
        (lambda: layers.SpatialDropout3D(0.5, seed=0), (1, 2, 3)),
    ],
)
def test_spatial_dropout_drops_whole_channels_of_each_sample(make, shared):
    channels = make()(np.ones((5,) * (len(shared) + 2)), training=True).numpy().mean(shared)
    assert set(channels.flat) == {0, 2}
    assert channels.std(0).any()
    assert channels.std(1).any()


def test_lambda_is_given_what_it_declares():
    def function(x, shift, mask=None, training=None):
        return ops.sum(x * mask[..., None], 1) + shift * training

    y = layers.Lambda(function, arguments={"shift": 2})(under(MASK, X), training=True)
    close(y, (X * MASK[..., None]).sum(1) + 2)
    assert y.mask is None


def test_lambda_keeps_a_mask_unless_told_otherwise():
    kept = layers.Lambda(ops.negative, mask=lambda inputs, mask: mask)(under(MASK, X))
    assert kept.mask.numpy().tolist() == MASK.tolist()
    assert layers.Lambda(ops.negative)(under(MASK, X)).mask.numpy().tolist() == MASK.tolist()
    assert layers.Lambda(ops.negative, mask=lambda *_: None)(under(MASK, X)).mask is None


@pytest.mark.parametrize(
    ("declared", "shape", "dtype"),
    [
        (None, (2, 3), "int32"),
        ((None,), (2, None), "float32"),
        (lambda s: s[1:], (3, 4), "float32"),
    ],
)
def test_lambda_shapes(declared, shape, dtype):
    y = layers.Lambda(lambda x: ops.argmax(x, -1), declared)(dnn.Input(batch_shape=X.shape))
    assert (y.shape, y.dtype) == (shape, dtype)


@pytest.mark.parametrize(
    ("make", "x"),
    [(lambda: layers.Conv2D(3, 2), X[..., None]), (lambda: layers.Embedding(5, 3), MASK * 1)],
)
def test_spectral_normalization_converges_and_survives_several_calls(make, x, both_paths):
    dnn.utils.set_random_seed(0)
    layer = layers.SpectralNormalization(make(), power_iterations=20)
    ys = [layer(x, training=True) for _ in range(3)]
    close(np.linalg.norm(layer.kernel.numpy().reshape(-1, 3), 2), 1, 1e-4)
    close(layer(x), ys[-1].numpy())
    (gradient,) = dnn.grad(sum(ys), [layer.kernel])
    # The scale of the weight does not matter, so the gradient is orthogonal to it.
    assert abs(gradient.numpy()).max() > 0.1
    close(ops.sum(gradient * layer.kernel), 0, 0.01)


@pytest.mark.parametrize("options", [{"kernel_initializer": "zeros"}, {"trainable": False}])
def test_spectral_normalization_leaves_zeros_and_frozen_weights(options):
    layer = layers.SpectralNormalization(layers.Dense(2, **options))
    layer(X)
    weights = layer.get_weights()
    layer(X, training=True)
    np.testing.assert_equal(layer.get_weights(), weights)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "row",
    [
        case("SpectralNormalization", (2, 3), None, layer=inner("Dense", units=1)),
        case("RMSNormalization", (2, 3), None, epsilon=0.1),
        case("BatchNormalization", (5, 3), None, renorm=True, momentum=0.7, scale=False),
    ],
    ids=str,
)
def test_training_as_in_keras(row):
    from tests.layers.parity import compare

    compare(row, row.data(), training=True)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: layers.EinsumDense("ab,bc", 2), "`equation` must be like"),
        (lambda: layers.EinsumDense("ab,bc->ad", 2), "`equation` must be like"),
        (lambda: layers.EinsumDense("abc,cd->abd", 2), "`output_shape` must be the sizes of 'bd'"),
        (lambda: layers.EinsumDense("ab,bc->ac", [None]), "`output_shape`"),
        (lambda: layers.EinsumDense("ab,bc->ac", 2, bias_axes="b"), "letters among 'c'"),
        (lambda: layers.EinsumDense("abc,cd->abd", (5, 2))(X), "size 5 on axis 1"),
        (lambda: layers.Embedding(2, 2, lora_rank=1), "not support `lora_rank`"),
        (lambda: layers.Embedding(2050, 1)(np.ones(1, "float16")), "cannot hold every index"),
        (lambda: layers.Lambda(3), "`function` must be a function"),
        (lambda: layers.Lambda(abs, 3), "`output_shape` must be a tuple"),
        (lambda: layers.LeakyReLU(0.1, alpha=0.2), "`alpha` must be left out"),
        (lambda: layers.PReLU()(dnn.Input((None, 2))), "known.*axis 1"),
        (lambda: layers.Softmax()(X, mask=MASK), "`mask` to broadcast"),
        (lambda: layers.GaussianDropout(1), "below 1"),
        (lambda: layers.subtract([X, X, X]), "2 tensors, but got 3"),
        (lambda: layers.dot([X, X], 0), "batch axis"),
        (lambda: layers.dot([X, X], (1, 2)), "equal sizes on axes"),
        (lambda: layers.GroupNormalization()(X), "multiple of groups=32"),
        (lambda: layers.LayerNormalization(3)(X), "axis 3 does not exist"),
        (lambda: layers.BatchNormalization(renorm=True, renorm_clipping={"r": 1}), "rmin"),
        (lambda: layers.BatchNormalization(renorm_clipping={"rmax": 1}), "unless renorm=True"),
        (lambda: layers.SpectralNormalization(layers.ReLU())(X), "`kernel` or `embeddings`"),
        (lambda: layers.SpectralNormalization(layers.Dense), "an instance of Layer"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(dnn.DNNError, match=message):
        attempt()


def test_a_subclass_of_a_subclass_keeps_both_forms():
    class Custom(layers.Tanh):
        pass

    x = dnn.Tensor(X, requires_grad=True)
    (slope,) = dnn.grad(Custom()(x), [x], create_graph=True)
    close(dnn.grad(slope, [x])[0], -2 * np.tanh(X) / np.cosh(X) ** 2)


@pytest.mark.parametrize("make", [layers.LayerNormalization, layers.RMSNormalization])
def test_masked_statistics_do_not_overflow_in_float16(make):
    y = make((1, 2), dtype="float16")(under(MASK, 300 * X))
    assert y.dtype == "float16"
    close(y, make((1, 2))(under(MASK, 300 * X)).numpy(), 0.01)


def test_concatenated_masks_of_two_ranks_line_up_from_the_front():
    x, cells, rows = np.ones((1, 2, 2, 1)), np.array([[[1, 0], [1, 0]]], bool), MASK[1:, :2]
    inputs = [under(cells, x), under(rows, x)]
    assert layers.Concatenate()(inputs).mask.numpy().tolist() == [[[1, 1], [1, 0]]]
    assert layers.Concatenate(2)(inputs).mask.numpy().tolist() == [[[1, 0, 1, 1], [1, 0, 0, 0]]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Activation("glu"),
        lambda: layers.Dense(4, "glu"),
        lambda: layers.Conv1D(4, 1, activation="glu"),
        lambda: layers.EinsumDense("abc,cd->abd", (3, 4), "glu"),
    ],
)
def test_glu_halves_the_symbolic_shape_too(make):
    assert make()(dnn.Input(batch_shape=X.shape)).shape == make()(X).shape == (2, 3, 2)
