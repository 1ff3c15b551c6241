"""Means and sums over the global batch, in a step that several ranks share."""

from typing import Any

from dnn.graph.context import context
from dnn.graph.tensor import Tensor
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
