"""Differentiable functions of arrays, Tensors and symbolic tensors, named as in `keras.ops`."""

from typing import TYPE_CHECKING

from dnn.core import exports
from dnn.ops import image, linalg, nn, numpy, operators, probability, sparse, special
from dnn.ops.control import cond, fori_loop, switch, vectorized_map, while_loop
from dnn.ops.conversion import (
    cast,
    convert_to_numpy,
    convert_to_tensor,
    dtype,
    is_tensor,
    shape,
    stop_gradient,
)
from dnn.ops.custom import custom_gradient
from dnn.ops.linalg import *  # noqa: F403
from dnn.ops.nn import *  # noqa: F403
from dnn.ops.numpy import *  # noqa: F403
from dnn.ops.numpy.arithmetic import rsqrt
from dnn.ops.numpy.reductions import logsumexp
from dnn.ops.numpy.scattering import (
    scatter,
    scatter_update,
    segment_max,
    segment_sum,
)
from dnn.ops.numpy.shapes import unstack
from dnn.ops.numpy.slicing import slice, slice_update
from dnn.ops.numpy.sorting import in_top_k, top_k
from dnn.ops.probability import *  # noqa: F403
from dnn.ops.sparse import *  # noqa: F403
from dnn.ops.special import *  # noqa: F403

__all__ = [
    "cast",
    "cond",
    "convert_to_numpy",
    "convert_to_tensor",
    "custom_gradient",
    "dtype",
    "fori_loop",
    "image",
    "in_top_k",
    "is_tensor",
    "linalg",
    "logsumexp",
    "nn",
    "numpy",
    "rsqrt",
    "scatter",
    "scatter_update",
    "segment_max",
    "segment_sum",
    "shape",
    "slice",
    "slice_update",
    "stop_gradient",
    "switch",
    "top_k",
    "unstack",
    "vectorized_map",
    "while_loop",
]
__all__ += linalg.__all__
__all__ += nn.__all__
__all__ += numpy.__all__
__all__ += probability.__all__
__all__ += sparse.__all__
__all__ += special.__all__

operators.install()

if not TYPE_CHECKING:
    __getattr__ = exports.module_getattr(__name__)
