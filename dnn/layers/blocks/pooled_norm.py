"""Batch normalisation, a rising activation and max pooling, on the CPU.

Where each gamma is positive, the first two keep the order within a window. So the pooling can go
first, and they run on its smaller result.
"""

from functools import partial
from typing import Any

import numpy as np

from dnn.runtime import kernels
from dnn.xumo import Array


def normalize_and_pool(operands: Any, geometry: Any) -> tuple[Array, Any]:
    """Return the pooled `batch_norm(*operands)`, and `batch_norm_backward` for the rest."""
    x, gamma = operands[0], operands[3]
    if gamma is None or gamma.min(initial=1) > 0:
        winners = kernels.max_pool2d(x, *geometry)
        y = kernels.batch_norm(winners, *operands[1:])
        return y, partial(_pooled_first, operands, geometry, winners)
    z = kernels.batch_norm(*operands)
    y = kernels.max_pool2d(z, *geometry)

    def backward(dy: Array, *flags: bool) -> Any:
        rest = kernels.max_pool2d_backward(z, y, dy, *geometry), *flags
        return kernels.batch_norm_backward(*operands, *rest)

    return y, backward


def _pooled_first(
    operands: Any, geometry: Any, winners: Array, dy: Array, from_batch: bool, need_dx: bool
) -> Any:
    x, mean, variance, gamma, beta, epsilon, _, activation = operands
    dx, dgamma, dbeta, _ = kernels.batch_norm_backward(
        winners, mean, variance, gamma, beta, epsilon, None, activation, dy, False, need_dx
    )
    if dx is None:
        return None, dgamma, dbeta, None
    trend = None
    if from_batch:
        # Every input, winner or not, has a part in the mean and the variance.
        with np.errstate(all="ignore"):
            inverse = (variance.astype("float64") + epsilon) ** -0.5
            share = inverse * (1 if gamma is None else gamma) * (-mean.size / x.size)
            trend = np.array([mean, share * inverse * dgamma, share * dbeta], "float32")
    window, strides, pads = geometry
    dx = kernels.max_pool2d_backward(x, winners, dx, window, strides, pads, trend)
    return dx, dgamma, dbeta, None
