"""`ProjectingCell`: what the built-in cells share."""

from typing import Any, ClassVar

from dnn import activations, constraints, initializers, ops, regularizers
from dnn.core import arguments, tree
from dnn.core.errors import DNNShapeError
from dnn.core.members import overrides
from dnn.core.seeds import SeedGenerator
from dnn.graph import Param, Shape, Tensor
from dnn.layers.base import building, conversion
from dnn.layers.base.input_spec import InputSpec, known_size
from dnn.layers.base.layer import Layer, is_training
from dnn.layers.recurrent.protocol import as_list
from dnn.layers.recurrent.scan import held
from dnn.ops.nn.cells import Cell, Noise, linear
from dnn.ops.nn.scan import States, Step
from dnn.ops.random import draws as random


def forwarded(local_names: dict[str, Any], *own: str) -> dict[str, Any]:
    """Return a constructor's arguments, from its `locals()`, without those that are its `own`."""
    skipped = {"self", "__class__", "kwargs", *own}
    named = {name: value for name, value in local_names.items() if name not in skipped}
    return {**named, **local_names["kwargs"]}


class ProjectingCell(Layer):
    """A cell that sees its input only through `input @ kernel + bias`, and outputs its first state.

    So `RNN` can `_project` a whole sequence at once, and then `scan` that. A subclass
    defines `_stepper`.
    """

    _casts_integers = True
    _gates: ClassVar[int] = 1
    _state_count: ClassVar[int] = 1
    # The axis of the features, counted from the end, and the extent of a kernel in space.
    _axis = -1
    _extent: tuple[int, ...] = ()
    dropout_mask_count: int | None = None
    bias: Param | None = None

    def __init__(
        self,
        *,
        units: int,
        activation: Any,
        use_bias: bool,
        kernel_initializer: Any,
        recurrent_initializer: Any,
        bias_initializer: Any,
        kernel_regularizer: Any,
        recurrent_regularizer: Any,
        bias_regularizer: Any,
        kernel_constraint: Any,
        recurrent_constraint: Any,
        bias_constraint: Any,
        dropout: float,
        recurrent_dropout: float,
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = self.output_size = arguments.integer(self, "units", units, 1)
        self.state_size = self.units if self._state_count == 1 else [self.units] * self._state_count
        self.activation = activations.get(activation)
        self.use_bias = arguments.flag(self, "use_bias", use_bias)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.recurrent_regularizer = regularizers.get(recurrent_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.recurrent_constraint = constraints.get(recurrent_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.dropout = arguments.number(self, "dropout", dropout, 0, below=1)
        self.recurrent_dropout = arguments.number(
            self, "recurrent_dropout", recurrent_dropout, 0, below=1
        )
        self.seed = None if seed is None else arguments.integer(self, "seed", seed)
        self.seed_generator = SeedGenerator(self.seed)
        self.input_spec = InputSpec(ndim=2)

    def build(self, input_shape: Shape) -> None:
        features, width = known_size(self, input_shape, self._axis), self._gates * self.units
        self.kernel = self.add_weight(
            (*self._extent, features, width),
            self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            name="kernel",
        )
        self.recurrent_kernel = self.add_weight(
            (*self._extent, self.units, width),
            self.recurrent_initializer,
            regularizer=self.recurrent_regularizer,
            constraint=self.recurrent_constraint,
            name="recurrent_kernel",
        )
        if self.use_bias:
            self.bias = self.add_weight(
                *self._bias_recipe(),
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
                name="bias",
            )
        self.input_spec = InputSpec(shape=(None, *input_shape[1:]))

    def get_initial_state(self, batch_size: int | None = None) -> States:
        """Return a list with zeros for each state."""
        shape = self._state_shape(batch_size)
        return [ops.zeros(shape, self.dtype) for _ in range(self._state_count)]

    def call(self, inputs: Tensor, states: Any, training: bool | None = None) -> Any:
        current, noise, recurrent_noise = self._begin(inputs, as_list(states), training)
        y, new_states = self._stepper(recurrent_noise)(self._project(inputs, noise), current)
        return y, new_states if isinstance(states, (list, tuple)) else y

    def get_dropout_mask(self, step_input: Tensor) -> Any:
        """Return dropout's factors for the input: a tensor, a list with one for each gate, or None.

        Under `RNN` they last for the sequence. Elsewhere each call draws new ones.
        """
        return self._factors("dropout", step_input)

    def get_recurrent_dropout_mask(self, step_input: Tensor) -> Any:
        """`get_dropout_mask`, for the state."""
        return self._factors("recurrent_dropout", step_input)

    def reset_dropout_mask(self) -> None:
        """Forget the inputs' dropout mask, so that the next step draws a new one."""
        held().pop((self, "dropout"), None)

    def reset_recurrent_dropout_mask(self) -> None:
        """Forget the state's dropout mask, so that the next step draws a new one."""
        held().pop((self, "recurrent_dropout"), None)

    def _factors(self, kind: str, like: Tensor) -> Any:
        rate, count = getattr(self, kind), self.dropout_mask_count
        if not rate:
            return None
        drawn = held()
        if (self, kind) not in drawn:
            ones = ops.ones_like(like, self.dtype)
            draws = [
                random.dropout(ones, rate, None, self.seed_generator) for _ in range(count or 1)
            ]
            drawn[self, kind] = draws if count else draws[0]
        return drawn[self, kind]

    def _is_plain(self) -> bool:
        """Tell whether calling this cell at each step would only project and take a step."""
        replaced = self._forms.pair or overrides(self, ProjectingCell, "call", "__call__")
        return not replaced and self.activity_regularizer is None

    def _begin(self, x: Tensor, states: States, training: Any) -> tuple[States, Noise, Noise]:
        """Return the states, checked and cast, and the noise for the input and for the state."""
        expected = [self._state_shape(x.shape[0])] * self._state_count
        if building.shapes_of(states) != expected:
            raise DNNShapeError(
                f"{self.label} expects states of shapes {expected}, but got "
                f"{building.shapes_of(states)}."
            )
        states = [conversion.cast(s, self._dtype) if self.autocast else s for s in states]
        if not is_training(training):
            return states, [], []
        drawn = self.get_dropout_mask(x), self.get_recurrent_dropout_mask(states[0])
        noise, recurrent_noise = ([] if n is None else tree.flatten(n) for n in drawn)
        return states, noise, recurrent_noise

    def _project(self, x: Tensor, noise: Noise) -> Any:
        """Return the inputs' share of the gates, for one step or for (steps, batch, ...)."""
        y = linear(self.kernel, noise, self._input_product, self._axis)(x)
        return y if self.bias is None else y + self._input_bias(self.bias)

    def _formulas(self, noise: Noise, gate: Any = None) -> Cell:
        product = self._recurrent_product
        return Cell(self.recurrent_kernel, noise, self.activation, gate, product, self._axis)

    def _stepper(self, noise: Noise) -> Step:
        """Return the function from a projected input and the states to the output and states."""
        raise NotImplementedError

    def _input_product(self, x: Tensor, kernel: Tensor) -> Any:
        return ops.matmul(x, kernel)

    def _recurrent_product(self, h: Tensor, kernel: Tensor) -> Any:
        return ops.matmul(h, kernel)

    def _bias_recipe(self) -> tuple[tuple[int, ...], Any]:
        """Return the shape and the initializer of the bias."""
        return (self._gates * self.units,), self.bias_initializer

    def _input_bias(self, bias: Tensor) -> Any:
        return bias

    def _state_shape(self, batch_size: int | None) -> Shape:
        return batch_size, self.units
