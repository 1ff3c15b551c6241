"""`Fusable`: what a block asks of a layer."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from dnn.core import tree
from dnn.graph import Param, Shape
from dnn.layers.base.forms import is_built_in
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer
from dnn.layers.blocks.packing import Packs
from dnn.runtime import kernels
from dnn.xumo import Array

# What a layer can be to the one before it, beside a kernel's activation.
ADDS, SCALES, POOLS = "adds", "scales", "pools"

Pull = Callable[[Array, Array], tuple[Array, ...]]
"""The backward pass of one call, as `Fusable._pull`."""


class Fusable(Layer):
    """A layer with one float32 output that can run on raw arrays, inside a block.

    A block is planned once for each set of shapes, so the methods that plan are given arrays
    without values, and may read `training` from the context.

    `_fused_forward(*inputs, *weights)` runs on a copy of the layer. `_fused_backward(dy)` returns
    a gradient for each of those arguments, or None where `needs_grad` allows. A layer that has
    absorbed an addition also gets the keyword `addend`, whose gradient comes last.
    """

    _fusable: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A user's subclass may change any part of a call, so it always gets the whole call.
        cls._fusable = is_built_in(cls)

    def _fused_forward(self, x: Array, *args: Any, **kwargs: Any) -> Array:
        raise NotImplementedError

    def _fused_backward(self, dy: Array) -> Any:
        raise NotImplementedError

    def _pull(self, dy: Array, earlier: Array) -> Any:
        """Return all the gradients, with `earlier`, unless it is None, added to the first."""
        found = self._fused_backward(dy)
        dxs = found if type(found) is tuple else (found,)
        return dxs if earlier is None else (kernels.add(earlier, dxs[0]), *dxs[1:])

    def _operands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
        """Return a call's inputs in the kernel's order; None if it has options that none covers."""
        plain = len(args) == 1 and not kwargs and not isinstance(args[0], tree.CONTAINERS)
        return list(args) if plain else None

    def _take_options(self, kwargs: dict[str, Any]) -> None:
        """Note, on a block's copy, the options of a call that `_operands` has accepted."""

    def _block_weights(self) -> list[Param]:
        return []

    def _block_fits(self, xs: Sequence[Array]) -> bool:
        """Tell whether the kernels do all that a call on these inputs, without masks, would do."""
        raise NotImplementedError

    def _block_shape(self, shapes: Sequence[Shape]) -> Shape:
        shape: Shape = self.compute_output_shape(shapes[0])
        return shape

    def _split_activation(self) -> tuple[Self, Any]:
        """Return a copy for one call, and any activation that its kernel leaves to be applied."""
        return self._copy(), None

    def _role(self, xs: Sequence[Array]) -> Any:
        """Return `ADDS`, `SCALES`, `POOLS` or a kernel's activation, if the layer does no more."""
        return None

    def _absorb(self, role: Any, follower: Any, *, packing: bool) -> bool:
        """Take on the work of the only layer that reads the output, and tell whether it could.

        This runs on the block's own copy. A layer that absorbs may run later than it would have,
        so it must draw no random numbers. `packing` tells that `_inference` will be used.
        """
        return False

    def _absorb_pooling(self, follower: Any, *, packing: bool) -> bool:
        """As `_absorb`, for a max pooling of images on the CPU. Nothing is absorbed after it."""
        return False

    def _inference(self, xs: Sequence[Array], packs: Packs) -> Callable[..., Array] | None:
        """Return a faster function of the inputs, for calls on the CPU that need no gradient.

        It is made again whenever a weight has changed. An absorbed addend is its first argument.
        """
        return None

    def _training(self, xs: Sequence[Array]) -> Callable[..., tuple[Array, Pull]] | None:
        """Return a function of the inputs that gives the output and its `Pull` with less ado."""
        return None

    def _is_plain(self) -> bool:
        """Tell whether a call of the layer would do nothing beyond its computation."""
        return (
            self.built
            and self.activity_regularizer is None
            and self.__dict__.keys().isdisjoint((*self._forms.hooks, "compute_mask"))
            and not self._outgrew_pair
        )

    def _meets_spec(self, x: Array) -> bool:
        return type(self.input_spec) is InputSpec and not self.input_spec._unmet(x.shape)
