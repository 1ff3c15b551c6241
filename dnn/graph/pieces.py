"""Summing the gradients of many small reads of one tensor, such as `x[:, t]` in a loop.

By its own rule each read gives a gradient as large as the tensor, so the loop would be quadratic.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from dnn.graph.context import context
from dnn.graph.link import Link, edge
from dnn.graph.tensor import Tensor
from dnn.ir.steps import Step
from dnn.ir.types import ArrayType

# Up to these, whole gradients are quicker.
_FEW_READS, _FEW_ELEMENTS = 4, 8192
_MOST_VIEWS = 3


def is_small_read(step: Step, source: ArrayType) -> bool:
    """Tell whether a step reads so little of `source` that its gradient may be kept as a piece."""
    reads = getattr(step.op, "_sum_of_pieces", None) is not None
    return reads and source.size >= max(_FEW_ELEMENTS, 4 * step.types[0].size)


class Piece(NamedTuple):
    """The gradient of one read.

    Attributes:
        route: The op and the options of each view of the tensor in turn, and then of the read.
    """

    dy: Tensor
    indices: Sequence[Tensor]
    route: tuple[tuple[Any, tuple[Any, ...]], ...]


class Pieces:
    """The pieces that one backward pass has yet to add, by the `edge` of their tensor.

    Args:
        add: Takes an edge and a whole gradient for it.
        passes: Tells whether a view's gradient is of no interest, and may go straight to its base.
    """

    def __init__(
        self, add: Callable[[Hashable, Tensor], None], passes: Callable[[Tensor], bool]
    ) -> None:
        self._add, self._passes = add, passes
        self._reads: dict[Hashable, int] = {}
        self.waiting: dict[Hashable, _Waiting] = {}

    def take(self, link: Link, dy: Tensor) -> bool:
        """Keep the gradient of a read, unless its Link should be passed as usual."""
        if context.debugging or context.exporter is not None:
            return False
        x, *indices = link.inputs
        route = [_leg(link)]
        while len(route) <= _MOST_VIEWS and (view := x.link) is not None:
            if not (_is_writable_view(view, link, route[0][0]) and self._passes(x)):
                break
            x = view.inputs[0]
            route.insert(0, _leg(view))
        # Adding by an array of indices, which may repeat, is slow for each element.
        slowness = (
            64 if any(index.size > 1 and not index._stays_on_host for index in indices) else 4
        )
        if x.size < max(_FEW_ELEMENTS, slowness * dy.size):
            return False
        key = edge(x)
        self._reads[key] = self._reads.get(key, 0) + 1
        if self._reads[key] <= _FEW_READS:
            return False
        waiting = self.waiting.get(key) or self.waiting.setdefault(key, _Waiting(x.shape))
        waiting.pieces.append(Piece(dy, indices, tuple(route)))
        waiting.size += dy.size
        if waiting.size >= x.size:
            self.finish(key)
        return True

    def finish(self, key: Hashable) -> None:
        """Add what is waiting for this edge."""
        if (waiting := self.waiting.pop(key, None)) is not None:
            read = waiting.pieces[0].route[-1][0]
            self._add(key, read._sum_of_pieces(waiting.pieces, waiting.shape))

    def finish_all(self) -> None:
        for key in list(self.waiting):
            self.finish(key)


class _Waiting:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.size = shape, 0
        self.pieces: list[Piece] = []


def _leg(link: Link) -> tuple[Any, tuple[Any, ...]]:
    return link.layer_node, tuple(link.options.items())


def _is_writable_view(view: Link, read: Link, following: Any) -> bool:
    """A reshape is sure to be a view only of a contiguous array."""
    names = ("reshape",) if following.name == "reshape" else ("reshape", "slice", "transpose")
    same_record = getattr(view, "_tape", None) is getattr(read, "_tape", None)
    return same_record and getattr(view.layer_node, "name", "") in names
