"""An index such as `x[1:, rows]`, as a hashable option and the arrays that are inputs."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Slice(NamedTuple):
    """Python's `slice`, which has no hash before 3.12."""

    start: Any
    stop: Any
    step: Any


class Flag(NamedTuple):
    """True or False as an index, which must not be taken for 1 or 0."""

    value: bool


ARRAY = "array"
"""Stands in a key for the next of the op's index arrays."""

Key = tuple[Any, ...]


def decode(key: Key, arrays: Iterable[Any] = ()) -> Key:
    """Return the index that NumPy takes."""
    remaining = iter(arrays)
    parts = []
    for part in key:
        if type(part) is Slice:
            part = slice(*part)
        elif type(part) is Flag:
            part = part.value
        elif part is ARRAY:
            part = next(remaining)
        parts.append(part)
    return tuple(parts)


def view_of(array: Any, key: Key) -> Any:
    """Index by a key without arrays. The result is a view, even of a single element."""
    return array[decode(key) if ... in key else (*decode(key), ...)]
