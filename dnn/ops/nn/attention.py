"""Scaled dot-product attention."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments
from dnn.core.errors import DNNShapeError, DNNTypeError
from dnn.core.seeds import SeedGenerator
from dnn.graph.context import context, overriding
from dnn.graph.node import LayerNode
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ops.axes import Axes
from dnn.ops.broadcasting import check_broadcast
from dnn.ops.conversion import promote, to_tensor, widened
from dnn.ops.nn.activations import softmax
from dnn.ops.numpy.creation import arange
from dnn.ops.numpy.linear import matmul
from dnn.ops.numpy.logic import logical_and, where
from dnn.ops.numpy.shapes import expand_dims, reshape, transpose
from dnn.ops.primitive import operation
from dnn.ops.random import draws as random
from dnn.runtime import kernels
from dnn.runtime.kernels.types import Reach
from dnn.xumo import Array

_OWNER = "ops.dot_product_attention"


@operation
def dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    bias: TensorLike = None,
    mask: TensorLike = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> TensorLike:
    """Return softmax(query . key * scale + bias) . value, for each head.

    Args:
        query: (batch, targets, heads, depth).
        key: (batch, sources, key heads, depth). With fewer heads than `query`, each serves a run
            of consecutive query heads.
        value: (batch, sources, key heads, any depth).
        bias: Broadcasts to (batch, heads, targets, sources).
        mask: Booleans that broadcast likewise; False hides a source from a target. A target that
            can see nothing gets the mean of all values, as in Keras.
        scale: 1 / sqrt(depth) by default.
        is_causal: Hide the sources whose index is above the target's.
    """
    arguments.reject_unsupported(
        _OWNER, flash_attention=flash_attention, attn_logits_soft_cap=attn_logits_soft_cap
    )
    query, key, value = promote(query, key, value, floating=True)
    _check_shapes(query, key, value)
    if bias is None and mask is None and isinstance(scale, float | None):
        return Attend(reach_of(is_causal), scale).apply(query, key, value)
    logits = head_logits(query, key, scale)
    if bias is not None:
        bias = to_tensor(bias, logits.dtype)
        logits = logits + check_broadcast(_OWNER, "bias", bias, logits.shape)
    return mix_heads(softmax(_masked(logits, mask, is_causal)), value)


class Attend(LayerNode):
    """dropout(softmax(q . k * scale)) . v, where a target that sees nothing gets zeros.

    Shapes are as in `dot_product_attention`, and the inputs after `v` are masks. The kernels keep
    no scores, so their memory does not grow with the square of the length.

    Args:
        reach: How far back and how far ahead a target sees.
        rate: That of dropout, whose keys come from `seeds`.
    """

    def __init__(
        self,
        reach: Reach,
        scale: float | None = None,
        rate: float = 0.0,
        seeds: SeedGenerator | None = None,
    ) -> None:
        self.reach, self.scale, self.rate, self.seeds = reach, scale, rate, seeds
        self._first_row = context.first_row

    def apply(self, q: Tensor, k: Tensor, v: Tensor, masks: Iterable[Any] = ()) -> Any:
        """Run the kernels if they fit, and the definition otherwise. A mask may be None."""
        given = [mask for mask in masks if mask is not None]
        fits = self.rate < 1 and q.size and all(kernels.fits(x.data) for x in (q, k, v))
        return (self if fits else self.call)(q, k, v, *given)

    def call(self, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Any:
        scores = self.scores(q, k, masks)
        if self.rate:
            with overriding(first_row=self._first_row):
                scores = random.dropout(scores, self.rate, None, self.seeds)
        return mix_heads(scores, v)

    def scores(self, q: Tensor, k: Tensor, masks: Sequence[Any]) -> Any:
        """Return the softmax, of shape (batch, heads, targets, sources)."""
        near = band(q.shape[1], k.shape[1], self.reach)
        return masked_softmax(head_logits(q, k, self.scale), all_of([*masks, near]))

    def forward_node(self, q: Array, k: Array, v: Array, *masks: Array) -> Array:
        draw = None
        if self.rate:
            first = random.first_index((len(q), q.shape[2], q.shape[1], k.shape[1]))
            draw = self.rate, random.next_key(self.seeds), first
        scale = q.shape[3] ** -0.5 if self.scale is None else self.scale
        lifted = [mask.reshape((1,) * (4 - mask.ndim) + mask.shape) for mask in masks]
        self._operands = q, k, v, scale, lifted, self.reach, draw
        self._results = kernels.attention(*self._operands)
        return self._results[0]

    def backward_node(self, dy: Array) -> tuple[Array, ...]:
        for_masks = [None] * len(self._operands[4])
        return *kernels.attention_backward(*self._operands, *self._results, dy), *for_masks


def reach_of(causal: bool, window: int | None = None) -> Reach:
    """Return how far back and ahead a target sees, if only sources nearer than `window` count."""
    far = None if window is None else window - 1
    return far, 0 if causal else far


def band(targets: int, sources: int, reach: Reach) -> Any:
    """Return which sources each target sees by their distance alone; None if all."""
    behind, ahead = reach
    if behind is None and ahead is None:
        return None
    lag = expand_dims(arange(targets), 1) - arange(sources)
    return all_of(
        [None if behind is None else lag <= behind, None if ahead is None else lag >= -ahead]
    )


def all_of(masks: Iterable[Any]) -> Any:
    """Return where all these masks hold. None, as one of them or as the result, is everywhere."""
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(logical_and, given) if given else None


def head_logits(query: Tensor, key: Tensor, scale: float | None = None) -> Any:
    """Return query . key * scale, of shape (batch, heads, targets, sources)."""
    q, k = _heads_first(query), _heads_first(key)
    (batch, heads, targets, depth), (_, groups, sources, _) = q.shape, k.shape
    q = _in_groups(q * (depth**-0.5 if scale is None else scale), groups)
    return reshape(matmul(q, transpose(k, (0, 1, 3, 2))), (batch, heads, targets, sources))


def mix_heads(weights: Tensor, value: Tensor) -> Any:
    """Return weights . value, of shape (batch, targets, heads, depth)."""
    y = matmul(_in_groups(weights, value.shape[2]), _heads_first(value))
    y = reshape(y, (*weights.shape[:3], value.shape[3]))
    return to_tensor(transpose(y, (0, 2, 1, 3)), value.dtype)


def masked_softmax(logits: Tensor, mask: TensorLike, axis: Axes = -1) -> Any:
    """Return the softmax of the entries where `mask` holds, and 0 for the others."""
    if mask is None:
        return softmax(logits, axis)
    return where(mask, softmax(_hidden(logits, mask), axis), 0)


def _heads_first(x: Tensor) -> Any:
    return transpose(widened(x), (0, 2, 1, 3))


def _in_groups(x: Tensor, groups: int) -> Any:
    """Make the query heads that share a key head more rows of one product."""
    batch, heads, targets, columns = x.shape
    return x if heads == groups else reshape(x, (batch, groups, heads // groups * targets, columns))


def _hidden(logits: Tensor, visible: TensorLike) -> Any:
    # Finite, so that a row with nothing to see is uniform rather than NaN.
    return where(visible, logits, float(np.finfo(logits.dtype).min) / 2)


def _masked(logits: Tensor, mask: TensorLike, is_causal: bool) -> Tensor:
    if mask is not None:
        mask = to_tensor(mask)
        if mask.dtype.kind != "b":
            raise DNNTypeError(
                f"{_OWNER} expects a `mask` of booleans, but got {mask.dtype}. Cast it to bool, "
                "or pass numbers that are to be added to the logits as `bias`."
            )
        logits = _hidden(logits, check_broadcast(_OWNER, "mask", mask, logits.shape))
    if is_causal:
        xp = xumo.get_array_module(logits.data)
        logits = _hidden(logits, wrap(xp.tri(*logits.shape[2:], dtype=bool)))
    return logits


def _check_shapes(query: Tensor, key: Tensor, value: Tensor) -> None:
    q, k, v = query.shape, key.shape, value.shape
    if not (
        len(q) == len(k) == len(v) == 4
        and k[:3] == v[:3]
        and (q[0], q[3]) == (k[0], k[3])
        and k[2] * k[3] > 0
        and q[2] % k[2] == 0
    ):
        raise DNNShapeError(
            f"{_OWNER} expects a query of (batch, targets, heads, depth), and a key and a value of "
            "(batch, sources, key heads, depth), where the key heads divide the heads, but got "
            f"shapes {q}, {k} and {v}."
        )
