"""An undo log for state: weights, moving statistics, metrics and random counters.

A training step runs in a `Transaction`, so that it takes effect whole or not at all. Shape
inference and replays run in one that is always undone.

Writes and checks that have only been recorded are `Deferred`. A transaction runs them when it
begins and when it ends, and drops them if it is undone.
"""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

Entry = tuple[dict[str, Any], str, Any]
"""An object's attributes, the name of one, and its value before a write."""


class Deferred(Protocol):
    def flush(self, final: bool = False) -> None: ...

    def abandon(self) -> None: ...


class Clock:
    """Gives weights their versions. None is reused, so one that was undone cannot come back.

    Attributes:
        now: Changes whenever any weight does.
        updates: How many times `Optimizer.apply` has run without being skipped.
    """

    def __init__(self) -> None:
        self._versions = itertools.count(1)
        self.now = self.updates = 0

    def tick(self) -> int:
        self.now = version = next(self._versions)
        return version

    def ticks(self, count: int) -> list[int]:
        versions = list(itertools.islice(self._versions, count))
        self.tick()
        return versions


clock = Clock()


class _Log(threading.local):
    # One list for all open transactions; None if there is none.
    entries: list[Entry] | None = None
    # How many entries have left the front of that list by being committed.
    committed = 0
    deferred: Deferred | None = None
    disturbances = 0


_log = _Log()


def write(owner: Any, attribute: str, value: Any) -> None:
    """Set an attribute in a way that the open transactions, if any, can undo."""
    attributes = owner.__dict__
    _log.disturbances += 1
    entries = _log.entries
    if entries is not None:
        entries.append((attributes, attribute, attributes[attribute]))
    attributes[attribute] = value


def on_undo(restore: Callable[[], None]) -> None:
    """Let the open transactions undo many writes to state on the host, through one function."""
    _log.disturbances += 1
    if _log.entries is not None:
        _log.entries.append((_Restorer(), "", restore))


class _Restorer(dict[str, Any]):
    def __setitem__(self, name: str, restore: Any) -> None:
        restore()


def is_open() -> bool:
    return _log.entries is not None


def defer(work: Deferred) -> None:
    _log.deferred = work


def release(work: Deferred) -> None:
    if _log.deferred is work:
        _log.deferred = None


def disturb() -> None:
    """Note an effect that is no op, so that the running call is never skipped."""
    _log.disturbances += 1


def disturbances() -> int:
    return _log.disturbances


def overlook(since: int) -> None:
    """Forget the disturbances after an earlier count of them."""
    _log.disturbances = since


def commit() -> None:
    """Make the writes so far final, in every open transaction.

    Call this along with a change that cannot be undone.
    """
    if entries := _log.entries:
        _log.committed += len(entries)
        entries.clear()


def take_earliest() -> list[Entry]:
    """Commit, and return the first write to each attribute."""
    earliest = {(id(entry[0]), entry[1]): entry for entry in reversed(_log.entries or ())}
    commit()
    return list(earliest.values())


def undo(entries: Sequence[Entry]) -> None:
    for attributes, attribute, value in reversed(entries):
        attributes[attribute] = value
    if entries:
        clock.tick()


class Transaction:
    """Undo this thread's writes if the block raises, or always if `keep` is false."""

    def __init__(self, *, keep: bool = True) -> None:
        self._keep = keep

    def __enter__(self) -> None:
        if _log.deferred is not None:
            _log.deferred.flush()
        entries = _log.entries
        self._outermost = entries is None
        if entries is None:
            entries = _log.entries = []
        self._entries = entries
        self._start = _log.committed + len(entries)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        stands = False
        try:
            if error_type is None and self._keep:
                if _log.deferred is not None:
                    _log.deferred.flush(self._outermost)
                stands = True
        finally:
            if not stands:
                self._undo()
            if self._outermost:
                _log.entries = None

    def _undo(self) -> None:
        if _log.deferred is not None:
            _log.deferred.abandon()
        start = max(self._start - _log.committed, 0)
        undo(self._entries[start:])
        del self._entries[start:]


@contextmanager
def suspended() -> Iterator[None]:
    """Let the block's writes stand whatever happens to the open transactions."""
    if _log.deferred is not None:
        _log.deferred.flush()
    outer = _log.entries, _log.committed
    _log.entries = None
    try:
        yield
    finally:
        _log.entries, _log.committed = outer
