"""Scaled dot-product attention."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn.core import arguments
from dnn.core.errors import DNNShapeError, DNNTypeError
from dnn.graph.operation import Operation
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ir.types import FLOAT32, ArrayType
from dnn.ops.axes import Axes
from dnn.ops.broadcasting import check_broadcast
from dnn.ops.conversion import promote, to_tensor, widened
from dnn.ops.nn.activations import softmax
from dnn.ops.numpy import reductions
from dnn.ops.numpy.creation import arange
from dnn.ops.numpy.linear import matmul
from dnn.ops.numpy.logic import logical_and, where
from dnn.ops.numpy.shapes import expand_dims, reshape, transpose
from dnn.ops.numpy.tiling import repeat
from dnn.ops.primitive import Fused, has_kernels, operation
from dnn.ops.random.draws import draw_key
from dnn.ops.random.keys import Seed
from dnn.ops.random.primitives import DROPOUT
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
    shape = query.shape[0], query.shape[2], query.shape[1], key.shape[1]
    mask = None if mask is None else _checked_mask(mask, shape)
    if bias is None and isinstance(scale, float | None) and has_kernels(key):
        y = attend(query, key, value, [mask], reach_of(is_causal), scale)
        return y if mask is None else _or_mean(y, value, mask, is_causal)
    logits = head_logits(query, key, scale)
    if bias is not None:
        logits = logits + check_broadcast(_OWNER, "bias", to_tensor(bias, logits.dtype), shape)
    visible = all_of([mask, band(*shape[2:], reach_of(is_causal))])
    return mix_heads(softmax(logits if visible is None else _hidden(logits, visible)), value)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    masks: Iterable[Any],
    reach: Reach,
    scale: float | None = None,
    rate: float = 0.0,
    seed: Seed = None,
) -> Any:
    """Return dropout(softmax(q . k * scale)) . v, where a target that sees nothing gets zeros.

    Shapes are as in `dot_product_attention`. The kernels keep no scores, so their memory does not
    grow with the square of the length.

    Args:
        masks: Any of them may be None.
        reach: How far back and how far ahead a target sees.
        rate: That of dropout, below 1.
    """
    number = np.promote_types(q.dtype, FLOAT32).type
    inputs = [wrap(number(q.shape[3] ** -0.5 if scale is None else scale))]
    if rate:
        shape = q.shape[0], q.shape[2], q.shape[1], k.shape[1]
        inputs += draw_key(seed, shape), wrap(np.float64(rate))
    inputs += [_with_four_axes(mask) for mask in masks if mask is not None]
    return _ATTENTION(q, k, v, *inputs, reach=reach, drops=bool(rate))[0]


def attention_scores(
    q: Tensor, k: Tensor, masks: Iterable[Any], reach: Reach, scale: Any = None
) -> Any:
    """Return the softmax of `attend`, of shape (batch, heads, targets, sources)."""
    near = band(q.shape[1], k.shape[1], reach)
    return masked_softmax(head_logits(q, k, scale), all_of([*masks, near]))


def _definition(
    q: Tensor, k: Tensor, v: Tensor, scale: Tensor, *rest: Tensor, reach: Reach, drops: bool
) -> list[Any]:
    """`rest` is dropout's key and rate if it `drops`, and then the masks."""
    scores = attention_scores(q, k, rest[2 * drops :], reach, scale)
    return [mix_heads(DROPOUT(scores, *rest[:2]) if drops else scores, v)]


def _arguments(reach: Reach, drops: bool, q: Array, k: Array, v: Array, *rest: Array) -> Any:
    """Return what the kernels of both passes take first."""
    draw = (float(rest[2]), *rest[1].tolist()) if drops else None
    return q, k, v, float(rest[0]), rest[1 + 2 * drops :], reach, draw


def _forward(xp: Any, *arrays: Array, reach: Reach, drops: bool) -> Any:
    return kernels.attention(*_arguments(reach, drops, *arrays))


def _backward(xp: Any, *arrays: Array, reach: Reach, drops: bool) -> Any:
    """The arrays are the inputs, both results, and the gradient of the first."""
    return kernels.attention_backward(*_arguments(reach, drops, *arrays[:-3]), *arrays[-3:])


def _infer(q: ArrayType, k: ArrayType, v: ArrayType, *rest: ArrayType, **options: Any) -> Any:
    batch, targets, heads, _ = q.shape
    return q.with_shape((batch, targets, heads, v.shape[3])), q.with_shape(
        (batch, heads, targets, 2)
    )


_ATTENTION = Fused(
    "attention",
    _forward,
    lambda dys, ys, xs, needs, **options: _ATTENTION_BACKWARD(*xs, *ys, dys[0], **options),
    definition=_definition,
    infer=_infer,
    fits=lambda q, k, v, *rest, **options: has_kernels(k) and has_kernels(v),
    label="dot_product_attention",
)
_ATTENTION_BACKWARD: Operation = Operation(
    "attention_backward", _backward, lambda *types, **_: types[:3]
)
_ATTENTION.kernel = lambda *types, **options: functools.partial(_forward, np, **options)
_ATTENTION_BACKWARD.kernel = lambda *types, **options: functools.partial(_backward, np, **options)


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


def head_logits(query: Tensor, key: Tensor, scale: Any = None) -> Any:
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


def _with_four_axes(mask: Tensor) -> Any:
    return mask if mask.ndim == 4 else reshape(mask, (1,) * (4 - mask.ndim) + mask.shape)


def _or_mean(y: Tensor, value: Tensor, mask: Tensor, is_causal: bool) -> Any:
    """Give the mean of all values to each target that sees no source."""
    visible = all_of([_with_four_axes(mask), band(y.shape[1], value.shape[1], reach_of(is_causal))])
    sees = transpose(reductions.any(visible, 3, True), (0, 2, 1, 3))
    mean = reductions.mean(value, 1, True)
    return where(sees, y, repeat(mean, y.shape[2] // value.shape[2], 2))


def _checked_mask(mask: TensorLike, shape: tuple[int, ...]) -> Any:
    mask = to_tensor(mask)
    if mask.dtype.kind != "b":
        raise DNNTypeError(
            f"{_OWNER} expects a `mask` of booleans, but got {mask.dtype}. Cast it to bool, "
            "or pass numbers that are to be added to the logits as `bias`."
        )
    return check_broadcast(_OWNER, "mask", mask, shape)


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
