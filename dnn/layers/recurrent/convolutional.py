"""LSTMs whose products are convolutions, in one to three dimensions."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from dnn import ops
from dnn.core import arguments
from dnn.graph import Shape, Tensor
from dnn.layers.base.input_spec import InputSpec, known_size
from dnn.layers.convolution.conv import reject_dilated_strides
from dnn.layers.recurrent.cells import LSTMCell
from dnn.layers.recurrent.presets import FromCell, Preset
from dnn.layers.recurrent.projecting import forwarded
from dnn.ops.nn.windows import Window, check_data_format, join_shape, split_shape

_Size = int | Sequence[int]


class ConvLSTMCell(LSTMCell):
    """Strides, padding and dilation apply to the input; the state keeps its size."""

    def __init__(
        self,
        rank: int,
        filters: int,
        kernel_size: _Size,
        strides: _Size,
        padding: str,
        data_format: str | None,
        dilation_rate: _Size,
        **kwargs: Any,
    ) -> None:
        super().__init__(arguments.integer(self, "filters", filters, 1), **kwargs)
        self.rank, self.filters, self.dropout_mask_count = rank, self.units, self._gates
        self._window = Window.checked(
            self, rank, "kernel_size", kernel_size, strides, padding, dilation_rate
        )
        self.kernel_size, self.strides, self.padding, self.dilation_rate = self._window
        reject_dilated_strides(self)
        self.data_format = check_data_format(self, data_format)
        self._axis = -1 if self.data_format == "channels_last" else -1 - rank
        self._extent = self.kernel_size
        self.input_spec = InputSpec(ndim=rank + 2)

    def build(self, input_shape: Shape) -> None:
        for axis in range(-1 - self.rank, 0):
            known_size(self, input_shape, axis)
        self._sizes = self._window.output_sizes(split_shape(input_shape, self.data_format)[1])
        super().build(input_shape)

    def _input_product(self, x: Tensor, kernel: Tensor) -> Any:
        leading, frame = x.shape[: -1 - self.rank], x.shape[-1 - self.rank :]
        frames = ops.reshape(x, (math.prod(leading), *frame))
        y = ops.conv(
            frames, kernel, self.strides, self.padding, self.data_format, self.dilation_rate
        )
        return ops.reshape(y, (*leading, *y.shape[1:]))

    def _recurrent_product(self, h: Tensor, kernel: Tensor) -> Any:
        return ops.conv(h, kernel, 1, "same", self.data_format)

    def _input_bias(self, bias: Tensor) -> Any:
        return ops.reshape(bias, bias.shape + (1,) * (-1 - self._axis))

    def _state_shape(self, batch_size: int | None) -> Shape:
        return join_shape(batch_size, self._sizes, self.filters, self.data_format)


class ConvLSTM(Preset):
    """`RNN` over a `ConvLSTMCell`. The sizes of a frame must be known."""

    _rank: ClassVar[int]

    filters = FromCell()
    kernel_size = FromCell()
    strides = FromCell()
    padding = FromCell()
    data_format = FromCell()
    dilation_rate = FromCell()
    recurrent_activation = FromCell()
    unit_forget_bias = FromCell()

    def __init__(
        self,
        filters: int,
        kernel_size: _Size,
        strides: _Size = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: _Size = 1,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(ConvLSTMCell, "conv_lstm_cell", forwarded(locals()) | {"rank": self._rank})


class ConvLSTM1D(ConvLSTM):
    """A convolutional LSTM over (batch, steps, length, channels)."""

    _rank = 1


class ConvLSTM2D(ConvLSTM):
    """A convolutional LSTM over (batch, steps, height, width, channels)."""

    _rank = 2


class ConvLSTM3D(ConvLSTM):
    """A convolutional LSTM over (batch, steps, depth, height, width, channels)."""

    _rank = 3
