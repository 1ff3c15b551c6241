"""How each op hands on the masks of its inputs. An op without a rule here loses them.

A rule takes the call, and returns the op's results and the mask of each.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn.core.sizes import OpenSize
from dnn.graph.context import context
from dnn.graph.masking import EXCLUDE, ignoring_masks, is_lost, lost_mask_error
from dnn.graph.operation import Operation, alias
from dnn.graph.tensor import Tensor
from dnn.ir.keys import ARRAY, Slice
from dnn.ops.numpy import reductions
from dnn.ops.numpy.creation import ones
from dnn.ops.numpy.logic import logical_and, where
from dnn.ops.numpy.shapes import broadcast_to, reshape, transpose

_WHOLE = Slice(None, None, None)


class _Call:
    """An op on inputs of which some have masks.

    Attributes:
        x, mask: The first input, and its mask.
        excludes: Whether sums and their like are to leave the padding out.
    """

    def __init__(self, op: Any, inputs: Sequence[Tensor], options: Any, excludes: bool) -> None:
        self.op, self.inputs, self.options, self.excludes = op, inputs, options, excludes
        self.x, self.mask = inputs[0], mask_of(inputs[0])

    def run(self, *first: Tensor) -> Any:
        """Return the results, with other tensors for the first inputs if any are given."""
        return self.op(*first, *self.inputs[len(first) :], **self.options)

    def without_padding(self, filler: Any) -> Any:
        return fill(self.x, self.mask, filler) if self.excludes else self.x

    def lost(self, y: Any) -> Any:
        """Return the mask of a result in which positions have been mixed or moved."""
        y, mask = _first(y), next(x.mask for x in self.inputs if x.mask is not None)
        if mask is self.x.mask and mask.ndim == 1 and y.shape[:1] == mask.shape:
            return mask  # Whole samples are padding, and no op of these mixes samples.
        caller = getattr(context.caller, "label", None)
        return f"{self.op.label} of {caller}" if caller else self.op.label


def follow(op: Operation, inputs: Sequence[Tensor], options: dict[str, Any], mode: str) -> Any:
    """Return the results of `op`, with their masks."""
    if op.name == "moments" and mode == EXCLUDE:
        return op.definition(*inputs, **options)  # type: ignore[attr-defined]
    with ignoring_masks():
        call = _Call(op, _lined_up(op, inputs, options), options, mode == EXCLUDE)
        lost = next((x for x in inputs if is_lost(x.mask)), None)
        rule = _RULES.get(op.name) or _RULES.get(op.kind, _unknown)
        results, masks = rule(call) if lost is None else _after_loss(call, lost, rule)
    ys = results if isinstance(results, tuple | list) else [results]
    for y, mask in zip(ys, masks if isinstance(masks, list) else [masks], strict=False):
        y.mask = mask if y.ndim else None
    return results


def _lined_up(op: Operation, inputs: Sequence[Tensor], options: Any) -> Sequence[Tensor]:
    """Let the weights that stand for a mask broadcast along the leading axes, as the mask does."""
    if op.kind != "elementwise" and op.name != "broadcast_to":
        return inputs
    rank = max(len(options.get("shape", ())), *(x.ndim for x in inputs))
    lined_up = []
    for x in inputs:
        lined_up.append(_with_rank(x, rank) if x._stands_for_mask else x)
        if lined_up[-1] is not x:
            lined_up[-1].mask = x.mask
    return lined_up


def mask_of(x: Tensor) -> Any:
    """Return the mask of `x`, without the mark that `_elementwise` may have put on it."""
    mask: Any = x.mask
    return mask.mask if isinstance(mask, Tensor) and _is_weighted(mask) else mask


def _is_weighted(mask: Any) -> bool:
    return isinstance(mask.mask, Tensor) and mask.mask.shape == mask.shape


def spread(mask: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast a mask of the leading axes to `shape`."""
    return broadcast_to(_with_rank(mask, len(shape)), shape)


def exact(mask: Any, x: Tensor) -> Any:
    """Return a mask of `x` with the very sizes of its leading axes."""
    shape = x.shape[: mask.ndim]
    return mask if mask.shape == shape else broadcast_to(mask, shape)


