"""Batch normalisation, and what it shares with the layers that normalise each sample."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from dnn import constraints, initializers, ops, regularizers
from dnn.core import arguments
from dnn.core.dtypes import EPSILON
from dnn.core.errors import DNNShapeError, NonFiniteError
from dnn.graph import Param, Shape, Tensor, checks
from dnn.layers.base.input_spec import InputSpec, known_size
from dnn.layers.base.layer import is_training
from dnn.layers.base.same_shape import ShapeKeeper
from dnn.ops.axes import one_axis
from dnn.ops.conversion import widened
from dnn.ops.masks import spread
from dnn.ops.nn.batch_norm import standardize
from dnn.ops.ranks import rows_are_divided, sum_over_ranks


class Standardizer(ShapeKeeper):
    """A layer that computes gamma * (x - mean) / sqrt(variance + epsilon) + beta."""

    gamma: Param | None = None
    beta: Param | None = None

    def __init__(
        self,
        epsilon: float,
        center: bool,
        scale: bool,
        initializer: tuple[Any, Any],
        regularizer: tuple[Any, Any],
        constraint: tuple[Any, Any],
        /,
        **kwargs: Any,
    ) -> None:
        """Each pair holds that of beta, then that of gamma."""
        super().__init__(**kwargs)
        self.epsilon = arguments.number(self, "epsilon", epsilon, 0)
        self.center = arguments.flag(self, "center", center)
        self.scale = arguments.flag(self, "scale", scale)
        self.beta_initializer, self.gamma_initializer = map(initializers.get, initializer)
        self.beta_regularizer, self.gamma_regularizer = map(regularizers.get, regularizer)
        self.beta_constraint, self.gamma_constraint = map(constraints.get, constraint)
        self.input_spec = InputSpec(min_ndim=2)

    def _add_gamma_and_beta(self, shape: Sequence[int]) -> None:
        if self.scale:
            self.gamma = self.add_weight(
                shape,
                self.gamma_initializer,
                regularizer=self.gamma_regularizer,
                constraint=self.gamma_constraint,
                name="gamma",
            )
        if self.center:
            self.beta = self.add_weight(
                shape,
                self.beta_initializer,
                regularizer=self.beta_regularizer,
                constraint=self.beta_constraint,
                name="beta",
            )


def masked_mean(x: Tensor, axes: Sequence[int], valid: Any, synchronized: bool = False) -> Any:
    """Return the mean of the entries where `valid`, of the same shape, holds. Axes are kept."""
    count = ops.sum(ops.cast(valid, x.dtype), axes, keepdims=True)
    total = ops.sum(ops.where(valid, x, 0), axes, keepdims=True)
    if synchronized:
        count, total = sum_over_ranks(count), sum_over_ranks(total)
    return total / (count + EPSILON)


def masked_moments(
    x: Tensor, axes: Sequence[int], valid: Any, synchronized: bool = False
) -> tuple[Any, Any]:
    """Likewise the mean and the biased variance, in at least float32."""
    x = widened(x)
    mean = masked_mean(x, axes, valid, synchronized)
    return mean, masked_mean(ops.square(ops.where(valid, x - mean, 0)), axes, valid, synchronized)


class BatchNormalization(Standardizer):
    """gamma * (x - mean) / sqrt(variance + epsilon) + beta, for each index along `axis`.

    Training uses the batch's mean and biased variance, without its masked positions, and moves
    the stored statistics towards them. Inference uses the stored ones, and so does a frozen layer.

    Args:
        renorm: Whether training corrects the batch's statistics towards running ones, as small
            batches need: the normalised x becomes r * x + d, where r is the batch's standard
            deviation and d its offset from the running mean, both in running standard deviations.
        renorm_clipping: Limits for them, under the keys "rmin", "rmax" and "dmax".
        renorm_momentum: The momentum of those running statistics.
        synchronized: Makes no difference. In a job of several processes, the statistics are
            always those of the global batch.
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        renorm: bool = False,
        renorm_clipping: Mapping[str, float | None] | None = None,
        renorm_momentum: float = 0.99,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            epsilon,
            center,
            scale,
            (beta_initializer, gamma_initializer),
            (beta_regularizer, gamma_regularizer),
            (beta_constraint, gamma_constraint),
            **kwargs,
        )
        self.synchronized = arguments.flag(self, "synchronized", synchronized)
        self.axis = arguments.integer(self, "axis", axis)
        self.momentum = arguments.number(self, "momentum", momentum, 0, 1)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)
        self.renorm = arguments.flag(self, "renorm", renorm)
        self.renorm_clipping = self._checked_clipping(renorm_clipping or {})
        self.renorm_momentum = arguments.number(self, "renorm_momentum", renorm_momentum, 0, 1)

    def _checked_clipping(self, given: Any) -> dict[str, float]:
        if not isinstance(given, Mapping) or given.keys() - {"rmin", "rmax", "dmax"}:
            expected = 'a dict with any of the keys "rmin", "rmax" and "dmax"'
            raise arguments.invalid(self, "renorm_clipping", expected, given)
        if given and not self.renorm:
            raise arguments.invalid(self, "renorm_clipping", "left out unless renorm=True", given)
        limits = {k: arguments.number(self, k, v, 0) for k, v in given.items() if v is not None}
        if limits.get("rmin", 0) > limits.get("rmax", math.inf):
            raise arguments.invalid(self, "renorm_clipping", "such that rmin <= rmax", given)
        return limits

    def build(self, input_shape: Shape) -> None:
        size = known_size(self, input_shape, one_axis(self.label, self.axis, len(input_shape)))
        self._add_gamma_and_beta((size,))
        statistic = partial(self.add_weight, (size,), trainable=False)
        self.moving_mean = statistic(self.moving_mean_initializer, name="moving_mean")
        self.moving_variance = statistic(self.moving_variance_initializer, name="moving_variance")
        if self.renorm:
            mean = initializers.Constant(self.moving_mean.numpy())
            stddev = initializers.Constant(self.moving_variance.numpy() ** 0.5)
            self.moving_stddev = statistic(stddev, name="moving_stddev")
            self.renorm_mean = statistic(mean, name="renorm_mean")
            self.renorm_stddev = statistic(stddev, name="renorm_stddev")
        self.input_spec = InputSpec(ndim=len(input_shape), axes={self.axis: size})

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Any:
        gamma, beta = self.gamma, self.beta
        if not (is_training(training) and self.trainable and inputs.size):
            mean, variance = self.moving_mean.detach(), self.moving_variance.detach()
            return ops.batch_normalization(
                inputs, mean, variance, self.axis, beta, gamma, self.epsilon
            )
        mean, variance = self._moments(inputs, mask)
        constants = mean.detach(), variance.detach()
        if self.renorm:
            r, d = self._correction(*constants)
            gamma, shift = (r, d) if gamma is None else (r * gamma, d * gamma)
            beta = shift if beta is None else shift + beta
        self._move_statistics(*constants)
        own = mask is None and not rows_are_divided()
        return standardize(inputs, mean, variance, self.axis, beta, gamma, self.epsilon, own)

    def _needs_mask(self, inputs: Any, training: bool | None) -> bool:
        return is_training(training) and self.trainable

    def _moments(self, x: Tensor, mask: Any) -> Any:
        axes = [axis for axis in range(x.ndim) if axis != self.axis % x.ndim]
        if mask is None:
            return ops.moments(x, axes, synchronized=True)
        if mask.shape != x.shape[: mask.ndim]:
            raise DNNShapeError(
                f"{self.label} expects a mask of shape {x.shape[:-1]}, but got {mask.shape}."
            )
        moments = masked_moments(x, axes, spread(mask, x.shape), synchronized=True)
        return [ops.reshape(moment, -1) for moment in moments]

    def _correction(self, mean: Tensor, variance: Tensor) -> tuple[Any, Any]:
        """Return the constants r and d of `renorm`."""
        limit = self.renorm_clipping.get
        unit = ops.maximum(self.renorm_stddev.detach(), math.sqrt(self.epsilon))
        r = ops.sqrt(variance + self.epsilon) / unit
        d = (mean - self.renorm_mean.detach()) / unit
        r = ops.clip(r, limit("rmin", 0), limit("rmax", math.inf))
        return r, ops.clip(d, -limit("dmax", math.inf), limit("dmax", math.inf))

    def _move_statistics(self, mean: Tensor, variance: Tensor) -> None:
        # A huge input can leave the loss finite, and yet spoil the stored variance for good.
        checks.reject(ops.equal(variance, math.inf), variance, partial(_overflowed, self.label))
        _move(self.moving_mean, mean, self.momentum)
        if not self.renorm:
            _move(self.moving_variance, variance, self.momentum)
            return
        stddev = ops.sqrt(variance + self.epsilon)
        _move(self.renorm_mean, mean, self.renorm_momentum)
        _move(self.renorm_stddev, stddev, self.renorm_momentum)
        _move(self.moving_stddev, stddev, self.momentum)
        self.moving_variance.assign(ops.maximum(ops.square(self.moving_stddev) - self.epsilon, 0))


def _move(stored: Param, batch: Tensor, momentum: float) -> None:
    stored.assign(stored * momentum + batch * (1 - momentum))


def _overflowed(label: str, _: float) -> NonFiniteError:
    return NonFiniteError(f"The batch's variance in {label} is too large for its type.")
