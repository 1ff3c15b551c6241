"""Which batches each epoch sees."""

import math
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import checks
from dnn.core.errors import DNNValueError
from dnn.core.seeds import SeedGenerator
from dnn.data.arrays import Samples, find_non_finite
from dnn.data.class_weights import ClassWeights
from dnn.data.division import Division, Part
from dnn.data.staging import moved, staged
from dnn.xumo.staging import Stager

Drawn = Generator[tuple[Any, Any], None, None]


class Batches:
    """Cuts passes over some data into epochs, and brings their batches to the device.

    A subclass says what one pass is, in `_draw`.

    Attributes:
        steps: How many batches an epoch is expected to have, if that is known.
        shuffler: Gives each pass a key for its order; None keeps the data in order.
        can_shuffle: Whether the order is up to `shuffler`, rather than to the source.
        reorders: Whether the source changes its order from pass to pass.
        alignment: Puts the columns of frames in the model's order.
        team: Who runs them, once a loop has decided that.
        repeats: Whether a Dataset gives every pass the same draws, as validation needs.
    """

    steps: int | None
    shuffler: SeedGenerator | None = None
    can_shuffle, reorders, repeats = True, False, False
    alignment: Any = None
    team: Any = None
    _division: Division | None = None
    # How many batches the current epoch has taken.
    _taken = 0
    # How many batches a pass has for certain: infinity, or None if only a pass can tell.
    _length: Any = None
    _limit: Any = math.inf
    _cycles = False
    _on_host = False
    _stager: Stager | None = None
    # The current pass: whether there is one, the key of its order, and how far it has got.
    _begun = False
    _key: int | None = None
    _served = 0

    def limit(self, name: str, steps: int | None, cycles: bool) -> None:
        """Give an epoch `steps` batches, or else one pass.

        If it `cycles`, it goes on where the last epoch ended; else it ends with the data.
        """
        if steps is not None:
            self._limit, self._cycles = steps, cycles
            self.steps = steps if cycles or self.steps is None else min(steps, self.steps)
        elif self._length == math.inf:
            raise DNNValueError(f"The data has no end, so `{name}` must say when to stop.")

    def divide(self, division: Division) -> None:
        """From now on yield one rank's part of each step, with a `Part` as its origin."""
        self._division = division

    def epoch(self, device: xumo.Device, first: int = 0) -> Drawn:
        """Yield each batch's origin, for `blame`, and its data on `device`, from step `first`."""
        drawn = self._epoch(device, first)
        self._drawn = weakref.ref(drawn)
        return drawn

    @property
    def is_drawing(self) -> bool:
        """Whether a loop is waiting for its next batch."""
        return bool(self._drawn and getattr(self._drawn(), "gi_running", False))

    def _epoch(self, device: xumo.Device, first: int) -> Drawn:
        if device.is_gpu and self.steps != 1 and self._stager is None:
            self._stager = Stager(device)
        self._taken = first
        while left := self._limit - self._taken:
            if not self._begun or self._served == self._length:
                checks.read()  # An order that is drawn after a failed step would be one too many.
                self._begin_pass(self._next_key())
            start = self._served
            stop = min(start + left, math.inf if self._length is None else self._length)
            with closing(self._draw(start, stop, device)) as drawn:
                for batch in self._delivered(drawn, device):
                    self._served += 1
                    self._taken += 1
                    yield batch
            if self._served < stop:
                self._end_pass()
            if not self._cycles:
                return

    def first(self) -> Any:
        """Return a leading batch, without moving on."""
        raise NotImplementedError

    def blame(self, origin: Any) -> str:
        """Say where the batch from `origin` has NaN or infinity, if it has."""
        raise NotImplementedError

    def weigh(self, weights: ClassWeights) -> None:
        """Give each batch from now on the sample weights of its classes."""
        raise NotImplementedError

    def expect_passes(self, count: int) -> None:
        """Raise now if the data is sure not to last for so many epochs."""

    def rewind(self) -> None:
        """Let go of the current pass, with any workers that it has."""
        self._begun, self._served = False, 0

    def close(self) -> None:
        """Call it however a loop ends, so that no worker is left behind."""
        self.rewind()

    def position(self) -> Any:
        """Return, as JSON values, the place after the last batch that `epoch` has yielded.

        A source that cannot go back to that place returns None.
        """
        return {"layout": self._layout(), "key": self._key, "served": self._served}

    def seek(self, position: Any) -> bool:
        """Go to a `position`, perhaps of another process. If that cannot be done, return False."""
        if position is None or position.get("layout") != self._layout():
            return False
        if position["served"]:
            self._begin_pass(position["key"])
            self._served = position["served"]
        return True

    def follow(self, taken: Any) -> None:
        """Start after so many batches, if epochs end within passes of a known length."""
        if self._length in (None, math.inf) or not self._limit % self._length:
            return
        if (served := taken % self._length) and (self.shuffler is None or self.shuffler.counter):
            if self.shuffler:  # That pass has drawn its order already.
                self.shuffler.counter -= 1
            self._begin_pass(self._next_key())
            self._served = served

    def _layout(self) -> list[Any]:
        return [type(self).__name__, self.steps, self.shuffler is not None]

    def _next_key(self) -> int | None:
        return self.shuffler.next() if self.shuffler else None

    def _begin_pass(self, key: int | None) -> None:
        self.rewind()
        self._begun, self._key = True, key

    def _end_pass(self) -> None:
        """Take note that a pass of unknown length has run out."""
        self.rewind()

    def _draw(self, start: int, stop: Any, device: xumo.Device) -> Drawn:
        """Yield batches `start` to `stop` of the current pass, or as many as there are."""
        raise NotImplementedError

    def _delivered(self, drawn: Drawn, device: xumo.Device) -> Iterator[tuple[Any, Any]]:
        if self._stager and self._stager.device == device:
            return staged(drawn, self._stager)
        if device.is_gpu or (not self._on_host and xumo.gpu_in_use()):
            return ((origin, moved(data, device)) for origin, data in drawn)
        return drawn