def fill(x: Tensor, mask: Any, filler: Any) -> Any:
    """Return `x` with `filler` for its padding. "lowest" and "highest" go by its type."""
    if isinstance(filler, str):
        kind, sign = x.dtype.kind, filler == "highest"
        limits: Any = None if kind == "b" else (np.finfo if kind == "f" else np.iinfo)(x.dtype)
        filler = sign if limits is None else limits.max if sign else limits.min
        filler = filler / 2 if kind == "f" else filler  # So that a difference cannot overflow.
    return where(_with_rank(mask, x.ndim), x, x.dtype.type(filler))


def _with_rank(mask: Any, rank: int, before: int = 0) -> Any:
    shape = (1,) * before + mask.shape + (1,) * (rank - mask.ndim - before)
    return mask if len(shape) == mask.ndim else reshape(mask, shape)


def _trimmed(mask: Any, *, picked: bool = False) -> Any:
    """Drop last axes of size 1. If steps were `picked` or summed, a mask of rows says nothing."""
    shape = mask.shape
    while len(shape) > (1 if picked else 2) and shape[-1] == 1:
        shape = shape[:-1]
    if picked and len(shape) < 2:
        return None
    return mask if len(shape) == mask.ndim else reshape(mask, shape)


def _both(masks: Sequence[Any]) -> Any:
    distinct = list({id(mask): mask for mask in masks if mask is not None}.values())
    rank = max((mask.ndim for mask in distinct), default=0)
    return functools.reduce(logical_and, [_with_rank(m, rank) for m in distinct]) if rank else None


def _first(results: Any) -> Any:
    return results[0] if isinstance(results, tuple | list) else results


def _after_loss(call: _Call, x: Any, rule: Any) -> tuple[Any, Any]:
    """A lost mask travels for as long as the second axis may be that of the steps."""
    results = call.run()
    y, axes = _first(results), _axes(call) if rule in (_reduction, _softmax) else None
    if axes is not None and x.ndim > 1 and 1 in axes and (x.ndim > 2 or len(axes) > 1):
        by_hand = call.op.name != "mean" and getattr(context.caller, "_handles_padding", True)
        if call.excludes and not by_hand:
            raise lost_mask_error(call.op.label, x.mask)
        ended = rule is _reduction
    elif rule is _reshape:
        ended = y.ndim == 2 and y.shape[0] == x.shape[0] and y.shape[1:] != x.shape[1:2]
    else:
        ended = rule in (_slice, _gather, _parts) and x.ndim > 2 and not has_steps(y)
    return results, None if ended else [x.mask] * len(results) if y is not results else x.mask


def has_steps(y: Any) -> bool:
    return bool(y.ndim > 2 and y.shape[1] != 1)


def _unknown(call: _Call) -> tuple[Any, Any]:
    results = call.run()
    return results, call.lost(results)


def _like_first(call: _Call) -> tuple[Any, Any]:
    return call.run(), call.x.mask


def _elementwise(call: _Call) -> tuple[Any, Any]:
    """A position is padding if it is so in any input.

    Code that multiplies by a mask of its own may go on to divide by the mean of that. So such a
    product is marked, by a mask on its mask, and a mean of it counts all positions, as written.
    """
    results = call.run()
    y, masked = _first(results), [x for x in call.inputs if x.mask is not None]
    # The mask of a table that is broadcast over the batch, as of positions, is not one of padding.
    masked = [x for x in masked if x.ndim == y.ndim] or masked
    mask = _both([_with_rank(mask_of(x), 0, y.ndim - x.ndim) for x in masked])
    factors = {"multiply": call.inputs, "where": call.inputs[:1]}.get(call.op.name, ())
    shape = y.shape[: mask.ndim] + (1,) * (y.ndim - mask.ndim) if mask is not None else None
    weighted = any(x.mask is None and x.shape == shape and not x._is_weight for x in factors)
    if mask is not None and (weighted or any(_is_weighted(x.mask) for x in masked)):
        plain, mask = mask, alias(mask)
        mask.mask = plain
    return results, mask


def _axes(call: _Call) -> tuple[int, ...]:
    axes, rank = call.options.get("axes", call.options.get("axis", -1)), call.x.ndim
    if axes is None:
        return tuple(range(rank))
    return tuple(axis % rank for axis in (axes if isinstance(axes, tuple) else (axes,)))


