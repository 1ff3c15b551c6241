"""`LayerNode`: a forward and a backward method on raw arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from dnn import xumo
from dnn.core import journal, tree
from dnn.core.errors import DNNShapeError, DNNTypeError, GraphError
from dnn.core.seeds import KeyTape
from dnn.graph.backward import backpropagate
from dnn.graph.caches import Caches
from dnn.graph.context import context, dry_run
from dnn.graph.link import Link, edge, next_serial, record
from dnn.graph.masking import lose_masks
from dnn.graph.probing import trace
from dnn.graph.symbolic import has_symbolic
from dnn.graph.tensor import Tensor, TensorLike, as_tensor, own, wrap
from dnn.graph.transfer import gather_on, gpu_among
from dnn.xumo import Array

Gradients = Sequence[Tensor | None]


class LayerNode:
    """An operation with a hand-written gradient. Calling it on Tensors records a `Link`.

    `forward_node(*xs)` returns an array, or a tuple of them. `backward_node(*dys)` gets one
    gradient per output (zeros for one that was not used) and returns one per input, or None.
    Neither may write to a weight.

    Each call runs on a copy of the node, so attributes assigned in `forward_node` belong to that
    call alone, as does what it stores in their containers. A node that also defines `call`, the
    same function in `dnn.ops`, can be differentiated to any order.

    Attributes:
        needs_grad: For each argument of `forward_node`, whether its gradient is needed.
    """

    needs_grad: tuple[bool, ...] = ()
    forward_node: Callable[..., Any]
    backward_node: Callable[..., Any]
    call: Callable[..., Any]

    # A method, on a node with several routes to one gradient, that says which inputs to go by.
    _routes: Any = None
    # A function, on an op that reads a part of its first input, that `graph.pieces` calls.
    _sum_of_pieces: Any = None
    # The keys of the random draws that `forward_node` made, for a replay.
    _keys: Sequence[int] = ()
    # How many of the last arguments are weights, which `call` reads from the node itself.
    _num_weights = 0
    _caches: Caches | None = None
    # The attributes that hold containers of dnn's own, and so no cache.
    _bookkeeping: ClassVar[frozenset[str]] = frozenset()

    @property
    def label(self) -> str:
        """How messages refer to this node."""
        return type(self).__name__

    def __call__(self, *inputs: TensorLike, **options: Any) -> Any:
        if has_symbolic(inputs, options):
            return trace(self, inputs, options)
        tensors = [as_tensor(x) for x in inputs]
        if device := gpu_among(tensors):
            with device:
                outputs = self._copy()._apply(self, gather_on(device, tensors), options)
        else:
            outputs = self._copy()._apply(self, tensors, options)
        for x in tensors:
            if x.mask is not None:
                lose_masks(x, outputs, self.label)
        return outputs

    def _pull_back(self, link: Link, dys: Gradients, needs: tuple[bool, ...]) -> Gradients:
        """Return the gradients of the inputs of `link` from those of its outputs."""
        journal.disturb()
        if context.recording:
            return self._pull_back_by_replay(link, dys, needs)
        arrays = [
            xumo.get_array_module(y).zeros_like(y) if dy is None else dy._data
            for dy, y in zip(dys, link.outputs, strict=True)
        ]
        if not hasattr(self, "backward_node"):
            raise GraphError(f"{self.label} defines `forward_node` but no `backward_node`.")
        loan = None
        if self._caches is not None:
            self._caches.restore(self)
            if loan := self._caches.loan:
                arrays = loan.copies(arrays)
        self.needs_grad = needs
        try:
            dxs = self.backward_node(*arrays)
        except Exception as error:
            error.add_note(f"Raised in `backward_node` of {self.label}.")
            raise
        if loan:
            loan.check(self.label)
        if not isinstance(dxs, (tuple, list)):
            dxs = (dxs,)
        if len(dxs) != len(needs):
            weights = f", {self._num_weights} of them weights" if self._num_weights else ""
            raise GraphError(
                f"`backward_node` of {self.label} must return one gradient or None for each of "
                f"its {len(needs)} arguments{weights}, but returned {len(dxs)}."
            )
        return [
            None if dx is None else self._checked_gradient(position, dx, x, needed)
            for position, (dx, x, needed) in enumerate(zip(dxs, link.inputs, needs, strict=True))
        ]

    def _copy(self) -> Self:
        node = object.__new__(type(self))
        object.__setattr__(node, "__dict__", self.__dict__.copy())
        return node

    def _apply(self, original: Self, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        """Run `forward_node` on this very object, a copy of `original` made for the call."""
        journal.disturb()
        recording = context.recording
        self.needs_grad = tuple([recording and x.requires_grad for x in inputs])
        if True in self.needs_grad:
            own(inputs)
        caches = Caches(original, self) if context.isolating and not context.dry_run else None
        arrays, loan = [x._data for x in inputs], caches and caches.loan
        if loan:
            arrays = loan.copies(arrays, inputs)
        with KeyTape() as self._keys:
            result = self.forward_node(*arrays, **options)
        several = isinstance(result, (tuple, list))
        arrays = [self._checked_array("forward_node", y) for y in (result if several else [result])]
        if caches is not None:
            arrays, self._caches = caches.end_forward(self, arrays), caches
        if loan:
            loan.check(self.label)
            arrays = loan.copies(arrays)  # The node may have saved them.
        outputs = record(self, inputs, arrays, options)
        return tuple(outputs) if several else outputs[0]

    def _checked_array(self, method: str, value: Any) -> Array:
        if xumo.is_array(value):
            return value
        if isinstance(value, (np.generic, int, float)):
            return np.asarray(value)
        hint = " Use the arrays that it is given, weights included." * isinstance(value, Tensor)
        raise DNNTypeError(
            f"`{method}` of {self.label} must return raw arrays, but returned "
            f"{type(value).__name__}.{hint}"
        )

    def _checked_gradient(self, position: int, dx: Any, x: Tensor, needed: bool) -> Tensor | None:
        if not needed:
            if x.dtype.kind != "f":
                raise DNNTypeError(
                    f"`backward_node` of {self.label} returned a gradient for argument {position}, "
                    f"which is of type {x.dtype} and can have none. Return None for it."
                )
            return None
        if type(dx) is not np.ndarray:
            dx = self._checked_array("backward_node", dx)
        if dx.shape != x.shape:
            raise DNNShapeError(
                f"`backward_node` of {self.label} must return a gradient of shape {x.shape} for "
                f"argument {position}, but returned shape {dx.shape}."
            )
        is_buffer = self._caches is not None and self._caches.hold(dx)
        return wrap(dx if dx.dtype == x.dtype and not is_buffer else dx.astype(x.dtype))

    def _has_definition(self) -> bool:
        return hasattr(self, "call")

    @contextmanager
    def _replaying(self) -> Iterator[None]:
        with dry_run(), KeyTape(self._keys):
            yield

    def _replay(self, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        """Compute what `forward_node` did once more, through `call`."""
        return self.call(*inputs, **options)

    def _pull_back_by_replay(
        self, link: Link, dys: Gradients, needs: tuple[bool, ...]
    ) -> Gradients:
        if not self._has_definition():
            raise GraphError(
                f"{self.label} has only `forward_node` and `backward_node`, which work on raw "
                "arrays, so its gradient cannot be differentiated. Define `call` with `dnn.ops`."
            )
        # Each input gets an edge of its own, and the inner pass stops there: an input may be
        # given twice, or depend on another.
        from dnn.graph.operation import alias  # It needs this class.

        count = len(link.inputs) - self._num_weights
        sources = [*map(alias, link.inputs[:count]), *link.inputs[count:]]
        floor = next_serial()
        with self._replaying():
            ys = tree.flatten(self._replay(sources[:count], link.options))
        grads = backpropagate(
            [(y, dy) for y, dy in zip(ys, dys, strict=False) if dy is not None],
            [x for x, needed in zip(sources, needs, strict=True) if needed],
            create_graph=True,
            floor=floor,
        )
        return [grads.pop(edge(x), None) for x in sources]
