"""Convolutions of each channel alone."""

from typing import Any

from dnn import constraints, initializers, ops, regularizers
from dnn.core import arguments
from dnn.graph import Shape, Tensor
from dnn.layers.convolution.conv import SlidingLayer
from dnn.ops.nn.windows import Size, split_shape


class _Channelwise(SlidingLayer):
    """The base's `kernel_initializer`, regularizer and constraint are the depthwise ones."""

    def _set_depthwise(self, depth_multiplier: int) -> None:
        self.depth_multiplier = arguments.integer(self, "depth_multiplier", depth_multiplier, 1)
        self.depthwise_initializer = self.kernel_initializer
        self.depthwise_regularizer = self.kernel_regularizer
        self.depthwise_constraint = self.kernel_constraint
        # Code that sets these on every layer that has them must not seem to succeed here.
        del self.kernel_initializer, self.kernel_regularizer, self.kernel_constraint

    def _settings(self) -> tuple[Any, ...]:
        return self.strides, self.padding, self.data_format, self.dilation_rate


class _DepthwiseConv(_Channelwise):
    def __init__(
        self,
        kernel_size: Size,
        strides: Size = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Size = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            *(activation, use_bias, depthwise_initializer, bias_initializer),
            *(depthwise_regularizer, bias_regularizer, activity_regularizer),
            *(depthwise_constraint, bias_constraint),
            **kwargs,
        )
        self._set_window(kernel_size, strides, padding, data_format, dilation_rate)
        self._set_depthwise(depth_multiplier)

    def build(self, input_shape: Shape) -> None:
        channels = self._fix_channels(input_shape)
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.kernel = self._add_configured("kernel", shape, "depthwise")
        self._add_bias(channels * self.depth_multiplier)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        channels = split_shape(input_shape, self.data_format)[2]
        if channels is None and self.built:
            channels = self.kernel.shape[-2]
        return self._output_shape(input_shape, channels and channels * self.depth_multiplier)

    def call(self, inputs: Tensor) -> Any:
        return self._finish(ops.depthwise_conv(inputs, self.kernel, *self._settings()))


class _SeparableConv(_Channelwise):
    def __init__(
        self,
        filters: int,
        kernel_size: Size,
        strides: Size = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Size = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        pointwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        pointwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            *(activation, use_bias, depthwise_initializer, bias_initializer),
            *(depthwise_regularizer, bias_regularizer, activity_regularizer),
            *(depthwise_constraint, bias_constraint),
            **kwargs,
        )
        self.filters = arguments.integer(self, "filters", filters, 1)
        self._set_window(kernel_size, strides, padding, data_format, dilation_rate)
        self._set_depthwise(depth_multiplier)
        self.pointwise_initializer = initializers.get(pointwise_initializer)
        self.pointwise_regularizer = regularizers.get(pointwise_regularizer)
        self.pointwise_constraint = constraints.get(pointwise_constraint)

    def build(self, input_shape: Shape) -> None:
        channels = self._fix_channels(input_shape)
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.depthwise_kernel = self._add_configured("depthwise_kernel", shape, "depthwise")
        shape = (1,) * self.rank + (channels * self.depth_multiplier, self.filters)
        self.pointwise_kernel = self._add_configured("pointwise_kernel", shape, "pointwise")
        self._add_bias(self.filters)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._output_shape(input_shape, self.filters)

    def call(self, inputs: Tensor) -> Any:
        weights = self.depthwise_kernel, self.pointwise_kernel
        return self._finish(ops.separable_conv(inputs, *weights, *self._settings()))


class DepthwiseConv1D(_DepthwiseConv):
    """`DepthwiseConv2D` for (batch, steps, channels)."""

    rank = 1


class DepthwiseConv2D(_DepthwiseConv):
    """Convolve each channel with `depth_multiplier` kernels of its own.

    From (batch, height, width, channels) to (batch, rows, columns, channels * depth_multiplier),
    with a kernel of shape (*kernel_size, channels, depth_multiplier). The other arguments are
    those of `Conv2D`.
    """

    rank = 2


class SeparableConv1D(_SeparableConv):
    """`SeparableConv2D` for (batch, steps, channels)."""

    rank = 1


class SeparableConv2D(_SeparableConv):
    """A `DepthwiseConv2D` with no bias or activation, and then a `Conv2D` of size 1.

    From (batch, height, width, channels) to (batch, rows, columns, filters).
    """

    rank = 2
