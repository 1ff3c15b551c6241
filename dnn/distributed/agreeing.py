"""Finding out whether the ranks hold the same data and the same model, and mending the model."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import seeds, tree
from dnn.core.members import members
from dnn.data.batches import ArrayBatches, Batches
from dnn.data.columns import Stored
from dnn.graph import Param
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


def model_digest(model: Any) -> int:
    """Return a checksum of the weights and the random counters."""
    counters = [(each.seed, each.counter) for each in _generators(model._family())]
    return hash((_digest(weight._data for weight in model.weights), *counters))


def follow_first(world: Any, model: Any, weights: list[Param], training: bool) -> None:
    """Give every rank the weights and random counters of rank 0; for `training`, its optimizers."""
    layers = [model, *model._take_census().sublayers]
    generators = _generators(layers)
    optimizers = [each for layer in layers for each in members(layer, Optimizer) if training]
    settings = [(each._iterations, each._learning_rate, *each._state()) for each in optimizers]
    layout = tuple(weight.shape for weight in weights), len(generators)
    digest = _digest(param._data for group in (weights, *settings) for param in group)
    counters = [(each.seed, each.counter) for each in generators]
    # The source of seeds decides the weights that the first step may still make.
    source = seeds._seed_source.getstate()
    purpose = f"a model of {len(weights)} weights (checksum {hash(layout) % 2**16:04x})"
    if len(set(world.gather(purpose, hash((digest, *counters, source[:2]))))) == 1:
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
