"""Seeds and counters. A draw is a function of a seed, a counter and the element's index.

There is no generator state to save or to move between devices, and any part of a draw can be
made alone.
"""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dnn.core import arguments, journal
from dnn.core.config import Configurable
from dnn.core.weak import WeakSet
from dnn.xumo import Array

_MASK_32 = 2**32 - 1
_MASK_64 = 2**64 - 1
_seed_source = random.Random()
_seed_is_set = False
_SENDER = "_pickled_by"
_unseeded: "WeakSet[Seeded]" = WeakSet()


class Seeded(Configurable):
    """Has a `seed`. If nobody chose that, each worker process replaces it with one of its own."""

    seed: Any

    def _take_seed(self, seed: Any) -> None:
        self.seed = new_seed() if seed is None else seed
        if seed is None and not _seed_is_set:
            _unseeded.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | (sender() if self in _unseeded else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _SENDER in state:
            _unseeded.add(self)
        receive(self, state, lambda: [self])


def sender() -> dict[str, int]:
    """Return what a pickle's state must hold for `receive`."""
    return {} if _seed_is_set else {_SENDER: os.getpid()}


def receive(owner: Any, state: dict[str, Any], parts: Callable[[], Iterable[Seeded]]) -> None:
    """Set an unpickled object's state. In a worker of the sender, its `parts` get new seeds."""
    vars(owner).update(state)
    process, pools = vars(owner).pop(_SENDER, None), sys.modules.get("multiprocessing")
    if pools and (parent := pools.parent_process()) and parent.pid == process:
        for part in parts():
            if part in _unseeded:
                part.seed = new_seed()


class SeedGenerator(Seeded):
    """A seed and a counter: each use gives a new draw, and the sequence repeats with the seed."""

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        self._take_seed(None if seed is None else arguments.integer(self, "seed", seed))
        self.name = name or "seed_generator"
        self.counter = 0

    def next(self) -> int:
        """Return the 64-bit key of the next draw, and count it."""
        return _taped(self._advance)

    def _advance(self) -> int:
        if _tapes.source:
            return _tapes.source(self)
        counter = self.counter
        journal.write(self, "counter", counter + 1)
        return key_for(self.seed, counter)


def unseeded_key() -> int:
    """Return the key of a draw that has neither a seed nor a model's stream."""
    journal.disturb()
    # One seed has 31 bits, and would come up twice in some 50,000 draws.
    return _taped(lambda: key_for(new_seed(), new_seed()))


class _Tapes(threading.local):
    written: list[int] | None = None
    replayed: Iterator[int] | None = None
    source: Callable[[SeedGenerator], int] | None = None


_tapes = _Tapes()


@contextmanager
def drawing_from(source: Callable[[SeedGenerator], int]) -> Iterator[None]:
    """Run a block in which `source` gives each generator's keys, in place of its counter."""
    outer, _tapes.source = _tapes.source, source
    try:
        yield
    finally:
        _tapes.source = outer


class KeyTape:
    """Lists the keys of a block's draws. Given such a list, it makes the block draw those again."""

    def __init__(self, replayed: Sequence[int] | None = None) -> None:
        self._replayed = replayed

    def __enter__(self) -> list[int]:
        self._outer = _tapes.written, _tapes.replayed
        self._keys: list[int] = []
        _tapes.written = self._keys
        if self._replayed is not None:
            _tapes.replayed = iter(self._replayed)
        return self._keys

    def __exit__(self, *_: object) -> None:
        _tapes.written, _tapes.replayed = self._outer
        if self._replayed is None and _tapes.written is not None:
            _tapes.written += self._keys


def _taped(new_key: Callable[[], int]) -> int:
    key = next(_tapes.replayed, None) if _tapes.replayed else None
    if key is None:
        key = new_key()
    if _tapes.written is not None:
        _tapes.written.append(key)
    return key


def new_seed() -> int:
    """Return a seed for something that was given none; `set_random_seed` fixes the sequence."""
    return _seed_source.getrandbits(31)


def _part_from_parent() -> None:
    if not _seed_is_set:
        _seed_source.seed()
        for each in list(_unseeded):
            each.seed = new_seed()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_part_from_parent)


@contextmanager
def aside(seed: int | None = None) -> Iterator[None]:
    """Run a block that takes no seeds from what follows it; with `seed`, its own are fixed."""
    state = _seed_source.getstate()
    if seed is not None:
        _seed_source.seed(seed)
    try:
        yield
    finally:
        _seed_source.setstate(state)


def set_random_seed(seed: int) -> None:
    """Seed dnn, Python's `random` and NumPy's global generator.

    Call it before creating the model: layers and models take their seeds when they are made.
    """
    if not arguments.is_integer(seed) or not 0 <= seed <= _MASK_32:
        raise arguments.invalid("set_random_seed", "seed", "an integer from 0 to 2**32 - 1", seed)
    global _seed_is_set
    _seed_is_set = True
    # A different stream from `random`, so that seeds do not mirror the program's own draws.
    _seed_source.seed(key_for(int(seed), 0))
    random.seed(int(seed))
    np.random.seed(seed)


def key_for(seed: int, counter: int) -> int:
    """Hash a seed and a counter into the key of one draw."""
    return _split_mix(_split_mix(seed) + counter)


def random_bits(xp: Any, key: int, first: int, count: int) -> Array:
    """Return elements `first` to `first + count` of draw `key`, as uint32.

    The fused kernels compute the same function, so both paths drop the same units.
    """
    index = xp.arange(first, first + count, dtype=xp.uint64)
    low, high = index.astype(xp.uint32), (index >> np.uint64(32)).astype(xp.uint32)
    bits = _mix(low ^ np.uint32(key & _MASK_32))
    return _mix(bits + np.uint32(key >> 32) + high * np.uint32(0x9E3779B9))


def _mix(bits: Array) -> Array:
    bits ^= bits >> np.uint32(16)
    bits *= np.uint32(0x7FEB352D)
    bits ^= bits >> np.uint32(15)
    bits *= np.uint32(0x846CA68B)
    return bits ^ (bits >> np.uint32(16))


def _split_mix(value: int) -> int:
    value = (value + 0x9E3779B97F4A7C15) & _MASK_64
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK_64
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK_64
    return value ^ (value >> 31)
