"""One step of a simple recurrence, of an LSTM and of a GRU."""

from functools import partial
from typing import Any

from dnn import activations, ops
from dnn.core import arguments, hooks
from dnn.graph import Tensor
from dnn.layers.recurrent.projecting import ProjectingCell, forwarded
from dnn.ops.nn.cells import Noise
from dnn.ops.nn.scan import Step


def _remembering(usual: Any, shape: tuple[int], dtype: Any) -> Any:
    """Initialize an LSTM's bias with ones for the forget gate."""
    units = shape[0] // 4
    i, g_and_o = (usual((n * units,), dtype=dtype) for n in (1, 2))
    return ops.concatenate([i, ops.ones((units,), dtype), g_and_o])


class SimpleRNNCell(ProjectingCell):
    """h = activation(x @ kernel + bias + h @ recurrent_kernel)."""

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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**forwarded(locals()))

    def _stepper(self, noise: Noise) -> Step:
        return self._formulas(noise).simple()


class GatedCell(ProjectingCell):
    """A cell with gates.

    Args:
        implementation: With 1, or with any `recurrent_dropout`, each gate drops its own units.
    """

    def __init__(
        self, *, recurrent_activation: Any, implementation: int = 2, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.implementation = arguments.choice(self, "implementation", implementation, (1, 2))
        if self.recurrent_dropout or implementation == 1:
            self.implementation, self.dropout_mask_count = 1, self._gates


@hooks.refused("_compute_carry_and_output _compute_carry_and_output_fused", "Override `call`.")
class LSTMCell(GatedCell):
    """c = f * c + i * activation(g), and h = o * activation(c). The states are [h, c].

    The kernels' columns hold i, f, g and o, in that order.

    Args:
        unit_forget_bias: Whether the bias of f starts at 1.
    """

    _gates = 4
    _state_count = 2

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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**forwarded(locals(), "unit_forget_bias"))
        self.unit_forget_bias = arguments.flag(self, "unit_forget_bias", unit_forget_bias)
        if self.use_bias and self.unit_forget_bias and self.bias_initializer is None:
            raise arguments.invalid(self, "bias_initializer", "given, such as 'zeros'", None)

    def _bias_recipe(self) -> tuple[tuple[int, ...], Any]:
        shape, usual = super()._bias_recipe()
        return shape, partial(_remembering, usual) if self.unit_forget_bias else usual

    def _stepper(self, noise: Noise) -> Step:
        return self._formulas(noise, self.recurrent_activation).lstm()


class GRUCell(GatedCell):
    """h = z * h + (1 - z) * activation(candidate). The kernels' columns hold z, r, candidate.

    Args:
        reset_after: Whether r scales the state's share of the candidate after the product with
            the recurrent kernel, rather than before. The bias then has a second row, for that
            product.
    """

    _gates = 3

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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        reset_after: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**forwarded(locals(), "reset_after"))
        self.reset_after = arguments.flag(self, "reset_after", reset_after)

    def _bias_recipe(self) -> tuple[tuple[int, ...], Any]:
        shape, initializer = super()._bias_recipe()
        return (2, *shape) if self.reset_after else shape, initializer

    def _input_bias(self, bias: Tensor) -> Any:
        return bias[0] if self.reset_after else bias

    def _stepper(self, noise: Noise) -> Step:
        formulas = self._formulas(noise, self.recurrent_activation)
        if not self.reset_after:
            return formulas.gru_before()
        return formulas.gru(None if self.bias is None else self.bias[1])
