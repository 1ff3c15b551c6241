"""Fused float32 kernels behind one interface. See docs/kernels.md.

Only the names in `__all__` are for users. The kernels themselves serve dnn's layers, and their
signatures may change in any release.

Arrays are float32 and channels-last, in any memory layout. Results are new arrays, and only the
optimizer updates write to their arguments. `pads` is ((top, bottom), (left, right)). A backward
pass takes the output `y`, or else, for the activations in `KEEP_INPUT`, what was activated. Ask
`fits` before calling a kernel.

The arrays of one call are all NumPy's, or all CuPy's and on one card. On a GPU no kernel waits for
the card, which makes `all_finite` and `softmax_cross_entropy` differ as they describe.
"""

from dnn.runtime.kernels.blas import one_blas_thread as one_blas_thread
from dnn.runtime.kernels.convolutions import conv2d as conv2d
from dnn.runtime.kernels.convolutions import conv2d_backward as conv2d_backward
from dnn.runtime.kernels.convolutions import conv2d_transpose as conv2d_transpose
from dnn.runtime.kernels.convolutions import depthwise_conv2d as depthwise_conv2d
from dnn.runtime.kernels.convolutions import depthwise_conv2d_backward as depthwise_conv2d_backward
from dnn.runtime.kernels.dispatch import fits as fits
from dnn.runtime.kernels.dispatch import (
    instruction_sets,
    missing_reason,
    num_threads,
    selected,
    use,
)
from dnn.runtime.kernels.elementwise import activate as activate
from dnn.runtime.kernels.elementwise import activate_backward as activate_backward
from dnn.runtime.kernels.elementwise import dropout as dropout
from dnn.runtime.kernels.normalization import batch_norm as batch_norm
from dnn.runtime.kernels.normalization import batch_norm_backward as batch_norm_backward
from dnn.runtime.kernels.normalization import layer_norm as layer_norm
from dnn.runtime.kernels.normalization import layer_norm_backward as layer_norm_backward
from dnn.runtime.kernels.normalization import moments as moments
from dnn.runtime.kernels.pooling import average_pool2d as average_pool2d
from dnn.runtime.kernels.pooling import average_pool2d_backward as average_pool2d_backward
from dnn.runtime.kernels.pooling import global_max_pool_backward as global_max_pool_backward
from dnn.runtime.kernels.pooling import max_pool2d as max_pool2d
from dnn.runtime.kernels.pooling import max_pool2d_backward as max_pool2d_backward
from dnn.runtime.kernels.products import add_bias as add_bias
from dnn.runtime.kernels.products import bias_gradient as bias_gradient
from dnn.runtime.kernels.products import pack as pack
from dnn.runtime.kernels.recurrence import packed_recurrent as packed_recurrent
from dnn.runtime.kernels.recurrence import recurrent as recurrent
from dnn.runtime.kernels.recurrence import recurrent_backward as recurrent_backward
from dnn.runtime.kernels.training import adam_update as adam_update
from dnn.runtime.kernels.training import all_finite as all_finite
from dnn.runtime.kernels.training import sgd_update as sgd_update
from dnn.runtime.kernels.training import sigmoid_cross_entropy as sigmoid_cross_entropy
from dnn.runtime.kernels.training import softmax_cross_entropy as softmax_cross_entropy
from dnn.runtime.kernels.transformer import attention as attention
from dnn.runtime.kernels.transformer import attention_backward as attention_backward
from dnn.runtime.kernels.transformer import gather_rows as gather_rows
from dnn.runtime.kernels.transformer import scatter_rows as scatter_rows
from dnn.runtime.kernels.transformer import softmax as softmax
from dnn.runtime.kernels.types import KEEP_INPUT as KEEP_INPUT

__all__ = ["instruction_sets", "missing_reason", "num_threads", "selected", "use"]
