"""What the rest of dnn knows of a job of several processes. `dnn.distributed` implements it."""

import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from dnn.xumo import Array

_T = TypeVar("_T")


class Communicator(Protocol):
    """The processes of a job, which are known by their ranks."""

    def gather(self, purpose: str, content: Any = None) -> list[Any]:
        """Return what each rank brings. All must come for this `purpose`."""

    def on_first(self, task: str, work: Callable[[], _T], or_here: bool) -> _T | None:
        """Do what this module's `on_first` says."""

    def team(self, model: Any, batches: Any, mode: str) -> Any:
        """Return the `Team` that shares these batches, or None if this rank runs them all."""

    def in_own_loop(self, weights: list[Any], tensors: list[Any]) -> list[Any]:
        """Return the gradients or data of an update, or raise if they would part the ranks."""


class Shard(Protocol):
    """This rank's part of the global batch, in one step.

    A step's loss is the mean of the ranks' losses, each weighted by its share.

    Attributes:
        divided: Whether it has only some of the rows. If not, its share is 1.
        share: Its fraction of the rows. A rank without rows runs on borrowed ones, with 0.
        scale: Turns a sum over its rows into a value whose `mean` is the sum over all rows.
    """

    divided: bool
    share: float
    scale: float

    def mean(self, array: Array) -> Array:
        """Return the mean of the ranks' arrays, each weighted by its share."""

    def gradients(self, grads: dict[Any, Any], create_graph: bool) -> dict[Any, Any]:
        """Return each weight's gradient for the global batch, given that of this rank."""


class _Local(threading.local):
    # None in a world of one, and in every thread but the one that called `init`.
    world: Communicator | None = None


local = _Local()
rank, local_rank, size = 0, 0, 1


def say(text: str, end: str = "\n") -> None:
    """Print, on rank 0 only."""
    if is_first():
        print(text, end=end, flush=True)


def is_first() -> bool:
    """Tell whether printing and writing fall to this process."""
    return rank == 0 or local.world is None


def first_ranks(purpose: str, value: _T) -> _T:
    """Return the value that rank 0 has. Every rank must ask."""
    return value if local.world is None else local.world.gather(purpose, value)[0]


def on_first(task: str, work: Callable[[], _T], *, or_here: bool = False) -> _T | None:
    """Run `work` on rank 0, and give its result or its error to the ranks that ask for this `task`.

    They need not all ask. If rank 0 does not, the others get None, or else run it `or_here`.
    """
    return work() if local.world is None else local.world.on_first(task, work, or_here)
