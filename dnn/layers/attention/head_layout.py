"""`HeadLayout`: attention along several axes, as attention along one."""

import math
from typing import Any

from dnn import ops
from dnn.graph import Tensor
from dnn.ops.nn.attention import all_of


class HeadLayout:
    """Brings inputs of any rank to sequences.

    The attention axes become one, and each index along the other axes gets heads of its own.

    Attributes:
        scores_shape: (batch, *other axes, heads, *the query's attention axes, *the key's).
    """

    def __init__(
        self, axes: tuple[int, ...], query: tuple[int, ...], key: tuple[int, ...], heads: int
    ) -> None:
        self.axes, self._plain = axes, len(query) == 3
        self._front = tuple(range(1, len(axes) + 1))
        self._others = [size for i, size in enumerate(query[:-1]) if i and i not in axes]
        self._batch, self._heads = query[0], heads
        self._sides = [[shape[axis] for axis in axes] for shape in (query, key)]
        self.scores_shape = (query[0], *self._others, heads, *self._sides[0], *self._sides[1])

    def fold(self, x: Tensor) -> Any:
        """From a projection to (batch, positions, heads, depth)."""
        if self._plain:
            return x
        positions = math.prod(x.shape[axis] for axis in self.axes)
        shape = self._batch, positions, math.prod(self._others) * x.shape[-2], x.shape[-1]
        return ops.reshape(ops.moveaxis(x, self.axes, self._front), shape)

    def unfold(self, y: Tensor) -> Any:
        if self._plain:
            return y
        shape = self._batch, *self._sides[0], *self._others, self._heads, y.shape[-1]
        return ops.moveaxis(ops.reshape(y, shape), self._front, self.axes)

    def beside_scores(self, mask: Any, side: int) -> Any:
        """Make the mask of the targets (side 0) or the sources (1) broadcast to `scores_shape`."""
        if mask is None:
            return None
        sizes, ones = self._sides[side], [1] * len(self.axes)
        mask = ops.moveaxis(mask, self.axes, tuple(range(-len(self.axes), 0)))
        positions = ones + sizes if side else sizes + ones
        return ops.reshape(mask, (self._batch, *self._others, 1, *positions))

    def fold_masks(self, masks: list[Any]) -> list[Any]:
        """From masks for `scores_shape` to some for (batch, heads, targets, sources)."""
        if self._plain or (mask := all_of(masks)) is None:
            return masks
        shape = self._batch, math.prod(self._others) * self._heads, *map(math.prod, self._sides)
        return [ops.reshape(ops.broadcast_to(mask, self.scores_shape), shape)]
