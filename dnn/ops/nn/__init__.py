"""The operations of neural networks, named as in `keras.ops.nn`. `dnn.ops` has them all too."""

from typing import TYPE_CHECKING

from dnn.core import exports
from dnn.ops.nn.activations import (
    celu,
    elu,
    gelu,
    glu,
    hard_shrink,
    hard_sigmoid,
    hard_silu,
    hard_tanh,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    soft_shrink,
    softmax,
    softplus,
    softsign,
    sparse_plus,
    sparse_sigmoid,
    sparsemax,
    squareplus,
    tanh_shrink,
    threshold,
)
from dnn.ops.nn.attention import dot_product_attention
from dnn.ops.nn.batch_norm import batch_normalization, moments
from dnn.ops.nn.blocks import depth_to_space, fold, space_to_depth, unfold
from dnn.ops.nn.convolution import conv, conv_transpose, depthwise_conv, separable_conv
from dnn.ops.nn.crossentropy import (
    binary_crossentropy,
    categorical_crossentropy,
    sparse_categorical_crossentropy,
)
from dnn.ops.nn.encoding import multi_hot, one_hot
from dnn.ops.nn.normalization import (
    layer_normalization,
    normalize,
    rms_normalization,
)
from dnn.ops.nn.pooling import adaptive_average_pool, adaptive_max_pool, average_pool, max_pool
from dnn.ops.nn.similarity import psnr

__all__ = [
    "adaptive_average_pool",
    "adaptive_max_pool",
    "average_pool",
    "batch_normalization",
    "binary_crossentropy",
    "categorical_crossentropy",
    "celu",
    "conv",
    "conv_transpose",
    "depth_to_space",
    "depthwise_conv",
    "dot_product_attention",
    "elu",
    "fold",
    "gelu",
    "glu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "layer_normalization",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "max_pool",
    "moments",
    "multi_hot",
    "normalize",
    "one_hot",
    "psnr",
    "relu",
    "relu6",
    "rms_normalization",
    "selu",
    "separable_conv",
    "sigmoid",
    "silu",
    "soft_shrink",
    "softmax",
    "softplus",
    "softsign",
    "space_to_depth",
    "sparse_categorical_crossentropy",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "squareplus",
    "swish",
    "tanh_shrink",
    "threshold",
    "unfold",
]

hard_swish = hard_silu
swish = silu


if not TYPE_CHECKING:
    __getattr__ = exports.module_getattr(__name__, like="dnn.ops")
