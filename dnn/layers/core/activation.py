"""Activations as layers of their own."""

from collections.abc import Sequence
from typing import Any, ClassVar

from dnn import activations, constraints, initializers, ops, regularizers
from dnn.core import arguments
from dnn.graph import Shape, Tensor
from dnn.graph.masking import EXCLUDE, IGNORE
from dnn.layers.base.affine import activated_shape
from dnn.layers.base.axes import axes_argument, optional_axes, sample_axes, unpadded_along
from dnn.layers.base.input_spec import InputSpec, known_size
from dnn.layers.base.masks import still_lost
from dnn.layers.base.same_shape import ShapeKeeper
from dnn.ops.axes import many_axes
from dnn.ops.broadcasting import check_broadcast
from dnn.ops.nn.attention import masked_softmax


class Activation(ShapeKeeper):
    """Apply a function, or the one in `dnn.activations` that a name stands for."""

    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return activated_shape(self, input_shape)

    def call(self, inputs: Tensor) -> Any:
        return self.activation(inputs)

    @property
    def _mask_mode(self) -> str:
        """A softmax may run over the steps."""
        return IGNORE if self._mask_rules else EXCLUDE


class ReLU(ShapeKeeper):
    """x from `threshold` up to `max_value`, and `negative_slope * (x - threshold)` below."""

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_value = (
            None if max_value is None else arguments.number(self, "max_value", max_value, 0)
        )
        self.negative_slope = arguments.number(self, "negative_slope", negative_slope, 0)
        self.threshold = arguments.number(self, "threshold", threshold, 0)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor) -> Any:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(ShapeKeeper):
    """x from 0 up, and `negative_slope * x` below. `alpha` is the slope's older name."""

    def __init__(
        self, negative_slope: float = 0.3, *, alpha: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if alpha is not None and negative_slope not in (0.3, alpha):
            raise arguments.invalid(self, "alpha", "left out if `negative_slope` is given", alpha)
        name, slope = ("negative_slope", negative_slope) if alpha is None else ("alpha", alpha)
        self.negative_slope = arguments.number(self, name, slope, 0)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor) -> Any:
        return ops.leaky_relu(inputs, self.negative_slope)


class PReLU(ShapeKeeper):
    """x above 0, and `alpha * x` below, with a learnt `alpha` for each element of a sample.

    Args:
        shared_axes: The axes along which elements share a slope, such as [1, 2] for images.
    """

    def __init__(
        self,
        alpha_initializer: Any = "Zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: int | Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.alpha_initializer = initializers.get(alpha_initializer)
        self.alpha_regularizer = regularizers.get(alpha_regularizer)
        self.alpha_constraint = constraints.get(alpha_constraint)
        self.shared_axes = optional_axes(self, "shared_axes", shared_axes)

    def build(self, input_shape: Shape) -> None:
        rank = len(input_shape)
        shared = sample_axes(self, self.shared_axes or (), rank)
        sizes = {i: known_size(self, input_shape, i) for i in range(1, rank) if i not in shared}
        self.alpha = self.add_weight(
            [sizes.get(axis, 1) for axis in range(1, rank)],
            self.alpha_initializer,
            regularizer=self.alpha_regularizer,
            constraint=self.alpha_constraint,
            name="alpha",
        )
        self.input_spec = InputSpec(ndim=rank, axes=sizes)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor) -> Any:
        return ops.relu(inputs) - self.alpha * ops.relu(-inputs)


class ELU(ShapeKeeper):
    """x above 0, and `alpha * (exp(x) - 1)` below."""

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = arguments.number(self, "alpha", alpha)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, inputs: Tensor) -> Any:
        return ops.elu(inputs, self.alpha)


class Softmax(ShapeKeeper):
    """exp(x) / sum(exp(x)), with the sum over one axis or several.

    A `mask` that is passed to the call broadcasts by NumPy's rules; the inputs' own mask covers
    their leading axes. What either hides is left out of the sum, and comes out as 0.
    """

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axes_argument(self, "axis", axis)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        many_axes(self.label, self.axis, len(input_shape))
        return input_shape

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return inputs.mask

    def _needs_mask(self, inputs: Any, training: bool | None) -> bool:
        return False  # That depends on the axes.

    def _under_mask(self, x: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        return still_lost(self._compute((x,), kwargs, training, None), lost) if lost else None

    def call(self, inputs: Tensor, mask: Any = None) -> Any:
        axes = many_axes(self.label, self.axis, inputs.ndim)
        visible = unpadded_along(inputs, axes)
        if mask is not None and mask is not inputs.mask:
            given = check_broadcast(self.label, "mask", ops.greater(mask, 0.5), inputs.shape)
            visible = given if visible is None else given & visible
        return masked_softmax(inputs, visible, axes)


class _Named(Activation):
    """An activation that ruby-dnn has as a layer."""

    _function: ClassVar[str]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(self._function, **kwargs)


class Sigmoid(_Named):
    """1 / (1 + exp(-x))."""

    _function = "sigmoid"


class Tanh(_Named):
    """tanh(x)."""

    _function = "tanh"


class Softsign(_Named):
    """x / (1 + |x|)."""

    _function = "softsign"


class Softplus(_Named):
    """log(1 + exp(x))."""

    _function = "softplus"


class Swish(_Named):
    """x * sigmoid(x)."""

    _function = "swish"


class Mish(_Named):
    """x * tanh(softplus(x))."""

    _function = "mish"
