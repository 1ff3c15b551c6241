"""`AffineLayer`: what Dense and the convolutions share."""

from collections.abc import Callable
from typing import Any

from dnn import activations, constraints, initializers, ops, regularizers, xumo
from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph import Param, Shape, Tensor
from dnn.layers.base.layer import Layer
from dnn.ops.nn.bias import ADD_BIAS

# By `id`, since a user's activation may have no hash.
_EPILOGUES = {id(activations.get(name)): name for name in ("relu", "relu6", "tanh")}


def activated_shape(layer: Any, shape: Shape) -> Shape:
    """Return the shape after the layer's `activation`. Only `glu` changes it."""
    if layer.activation is not activations.glu or shape[-1] is None:
        return shape
    if shape[-1] % 2:
        raise DNNShapeError(f"{layer.label} needs an even last axis for glu, but has {shape}.")
    return *shape[:-1], shape[-1] // 2


class AffineLayer(Layer):
    """A layer with a kernel, a bias and an activation."""

    _casts_integers = True

    kernel: Param
    bias: Param | None = None

    def __init__(
        self,
        activation: Any,
        use_bias: bool,
        kernel_initializer: Any,
        bias_initializer: Any,
        kernel_regularizer: Any,
        bias_regularizer: Any,
        activity_regularizer: Any,
        kernel_constraint: Any,
        bias_constraint: Any,
        /,
        **kwargs: Any,
    ) -> None:
        super().__init__(activity_regularizer=activity_regularizer, **kwargs)
        self.activation: Callable[..., Any] | None = activations.get(activation)
        self.use_bias = arguments.flag(self, "use_bias", use_bias)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    def _add_kernel_and_bias(self, kernel_shape: tuple[int, ...], units: int | None = None) -> None:
        """`units`, the size of the bias, is by default that of the kernel's last axis."""
        self.kernel = self._add_configured("kernel", kernel_shape, "kernel")
        self._add_bias(units or kernel_shape[-1])

    def _add_bias(self, units: int) -> None:
        if self.use_bias:
            self.bias = self._add_configured("bias", (units,), "bias")

    def _add_configured(self, name: str, shape: tuple[int, ...], prefix: str) -> Param:
        """Add a weight with the initializer, regularizer and constraint named after `prefix`."""
        kinds = "initializer", "regularizer", "constraint"
        options = {kind: getattr(self, f"{prefix}_{kind}") for kind in kinds}
        return self.add_weight(shape, name=name, **options)

    def _axes_after_bias(self) -> int:
        return 0

    def _finish(self, y: Any) -> Any:
        """Add the bias, and apply the activation."""
        bias, activation, trailing = self.bias, self.activation, self._axes_after_bias()
        if bias is not None and not trailing and _fits_a_gpu_kernel(y, bias):
            name = _EPILOGUES.get(id(activation))
            y = ADD_BIAS(y, bias, activation=name or "linear")
            activation = None if name else activation
        elif bias is not None:
            y = y + (ops.reshape(bias, bias.shape + (1,) * trailing) if trailing else bias)
        return y if activation is None else activation(y)


def _fits_a_gpu_kernel(y: Any, bias: Any) -> bool:
    if not (xumo.gpu_in_use() and isinstance(y, Tensor) and isinstance(bias, Tensor)):
        return False
    return xumo.on_gpu(y._array) and (y.shape[1:][-1:], y.dtype) == (bias.shape, bias.dtype)
