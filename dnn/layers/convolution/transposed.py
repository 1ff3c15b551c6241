"""Transposed convolution layers."""

from typing import Any

from dnn import ops
from dnn.core import arguments
from dnn.graph import Shape, Tensor
from dnn.layers.convolution.conv import SlidingLayer, reject_dilated_strides
from dnn.ops.nn.windows import Size, Sizes, check_margins, transposed


class _ConvTranspose(SlidingLayer):
    _under_mask: Any = None

    def __init__(
        self,
        filters: int,
        kernel_size: Size,
        strides: Size = 1,
        padding: str = "valid",
        output_padding: Size | None = None,
        data_format: str | None = None,
        dilation_rate: Size = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        initializers = kernel_initializer, bias_initializer
        regularizers = kernel_regularizer, bias_regularizer, activity_regularizer
        constraints = kernel_constraint, bias_constraint
        super().__init__(activation, use_bias, *initializers, *regularizers, *constraints, **kwargs)
        self.filters = arguments.integer(self, "filters", filters, 1)
        self._set_window(kernel_size, strides, padding, data_format, dilation_rate)
        reject_dilated_strides(self)
        self.output_padding: Sizes | None = None
        if output_padding is not None:
            extras = check_margins(self, "output_padding", output_padding, self.rank)
            if any(extra >= stride for extra, stride in zip(extras, self.strides, strict=True)):
                expected = f"less than strides={self.strides}"
                raise arguments.invalid(self, "output_padding", expected, output_padding)
            self.output_padding = extras

    def build(self, input_shape: Shape) -> None:
        shape = (*self.kernel_size, self.filters, self._fix_channels(input_shape))
        self._add_kernel_and_bias(shape, self.filters)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._output_shape(input_shape, self.filters)

    def call(self, inputs: Tensor) -> Any:
        settings = self.padding, self.output_padding, self.data_format, self.dilation_rate
        return self._finish(ops.conv_transpose(inputs, self.kernel, self.strides, *settings))

    def _output_sizes(self, sizes: tuple[Any, ...]) -> tuple[Any, ...]:
        return transposed(self._window(), sizes, self.output_padding)[0]


class Conv1DTranspose(_ConvTranspose):
    """`Conv2DTranspose` for (batch, steps, channels)."""

    rank = 1


class Conv2DTranspose(_ConvTranspose):
    """The adjoint of a `Conv2D` with these arguments, then a bias and an activation.

    From (batch, height, width, channels) to (batch, rows, columns, filters), with a kernel of
    shape (*kernel_size, filters, channels). With `padding="same"`, each size is multiplied by its
    stride.

    Args:
        output_padding: Cells added at the end of each axis, fewer than its stride, to choose among
            the sizes that the convolution would map to that of the input.
    """

    rank = 2


class Conv3DTranspose(_ConvTranspose):
    """`Conv2DTranspose` for (batch, depth, height, width, channels). It has no fused kernel.

    As in Keras, `data_format` here comes before `output_padding`.
    """

    rank = 3

    def __init__(
        self,
        filters: int,
        kernel_size: Size,
        strides: Size = 1,
        padding: str = "valid",
        data_format: str | None = None,
        output_padding: Size | None = None,
        dilation_rate: Size = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            *(filters, kernel_size, strides, padding, output_padding, data_format, dilation_rate),
            *(activation, use_bias, kernel_initializer, bias_initializer),
            *(kernel_regularizer, bias_regularizer, activity_regularizer),
            *(kernel_constraint, bias_constraint),
            **kwargs,
        )
