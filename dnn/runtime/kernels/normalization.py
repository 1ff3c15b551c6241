"""Batch, layer and RMS normalisation."""

# mypy: warn-return-any=False

from dnn.runtime.kernels.dispatch import backends
from dnn.runtime.kernels.types import Activation, Array


def moments(x: Array) -> tuple[Array, Array]:
    """The mean and the biased variance over all axes but the last; NaN for an empty batch."""
    return backends[type(x)].moments(x)


def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
    addend: Array | None = None,
    activation: Activation = "linear",
) -> Array:
    """`activation((x - mean) / sqrt(variance + epsilon) * gamma + beta + addend)`, by channel."""
    return backends[type(x)].batch_norm(x, mean, variance, gamma, beta, epsilon, addend, activation)


def batch_norm_backward(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
    addend: Array | None,
    activation: Activation,
    dy: Array,
    batch_statistics: bool,
    need_dx: bool,
) -> tuple[Array | None, Array, Array, Array | None]:
    """`(dx, dgamma, dbeta, daddend)`. With `batch_statistics`, `dx` also goes through `moments`."""
    return backends[type(x)].batch_norm_backward(
        x, mean, variance, gamma, beta, epsilon, addend, activation, dy, batch_statistics, need_dx
    )


def layer_norm(
    gamma: Array | None, beta: Array | None, epsilon: float, centered: bool, x: Array
) -> Array:
    """`d / sqrt(mean(d ** 2) + epsilon) * gamma + beta` along the last axis.

    `d` is `x`, less its mean if `centered`.
    """
    return backends[type(x)].layer_norm(gamma, beta, epsilon, centered, x)


def layer_norm_backward(
    gamma: Array | None, epsilon: float, centered: bool, x: Array, dy: Array, need_dx: bool
) -> tuple[Array | None, Array, Array]:
    """`(dx, dgamma, dbeta)`."""
    return backends[type(x)].layer_norm_backward(gamma, epsilon, centered, x, dy, need_dx)
