"""A weak set that runs no Python when a member is freed. Ctrl-C would be dropped in such code."""

import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

_T = TypeVar("_T")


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