def _padded_axes(call: _Call) -> tuple[int, ...]:
    """Return those of the op's axes that the first input's mask covers."""
    return () if call.mask is None else tuple(i for i in _axes(call) if i < call.mask.ndim)


_NEUTRAL = {"sum": 0, "mean": 0, "any": 0, "prod": 1, "all": 1}
_NEUTRAL_EXTREMES = {"min": "highest", "argmin": "highest"}


def _reduction(call: _Call) -> tuple[Any, Any]:
    axes, name, keepdims = _padded_axes(call), call.op.name, call.options["keepdims"]
    if not axes:
        return call.run(), call.x.mask
    mask = reductions.any(call.mask, axes, keepdims)
    if not call.excludes or (name == "mean" and _is_weighted(call.x.mask)):
        return call.run(), _trimmed(mask, picked=True)
    x = call.without_padding(_NEUTRAL.get(name, _NEUTRAL_EXTREMES.get(name, "lowest")))
    if name == "mean":
        counts = reductions.sum(spread(call.mask, x.shape), _axes(call), keepdims)
        total = reductions.sum(x, _axes(call), keepdims)
        y = total / where(counts == 0, 1, counts).astype(total.dtype)
    else:
        y = call.run(x)
    if name in ("max", "min", "finite_max"):  # Of no steps at all.
        y = fill(y, mask, 0)
    return y, _trimmed(mask, picked=True)


def _softmax(call: _Call) -> tuple[Any, Any]:
    return call.run(call.without_padding("lowest") if _padded_axes(call) else call.x), call.mask


def _cumsum(call: _Call) -> tuple[Any, Any]:
    return call.run(call.without_padding(0) if _padded_axes(call) else call.x), call.mask


def _along_features(call: _Call) -> tuple[Any, Any]:
    """For an op that treats each vector along its axis, or the last, alone."""
    results = call.run()
    return results, call.lost(results) if _padded_axes(call) else call.mask


def _matmul(call: _Call) -> tuple[Any, Any]:
    operands, masks, summed = [], [], False
    rank = max(x.ndim for x in call.inputs)
    for x, axis in zip(call.inputs, (-1, -2), strict=True):
        mask = mask_of(x)
        if mask is not None and mask.ndim > x.ndim + axis:
            x, summed = fill(x, mask, 0) if call.excludes else x, True
            mask = reductions.any(mask, x.ndim + axis, True)
        operands.append(x)
        masks.append(None if mask is None else _with_rank(mask, 0, rank - x.ndim))
    mask = _both(masks)
    return call.run(*operands), _trimmed(mask, picked=True) if summed else mask


def _attention(call: _Call) -> tuple[Any, Any]:
    """The inputs are (batch, steps, heads, depth), and any number of masks come last."""
    masks = [mask_of(x) for x in call.inputs[1:3]]
    masks = [
        m if m is None or m.ndim < 3 else reductions.any(m, (*range(2, m.ndim),)) for m in masks
    ]
    if (sources := _both(masks)) is None or not call.excludes:
        return call.run(), call.mask
    visible = reshape(_with_rank(sources, 2), (sources.shape[0], 1, 1, -1))
    return call.run(*call.inputs, visible), call.mask


def _reshape(call: _Call) -> tuple[Any, Any]:
    y, x, mask = call.run(), call.x, exact(call.mask, call.x)
    if y.shape[: mask.ndim] == mask.shape and (mask.ndim > 1 or y.ndim <= x.ndim):
        return y, call.x.mask
    if x.ndim == 3 and mask.shape[1:] == (1,) and y.shape == x.shape[::2]:
        return y, None  # The only step is picked, as for the embedding of a category.
    if y.ndim > 2 and x.ndim > mask.ndim >= y.ndim and y.shape[:-1] == x.shape[: y.ndim - 1]:
        return y, reductions.any(mask, tuple(range(y.ndim - 1, mask.ndim)))  # Heads are joined.
    old, new = ([n.samples[0] if isinstance(n, OpenSize) else n for n in t.shape] for t in (x, y))
    if not math.prod(old):
        return y, None
    # The fewest leading axes of the result that tell apart all the positions which the mask does.
    positions = math.prod(old[: mask.ndim])
    rank = next(i for i in range(y.ndim + 1) if not math.prod(new[:i]) % positions)
    rank = max(rank, min(y.ndim - 1, 2) if new[1:2] == [1] or positions == 1 else 1)
    if math.prod(new[:rank]) != positions:
        mask = reshape(spread(mask, x.shape), y.shape)[(..., *[0] * (y.ndim - rank))]
    return y, reshape(mask, y.shape[:rank])


