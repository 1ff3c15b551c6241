"""Layers that normalise each sample by its own statistics, which leave out its padding."""

from collections.abc import Sequence
from typing import Any

from dnn import ops
from dnn.core import arguments, hooks
from dnn.core.errors import DNNShapeError
from dnn.graph import Shape, Tensor
from dnn.layers.base.axes import axes_argument, sample_axes, unpadded_along, zero_padding
from dnn.layers.base.input_spec import InputSpec, known_size
from dnn.layers.base.masks import Rules
from dnn.layers.base.same_shape import ShapeKeeper
from dnn.layers.normalization.batch import Standardizer, masked_mean, masked_moments
from dnn.ops.axes import many_axes
from dnn.ops.conversion import widened


class LayerNormalization(Standardizer):
    """gamma * (x - mean) / sqrt(variance + epsilon) + beta, with statistics over `axis`.

    gamma and beta have an entry for each index along `axis`, which may be several axes.
    """

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        *,
        rms_scaling: bool = False,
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
        arguments.reject_unsupported(self, rms_scaling=rms_scaling)
        self.axis = axes_argument(self, "axis", axis)
        self.input_spec = InputSpec()

    def build(self, input_shape: Shape) -> None:
        if self.center or self.scale:
            self._add_gamma_and_beta(_fix_sizes(self, self.axis, input_shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        many_axes(self.label, self.axis, len(input_shape))
        return input_shape

    def call(self, inputs: Tensor) -> Any:
        axes = many_axes(self.label, self.axis, inputs.ndim)
        valid = unpadded_along(inputs, axes)
        if valid is None:
            return ops.layer_normalization(inputs, self.gamma, self.beta, axes, self.epsilon)
        return _rescaled(_standardized(inputs, axes, valid, self.epsilon), axes, self)


@hooks.refused("_apply_normalization _reshape_into_groups", "Override `call`.")
class GroupNormalization(Standardizer):
    """gamma * (x - mean) / sqrt(variance + epsilon) + beta, with a gamma and beta per channel.

    The statistics are over all positions and each run of channels / `groups` channels.

    Args:
        groups: Divides the number of channels. -1 gives each its own: instance normalisation.
        axis: That of the channels.
    """

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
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
        if not arguments.is_integer(groups) or (groups < 1 and groups != -1):
            raise arguments.invalid(self, "groups", "a positive integer or -1", groups)
        self.groups = int(groups)
        self.axis = arguments.integer(self, "axis", axis)

    def build(self, input_shape: Shape) -> None:
        sample_axes(self, self.axis, len(input_shape))
        (channels,) = _fix_sizes(self, self.axis, input_shape)
        if self.groups == -1:
            self.groups = channels
        if channels % self.groups:
            raise DNNShapeError(
                f"{self.label} expects a multiple of groups={self.groups} channels on axis "
                f"{self.axis}, but got shape {tuple(input_shape)}."
            )
        self._add_gamma_and_beta((channels,))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor) -> Any:
        shape, axis = inputs.shape, self.axis % inputs.ndim
        grouped = (*shape[:axis], self.groups, shape[axis] // self.groups, *shape[axis + 1 :])
        axes = [i for i in range(1, len(grouped)) if i != axis]
        valid = unpadded_along(inputs, [1])
        valid = None if valid is None else ops.reshape(valid, grouped)
        y = _standardized(ops.reshape(inputs, grouped), axes, valid, self.epsilon)
        return _rescaled(ops.reshape(y, shape), [axis], self)


class RMSNormalization(ShapeKeeper):
    """scale * x / sqrt(mean(x ** 2) + epsilon), with a learnt scale for each index along `axis`."""

    def __init__(
        self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.axis = axes_argument(self, "axis", axis)
        self.epsilon = arguments.number(self, "epsilon", epsilon, 0)

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(_fix_sizes(self, self.axis, input_shape), "ones", name="scale")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, x: Tensor) -> Any:
        axes = many_axes(self.label, self.axis, x.ndim)
        scale, valid = _along(self.scale, axes, x), unpadded_along(x, axes)
        if valid is None:
            return ops.rms_normalization(x, scale, axes, self.epsilon)
        wide = widened(zero_padding(x, valid))
        y = wide * ops.rsqrt(masked_mean(ops.square(wide), axes, valid) + self.epsilon)
        return ops.cast(y * scale, x.dtype)

    def _drops_mask_under(self, rules: Rules) -> bool:
        return rules.is_keras


class UnitNormalization(ShapeKeeper):
    """x / sqrt(sum(x ** 2)), with the sum over `axis`. Zeros stay zeros."""

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axes_argument(self, "axis", axis)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        many_axes(self.label, self.axis, len(input_shape))
        return input_shape

    def call(self, inputs: Tensor) -> Any:
        axes = many_axes(self.label, self.axis, inputs.ndim)
        return ops.normalize(zero_padding(inputs, unpadded_along(inputs, axes)), axes, 2, 1e-12)


def _fix_sizes(layer: ShapeKeeper, axis: int | Sequence[int], shape: Shape) -> list[int]:
    """Return the sizes of these axes in order, and require them of all later inputs."""
    axes = sorted(many_axes(layer.label, axis, len(shape)))
    sizes = [known_size(layer, shape, i) for i in axes]
    given = [axis] if isinstance(axis, int) else sorted(axis, key=lambda i: i % len(shape))
    layer.input_spec = InputSpec(
        min_ndim=min(len(shape), 2), axes=dict(zip(given, sizes, strict=True))
    )
    return sizes


def _standardized(x: Tensor, axes: Sequence[int], valid: Any, epsilon: float) -> Any:
    if valid is None:
        return ops.layer_normalization(x, axis=axes, epsilon=epsilon)
    mean, variance = masked_moments(x, axes, valid)
    return ops.cast(zero_padding(x - mean, valid) * ops.rsqrt(variance + epsilon), x.dtype)


def _rescaled(y: Any, axes: Sequence[int], layer: Standardizer) -> Any:
    if layer.gamma is not None:
        y = y * _along(layer.gamma, axes, y)
    return y if layer.beta is None else y + _along(layer.beta, axes, y)


def _along(weight: Tensor, axes: Sequence[int], x: Tensor) -> Any:
    return ops.reshape(weight, [size if i in axes else 1 for i, size in enumerate(x.shape)])
