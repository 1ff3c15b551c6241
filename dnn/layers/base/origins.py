"""What the constructor and `build` of a user's layer have made, and so will make again on loading.

A checkpoint holds all the data in a layer's attributes. What it cannot hold, such as a function or
a sublayer, it names by the place in which it was made. Moving one, or putting another in its place,
then shows in the attribute's outline.
"""

import copy
import dataclasses
import enum
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import holders
from dnn.core.config import Configurable
from dnn.core.usage import usage
from dnn.graph import Param, Tensor
from dnn.layers.base.owner import WeightOwner

_DEEPEST = 24
_NOTHING = nullcontext()
# These are dnn's even if a user's class assigns them.
_DNNS = frozenset({"built", "_name", "_dtype", "_trainable", "_made", "_assigned", "_recorded"})
_born: ContextVar[list[Any] | None] = ContextVar("born", default=None)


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
    """The record of one layer.

    Attributes:
        digests: Of each attribute's outline, as it was made.
        parts: A reference to each object, by the path at which it was made.
        classes: Those of the objects that can be taken apart, by name.
        weights: How many were added.
        arguments: A checksum of those of the constructor.
        early: The data that was changed before `build`, which may depend on it.
        after_build: What a clone has yet to be given.
    """

    def __init__(self) -> None:
        self.digests: dict[str, int] = {}
        self.parts: dict[str, Callable[[], Any]] = {}
        self.classes: dict[str, type] = {}
        self.weights = 0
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
        container = holders.is_container(value) or isinstance(value, enum.Enum)
        closed = isinstance(value, WeightOwner | Tensor) or depth > _DEEPEST
        closed |= id(value) in self._opened or (id(value) in self._supplied and not container)
        items = None if closed else holders.contents(value, self._package)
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


def package(layer: Any) -> str:
    return type(layer).__module__.partition(".")[0]


def arguments(layer: Any) -> list[Any]:
    return list(leaves([layer._recorded.args, layer._recorded.kwargs]))


def _is_record(value: Any) -> bool:
    return isinstance(value, Configurable) or dataclasses.is_dataclass(type(value))


def is_users(layer: Any, name: str) -> bool:
    """Tell whether an attribute is the user's, rather than one that dnn keeps."""
    if layer._is_dnns or name in layer._in_saved_state:
        return False
    code = usage(type(layer))
    return name not in code.inherited or (name in code.stored and name not in _DNNS)


def attributes(layer: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(layer).items() if is_users(layer, name)}


def note(layer: Any, values: dict[str, Any]) -> None:
    """Take these attributes as made."""
    made = layer._made = layer._made or Made()
    outline = Outliner(layer, noting=True)
    made.digests |= {name: digest(outline(name, value)) for name, value in values.items()}


def changed(layer: Any) -> list[str]:
    """Return the names of the user's attributes that are not as they were made."""
    digests, outline = layer._made.digests if layer._made else {}, Outliner(layer)
    now = {name: digest(outline(name, value)) for name, value in attributes(layer).items()}
    return [name for name in now if now[name] != digests.get(name)]


def making(layer: Any, stage: str | None) -> AbstractContextManager[None]:
    """Surround a layer's "__init__", "build" or "compile"."""
    if stage == "__init__" and (born := _born.get()) is not None:
        born.append(layer)
    if stage is None or (layer._is_dnns and not layer._assigned):
        return _NOTHING
    before = [] if stage == "__init__" else changed(layer)
    if stage == "build":
        _note_early(layer, [*before, *layer._assigned])
    return _NOTHING if layer._is_dnns else _noting(layer, before)


@contextmanager
def _noting(layer: Any, before: list[str]) -> Iterator[None]:
    held = {name: _identities(layer, name) for name in before}
    token = _born.set(inside := list[Any]())
    try:
        yield
    finally:
        _born.reset(token)
    if "_name" not in vars(layer):  # Its constructor is about to be refused.
        return
    # What was changed before stays so, unless this stage has put something else there.
    values = attributes(layer)
    kept = {name for name in values.keys() & held if _identities(layer, name) == held[name]}
    note(layer, {name: x for name, x in values.items() if name not in kept})
    layer._made.weights = len(layer._added_weights)
    if layer._made.arguments is None:
        layer._made.arguments = _arguments_digest(layer)
    _note_inner(layer, inside)
    if (born := _born.get()) is not None:
        born += inside


def _arguments_digest(layer: Any) -> int:
    try:
        given = Configurable.get_config(layer)
    except TypeError:  # Some have no names.
        given = {"": layer._recorded.args, **layer._recorded.kwargs}
    outline = Outliner(layer)("", [given[k] for k in sorted(given.keys() - {"name", "trainable"})])
    for part in leaves(outline):
        if type(part) is Part:
            part.origin = None

    def checksum(array: Any) -> Any:
        numbers = type(array) is np.ndarray and array.dtype.kind in "biuf"
        return array.shape, numbers and zlib.crc32(np.ascontiguousarray(array).data)

    return digest(outline, checksum)


def _identities(layer: Any, name: str) -> tuple[int, list[int]]:
    outline = Outliner(layer)(name, vars(layer)[name])
    return digest(outline), [id(x.value) for x in leaves(outline) if type(x) is Part]


def _note_early(layer: Any, names: list[str]) -> None:
    for name in filter(vars(layer).__contains__, names):
        outline = Outliner(layer)(name, vars(layer)[name])
        if all(map(is_data, leaves(outline))):
            layer._made = layer._made or Made()
            layer._made.early[name] = outline


def assign_early(layer: Any, values: dict[str, Any]) -> None:
    """Give a layer that is being loaded what was changed in it before its `build`."""
    for name, value in values.items():
        known = name in vars(layer) or is_data(getattr(type(layer), name, None))
        if known and not layer._is_dnns and (name[0] != "_" or is_users(layer, name)):
            vars(layer)[name] = copy.deepcopy(value)


def _note_inner(maker: Any, layers: list[Any]) -> None:
    """A maker may go on to change its sublayers, or give a built-in one arguments that it drew."""
    for layer in layers:
        if "_name" not in vars(layer):  # Its constructor has failed.
            continue
        if not layer._is_dnns:
            note(layer, attributes(layer))
        elif usage(type(maker)).draws and not hasattr(layer, "_find_graph"):
            given = Configurable.get_config(layer).items()
            names = [name for name, x in given if any(map(_may_be_drawn, leaves(x)))]
            note(layer, {name: vars(layer)[name] for name in names if name in vars(layer)})


def _may_be_drawn(value: Any) -> bool:
    """A number that somebody has typed, such as a rate of dropout, has few digits."""
    if isinstance(value, float | np.floating):
        return bool(float(f"{value:.4g}") != value)
    return is_array(value) or (type(value) is FunctionType and value.__closure__ is not None)
