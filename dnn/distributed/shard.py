"""`StepShard`: what layers, losses, metrics and optimizers ask of the other ranks in a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.distributed.buckets import weighted_sums
from dnn.graph import Param, Tensor
from dnn.graph.context import overriding
from dnn.graph.tensor import wrap
from dnn.losses import Loss
from dnn.losses.options import built_in
from dnn.xumo import Array


class StepShard:
    """The `Shard` of one step.

    Args:
        counts: Each rank's number of rows.
        whole_batches: Whether each rank has a batch of its own, rather than rows of one.
        apart: Whether those are also separate steps, which share only their metrics.

    Attributes:
        shares: Each rank's fraction of the rows.
        complete: The metrics that have counted the rows of all ranks.
        updated: The weights whose gradients the ranks have shared.
    """

    def __init__(self, world: Any, counts: list[int], whole_batches: bool, apart: bool) -> None:
        self._world, self._whole_batches, self._apart = world, whole_batches, apart
        self.rows, self.shares = counts[world.rank], [count / sum(counts) for count in counts]
        self.first_row = sum(counts[: world.rank]) if self.rows and not apart else 0
        self.share = 1.0 if apart else self.shares[world.rank]
        self.scale = 1 / self.share if self.share else 0.0
        self.complete: list[Any] = []
        self.updated: set[Param] = set()

    def mean(self, array: Array) -> Array:
        if self._apart:
            return array
        (mean,) = weighted_sums(self._world, "a statistic of the batch", [array], [self.share])
        return mean.astype(array.dtype, copy=False)

    def gradients(
        self, offered: Sequence[Param], weights: list[Param], arrays: list[Array]
    ) -> tuple[list[Param], list[Array]]:
        own, offered = dict(zip(weights, arrays, strict=True)), list(dict.fromkeys(offered))
        # A branch on the data can leave a weight without a gradient on some ranks only.
        lacking = {i for i, weight in enumerate(offered) if weight not in own or not self.rows}
        unused = set.intersection(*self._world.gather("the gradients", lacking))
        weights = [weight for i, weight in enumerate(offered) if i not in unused]
        self.updated.update(weights)
        # In place of a missing gradient, only the shape, type and device are read.
        arrays = [own.get(weight, weight._array) for weight in weights]
        factors = [self.shares[self._world.rank] * (weight in own) for weight in weights]
        means = weighted_sums(self._world, "the sum of the gradients", arrays, factors)
        return weights, [_as_type(m, w) for m, w in zip(means, weights, strict=True)]

    def update(self, metric: Any, *arguments: Any, **options: Any) -> None:
        if _only_sums(metric, arguments[1]):
            metric.update_state(*arguments, **options)
            return
        # A user's metric may keep a maximum or a list, or judge the batch as a whole.
        given = arguments, options
        leaves = tree.flatten(given)
        sent = [(_on_host(x), _on_host(getattr(x, "mask", None))) for x in leaves]
        gathered = self._world.gather(f"the metric {metric.name!r}", sent if self.rows else None)
        parts = [part for part in gathered if part is not None]
        if not self._whole_batches:
            parts = [[tuple(map(_joined, zip(*x, strict=True))) for x in zip(*parts, strict=True)]]
        for part in parts:
            tensors = [_like(x, *arrays) for x, arrays in zip(leaves, part, strict=True)]
            arguments, options = tree.pack_as(given, tensors)
            with overriding(shard=None, first_row=0):
                metric.update_state(*arguments, **options)
        self.complete.append(metric)


def _only_sums(metric: Any, y_pred: Any) -> bool:
    """Tell whether a metric is known to keep nothing but sums over samples."""
    function = getattr(metric, "_fn", None)
    if function is not None:
        axes = np.ravel(getattr(metric, "_fn_kwargs", {}).get("axis", -1)).tolist()
        across_rows = 0 in axes or -getattr(y_pred, "ndim", 0) in axes
        if across_rows or isinstance(function, Loss) or not built_in(function):
            return False
    return built_in(metric.update_state)


def _as_type(array: Array, like: Param) -> Array:
    if array.dtype == like.dtype:
        return array
    with xumo.Device.of(array):
        return array.astype(like.dtype)


def _on_host(x: Tensor | None) -> Any:
    return None if x is None else xumo.to_cpu(x._data)


def _joined(arrays: Sequence[Any]) -> Any:
    return np.concatenate(arrays) if np.ndim(arrays[0]) else arrays[0]


def _like(local: Tensor | None, array: Any, mask: Any) -> Tensor | None:
    if local is None:
        return None
    device = xumo.Device.of(local)
    tensor = wrap(device.put(array))
    if mask is not None:
        tensor.mask = wrap(device.put(mask))
    return tensor
