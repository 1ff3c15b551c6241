"""Users' code in `ops`, and built-in layers in less usual settings, at several sizes."""

import numpy as np
import pytest

import dnn
from dnn import layers, ops
from tests.export.runtime import Exported, functional, normal

pytestmark = pytest.mark.cpu_only


def one_layer(function):
    """Inside a layer the sizes of a tensor can be read, as they cannot in a functional model."""
    return functional(layers.Lambda(function), (None, 6))


def each(names, *operands):
    return lambda x: [getattr(ops, name)(*(f(x) for f in operands)) for name in names.split()]


def same(x):
    return x


def mirrored(x):
    return ops.flip(x, 0) + 0.3


def whole(x):
    return ops.cast(x * 9, "int32")


def small(x):
    return ops.tanh(x) * 0.9


def slope(x):
    with dnn.enable_grad():
        x = dnn.Tensor(x, requires_grad=True)
        return dnn.grad(ops.sum(ops.gelu(x[:, 1:] @ ops.ones((6, 2)) + x[:, :1, :1])), [x])[0]


TABLE = normal(64, 6)

# fmt: off
FUNCTIONS = {
    "activations": each(
        "relu relu6 sigmoid tanh softplus softmax log_softmax sparsemax leaky_relu elu celu selu "
        "gelu silu glu log_sigmoid softsign squareplus sparse_plus sparse_sigmoid hard_sigmoid "
        "hard_silu hard_tanh hard_shrink soft_shrink tanh_shrink", lambda x: x * 4),
    "elementary": each(
        "negative abs sign square exp exp2 expm1 cbrt reciprocal sin cos tan arcsin arccos arctan "
        "sinh cosh arcsinh arctanh log1p erf erfc", small),
    "logarithms": each("log log2 log10 sqrt rsqrt arccosh", lambda x: abs(x) + 1.1),
    "rounding": each("floor ceil trunc round", lambda x: x * 5),
    "not finite": each("isnan isinf isfinite isposinf isneginf nan_to_num",
                       lambda x: ops.where(x > 1, np.inf, ops.where(x < -1, np.nan, x))),
    "pairs": each(
        "add subtract multiply divide maximum minimum mod floor_divide hypot arctan2 logaddexp "
        "equal not_equal less less_equal greater greater_equal isclose", same, mirrored),
    "integers": each("add multiply mod floor_divide maximum less bitwise_and bitwise_xor divide",
                     whole, lambda x: whole(mirrored(x)) * 2 + 1),
    "bytes": each("add multiply minimum", *[lambda x: ops.cast(abs(x) * 50, "uint8")] * 2),
    "booleans": each("logical_and logical_or logical_xor bitwise_or add multiply maximum equal",
                     lambda x: x > 0, lambda x: mirrored(x) > 0),
    "reductions": each("sum mean max min var std logsumexp argmax argmin prod cumsum sort argsort",
                       same, lambda x: 1),
    "whole reductions": each("sum mean max argmax count_nonzero any all", whole),
    "sorting": lambda x: [*ops.top_k(whole(x), 2), ops.median(x, -1),
                          ops.searchsorted(np.arange(5) - 2, whole(x))],
    "slices": lambda x: [x[:, -1], x[:, :3], x[..., ::-2], x[1:, None, ::2, 0], x[:, [0, 0], 1],
                         x[0, :, [1, 2]], x[:, x.shape[1] // 2 :], x[-2::-2, 5:0:-1],
                         ops.slice(x, (0, 1, 2), (x.shape[0], -1, 2)), *ops.unstack(x, axis=2),
                         ops.roll(x, 1, -1)],
    "indices": lambda x: [ops.take(TABLE, abs(whole(small(x))), 0), ops.one_hot(whole(x), 4),
                          ops.take_along_axis(x, ops.argmax(x, 1, True), 1),
                          x[ops.arange(x.shape[0]), ops.argmax(x[..., 0], 1)]],
    "windows": lambda x: [ops.slice_update(TABLE, [ops.argmax(x[0, 0]), 1], x[0, 0, None, :3]),
                          ops.scatter_update(TABLE, [[5], [2], [5]], x[0, 0] * TABLE[:3]),
                          ops.pad(x, ((0, 0), (0, 0), (0, 1)), "edge")],
    "positions": lambda x: x + ops.take(TABLE, ops.arange(ops.shape(x)[1]), 0),
    "sliced table": lambda x: x + ops.convert_to_tensor(TABLE)[: x.shape[1]],
    "class token": lambda x: ops.concatenate([ops.tile(TABLE[None, :1], [x.shape[0], 1, 1]), x], 1),
    "sizes as numbers": lambda x: [x / x.shape[1], x * x.shape[0] ** -0.5, x + ops.size(x),
                                   x / ops.sqrt(ops.cast(x.shape[1], "float32")),
                                   ops.convert_to_tensor(x.shape), ops.arange(1, x.shape[1], 2),
                                   np.arange(9) == x.shape[1], x.shape[0] > whole(x)],
    "creation": lambda x: [ops.zeros((x.shape[0], 2)), ops.ones_like(x), ops.full(x.shape[:2], 3),
                           ops.eye(x.shape[1]), ops.tril(x @ ops.swapaxes(x, 1, 2)),
                           ops.repeat(TABLE[:2], x.shape[0], 0), ops.repeat(x, 2, 1)],
    "shapes": lambda x: [ops.reshape(x, (-1, 3)), ops.reshape(x, (x.shape[0], -1)),
                         ops.reshape(x, (x.shape[1], x.shape[0], 2, 3)), ops.stack([x, x], -1),
                         *ops.split(x, 2, -1), ops.pad(x, ((0, 1), (2, 0), (0, 0))),
                         ops.pad(x, 1, constant_values=2),
                         ops.pad(x, ((0, 0), (0, 0), (2, 1)), "reflect")],
    "products": lambda x: [ops.einsum("bti,bsi,ki->bkts", x, x, TABLE), x @ TABLE[0],
                           ops.dot_product_attention(*[x[:, :, None]] * 3, is_causal=True)],
    "segments": lambda x: each("segment_sum segment_max", ops.transpose,
                               lambda _: [0, 1, 0, 2, 2, 1], lambda _: 3)(x),
    "resizing": lambda x: ops.image.resize(x[:, 0].reshape(-1, 2, 3, 1), (3, 2), "bicubic"),
    "custom gradient": ops.custom_gradient(lambda x: (ops.sign(x), same)),
    "gradient": slope,
}
# fmt: on


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operations(name):
    exported = Exported(one_layer(FUNCTIONS[name]))
    for batch, steps in ((1, 2), (4, 7)):
        exported.check(normal(batch, steps, 6))


SAME = {"padding": "same"}
IMAGE_LAYERS = {
    "conv": lambda: layers.Conv2D(4, (3, 2), strides=(2, 1), groups=2, **SAME),
    "pointwise": lambda: layers.Conv2D(2, 1, strides=3, **SAME),
    "dilated": lambda: layers.SeparableConv2D(2, 2, dilation_rate=2, depth_multiplier=2, **SAME),
    "transposed": lambda: layers.Conv2DTranspose(2, (2, 3), strides=(3, 2)),
    "transposed same": lambda: layers.Conv2DTranspose(2, 3, 2, output_padding=(0, 1), **SAME),
    "max": lambda: layers.MaxPooling2D(3, 2, **SAME),
    "average": lambda: layers.AveragePooling2D((2, 3), 2, **SAME),
    "bilinear": lambda: layers.UpSampling2D(2, interpolation="bilinear"),
    "shrunk": lambda: layers.Resizing(5, 14),
    "nearest": lambda: layers.Resizing(5, 14, "nearest"),
    "patches": lambda: layers.Lambda(lambda x: ops.image.extract_patches(x, (2, 3), 2)),
    "groups": lambda: layers.GroupNormalization(2),
}


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_images_of_any_size(name):
    exported = Exported(functional(IMAGE_LAYERS[name](), (None, None, 4)))
    for shape in ((1, 6, 9, 4), (2, 11, 8, 4)):
        exported.check(normal(*shape))


class Leaky(layers.Layer):
    """A cell whose output is not a state."""

    state_size = 3

    def call(self, x, states):
        total = 0.5 * states[0] + x
        return ops.tanh(total)[:, :2], [total]


ALL = {"return_sequences": True, "return_state": True}
SEQUENCE_LAYERS = {
    "LSTM": (lambda: layers.LSTM(4, **ALL), "LSTM"),
    "GRU": (lambda: layers.GRU(4, go_backwards=True, **ALL), "GRU"),
    "GRU before": (lambda: layers.GRU(4, reset_after=False), "GRU"),
    "simple": (lambda: layers.SimpleRNN(4, "relu", zero_output_for_mask=True, **ALL), "RNN"),
    "both ways": (lambda: layers.Bidirectional(layers.LSTM(2, **ALL)), "LSTM"),
    "own activation": (lambda: layers.LSTM(2, recurrent_activation="hard_sigmoid", **ALL), "Scan"),
    "own cell": (lambda: layers.RNN(Leaky(), **ALL), "Scan"),
    "mean": (layers.GlobalAveragePooling1D, "ReduceSum"),
    "attention": (
        lambda: lambda x: layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True),
        "Softmax",
    ),
}


@pytest.mark.parametrize("name", SEQUENCE_LAYERS)
def test_masks_anywhere_in_sequences_of_any_length(name):
    make, operator = SEQUENCE_LAYERS[name]
    embedding = layers.Embedding(9, 3, mask_zero=True)
    exported = Exported(functional(lambda x: make()(embedding(x)), (None,), dtype="int32"))
    assert operator in exported.operators
    exported.check(np.array([[1, 2, 3, 0, 0], [0, 0, 4, 5, 6], [7, 0, 8, 0, 1], [0] * 5], "int32"))
    exported.check(np.array([[3]], "int32"))