class ArrayBatches(Batches):
    """Batches of the rows of arrays.

    Args:
        blocks: Shuffle only the order of the batches, so that each is one read from a disk.
    """

    _drawn: Any = None

    def __init__(self, samples: Samples, size: int | None, blocks: bool = False) -> None:
        self.samples, self._size, self._blocks = samples, size or 32, blocks
        self.steps = self._length = -(-len(samples.rows) // self._size)
        self._on_host, self.alignment = not samples.on_gpu, samples.alignment
        # The rows in the order of the current pass, and where among them each batch starts.
        self._order = samples.rows
        self._starts: Any = range(0, len(samples.rows), self._size)

    def first(self) -> Any:
        return self.samples.take(_cut(self.samples.rows, 0, self._size))

    def blame(self, origin: Any) -> str:
        return find_non_finite(self.samples.take(origin), origin)

    def rows_in_order(self) -> Iterator[Any]:
        """Yield the rows of each batch of an epoch that is not shuffled."""
        return (_cut(self.samples.rows, n * self._size, self._size) for n in range(self.steps or 0))

    def weigh(self, weights: ClassWeights) -> None:
        x, y, sample_weight = self.samples.parts
        self.samples.hold(x, y, weights.of(y, sample_weight))

    def _layout(self) -> list[Any]:
        rows = self.samples.rows
        return [*super()._layout(), len(rows), int(rows[-1]), self._size, self._blocks]

    def _begin_pass(self, key: int | None) -> None:
        super()._begin_pass(key)
        if key is None:
            return
        random, rows = np.random.default_rng(key), self.samples.rows
        if self._blocks:
            self._starts = (random.permutation(self._length) * self._size).tolist()
            return
        self._order = rows  # The last order goes before the next comes.
        self._order = rows.copy() if isinstance(rows, np.ndarray) else indices(rows)
        random.shuffle(self._order)

    def _draw(self, start: int, stop: Any, device: xumo.Device) -> Drawn:
        """This is the one place where the rows of a batch are chosen."""
        for place in self._starts[start:stop]:
            rows = _cut(self._order, place, self._size)
            if self._division is None:
                yield rows, self.samples.take(rows)
                continue
            own, count = self._division.cut(min(self._size, len(self._order) - place))
            taken = _cut(self._order, place + own.start, own.stop - own.start)
            yield Part(rows, count), self.samples.take(taken)


def indices(rows: range) -> Any:
    """For data on disk these are most of the memory in use, so a long list is kept narrow."""
    return np.arange(rows.start, rows.stop, dtype="uint32" if 2**17 < rows.stop < 2**32 else "intp")


def _cut(rows: Any, start: int, size: int) -> Any:
    part = rows[start : start + size]
    return slice(part.start, part.stop) if type(part) is range else part
