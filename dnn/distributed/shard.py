"""The two `Shard`s: a rank runs either its own rows of the batch, or all of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.data.division import Division
from dnn.distributed import agreeing, separability
from dnn.distributed.buckets import weighted_sums
from dnn.graph import Param, Tensor
from dnn.graph.context import context, overriding
from dnn.graph.link import Link, record
from dnn.graph.node import LayerNode
from dnn.graph.tensor import wrap
from dnn.ops.masks import exact, mask_of
from dnn.ops.ranks import mean_over_ranks
from dnn.xumo import Array

Gradients = dict[Param, Tensor | None]


class RowShard:
    """This rank's rows, in a step or a call that treats each row alone.

    Args:
        counts: Each rank's number of rows.
    """

    divided = True

    def __init__(self, world: Any, counts: list[int]) -> None:
        self._world, self.rows = world, counts[world.rank]
        self.first_row = sum(counts[: world.rank]) if self.rows else 0
        self.share = self.rows / sum(counts)
        self.scale = 1 / self.share if self.share else 0.0

    def mean(self, array: Array) -> Array:
        (mean,) = weighted_sums(self._world, "a statistic of the batch", [array], [self.share])
        return mean.astype(array.dtype, copy=False)

    def gradients(self, grads: Gradients, create_graph: bool) -> Gradients:
        own = {weight: grad for weight, grad in grads.items() if grad is not None}
        if create_graph:
            with overriding(shard=self, recording=True):
                return grads | {weight: mean_over_ranks(grad) for weight, grad in own.items()}
        arrays = [grad._data for grad in own.values()]
        shares = [self.share] * len(arrays)
        means = weighted_sums(self._world, "the sum of the gradients", arrays, shares)
        return grads | {w: _like(mean, own[w]) for w, mean in zip(own, means, strict=True)}

    def joined(self, array: Array) -> Array:
        """Return the rows of all ranks."""
        parts = self._world.gather("the rows of a model's call", xumo.to_cpu(array))
        rows = np.concatenate(parts)
        return rows if rows.dtype.hasobject else xumo.move_beside(rows, array)


class WholeShard:
    """All the rows, for a user's code. The ranks divide only the calls of models within it."""

    divided, share, scale, first_row = False, 1.0, 1.0, 0

    def __init__(self, world: Any) -> None:
        self._world = world
        # That of the last call that was divided.
        self._rows: RowShard | None = None

    def mean(self, array: Array) -> Array:
        return array

    def gradients(self, grads: Gradients, create_graph: bool) -> Gradients:
        if self._rows is not None:
            return self._rows.gradients(grads, create_graph)
        # Rank 0's count. The others differ if the step draws from a generator without a seed.
        first = RowShard(self._world, [1] + [0] * (self._world.size - 1))
        return grads if create_graph else first.gradients(grads, create_graph)

    def call(
        self, model: Any, run: Callable[..., Any], args: Any, kwargs: Any, training: Any
    ) -> Any:
        """Return the outputs of a model's call, which each rank runs on its own rows if it can."""
        shard = None if context.dry_run else self._divide(model, (args, kwargs), training)
        if shard is None:
            return run(args, kwargs, training)
        rows, self._rows = round(shard.rows / shard.share), shard
        added, cut = context.added_losses, _Crossing(shard, joins=False).take
        before = {layer: losses for layer, (_, losses) in added.items()}
        args, kwargs = tree.map_structure(
            lambda x: cut(x) if separability.has_rows(x, rows) else x,
            (args, kwargs),
        )
        with overriding(shard=shard, first_row=shard.first_row):
            outputs = run(args, kwargs, training)
            for layer in filter(added.__contains__, model._family()):
                number, losses = added[layer]
                old = set(map(id, before.get(layer, ())))
                added[layer] = number, [x if id(x) in old else mean_over_ranks(x) for x in losses]
        return tree.map_structure(_Crossing(shard, joins=True).take, outputs)

    def _divide(self, model: Any, given: Any, training: Any) -> RowShard | None:
        world, tensors = self._world, [x for x in tree.flatten(given) if isinstance(x, Tensor)]
        rows = next((len(x) for x in tensors if x.ndim), 0)
        fits = rows >= world.size and separability.output_ranks(model, given, rows, training)
        # The ranks can share a call only if all make it with the same inputs.
        notes = world.gather("a model's call", fits and (rows, agreeing.fingerprint(tensors)))
        if not fits or any(note != notes[0] for note in notes):
            return None
        size = world.size
        return RowShard(world, [Division(rank, size).cut(rows)[1] for rank in range(size)])


def _like(array: Array, like: Tensor) -> Tensor:
    with xumo.Device.of(array):
        return wrap(array.astype(like.dtype, copy=False))


class _Crossing(LayerNode):
    """Cuts a rank's rows from a tensor that enters a divided call, or `joins` all that leave it.

    Outside such a call every rank has the true gradient. Inside, it is divided by the share.
    """

    def __init__(self, shard: RowShard, *, joins: bool) -> None:
        self._shard, self._joins = shard, joins

    def take(self, x: Tensor | None) -> Any:
        """Return the tensor on the other side, with its mask and its logits."""
        if x is None:
            return None
        shard, array = self._shard, x._data
        with xumo.Device.of(array):
            array = shard.joined(array) if self._joins else array[shard.first_row :][: shard.rows]
            (y,) = record(self, (x,), (array,), {})
        y.mask = x.mask if x._keras_mask is None else self.take(exact(mask_of(x), x))
        if x._logits is not None and self._joins:
            y._logits = (*x._logits[:2], self.take(x._logits[2]))
        return y

    def _pull_back(self, link: Link, dys: Any, needs: tuple[bool, ...]) -> Any:
        shard = self._shard
        back = _Crossing(shard, joins=not self._joins).take
        return [back(dys[0]) * shard.scale if self._joins else back(dys[0] * shard.share)]
