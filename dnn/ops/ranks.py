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


def mean_over_ranks(x: Tensor) -> Any:
    """Turn a mean over this rank's rows into that over the global batch."""
    return x if context.shard is None else _MEAN(x, shard=context.shard)


def sum_over_ranks(x: Tensor) -> Any:
    """Turn a sum over this rank's rows into that over the global batch."""
    return mean_over_ranks(scaled_up(x))


def scaled_up(x: Tensor) -> Any:
    """Turn a sum over this rank's rows into its term of a loss that sums over the global batch."""
    return x if context.shard is None else x * context.shard.scale
