"""Describing a layer's attributes in a form that a checkpoint can hold.

An outline holds all the data in an attribute. What it cannot hold, such as a function or a
sublayer, it names by the place in which it was made. Moving one, or putting another in its place,
then shows in the outline.
"""

import copy
import dataclasses
import enum
import weakref
import zlib
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import holders
from dnn.core.config import Configurable
from dnn.graph import Param, Tensor
from dnn.layers.base.owner import WeightOwner

_DEEPEST = 24


class Part:
    """Stands in an outline for any object but data and Python's lists, tuples, dicts and sets.

    Attributes:
        origin: Its key in `Made.parts`, if it has one.
        contents: The outline of what it holds, if it can be taken apart.
        place: Its path from the layer now.
    """

    def __init__(
        self, origin: str | None, kind: str, contents: Any, place: str, value: Any = None
    ) -> None:
        self.origin, self.kind, self.contents = origin, kind, contents
        self.place, self.value = place, value


class Made:
    """What the constructor and `build` of one layer have made.

    Attributes:
        digests: Of each attribute's outline, as it was made.
        parts: A reference to each object, by the path at which it was made.
        classes: Those of the objects that can be taken apart, by name.
        weights: How many were added.
        rules: The names of the regularizers and constraints that weights were given.
        arguments: A checksum of those of the constructor.
        early: The data that was changed before `build`, which may depend on it.
        after_build: What a clone has yet to be given.
    """

    def __init__(self) -> None:
        self.digests: dict[str, int] = {}
        self.parts: dict[str, Callable[[], Any]] = {}
        self.classes: dict[str, type] = {}
        self.weights = 0
        self.rules: set[str] = set()
        self.arguments: int | None = None
        self.early: dict[str, Any] = {}
        self.after_build: Callable[[Any], None] | None = None
        # The kinds of the parts that a copy of the layer cannot know by their identity.
        self.kinds: dict[str, str] = {}

    def alive(self) -> dict[str, Any]:
        return {key: x for key, part in self.parts.items() if (x := part()) is not None}

    def add(self, path: str, value: Any) -> str:
        while path in self.parts:
            path += "'"
        try:
            self.parts[path] = weakref.ref(value)
        except TypeError:
            self.parts[path] = lambda: value
        return path

    def __getstate__(self) -> dict[str, Any]:
        """A pickle follows only layers and weights. Other parts may be known by their place."""
        parts = {key: x for key, x in self.alive().items() if isinstance(x, WeightOwner | Param)}
        kinds = {key: holders.kind(x) for key, x in self.alive().items() if key not in parts}
        own = {"parts": parts, "kinds": self.kinds | kinds, "classes": {}, "after_build": None}
        return vars(self) | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, parts={})
        for key, value in state["parts"].items():
            self.add(key, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Made":
        twin = memo[id(self)] = object.__new__(Made)
        vars(twin).update({name: copy.copy(x) for name, x in vars(self).items()}, parts={})
        for key, value in self.alive().items():
            try:
                twin.add(key, copy.deepcopy(value, memo))
            except TypeError:  # Such as a lock, which the layer's own `__deepcopy__` sees to.
                twin.kinds[key] = holders.kind(value)
        return twin


class Outliner:
    """Describes a layer's attributes. With `noting`, what is in them counts as made."""

    def __init__(self, layer: Any, *, noting: bool = False) -> None:
        self._made: Made = layer._made or Made()
        self._noting, self._package = noting, package(layer)
        self._keys = {id(part()): key for key, part in self._made.parts.items()}
        # Whoever loads the layer supplies these, and they stay as they are supplied.
        given = [x for x in arguments(layer) if layer._birth[1] or type(x) is not FunctionType]
        self._supplied = {id(x) for x in given if not _is_record(x)}
        self._opened: set[int] = set()

    def __call__(self, name: str, value: Any) -> Any:
        self._opened = set()
        return self._outline(value, f".{name}", 0)

    def _outline(self, value: Any, path: str, depth: int) -> Any:
        if is_data(value):
            return value
        container = holders.is_collection(value) or isinstance(value, enum.Enum)
        closed = isinstance(value, WeightOwner | Tensor) or depth > _DEEPEST
        closed |= id(value) in self._opened or (id(value) in self._supplied and not container)
        items = None if closed else holders.take_apart(value, self._package)
        origin = self._origin(value, path) if items is None or not container else None
        if items is not None:
            self._opened.add(id(value))
            items = self._inside(items, path, depth + 1)
            if container:  # Only a cycle ends here: one list may be in several places.
                self._opened.remove(id(value))
            if type(value) in (list, tuple) or type(value) is type(items):
                return type(value)(items)
            if self._noting:
                self._made.classes[holders.kind(value)] = type(value)
        return Part(origin, holders.kind(value), items, path, value)

    def _inside(self, items: Any, path: str, depth: int) -> Any:
        if holders.SCALARS.issuperset(map(type, items.values() if type(items) is dict else items)):
            return items
        if type(items) is dict:
            return {key: self._outline(x, f"{path}[{key!r}]", depth) for key, x in items.items()}
        return [self._outline(x, f"{path}[{i}]", depth) for i, x in enumerate(items)]

    def _origin(self, value: Any, path: str) -> str | None:
        made = self._made
        if id(value) not in self._keys:
            if made.kinds.get(path) == holders.kind(value):
                del made.kinds[path]
            elif not self._noting:
                return None
            self._keys[id(value)] = made.add(path, value)
        return self._keys[id(value)]


def is_array(value: Any) -> bool:
    return type(value) in (np.ndarray, Tensor) or (xumo.is_array(value) and xumo.on_gpu(value))


def is_data(value: Any) -> bool:
    if not is_array(value):
        return holders.is_scalar(value)
    if value.dtype.hasobject and type(value) is np.ndarray:
        return holders.SCALARS.issuperset(map(type, value.flat))
    return value.dtype.kind in "biufU"


def leaves(outline: Any) -> Iterator[Any]:
    """Yield the data and the parts in an outline."""
    pending = [outline]
    while pending:
        node = pending.pop()
        if type(node) in (list, tuple, dict):
            pending += node.values() if type(node) is dict else node
        else:
            yield node
            if type(node) is Part and node.contents is not None:
                pending.append(node.contents)


def digest(outline: Any, arrays: Callable[[Any], Any] = lambda array: array.shape) -> int:
    def plain(node: Any) -> Any:
        if type(node) is Part:
            return node.origin, node.kind, plain(node.contents)
        if type(node) in (list, tuple, dict):
            return list(map(plain, node.items() if type(node) is dict else node))
        return arrays(node) if is_array(node) else node

    return zlib.crc32(ascii(plain(outline)).encode())


def equal(a: Any, b: Any) -> bool:
    """Tell whether two outlines, or two values, hold the same."""
    if a is b:
        return True
    if is_array(a) and is_array(b):
        if (type(a) is Tensor, a.shape, a.dtype) != (type(b) is Tensor, b.shape, b.dtype):
            return False
        a, b = (xumo.to_cpu(x._data if type(x) is Tensor else x) for x in (a, b))
        return bool(np.array_equal(a, b, equal_nan=a.dtype.kind == "f"))
    if type(a) is not type(b):
        return False
    if type(a) is Part:
        return a.kind == b.kind and equal(a.contents, b.contents) and a.origin == b.origin
    if type(a) is dict:
        return equal(list(a.items()), list(b.items()))
    if type(a) in (list, tuple):
        return len(a) == len(b) and all(map(equal, a, b))
    return holders.is_scalar(a) and bool(a == b)


def package(layer: Any) -> str:
    return type(layer).__module__.partition(".")[0]


def arguments(layer: Any) -> list[Any]:
    return list(leaves([layer._recorded.args, layer._recorded.kwargs]))


def _is_record(value: Any) -> bool:
    return isinstance(value, Configurable) or dataclasses.is_dataclass(type(value))
