"""Attention: batched cuBLAS products around a softmax. The scores last for one pass only."""

import functools
import math
import operator
from collections.abc import Sequence

from dnn.core.errors import DNNShapeError
from dnn.runtime.cuda import elementwise
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import expect_rank, expect_shape, read
from dnn.runtime.cuda.rows import launch_on_rows
from dnn.runtime.kernels.types import Draw, Reach
from dnn.xumo import Array


def attention(
    q: Array, k: Array, v: Array, scale: float, masks: Sequence[Array], reach: Reach, dropout: Draw
) -> tuple[Array, Array]:
    """The statistics are empty, since the gradient finds the whole softmax again."""
    with Card("attention", q) as card:
        heads = _Heads(card, q, k, v)
        weights = _dropped(heads.weights(scale, masks, reach), dropout)
        return _ungrouped(weights @ heads.v, heads.output_shape), card.empty((0,))


def attention_backward(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    masks: Sequence[Array],
    reach: Reach,
    dropout: Draw,
    y: Array,
    statistics: Array,
    dy: Array,
) -> tuple[Array, Array, Array]:
    with Card("attention_backward", q) as card:
        heads = _Heads(card, q, k, v)
        read(card, "statistics", statistics, (0,))
        for name, array in (("y", y), ("dy", dy)):
            card.check(name, array)
            expect_shape(card, name, array, heads.output_shape)
        weights, dy = heads.weights(scale, masks, reach), _grouped(dy, k.shape[2])
        dv = _dropped(weights, dropout).swapaxes(2, 3) @ dy
        slopes = _dropped(card.cupy.ascontiguousarray(dy @ heads.v.swapaxes(2, 3)), dropout)
        launch_on_rows(card, "attention_slopes", slopes.shape, weights, slopes, scale)
        dq, dk = slopes @ heads.k, slopes.swapaxes(2, 3) @ heads.q
        return _ungrouped(dq, q.shape), _ungrouped(dk, k.shape), _ungrouped(dv, v.shape)


class _Heads:
    """The checked operands, each as (batch, groups, rows, depth)."""

    def __init__(self, card: Card, q: Array, k: Array, v: Array) -> None:
        for name, array in (("q", q), ("k", k), ("v", v)):
            card.check(name, array)
            expect_rank(card, name, array.shape, 4)
        (batch, targets, heads, depth), (_, sources, groups, _) = q.shape, k.shape
        expect_shape(card, "k", k, (batch, sources, groups, depth))
        expect_shape(card, "v", v, (batch, sources, groups, v.shape[3]))
        if not (heads and groups and depth) or heads % groups:
            raise DNNShapeError(
                f"{card.owner}: the heads of k must divide those of q, and have a depth; got "
                f"shapes {k.shape} and {q.shape}."
            )
        self._card, self._shape = card, (batch, heads, targets, sources)
        self.output_shape = batch, targets, heads, v.shape[3]
        self.q, self.k, self.v = (_grouped(x, groups) for x in (q, k, v))

    def weights(self, scale: float, masks: Sequence[Array], reach: Reach) -> Array:
        card, (_, heads, targets, sources) = self._card, self._shape
        for mask in masks:
            card.check("each mask", mask, "bool*")
            expect_rank(card, "each mask", mask.shape, 4)
            sizes = zip(mask.shape, self._shape, strict=True)
            expect_shape(card, "each mask", mask, tuple(1 if m == 1 else n for m, n in sizes))
        mask, steps = None, [0] * 4
        if masks:
            mask = card.cupy.ascontiguousarray(functools.reduce(operator.and_, masks))
            steps = [math.prod(mask.shape[i + 1 :]) * (mask.shape[i] > 1) for i in range(4)]
        far = targets + sources
        limits = [far if distance is None else min(distance, far) for distance in reach]
        scores = card.cupy.ascontiguousarray((self.q * float(scale)) @ self.k.swapaxes(2, 3))
        options = mask, *steps, heads, targets, *limits
        launch_on_rows(card, "attention_weights", scores.shape, scores, *options)
        return scores


def _grouped(x: Array, groups: int) -> Array:
    """Make the heads of a group more rows of one product."""
    batch, positions, heads, depth = x.shape
    return x.swapaxes(1, 2).reshape(batch, groups, heads // groups * positions, depth)


def _ungrouped(x: Array, shape: tuple[int, ...]) -> Array:
    batch, positions, heads, depth = shape
    return x.reshape(batch, heads, positions, depth).swapaxes(1, 2).copy(order="C")


def _dropped(x: Array, dropout: Draw) -> Array:
    return x if dropout is None else elementwise.dropout(x, *dropout)
