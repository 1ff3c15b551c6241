"""Undoing what a trial run of a user's code does to Python objects."""

import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dnn.core import holders
from dnn.core.members import contents, fields, is_container
from dnn.graph import Tensor
from dnn.layers.base.assignments import attributes
from dnn.layers.base.outlines import equal, package
from dnn.layers.base.owner import WeightOwner

# A larger array is a table or a dataset, and not a running total.
_MOST_COPIED = 2**20


class Snapshot:
    """The user's attributes of some layers, what those hold, and the global random generators.

    Args:
        drawing: Other objects, of which only the random generators are put back.
    """

    def __init__(self, layers: Iterable[Any], drawing: Iterable[Any] = ()) -> None:
        self._layers = {layer: (attributes(layer), _growth(layer)) for layer in layers}
        self._holders: dict[int, tuple[Any, Any, str]] = {}
        self._arrays: dict[int, tuple[Any, Any]] = {}
        self._add([*_global_generators(), *_generators_in(drawing)], "")
        for layer, (own, _) in self._layers.items():
            public = [x for name, x in vars(layer).items() if name[0] != "_"]
            self._add([*own.values(), *public, *_members(type(layer))], package(layer))

    def _add(self, values: Iterable[Any], home: str) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            if type(value) is np.ndarray:
                if value.size <= _MOST_COPIED and value.dtype.kind in "biuf":
                    self._arrays[id(value)] = value, value.copy()
            elif id(value) in self._holders or isinstance(value, WeightOwner | Tensor):
                continue
            elif (items := holders.take_apart(value, home)) is not None:
                self._holders[id(value)] = value, items, home
                inner = items.values() if type(items) is dict else items
                if not isinstance(value, holders.GENERATORS):
                    pending += [x for x in inner if type(x) not in holders.SCALARS]

    def restore(self) -> bool:
        """Put everything back, and tell whether anything had changed."""
        changed = False
        for array, old in self._arrays.values():
            if not equal(array, old):
                array[...], changed = old, True
        for holder, items, home in self._holders.values():
            if not equal(holders.take_apart(holder, home), items):
                holders.refill(holder, items, in_place=True)
                changed = True
        for layer, (own, growth) in self._layers.items():
            now = attributes(layer)
            if now.keys() != own.keys() or any(now[name] is not own[name] for name in own):
                changed = True
                if _growth(layer) == growth:  # New weights and a `build` are there to stay.
                    for name in now.keys() - own.keys():
                        del vars(layer)[name]
                    vars(layer).update(own)
        return changed


@contextmanager
def undone(layer: Any) -> Iterator[None]:
    """Run a block that changes neither a layer's attributes nor Python's and NumPy's generators."""
    snapshot = Snapshot(layer._family())
    try:
        yield
    finally:
        snapshot.restore()


def _growth(layer: Any) -> tuple[bool, int]:
    return layer.built, len(layer.weights)


def _members(cls: type) -> list[Any]:
    """Return the data and the methods, which may be closures, that a user has given a class."""
    bases = [vars(base) for base in cls.__mro__ if holders.is_users(base, "")]
    found = (item for base in bases for item in base.items())
    return [x for name, x in found if name[:2] != "__" or type(x) is FunctionType]


def _generators_in(roots: Iterable[Any]) -> Iterator[Any]:
    """Yield those at any depth, in dnn's objects and in those of libraries too."""
    pending, seen = list(roots), dict[int, Any]()
    while pending:
        value = pending.pop()
        if type(value) in holders.SCALARS or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, holders.GENERATORS):
            yield value
        elif isinstance(value, type):
            pending += _members(value)
        elif isinstance(value, FunctionType):
            pending += [*holders.variables(value).values(), value.__defaults__]
        elif isinstance(value, MethodType | partial):
            pending += holders.take_apart(value, "") or ()
        elif not isinstance(value, WeightOwner | Tensor | ModuleType | np.ndarray):
            pending += contents(value) if is_container(type(value)) else fields(value).values()
            pending.append(type(value))


def _global_generators() -> Iterator[Any]:
    """Yield Python's and NumPy's, and those in the user's modules and in their objects."""
    yield from (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and holders.is_users(module, ""):
            for value in list(vars(module).values()):
                own = fields(value).values() if holders.is_users(type(value), "") else ()
                yield from (x for x in (value, *own) if issubclass(type(x), holders.GENERATORS))
