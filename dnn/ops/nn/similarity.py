"""How close two signals are."""

from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import TensorLike
from dnn.ops.conversion import promote
from dnn.ops.numpy import reductions
from dnn.ops.numpy.arithmetic import square
from dnn.ops.numpy.elementary import log10
from dnn.ops.primitive import operation


@operation
def psnr(x1: TensorLike, x2: TensorLike, max_val: TensorLike) -> TensorLike:
    """Return the peak signal-to-noise ratio over all elements, in decibels."""
    a, b = promote(x1, x2, floating=True)
    if a.shape != b.shape:
        raise DNNShapeError(f"ops.psnr expects equal shapes, but got {a.shape} and {b.shape}.")
    return -10 * log10(reductions.mean(square((a - b) / max_val)))
