"""What a script may ask of the job that it is part of."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dnn.core import communicator
from dnn.graph import TensorLike
from dnn.ops.conversion import to_float
from dnn.ops.primitive import operation
from dnn.ops.ranks import sum_over_ranks


def rank() -> int:
    """Return this process's number in the job, from 0."""
    return communicator.rank


def local_rank() -> int:
    """Return this process's number among those on its host, from 0."""
    return communicator.local_rank


def size() -> int:
    """Return the number of processes in the job."""
    return communicator.size


def barrier() -> None:
    """Wait until every rank has come here. Unlike MPI's own, it notices one that has failed."""
    if communicator.local.world is not None:
        communicator.local.world.gather("a barrier")


@operation
def total(x: TensorLike) -> Any:
    """Turn a sum over this rank's rows into the sum over the global batch, differentiably.

    It lets ranks divide a layer whose `add_loss` sums over the batch. Where a rank has all the
    rows, it returns `x`.
    """
    return sum_over_ranks(to_float(x))


@contextmanager
def alone() -> Iterator[None]:
    """Run a block in which this process trains, prints and writes as if there were no others."""
    world, communicator.local.world = communicator.local.world, None
    try:
        yield
    finally:
        communicator.local.world = world
