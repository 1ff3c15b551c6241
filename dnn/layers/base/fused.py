"""`FusedLayer`: the base of the layers whose node pair runs on fused kernels."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from dnn import activations
from dnn.graph import Tensor, grad
from dnn.graph.context import overriding
from dnn.layers.base import pair
from dnn.layers.blocks.fusable import Fusable
from dnn.runtime import kernels
from dnn.xumo import Array

# Sigmoid and softmax stay outside the kernels, so that a loss can reach their logits.
_KERNEL_ACTIVATIONS = {
    id(None): "linear",
    id(activations.linear): "linear",
    id(activations.relu): "relu",
    id(activations.relu6): "relu6",
    id(activations.leaky_relu): ("leaky_relu", 0.2),
    id(activations.elu): "elu",
    id(activations.tanh): "tanh",
    id(activations.gelu): "gelu",
    id(activations.silu): "silu",
}


def kernel_activation(activation: Any) -> Any:
    """Return what the kernels call an activation, which may be unhashable; None if they lack it."""
    return _KERNEL_ACTIVATIONS.get(id(activation))


class FusedLayer(Fusable):
    """A layer of one input, defined by `call`, with a fast path where a kernel fits.

    A subclass defines `call`, `_fused_forward` and `_fused_backward`, and narrows `_fits`.
    """

    _casts_integers = True
    # The attributes that hold the pair's weights, in order; each may be None.
    _weight_names: ClassVar[tuple[str, ...]] = ()
    # The built-in `call` that the kernels stand for.
    _definition: ClassVar[Callable[..., Any]]
    _fallback: tuple[Tensor, list[Tensor]] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls._fusable and "call" in vars(cls):
            cls._definition = cls.call

    def forward_node(self, x: Array, *weights: Array, **options: Any) -> Array:
        if self._forms.built_in or self._kernel_fits(x, weights, options.get("mask")):
            return self._fused_forward(x, *weights, **options)
        return self._forward_by_definition(x, weights, options)

    def backward_node(self, dy: Array) -> Any:
        if self._fallback is None:
            return self._fused_backward(dy)
        y, sources = self._fallback
        with overriding(caller=None):
            return tuple(None if dx is None else dx.data for dx in grad(y, sources, dy))

    def _fits(self, x: Array) -> bool:
        """Tell whether the kernel covers this layer's settings and this input."""
        return True

    def _kernel_fits(self, x: Array, weights: Any, mask: Any) -> bool:
        if not kernels.fits(x) or (mask is not None and self._forms.takes_mask):
            return False
        for weight in weights:
            if type(weight) is not type(x) or weight.dtype != x.dtype:
                return False
        return self._fits(x)

    def _pair_weights(self) -> list[Any]:
        if not self._forms.built_in:
            return pair.inventory(self).weights
        # What `call` would read, even if an attribute has been pointed at another weight.
        return [w for name in self._weight_names if (w := getattr(self, name)) is not None]

    def _pair_fits(self, args: Any, kwargs: dict[str, Any], mask: Any, weights: list[Any]) -> bool:
        if not self._forms.built_in:
            return super()._pair_fits(args, kwargs, mask, weights)
        if self._outgrew_pair or kwargs or not isinstance(args[0], Tensor):
            return False
        return self._kernel_fits(args[0].data, [w.data for w in weights], mask)

    def _block_weights(self) -> list[Any]:
        return self._pair_weights()

    def _block_fits(self, xs: Sequence[Array]) -> bool:
        (x,) = xs
        if not (self._forms.built_in and x.dtype == self._dtype and self._meets_spec(x)):
            return False
        return self._kernel_fits(x, [weight.data for weight in self._pair_weights()], None)

    def _forward_by_definition(self, x: Array, weights: Any, options: dict[str, Any]) -> Array:
        """Serve a subclass that builds on the inherited pair, where no kernel fits."""
        sources = [Tensor(array, array.dtype.kind == "f") for array in (x, *weights)]
        twin = self._copy()
        names = [name for name in self._weight_names if getattr(self, name) is not None]
        vars(twin).update(zip(names, sources[1:], strict=True))
        with overriding(recording=True):
            y = type(self)._definition(twin, sources[0], **options)
        self._fallback = y, sources
        return y.data
