"""Matrix products."""

import math
from typing import Any

import numpy as np

from dnn.core import allowance
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import TensorLike
from dnn.ir.types import ArrayType, broadcast
from dnn.ops.conversion import dtype, promote
from dnn.ops.numpy.shapes import reshape, squeeze, swapaxes
from dnn.ops.primitive import Primitive, operation


def _product(a: ArrayType, b: ArrayType) -> ArrayType | None:
    stack = broadcast([a.shape[:-2], b.shape[:-2]])
    return a.with_shape((*stack, a.shape[-2], b.shape[-1])) if a.dtype == b.dtype else None


_MATMUL: Primitive = Primitive(
    "matmul",
    lambda xp, a, b: xp.matmul(a, b),
    lambda dy, y, a, b: _MATMUL(dy, swapaxes(b, -1, -2)),
    lambda dy, y, a, b: _MATMUL(swapaxes(a, -1, -2), dy),
    infer=_product,
)


@operation
def matmul(x1: TensorLike, x2: TensorLike) -> Any:
    """Return the matrix product, with NumPy's rules for vectors and for stacks of matrices."""
    a, b = promote(x1, x2)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise DNNShapeError(
            f"ops.matmul cannot take shapes {a.shape} and {b.shape}: the columns of the first "
            "must be as many as the rows of the second."
        )
    if a.dtype.itemsize == 1 and dtype(x1) == dtype(x2) == "int8":
        a, b = a.astype("int32"), b.astype("int32")  # As Keras does, for quantized weights.
    if b.ndim == 1:
        return squeeze(matmul(a, reshape(b, (b.size, 1))), -1)
    if allowance.active():
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        allowance.claim((*stack, *a.shape[-2:-1], b.shape[-1]), a.dtype, keep=False)
    if b.ndim == 2 and a.ndim != 2:
        # One large product is faster than a stack, and the gradient of `b` needs no sum.
        rows = reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        return reshape(_MATMUL(rows, b), (*a.shape[:-1], b.shape[1]))
    if a.ndim == 1:
        return squeeze(_MATMUL(reshape(a, (1, a.size)), b), -2)
    return _MATMUL(a, b)
