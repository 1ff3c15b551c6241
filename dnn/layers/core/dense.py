"""The fully connected layer."""

from typing import Any

from dnn import ops
from dnn.core import arguments
from dnn.graph import Shape, Tensor
from dnn.layers.base.affine import AffineLayer, activated_shape
from dnn.layers.base.input_spec import InputSpec, known_size
from dnn.layers.base.masks import with_masks


class Dense(AffineLayer):
    """activation(x @ kernel + bias), from (..., features) to (..., units)."""

    supports_masking = True

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: Any = None,
        **kwargs: Any,
    ) -> None:
        arguments.reject_unsupported(
            self,
            lora_rank=lora_rank,
            lora_alpha=lora_alpha,
            quantization_config=quantization_config,
        )
        super().__init__(
            activation,
            use_bias,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            **kwargs,
        )
        self.units = arguments.integer(self, "units", units, 1)
        self.input_spec = InputSpec(min_ndim=2)

    def build(self, input_shape: Shape) -> None:
        features = known_size(self, input_shape, -1)
        self._add_kernel_and_bias((features, self.units))
        self.input_spec = InputSpec(min_ndim=2, axes={-1: features})

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return activated_shape(self, (*input_shape[:-1], self.units))

    def _under_mask(self, x: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        """A product over an axis that has padding uses that part of the mask up."""
        if mask is None or mask.ndim < x.ndim or self._forms.makes_masks:
            return None
        y = self._compute((x,), kwargs, training, None)
        return with_masks(y, ops.any(mask, -1) if x.ndim > 2 else None)

    def call(self, inputs: Tensor, training: bool | None = None) -> Any:
        return self._finish(ops.matmul(inputs, self.kernel))
