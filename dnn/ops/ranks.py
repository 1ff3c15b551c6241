"""Means and sums over the global batch, in a step that several ranks share."""

import math
from typing import Any

from dnn import xumo
from dnn.graph.context import context
from dnn.graph.link import Link, record
from dnn.graph.node import LayerNode
from dnn.graph.tensor import Tensor, wrap
from dnn.ops.primitive import Primitive

# A rank's gradients are those of the loss divided by its share, so this is its own derivative.
# It has no shape rule, and so runs at once: every rank must make the same calls in the same order.
_MEAN: Primitive = Primitive(
    "mean_over_ranks",
    lambda xp, x, shard: shard.mean(x),
    lambda dy, y, x, shard: _MEAN(dy, shard=shard),
)


def rows_are_divided() -> bool:
    """Tell whether other ranks have some of the rows of the running step or call."""
    return context.shard is not None and context.shard.divided


def mean_over_ranks(x: Tensor) -> Any:
    """Turn a mean over this rank's rows into that over the global batch."""
    return _MEAN(x, shard=context.shard) if rows_are_divided() else x


def sum_over_ranks(x: Tensor) -> Any:
    """Turn a sum over this rank's rows into that over the global batch."""
    return mean_over_ranks(scaled_up(x))


def scaled_up(x: Tensor) -> Any:
    """Turn a sum over this rank's rows into its term of a loss that sums over the global batch."""
    shard = context.shard
    return x * shard.scale if shard is not None and shard.divided else x


def pooled_moments(x: Tensor, axes: tuple[int, ...], mean: Tensor, variance: Tensor) -> Any:
    """Turn the moments of this rank's rows of `x` into those of the global batch."""
    node = _PooledMoments(axes)
    with xumo.Device.of(x) as device:
        # In float64, the difference of these squares keeps the digits of the variance.
        first = mean._data.astype("float64")
        first, second = node.shard.mean(device.xm.stack([first, variance._data + first * first]))
        arrays = [device.xm.asarray(y, x.dtype) for y in (first, abs(second - first * first))]
    return tuple(record(node, (x,), arrays, {}))


class _PooledMoments(LayerNode):
    """One transfer each way. Only what has the size of `x` is left to ops, which are fused."""

    def __init__(self, axes: tuple[int, ...]) -> None:
        self.shard: Any = context.shard
        self._axes = axes

    def _pull_back(self, link: Link, dys: Any, needs: tuple[bool, ...]) -> Any:
        (x,), mean = link.inputs, link._output()
        shape = tuple(1 if axis in self._axes else n for axis, n in enumerate(x.shape))
        count = math.prod(x.shape[axis] for axis in self._axes)
        dys = [mean.detach() * 0 if dy is None else dy for dy in dys]
        if context.recording:
            offset, slope = (_MEAN(dy, shard=self.shard).reshape(shape) / count for dy in dys)
            return [(x - mean.reshape(shape)) * (2 * slope) + offset]
        both = xumo.Device.of(x).xm.stack([dys[0]._data, 2 * dys[1]._data])
        offset, slope = (self.shard.mean(both) / count).reshape(2, *shape)
        return [(x - wrap(mean._data.reshape(shape))) * wrap(slope) + wrap(offset)]
