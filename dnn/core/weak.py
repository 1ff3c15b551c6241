"""Weak containers that run no Python when a member is freed, where Ctrl-C would be dropped."""

import weakref
from collections.abc import Iterator, MutableMapping
from functools import partial
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
_V = TypeVar("_V")


class WeakSet(Generic[_T]):
    def __init__(self) -> None:
        self._references: set[weakref.ref[_T]] = set()

    def add(self, member: _T) -> None:
        self._references.add(weakref.ref(member, self._references.discard))

    def __contains__(self, member: _T) -> bool:
        return weakref.ref(member) in self._references

    def __iter__(self) -> Iterator[_T]:
        return (x for reference in list(self._references) if (x := reference()) is not None)

    def __len__(self) -> int:
        return len(self._references)


class WeakKeyDictionary(MutableMapping[_T, _V]):
    """Its keys are told apart by identity."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[_T], _V]] = {}

    def __setitem__(self, key: _T, value: _V) -> None:
        self._entries[id(key)] = weakref.ref(key, partial(self._entries.pop, id(key))), value

    def __getitem__(self, key: _T) -> _V:
        return self._entries[id(key)][1]

    def __delitem__(self, key: _T) -> None:
        del self._entries[id(key)]

    def __iter__(self) -> Iterator[_T]:
        entries = self._entries.copy().values()
        return (key for reference, _ in entries if (key := reference()) is not None)

    def __len__(self) -> int:
        return len(self._entries)

    # The inherited forms of these two raise and catch an error for each missing key.
    def get(self, key: _T, default: Any = None) -> Any:
        return self._entries.get(id(key), (None, default))[1]

    def pop(self, key: _T, default: Any = None) -> Any:
        return self._entries.pop(id(key), (None, default))[1]
