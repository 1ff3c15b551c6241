"""The kernels of `dnn.kernels` for CuPy arrays. See docs/kernels.md."""

from dnn.runtime.cuda.affine import (
    add_bias,
    bias_gradient,
    conv2d,
    conv2d_backward,
    conv2d_transpose,
    depthwise_conv2d,
    depthwise_conv2d_backward,
)
from dnn.runtime.cuda.attention import attention, attention_backward
from dnn.runtime.cuda.columns import batch_norm, batch_norm_backward, moments
from dnn.runtime.cuda.elementwise import activate, activate_backward, dropout
from dnn.runtime.cuda.losses import sigmoid_cross_entropy, softmax_cross_entropy
from dnn.runtime.cuda.pooling import (
    average_pool2d,
    average_pool2d_backward,
    global_max_pool_backward,
    max_pool2d,
    max_pool2d_backward,
)
from dnn.runtime.cuda.recurrence import recurrent, recurrent_backward
from dnn.runtime.cuda.rows import (
    gather_rows,
    layer_norm,
    layer_norm_backward,
    scatter_rows,
    softmax,
)
from dnn.runtime.cuda.updates import adam_update, all_finite, sgd_update

__all__ = [
    "activate",
    "activate_backward",
    "adam_update",
    "add_bias",
    "all_finite",
    "attention",
    "attention_backward",
    "average_pool2d",
    "average_pool2d_backward",
    "batch_norm",
    "batch_norm_backward",
    "bias_gradient",
    "conv2d",
    "conv2d_backward",
    "conv2d_transpose",
    "depthwise_conv2d",
    "depthwise_conv2d_backward",
    "dropout",
    "gather_rows",
    "global_max_pool_backward",
    "layer_norm",
    "layer_norm_backward",
    "max_pool2d",
    "max_pool2d_backward",
    "moments",
    "recurrent",
    "recurrent_backward",
    "scatter_rows",
    "sgd_update",
    "sigmoid_cross_entropy",
    "softmax",
    "softmax_cross_entropy",
]
