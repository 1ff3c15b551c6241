"""Convolution layers, and what the transposed and depthwise ones share with them."""

from typing import Any, ClassVar

from dnn import ops
from dnn.core import arguments
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph import Shape, Tensor
from dnn.layers.base.affine import AffineLayer, activated_shape
from dnn.layers.base.input_spec import InputSpec, known_size
from dnn.layers.convolution import masks
from dnn.ops.nn.convolution import causal_conv
from dnn.ops.nn.windows import Size, Window, check_data_format, join_shape, split_shape


class SlidingLayer(AffineLayer):
    """A layer whose kernel slides over `rank` spatial axes."""

    rank: ClassVar[int]
    _paddings: ClassVar[tuple[str, ...]] = ("valid", "same")

    def _set_window(
        self, size: Size, strides: Size, padding: str, data_format: str | None, dilation: Size
    ) -> None:
        strides = arguments.positive_integers(self, "strides", strides, self.rank)
        self.kernel_size, self.strides, self.padding, self.dilation_rate = Window.checked(
            self, self.rank, "kernel_size", size, strides, padding, dilation, self._paddings
        )
        self.data_format = check_data_format(self, data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def _fix_channels(self, input_shape: Shape) -> int:
        """Check the shape that the layer is built for, and return its number of channels."""
        axis = -1 if self.data_format == "channels_last" else 1
        channels = known_size(self, input_shape, axis)
        self._output_shape(input_shape, None)
        self.input_spec = InputSpec(ndim=self.rank + 2, axes={axis: channels})
        return channels

    def _window(self) -> Window:
        return Window(self.kernel_size, self.strides, self.padding, self.dilation_rate)

    def _output_sizes(self, sizes: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._window().output_sizes(sizes)

    def _output_shape(self, input_shape: Shape, channels: int | None) -> Shape:
        batch, sizes, _ = split_shape(input_shape, self.data_format)
        shape = join_shape(batch, self._output_sizes(sizes), channels, self.data_format)
        return activated_shape(self, shape)

    def _under_mask(self, x: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        if mask is None or self._forms.makes_masks:
            return None

        def compute(x: Tensor, mask: Any) -> Any:
            return self._compute((masks.zeroed(x, mask),), kwargs, training, None)

        return masks.slide(self, x, mask, compute)

    def _axes_after_bias(self) -> int:
        return 0 if self.data_format == "channels_last" else self.rank


def reject_dilated_strides(layer: Any) -> None:
    if max(layer.strides) > 1 and max(layer.dilation_rate) > 1:
        raise DNNValueError(
            f"{type(layer).__name__}: only one of `strides` and `dilation_rate` can be above 1, "
            f"but got {layer.strides} and {layer.dilation_rate}."
        )


class _Conv(SlidingLayer):
    def __init__(
        self,
        filters: int,
        kernel_size: Size,
        strides: Size = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Size = 1,
        groups: int = 1,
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
        self.groups = arguments.integer(self, "groups", groups, 1)
        self._set_window(kernel_size, strides, padding, data_format, dilation_rate)
        reject_dilated_strides(self)
        if self.filters % self.groups:
            raise arguments.invalid(self, "filters", f"a multiple of groups={groups}", filters)

    def build(self, input_shape: Shape) -> None:
        channels = self._fix_channels(input_shape)
        if channels % self.groups:
            raise DNNShapeError(
                f"{self.label} expects channels in a multiple of groups={self.groups}, "
                f"but got shape {tuple(input_shape)}."
            )
        self._add_kernel_and_bias((*self.kernel_size, channels // self.groups, self.filters))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._output_shape(input_shape, self.filters)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Any:
        """The convolution alone. A subclass may override it, to standardise the kernel, say."""
        settings = self.data_format, self.dilation_rate
        if self.padding == "causal":
            return causal_conv(inputs, kernel, self.strides, *settings)
        return ops.conv(inputs, kernel, self.strides, self.padding, *settings)

    def call(self, inputs: Tensor) -> Any:
        return self._finish(self.convolution_op(inputs, self.kernel))


class Conv1D(_Conv):
    """`Conv2D` for (batch, steps, channels).

    With `padding="causal"`, the output at a step depends on no later input.
    """

    rank = 1
    _paddings = ("valid", "same", "causal")


class Conv2D(_Conv):
    """Cross-correlate images with `filters` kernels, add a bias, and apply an activation.

    From (batch, height, width, channels) to (batch, rows, columns, filters), with a kernel of
    shape (*kernel_size, channels / groups, filters). `channels_first` is slower, since the images
    are transposed for the kernels.

    Args:
        kernel_size: One number for all axes, or one for each; so are `strides` and
            `dilation_rate`, of which only one may be above 1.
        padding: "valid" for none, or "same" for zeros that give ceil(size / stride) outputs.
        data_format: "channels_last", or "channels_first" for (batch, channels, height, width).
        groups: Into how many parts the channels and the filters are cut, to be convolved apart.
    """

    rank = 2


class Conv3D(_Conv):
    """`Conv2D` for (batch, depth, height, width, channels). It has no fused kernel."""

    rank = 3
