"""`AffineLayer`: what Dense and the convolutions share."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

from dnn import activations, constraints, initializers, regularizers
from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph import Param, Shape
from dnn.layers.base import pair
from dnn.layers.base.fused import FusedLayer, kernel_activation
from dnn.layers.blocks.fusable import ADDS, SCALES
from dnn.layers.blocks.packing import Packed
from dnn.runtime import kernels
from dnn.xumo import Array


def activated_shape(layer: Any, shape: Shape) -> Shape:
    """Return the shape after the layer's `activation`. Only `glu` changes it."""
    if layer.activation is not activations.glu or shape[-1] is None:
        return shape
    if shape[-1] % 2:
        raise DNNShapeError(f"{layer.label} needs an even last axis for glu, but has {shape}.")
    return *shape[:-1], shape[-1] // 2


class AffineLayer(FusedLayer):
    """A layer with a kernel, a bias and an activation."""

    _weight_names: ClassVar[tuple[str, ...]] = ("kernel", "bias")
    kernel: Param
    bias: Param | None = None
    # What `_inference` can take on, beside an activation.
    _packs: ClassVar[tuple[str, ...]] = ()
    # On a block's copy: what it has absorbed.
    _folded: Any = None
    _adds = False
    _absorbed_activation: Any = None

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

    def _activate(self, y: Any) -> Any:
        return y if self.activation is None else self.activation(y)

    def _fits(self, x: Array) -> bool:
        return self._kernel_activation() is not None

    def _kernel_activation(self) -> Any:
        return self._absorbed_activation or kernel_activation(self.activation)

    def _activated(
        self, product: Callable[..., Array], *arguments: Any
    ) -> tuple[Array, Array, Any]:
        """Run a kernel whose last argument is the activation.

        Return the output, what the activation's gradient is found from, and the activation.
        """
        activation = self._kernel_activation()
        if activation in kernels.KEEP_INPUT:
            z = product(*arguments, "linear")
            return kernels.activate(z, activation), z, activation
        y = product(*arguments, activation)
        return y, y, activation

    def _absorb(self, role: Any, follower: Any, *, packing: bool) -> bool:
        if self._kernel_activation() != "linear":
            return False
        if role not in (ADDS, SCALES):
            self._absorbed_activation = role
        elif (
            not (packing and role in self._packs) or self._adds or (role == SCALES and self._folded)
        ):
            return False
        elif role == ADDS:
            self._adds = True
        else:
            self._folded = follower
        return True

    def _packed(self, product: Any, packed: Packed, *settings: Any) -> Any:
        """Return a packed product as a function of any addend and of the input."""
        no_addend = () if self._adds else (None,)
        return partial(product, *packed, self._kernel_activation(), *settings, *no_addend)

    def _compute(self, args: Any, kwargs: dict[str, Any], training: bool | None, mask: Any) -> Any:
        """Run the affine part on its kernel even where the activation has none."""
        if kernel_activation(self.activation) or not self._forms.built_in:
            return super()._compute(args, kwargs, training, mask)
        linear, activation = self._split_activation()
        return activation(linear._compute(args, kwargs, training, mask))

    def _split_activation(self) -> tuple[Self, Any]:
        node = self._copy()
        if kernel_activation(self.activation):
            return node, None
        pair.inventory(self)  # Taken here, or each copy would take its own.
        vars(node).update(_inventory=self._inventory, activation=None)
        return node, self.activation
