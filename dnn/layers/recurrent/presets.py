"""`RNN` with each of the built-in cells."""

from typing import Any

from dnn.core import arguments
from dnn.core.config import argument_names
from dnn.core.errors import DNNError, DNNTypeError
from dnn.layers.base.layer import Layer
from dnn.layers.recurrent.cells import GRUCell, LSTMCell, SimpleRNNCell
from dnn.layers.recurrent.projecting import ProjectingCell, forwarded
from dnn.layers.recurrent.rnn import RNN


class FromCell:
    """An attribute that a layer reads from its cell."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, cls: type | None = None) -> Any:
        return self if layer is None else getattr(layer.cell, self._name)

    def __set__(self, layer: Any, value: Any) -> None:
        raise DNNTypeError(f"{layer.label}: `{self._name}` belongs to its `cell`. Set it there.")


class Preset(RNN):
    """An `RNN` that makes its own cell, from those of its arguments that the cell takes."""

    _casts_integers = True

    activation = FromCell()
    use_bias = FromCell()
    kernel_initializer = FromCell()
    recurrent_initializer = FromCell()
    bias_initializer = FromCell()
    kernel_regularizer = FromCell()
    recurrent_regularizer = FromCell()
    bias_regularizer = FromCell()
    kernel_constraint = FromCell()
    recurrent_constraint = FromCell()
    bias_constraint = FromCell()
    dropout = FromCell()
    recurrent_dropout = FromCell()

    def __init__(self, kind: type[ProjectingCell], cell_name: str, given: dict[str, Any]) -> None:
        cells_own = given.keys() & set(argument_names(kind)) - set(argument_names(Layer))
        options = {name: given.pop(name) for name in cells_own}
        try:
            cell = kind(**options, dtype=given.get("dtype"), name=cell_name)
        except DNNError as error:  # The user wrote the layer's name, not the cell's.
            error.args = (str(error).replace(kind.__name__, type(self).__name__, 1),)
            raise
        super().__init__(cell, **given)
        cell.autocast = self.autocast


def _without_cudnn(layer: Layer, use_cudnn: Any) -> Any:
    if arguments.choice(layer, "use_cudnn", use_cudnn, ("auto", True, False)) is True:
        arguments.reject_unsupported(layer, use_cudnn=True)
    return use_cudnn


class SimpleRNN(Preset):
    """`RNN` over a `SimpleRNNCell`, from (batch, steps, features)."""

    units = FromCell()

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(SimpleRNNCell, "simple_rnn_cell", forwarded(locals()))


class LSTM(Preset):
    """`RNN` over an `LSTMCell`, from (batch, steps, features). The states are [h, c]."""

    units = FromCell()
    recurrent_activation = FromCell()
    unit_forget_bias = FromCell()

    def __init__(
        self,
        units: int,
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
        unroll: bool = False,
        use_cudnn: str | bool = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(LSTMCell, "lstm_cell", forwarded(locals(), "use_cudnn"))
        self.use_cudnn = _without_cudnn(self, use_cudnn)


class GRU(Preset):
    """`RNN` over a `GRUCell`, from (batch, steps, features)."""

    units = FromCell()
    recurrent_activation = FromCell()
    reset_after = FromCell()

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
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
        unroll: bool = False,
        reset_after: bool = True,
        use_cudnn: str | bool = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(GRUCell, "gru_cell", forwarded(locals(), "use_cudnn"))
        self.use_cudnn = _without_cudnn(self, use_cudnn)
