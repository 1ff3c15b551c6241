"""Finding out whether the ranks hold the same data and the same model, and mending the model."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import seeds, tree
from dnn.core.errors import DNNValueError
from dnn.core.members import members
from dnn.data.batches import ArrayBatches, Batches
from dnn.data.columns import Stored
from dnn.data.streams import NumberedBatches
from dnn.distributed.buckets import weighted_sums
from dnn.graph import Param, Tensor
from dnn.graph.tape import flush
from dnn.graph.tensor import wrap
from dnn.optimizers import Optimizer
from dnn.saving.checkpoint import structure

_PIECE_BYTES = 2**20


def data_digest(batches: Batches, *, sample: bool) -> int:
    """Return a checksum of the first batch, and of all the rows in memory or a `sample`."""
    arrays = [x._data for x in tree.flatten(batches.first()) if x is not None]
    if isinstance(batches, ArrayBatches):
        for column in tree.flatten(batches.samples.parts):
            if column is not None and not isinstance(column, Stored):
                # In pieces, since each may be copied.
                count = column.nbytes // _PIECE_BYTES + 1
                rows = -(-len(column) // count)
                pieces = (column[start : start + rows] for start in range(0, len(column), rows))
                arrays += [column[::count]] if sample else pieces
        if isinstance(batches.samples.rows, np.ndarray):
            arrays.append(batches.samples.rows)
    return _digest(arrays)


def have_same_data(world: Any, purpose: str, batches: Batches, data: tuple[Any, int]) -> bool:
    """Compare the ranks' layouts and digests. A `PyDataset` may augment its batches at random."""
    layouts, digests = zip(*world.gather(purpose, data), strict=True)
    if any(layout != data[0] for layout in layouts):
        return False
    if len(set(digests)) == 1:
        return True
    varies = isinstance(batches, NumberedBatches) and (
        digest(batches.first_again()) != digest(batches.first_again())
    )
    return any(world.gather("the first batch", varies))


def digest(values: Any) -> int:
    """Return a checksum of nested Tensors."""
    return _digest(x._data for x in tree.flatten(values) if x is not None)


def fingerprint(tensors: Iterable[Tensor]) -> bytes:
    """Return what tells different Tensors apart, without bringing them from a GPU."""
    flush()
    sums = []
    for x in tensors:
        array = x._array if x._is_weight else x._data
        if not array.dtype.hasobject:
            with xumo.Device.of(array):
                array = array if array.dtype.kind == "f" else array.astype("float64")
                sums += [float(array.sum(dtype="float64")), float(abs(array).sum())]
    return np.array(sums).tobytes()


def of_first_rank(world: Any, purpose: str, values: Any) -> Any:
    """Return rank 0's nested Tensors, on the host."""
    sent = None
    if not world.rank:
        sent = tree.map_structure(lambda x: x if x is None else xumo.to_cpu(x._data), values)
    return tree.map_structure(lambda x: x if x is None else wrap(x), world.broadcast(purpose, sent))


def in_own_loop(world: Any, weights: list[Param], tensors: list[Tensor]) -> list[Tensor]:
    """Keep together the ranks that are about to update one model by these gradients or data."""
    layout = hash(tuple(weight.shape for weight in weights)) % 2**32
    if not world.all_come(f"an update in a loop of its own ({layout:x})"):
        return tensors
    own = zlib.crc32(fingerprint(weights)), zlib.crc32(fingerprint(tensors))
    starts, changes = zip(*world.gather("an update", own), strict=True)
    if len(set(starts)) > 1:
        raise DNNValueError(
            "The ranks have different weights, so a loop of your own would train a model on each. "
            "Make the model after `dnn.distributed.init()`, with one seed for all ranks. For a "
            "model of each rank's own, use `with dnn.distributed.alone():`."
        )
    if len(set(changes)) == 1:
        return tensors
    # Other hardware may round in another way, which would add up over the steps.
    if len(set(world.gather("an update", tuple(x.shape for x in tensors)))) == 1:
        arrays = [x._data for x in tensors]
        means = weighted_sums(world, "an update", arrays, [1 / world.size] * len(arrays))
        gap = sum(float(abs(mean - x).sum()) for mean, x in zip(means, arrays, strict=True))
        if all(world.gather("an update", gap <= 1e-4 * sum(float(abs(m).sum()) for m in means))):
            return [wrap(mean).astype(x.dtype) for mean, x in zip(means, tensors, strict=True)]
    raise DNNValueError(
        "The ranks are training the same model on different batches, so each would end with other "
        "weights. In a loop of your own, give every rank all of each batch, with a seed for "
        "whatever shuffles it; to divide the work, put the step in `train_step` and call `fit` or "
        "`train_on_batch`. For a model of each rank's own, use `with dnn.distributed.alone():`."
    )


def model_digest(model: Any) -> int:
    """Return a checksum of the weights and the random counters."""
    counters = [(each.seed, each.counter) for each in _generators(model._family())]
    return hash((_digest(weight._data for weight in model.weights), *counters))


def follow_first(world: Any, model: Any, training: bool) -> None:
    """Give every rank the weights and random counters of rank 0; for `training`, its optimizers."""
    layers = [model, *model._take_census().sublayers]
    weights, generators = model.weights, _generators(layers)
    optimizers = [each for layer in layers for each in members(layer, Optimizer) if training]
    settings = [(each._iterations, each._learning_rate, *each._state()) for each in optimizers]
    layout = tuple(weight.shape for weight in weights), len(generators)
    checksum = _digest(param._data for group in (weights, *settings) for param in group)
    counters = [(each.seed, each.counter) for each in generators]
    # The source of seeds decides the weights that the first step may still make.
    source = seeds._seed_source.getstate()
    purpose = f"a model of {len(weights)} weights (checksum {hash(layout) % 2**16:04x})"
    if len(set(world.gather(purpose, hash((checksum, *counters, source[:2]))))) == 1:
        return
    state = None
    if world.rank == 0:
        state = counters, source, [each.saved_state(weights) for each in optimizers]
    counters, source, states = world.broadcast("the broadcast of the optimizer", state)
    values = [world.broadcast("a weight", None if world.rank else w.numpy()) for w in weights]
    if world.rank:
        model.set_weights(values)
        seeds._seed_source.setstate(source)
        for generator, (seed, counter) in zip(generators, counters, strict=True):
            generator.seed, generator.counter = seed, counter
        for optimizer, saved in zip(optimizers, states, strict=True):
            optimizer.restore_state(saved, weights)


def _generators(layers: Iterable[Any]) -> list[seeds.SeedGenerator]:
    return [each for layer in layers for each in structure.generators(layer).values()]


def _digest(arrays: Iterable[Any]) -> int:
    digest = 0
    for array in arrays:
        with xumo.Device.of(array):
            host = xumo.to_cpu(array)
        data: Any = repr(host.tolist()).encode() if host.dtype.hasobject else host.ravel()
        digest = zlib.crc32(data, digest)
    return digest
