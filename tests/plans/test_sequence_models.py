"""Steps of sequence models are one plan, with no needless pass over memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dnn
from dnn import layers, ops
from dnn.core.errors import DNNShapeError
from dnn.ir.steps import cache
from dnn.runtime import kernels
from dnn.runtime.cpu import program

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.skipif(kernels.selected() == "portable", reason="needs the kernels"),
]

RNG = np.random.default_rng(0)
TOKENS = RNG.integers(1, 9, (4, 6), "int32") * (np.arange(6) < np.array([[6], [3], [1], [5]]))


def normal(*shape):
    return RNG.standard_normal(shape, "float32")


@pytest.fixture
def instructions(monkeypatch):
    """Lists the kind of each instruction that is planned."""
    kinds, emit = [], program._emit

    def listing(*args):
        builder = emit(*args)
        kinds.extend(instruction[0] for instruction in builder.instructions)
        return builder

    cache.clear()
    monkeypatch.setattr(program, "_emit", listing)
    return kinds


BODIES = {
    "attention": lambda x: layers.LayerNormalization()(
        layers.MultiHeadAttention(2, 3, dropout=0.2)(x, x, use_causal_mask=True)
    ),
    "one head": lambda x: layers.Attention(dropout=0.2)([x, layers.RMSNormalization()(x)]),
    "both ways": lambda x: layers.Bidirectional(
        layers.LSTM(3, return_sequences=True, dropout=0.2, recurrent_dropout=0.2)
    )(x),
    "stateful": lambda x: layers.GRU(3, return_sequences=True, stateful=True)(x),
    "stacked": lambda x: layers.RNN([layers.GRUCell(2, dropout=0.2)], return_sequences=True)(x),
    "spectral": lambda x: layers.SpectralNormalization(layers.Dense(3))(x),
}


def trained(body, between=lambda: None):
    dnn.utils.set_random_seed(0)
    tokens = dnn.Input((6,), batch_size=4, dtype="int32")
    x = body(layers.Embedding(9, 4, "he_normal", mask_zero=True)(tokens))
    model = dnn.Model(tokens, layers.Dense(1)(layers.GlobalAveragePooling1D()(x)))
    model.compile(dnn.optimizers.SGD(0.1, 0.5), "mse")
    for _ in range(5):
        between()
        model.train_on_batch(TOKENS, np.arange(4.0))
    return model.get_weights()


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_step_is_skipped_and_gives_what_it_gives_op_by_op(body, work):
    weights = trained(body, work.clear)
    assert work == {"flushes": 1}
    with dnn.debug_nans():
        for actual, expected in zip(weights, trained(body), strict=True):
            assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_the_projections_of_attention_take_in_their_biases_and_a_residual(instructions):
    x = dnn.Input((5, 4))
    model = dnn.Model(x, layers.Add()([x, layers.MultiHeadAttention(2, 3)(x, x)]))
    instructions.clear()
    model.predict_on_batch(normal(2, 5, 4))
    assert instructions == ["matmul"] * 3 + ["call", "matmul"]


@pytest.mark.parametrize(
    ("subscripts", "first", "second"),
    [
        ("btd,dhk->bthk", (2, 3, 4), (4, 2, 5)),
        ("bthk,hkd->btd", (2, 3, 2, 5), (2, 5, 4)),
        ("btd,vd->btv", (2, 3, 4), (7, 4)),
        ("bthd,bshd->bhts", (2, 3, 2, 4), (2, 5, 2, 4)),
        ("bshd,bthd->bhts", (2, 5, 2, 4), (2, 3, 2, 4)),
        ("dhk,btd->bthk", (4, 2, 5), (2, 3, 4)),
    ],
)
def test_einsum_is_one_product(subscripts, first, second, instructions):
    a, b = normal(*first), normal(*second)
    y = ops.einsum(subscripts, dnn.Tensor(a, requires_grad=True), b).numpy()
    assert instructions == ["matmul"]
    assert_allclose(y, np.einsum(subscripts, a, b), atol=1e-5)


def test_upsampling_is_one_pass_each_way(instructions):
    images, dy = normal(2, 3, 4, 5), normal(2, 6, 12, 5)
    x = dnn.Tensor(images, requires_grad=True)
    y = layers.UpSampling2D((2, 3))(x)
    assert_allclose(y.numpy(), images.repeat(2, 1).repeat(3, 2))
    y.backward(dy)
    assert_allclose(x.grad.numpy(), dy.reshape(2, 3, 2, 4, 3, 5).sum((2, 4)), atol=1e-5)
    assert set(instructions) == {"map"}
    assert len(instructions) <= 3  # The last gives `grad` an array of its own.


@pytest.mark.parametrize("layer", [layers.Add, layers.Concatenate, layers.Attention])
def test_inputs_are_still_checked_after_the_first_call(layer):
    merge = layer()
    merge([normal(2, 3, 4), normal(2, 3, 4)])
    with pytest.raises(DNNShapeError, match="expects a list"):
        merge(normal(2, 3, 4))
