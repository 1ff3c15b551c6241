"""`World`: the ranks of a job, and the one way in which they meet.

Every meeting begins with an exchange of notes, each of which names what its rank has come for. So
a rank that has failed or ended can answer whichever meeting the others are waiting at, and ranks
that have come for different things get an error instead of a hang.
"""

import os
import pickle
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dnn import xumo
from dnn.core import communicator
from dnn.core.errors import DNNError
from dnn.distributed import agreeing, teams
from dnn.distributed.cards import Cards
from dnn.xumo import Array

_T = TypeVar("_T")
_FAILURE, _END = "a failure", "the end of its script"
# The ranks divide so many bytes among their notes, in the first round of a meeting.
_FIRST_ROUND_BYTES = 2**12
# What a note needs for its length, its purpose and a small content.
_SHORTEST = 256
_SPIN_SECONDS = 2e-3


class _Note(NamedTuple):
    purpose: str
    content: Any
    # Whether its rank goes on if the others have come for something else.
    optional: bool


class World:
    """The `Communicator` of an MPI job."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._comm = mpi, mpi.COMM_WORLD.Dup()
        self.rank: int = self._comm.rank
        self.size: int = self._comm.size
        self._cards = Cards(self)
        # A note of up to so many bytes needs no second round.
        self._short = max(_SHORTEST, _FIRST_ROUND_BYTES // self.size // 8 * 8)
        # A transfer that was interrupted. MPI cannot cancel it, and still writes to its buffers.
        self._abandoned: Any = None

    def team(self, model: Any, batches: Any, mode: str) -> Any:
        return teams.form(self, model, batches, mode)

    def in_own_loop(self, weights: list[Any], tensors: list[Any]) -> list[Any]:
        return agreeing.in_own_loop(self, weights, tensors)

    def gather(self, purpose: str, content: Any = None) -> list[Any]:
        while True:
            notes = self._meet(_Note(purpose, content, False))
            others = [(rank, n) for rank, n in enumerate(notes) if n.purpose != purpose]
            if not others:
                return [note.content for note in notes]
            if required := [(rank, note) for rank, note in others if not note.optional]:
                rank, note = required[0]
                raise _known(
                    DNNError(
                        f"The ranks are out of step: rank {self.rank} is at {purpose}, but rank "
                        f"{rank} at {note.purpose}. All must train the same model on the same "
                        "data. For work of one rank's own, use `with dnn.distributed.alone():`."
                    ),
                    self.rank,
                )

    def broadcast(self, purpose: str, content: _T) -> _T:
        """Return what rank 0 brings."""
        first: _T = self.gather(purpose, None if self.rank else content)[0]
        return first

    def all_come(self, purpose: str) -> bool:
        """Tell whether every rank's next meeting is for this `purpose`."""
        return all(note.purpose == purpose for note in self._meet(_Note(purpose, None, True)))

    def on_first(self, task: str, work: Callable[[], _T], or_here: bool) -> _T | None:
        result, error = None, None
        if self.rank == 0:
            communicator.local.world = None  # Its own tasks are nobody else's business.
            try:
                result = work()
            except Exception as caught:
                error = caught
            finally:
                communicator.local.world = self
        first = self._meet(_Note(task, (result, error and _portable(error)), True))[0]
        if first.purpose != task:
            return work() if or_here else None
        if self.rank:
            result, error = first.content
        if error is not None:
            raise error
        return result

    def add_up(self, purpose: str, array: Array) -> None:
        """Replace the values of each rank's flat array of floats with the sums over the ranks."""
        device = xumo.Device.of(array)
        purpose = f"{purpose} ({array.nbytes:,} bytes)"
        # A small array travels with the notes, which saves a round.
        small = not device.is_gpu and array.nbytes <= self._short - _SHORTEST
        notes = self.gather(purpose, (device.index, array.tobytes() if small else None))
        cards, parts = zip(*notes, strict=True)
        if None not in parts:
            rows = np.frombuffer(b"".join(parts), array.dtype).reshape(self.size, array.size)
            rows.sum(0, out=array)
            return
        if min(cards) >= 0 and self._cards.add_up(tuple(cards), array):
            return
        self._abandoned = (array,)  # The others have begun, and would not hear of a failure.
        host = xumo.to_cpu(array)
        self._wait(self._comm.Iallreduce(self._mpi.IN_PLACE, host), host)
        if device.is_gpu:
            with device:
                array[:] = device.put(host)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Surround a block that all ranks leave at once, and with the same error if any has one."""
        try:
            yield
            self.gather("the end of a loop")
        except BaseException as error:
            if "_failed_rank" in vars(error) or self._abandoned:
                raise
            self._meet(_Note(_FAILURE, _portable(error), False), error)

    def leave(self) -> None:
        """Answer every meeting until all ranks have ended."""
        if self._mpi.Is_finalized():
            return
        try:
            while any(n.purpose != _END for n in self._exchange(_Note(_END, None, False))):
                pass
        except BaseException:
            self.abort(1)

    def abort(self, status: int) -> None:
        if not self._mpi.Is_finalized():
            self._mpi.COMM_WORLD.Abort(status)

    def _meet(self, note: _Note, own_error: BaseException | None = None) -> list[_Note]:
        """Return all the notes, or raise the error of the first rank that has one."""
        notes = self._exchange(note)
        for rank, other in enumerate(notes):
            if other.purpose == _FAILURE:
                if rank == self.rank and own_error is not None:
                    raise _known(own_error, rank)
                other.content.add_note(f"It happened on rank {rank}.")
                raise _known(other.content, rank)
        return notes

    def _exchange(self, note: _Note) -> list[_Note]:
        if self._abandoned:
            raise DNNError("A transfer between the ranks was interrupted, so the job must end.")
        data = pickle.dumps(tuple(note), pickle.HIGHEST_PROTOCOL)
        head = (len(data).to_bytes(8, "little") + data[: self._short - 8]).ljust(self._short, b"\0")
        heads = np.empty((self.size, self._short), "uint8")
        self._wait(self._comm.Iallgather(head, heads), head, heads)
        lengths = heads.view("<i8")[:, 0].tolist()
        parts: Any = heads[:, 8:]
        if max(lengths) > self._short - 8:
            whole = np.empty(sum(lengths), "uint8")
            self._wait(self._comm.Iallgatherv(data, [whole, lengths]), data, whole)
            parts = np.split(whole, np.cumsum(lengths[:-1]))
        return [_Note(*pickle.loads(part)) for part in parts]

    def _wait(self, request: Any, *buffers: Any) -> None:
        """MPI's own wait would spin on a core that another rank may need, and hold off Ctrl-C."""
        self._abandoned, start = (request, buffers), time.monotonic()
        while not request.Test():
            waited = time.monotonic() - start
            if waited < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 100, 0.01))
        self._abandoned = None


def _known(error: BaseException, rank: int) -> BaseException:
    """Mark an error as one that every rank is raising."""
    vars(error)["_failed_rank"] = rank
    return error


def _portable(error: BaseException) -> BaseException:
    """Return a copy of an error that can be sent, with its traceback as a note."""
    trace = "".join(traceback.format_tb(error.__traceback__, limit=-4))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = DNNError(f"{type(error).__name__}: {error}")
    copy.add_note(f"Raised at:\n{trace.rstrip()}")
    return copy