def _transpose(call: _Call) -> tuple[Any, Any]:
    axes, rank = call.options["axes"], call.mask.ndim
    if tuple(axes[:rank]) == tuple(range(rank)):
        return call.run(), call.mask
    return call.run(), _trimmed(transpose(_with_rank(call.mask, len(axes)), axes))


def _broadcast(call: _Call) -> tuple[Any, Any]:
    y = call.run()
    return y, _with_rank(call.mask, 0, y.ndim - call.x.ndim)


def _leading_key(call: _Call) -> tuple[Any, ...]:
    """Return the part of an index that falls on the axes of the mask."""
    key, parts = call.options["key"], []
    skipped = call.x.ndim - sum(part is not None and part is not ... for part in key)
    for part in key:
        parts += [_WHOLE] * skipped if part is ... else [part]
    taken = np.cumsum([part is not None for part in parts])
    return tuple(parts[: np.searchsorted(taken, call.mask.ndim) + 1])


def _slice(call: _Call) -> tuple[Any, Any]:
    key = _leading_key(call)
    if all(type(part) is Slice and part == _WHOLE for part in key):
        return call.run(), call.mask
    mask = call.op(exact(call.mask, call.x), key=key)
    return call.run(), None if mask.ndim < min(call.mask.ndim, 2) else mask


def _place(call: _Call) -> tuple[Any, Any]:
    y, rank = call.run(), call.mask.ndim
    kept = y.ndim == call.x.ndim and y.shape[:rank] == call.x.shape[:rank]
    return y, call.mask if kept else call.lost(y)


def _gather(call: _Call) -> tuple[Any, Any]:
    y, x, indices = call.run(), call.x, call.inputs[1:]
    masks = [mask_of(i) for i in indices if i.mask is not None and i.shape == y.shape[: i.ndim]]
    if call.mask is not None and y.ndim:
        mask, key = call.run(spread(call.mask, x.shape)), call.options.get("key", ())
        one_feature = y.ndim < x.ndim == len(key) and key[-1] is ARRAY
        if call.mask.ndim < x.ndim and not one_feature:
            mask = reductions.any(mask, -1)
        masks.append(None if mask.ndim < min(call.mask.ndim, 2) else mask)
    return y, _both(masks)


def _parts(call: _Call) -> tuple[Any, Any]:
    ys = call.run()
    if not _padded_axes(call):
        return ys, [call.mask] * len(ys)
    if call.op.name == "unstack" and call.mask.ndim <= 2:
        return ys, None
    return ys, list(call.run(exact(call.mask, call.x)))


def _join(call: _Call) -> tuple[Any, Any]:
    """Steps that have no mask, such as a class token, are data."""
    y, masks = call.run(), [mask_of(x) for x in call.inputs]
    axis, rank = call.options["axis"] % y.ndim, max(m.ndim for m in masks if m is not None)
    if axis >= rank:
        return y, _both(masks)
    parts = [
        ones(x.shape[:rank], "bool") if mask is None else spread(mask, x.shape[:rank])
        for x, mask in zip(call.inputs, masks, strict=True)
    ]
    return y, call.op(*parts, axis=axis)


_RULES: dict[str, Callable[[_Call], tuple[Any, Any]]] = {
    name: rule
    for names, rule in {
        "elementwise sigmoid_cross_entropy": _elementwise,
        "batch_norm copy dropout shortcut": _like_first,
        "reduction argmax argmin": _reduction,
        "softmax": _softmax,
        "cumsum": _cumsum,
        "argsort cumprod layer_norm softmax_cross_entropy sort sparsemax": _along_features,
        "matmul": _matmul,
        "attention": _attention,
        "reshape": _reshape,
        "transpose": _transpose,
        "broadcast_to": _broadcast,
        "slice": _slice,
        "place": _place,
        "gather gather_rows": _gather,
        "split unstack": _parts,
        "concatenate stack": _join,
    }.items()
    for name in names.split()
}
