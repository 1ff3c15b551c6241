"""The order of a shuffled `Dataset` in each pass, and how `take` and `skip` split such a one.

`skip` cuts the order. In the parts that `take` and `skip` return, the elements are then mixed only
between two cuts, so that none ever changes sides. A `take` that ends at no cut is a fresh sample.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from dnn.core.errors import DNNValueError
from dnn.core.seeds import SeedGenerator, key_for, new_seed
from dnn.data import elements
from dnn.data.background import Items

# How many rows of a part are mixed at a time, if its `shuffle` has to keep one order.
_MIXED_ROWS = 1024


class PartTurn(int):
    """The number of a pass that reads only a part of the elements."""


def inner_turn(turn: int, number: int) -> int:
    """Return the turn of one of several passes that make up pass `turn`."""
    return type(turn)(key_for(turn, number))


class Order:
    """The orders of one `shuffle`.

    Attributes:
        is_fixed: Whether parts keep one order, because it is not known where they were cut.
    """

    def __init__(self, seed: int | None, anew: bool) -> None:
        # An order that is drawn once may define a split, so forked workers keep it.
        self._base, self._anew = (
            SeedGenerator(new_seed() if seed is None and not anew else seed),
            anew,
        )
        self.is_fixed = False
        self._cuts: set[int] = set()
        # The turn whose order was cut, that order's key, and the turn that was read last.
        self._cut_turn = self._cut_key = self._last_turn = 0
        # For each place where a `take` has ended, some turns in which it was read.
        self._samples: dict[int, set[int]] = {}
        # The places among those where one and the same `take` was read again.
        self._reread: set[int] = set()

    def key(self, turn: int) -> int:
        return key_for(self._base.seed, turn * self._anew)

    def permutation(self, length: int, turn: int) -> Any:
        key, sections = self._plan(turn)
        order = np.random.default_rng(key).permutation(length)
        for start, stop, own_key in sections:
            np.random.default_rng(own_key).shuffle(order[start:stop])
        return order

    def buffered(self, items: Iterator[Any], size: int, turn: int) -> Items:
        key, sections = self._plan(turn)
        mixed = elements.shuffled(items, size, key)
        for start, stop, own_key in sections:
            section = itertools.islice(mixed, stop and stop - start)
            yield from elements.shuffled(section, size, own_key)
        yield from mixed

    def note_sample(self, stop: int, own_turns: set[int], single: bool) -> None:
        """Note that a `take` up to `stop` is being read. It keeps `own_turns` for this."""
        turns = self._samples.setdefault(stop, set())
        if own_turns - {self._last_turn}:
            self._reread.add(stop)
        elif single and stop not in self._reread:  # A look at one element makes no split.
            turns.clear()
        for noted in (turns, own_turns):
            if len(noted) < 2:
                noted.add(self._last_turn)

    def cut(self, position: int, exact: bool) -> None:
        """Keep the elements before `position` apart from the rest, as a `take` has seen them."""
        if self.is_fixed or (exact and position in self._cuts):
            return
        start = max((cut for cut in self._cuts if cut < position), default=0)
        turns = {self._cut_turn} if self._cuts else set()
        for stop, read in self._samples.items():
            # A short `take` that was read once was a look at the data, and not the other part.
            if start < stop <= position and (2 * stop > start + position or stop in self._reread):
                turns |= read
        if len(turns) > 1:
            raise DNNValueError(
                "This dataset is shuffled anew for each pass, and `take` has already read other "
                "elements of it in each, so `skip` has none left that are unseen. Call both "
                "`take` and `skip` before you use either part."
            )
        if not self._cuts:
            self._cut_turn = next(iter(turns), 0)
            self._cut_key = self.key(self._cut_turn)
        self._cuts.add(position)
        self.is_fixed = not exact

    def _plan(self, turn: int) -> tuple[int, list[tuple[int, int | None, int]]]:
        """Return the key of the whole order, and the sections of it to mix again, with theirs."""
        self._last_turn = turn
        key = self.key(turn)
        if not self._cuts or type(turn) is not PartTurn:
            return key, []
        cuts = sorted(self._cuts)
        bounds = zip([0, *cuts], [*cuts, None], strict=True)
        sections = [(start, stop, key_for(key, start)) for start, stop in bounds]
        stays = self.is_fixed or turn == self._cut_turn
        return self._cut_key, [] if stays else sections


class Place(NamedTuple):
    """A position in a shuffled order. After a stage such as `filter` it is not `exact`."""

    order: Order
    position: int
    exact: bool


class Part:
    """The elements of a dataset from `first` up to `stop`: those of a `take` or of a `skip`."""

    def __init__(self, source: Any, first: int, stop: Any) -> None:
        self._source, self._first, self._stop = source, first, stop
        self._places = _places_of(source, first if stop == math.inf else stop)
        self._turns_read = [set[int]() for _ in self._places]
        for order, position, exact in self._places if first else ():
            order.cut(position, exact)

    def reader(self, turn: int) -> Callable[[Any], Any]:
        read, first = self._source._reader(PartTurn(turn)), self._first
        self._note_reading()
        return lambda index: read(first + index)

    def stream(self, turn: int, start: int) -> Items:
        if type(turn) is PartTurn or not any(place.order.is_fixed for place in self._places):
            yield from self._in_order(turn, start)
            return
        size = max(_MIXED_ROWS // (self._source._batch_size or 1), 2)
        key = self._places[0].order.key(turn)
        with closing(self._in_order(turn, 0)) as items:
            yield from itertools.islice(elements.shuffled(items, size, key), start, None)

    def _in_order(self, turn: int, start: int) -> Items:
        count = None if self._stop == math.inf else max(self._stop - self._first - start, 0)
        with closing(self._source._open(PartTurn(turn), self._first + start)) as source:
            for number, element in enumerate(itertools.islice(source, count)):
                if not number:
                    self._note_reading()
                yield element

    def _note_reading(self) -> None:
        if not self._first:
            for place, turns in zip(self._places, self._turns_read, strict=True):
                place.order.note_sample(place.position, turns, single=self._stop == 1)


def _places_of(dataset: Any, position: int) -> list[Place]:
    """Follow a position in a dataset back to each `shuffle` that decides what comes before it."""
    places, seen, pending = [], set(), [(dataset, position, True)]
    while pending:
        step = dataset, position, exact = pending.pop()
        length = math.inf if dataset._length is None else dataset._length
        is_inside = not exact or 0 < position < length
        if step in seen or not dataset._reshuffles or not is_inside:
            continue
        seen.add(step)
        if dataset._order is not None and dataset._length != math.inf:
            places.append(Place(dataset._order, position, exact))
        pending += [
            (source, place, exact and known) for source, place, known in dataset._upstream(position)
        ]
    return places
