"""Layers that hand their inputs on: as they are, under a mask, or with a penalty."""

from typing import Any

import numpy as np

from dnn import ops, regularizers
from dnn.core import arguments
from dnn.graph import Shape, Tensor
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer


class Identity(Layer):
    """Return the inputs, which may be any structure of tensors."""

    supports_masking = True
    _takes_strings = True

    def call(self, inputs: Any) -> Any:
        return inputs


class Masking(Layer):
    """Mask, and zero, each position whose features all equal `mask_value`.

    Args:
        mask_value: A number, which may be NaN, or one for each feature.
    """

    supports_masking = True
    _keeps_integers = True

    def __init__(self, mask_value: Any = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        values = np.asarray(mask_value)
        if values.dtype.kind not in "biuf" or values.ndim > 1 or not values.size:
            raise arguments.invalid(self, "mask_value", "a number or a list of them", mask_value)
        self.mask_value = values.tolist()
        self.input_spec = InputSpec(min_ndim=2, axes={-1: values.size} if values.size > 1 else {})

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        differs = ops.not_equal(inputs, self.mask_value)
        if np.isnan(self.mask_value).any():
            differs = differs & ~(ops.isnan(inputs) & ops.isnan(self.mask_value))
        return ops.any(differs, -1)

    def call(self, inputs: Tensor) -> Any:
        kept = ops.expand_dims(self.compute_mask(inputs), -1)
        return ops.where(kept, inputs, inputs.dtype.type(0))


class DropMask(Layer):
    """Return the inputs without their masks, so that what follows treats padding as data."""

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None

    def call(self, inputs: Any) -> Any:
        return inputs


class ActivityRegularization(Layer):
    """Return the inputs, and add l1 * sum(|x|) + l2 * sum(x ** 2), per sample, to the loss."""

    supports_masking = True
    _casts_integers = True

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **kwargs: Any) -> None:
        arguments.reject_unsupported(self, activity_regularizer=kwargs.get("activity_regularizer"))
        super().__init__(**kwargs)
        self.l1 = arguments.number(self, "l1", l1, 0)
        self.l2 = arguments.number(self, "l2", l2, 0)
        self.activity_regularizer = regularizers.L1L2(self.l1, self.l2)

    def call(self, inputs: Any) -> Any:
        return inputs


class _Penalty(Layer):
    """A layer that sums a penalty over its whole input, for `add_loss` or a loss of one's own."""

    _casts_integers = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_spec = InputSpec()

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return ()


class Lasso(_Penalty):
    """The scalar l1_lambda * sum(|x|), as in ruby-dnn."""

    def __init__(self, l1_lambda: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.l1_lambda = arguments.number(self, "l1_lambda", l1_lambda, 0)

    def call(self, inputs: Tensor) -> Any:
        return self.l1_lambda * ops.sum(ops.absolute(inputs))


class Ridge(_Penalty):
    """The scalar l2_lambda * sum(x ** 2) / 2, as in ruby-dnn. `regularizers.L2` has no half."""

    def __init__(self, l2_lambda: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.l2_lambda = arguments.number(self, "l2_lambda", l2_lambda, 0)

    def call(self, inputs: Tensor) -> Any:
        return self.l2_lambda / 2 * ops.sum(ops.square(inputs))
