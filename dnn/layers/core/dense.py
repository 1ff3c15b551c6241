"""The fully connected layer."""

import math
from collections.abc import Sequence
from typing import Any

from dnn import ops
from dnn.core import arguments
from dnn.graph import Shape, Tensor
from dnn.layers.base.affine import AffineLayer, activated_shape
from dnn.layers.base.input_spec import InputSpec, known_size
from dnn.layers.blocks.fusable import ADDS, SCALES, Pull
from dnn.layers.blocks.packing import Packs
from dnn.runtime import kernels
from dnn.runtime.kernels.dispatch import backends
from dnn.xumo import Array


class Dense(AffineLayer):
    """activation(x @ kernel + bias), from (..., features) to (..., units)."""

    supports_masking = True
    _packs = SCALES, ADDS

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

    def call(self, inputs: Tensor, training: bool | None = None) -> Any:
        y = ops.matmul(inputs, self.kernel)
        return self._activate(y if self.bias is None else y + self.bias)

    def _fused_forward(self, x: Array, kernel: Array, bias: Array = None, **_: Any) -> Array:
        rows = x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        y, kept, activation = self._activated(kernels.dense, rows, kernel, bias)
        self._saved = x.shape, rows, kernel, kept, activation, bias is not None
        return y if rows is x else y.reshape(*x.shape[:-1], y.shape[1])

    def _fused_backward(self, dy: Array) -> Any:
        return self._pull(dy, None)

    def _pull(self, dy: Array, earlier: Array) -> Any:
        shape, rows, kernel, y, activation, biased = self._saved
        needs = self.needs_grad
        wanted = needs[0], needs[1], biased and needs[2]
        earlier = None if earlier is None else earlier.reshape(rows.shape)
        dx, dkernel, dbias = kernels.dense_backward(
            rows, kernel, y, dy.reshape(y.shape), activation, *wanted, earlier
        )
        return (None if dx is None else dx.reshape(shape), dkernel, dbias)[: 2 + biased]

    def _training(self, xs: Sequence[Array]) -> Any:
        kernel, bias, activation = self.kernel, self.bias, self._kernel_activation()
        if xs[0].ndim != 2 or bias is None or activation in kernels.KEEP_INPUT:
            return None
        backend, (dx, dw, db) = backends[type(xs[0])], self.needs_grad
        product, backward = backend.dense, backend.dense_backward

        def run(x: Array) -> tuple[Array, Pull]:
            w = kernel.data
            y = product(x, w, bias.data, activation)
            return y, lambda dy, earlier: backward(x, w, y, dy, activation, dx, dw, db, earlier)

        return run

    def _inference(self, xs: Sequence[Array], packs: Packs) -> Any:
        packed = packs.get(self.kernel, self.bias, self.kernel.shape, self._folded)
        return self._packed(kernels.packed_dense, packed)
