"""How a checkpoint refers to the objects in an attribute, so that loading can find or make them."""

import dataclasses
import enum
import inspect
import sys
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from dnn.core import catalogue, holders
from dnn.core.codecs import CODECS, Codec
from dnn.core.config import Configurable
from dnn.core.members import is_dnns
from dnn.core.serialization import Encoder
from dnn.graph import Param
from dnn.layers import Layer
from dnn.layers.base.outlines import Part, package

CODECS.append(
    Codec(
        "__part__",
        Part,
        lambda part: [part.origin, part.kind, part.contents, part.place],
        lambda fields: Part(*fields[:4]),
    )
)


class Unwritable(Exception):
    """An attribute holds an object that no file can name."""


class References:
    """Prepares one attribute's outline for writing.

    Args:
        encoder: Of the model's config. Without one, an object is known only by its place.
        changed: Whether the attribute is no longer as it was made.
        supply: Leave any object to the encoder, for a config that never leaves the process.

    Attributes:
        configured: The objects that are left in the outline, for the encoder to describe.
    """

    def __init__(self, layer: Any, encoder: Encoder | None, changed: bool, supply: bool) -> None:
        self._layer, self._encoder, self._changed, self._supply = layer, encoder, changed, supply
        self.configured: list[Any] = []

    def resolve(self, node: Any) -> Any:
        """Return an outline in which each part is one that loading can find or make."""
        if type(node) in (list, tuple):
            return type(node)(map(self.resolve, node))
        if type(node) is dict:
            return {key: self.resolve(x) for key, x in node.items()}
        if type(node) is not Part:
            return node
        value = node.value
        if is_built_in_function(node):
            return Part(node.origin, "built_in", catalogue.address(value), node.place)
        if self._encoder and self._needs_a_config(node):
            self.configured.append(value)
            return value
        if type(value) is MethodType and value.__self__ is self._layer and not node.origin:
            if self._encoder and own_method(self._layer, value.__name__) != value:
                raise Unwritable
            return Part(None, "method", value.__name__, node.place)
        found = node.origin or self._is_found_by_place(value)
        if not found and self._encoder and not self._can_be_made(node):
            raise Unwritable
        if not found and self._encoder and must_be_supplied(self._layer, type(value)):
            self._encoder.needed.setdefault(node.kind, type(value))
        return Part(node.origin, node.kind, self.resolve(node.contents), node.place)

    def _needs_a_config(self, part: Part) -> bool:
        value = part.value
        if part.origin:
            return self._changed and has_moved(part) and self._is_described(value)
        if self._is_found_by_place(value):
            return False
        if self._supply and callable(value) and type(value) is not MethodType:
            return not is_own_function(self._layer, value)
        if isinstance(value, Configurable | Param):
            return True
        if isinstance(value, FunctionType):
            return value.__name__.isidentifier() and not is_own_function(self._layer, value)
        record = dataclasses.is_dataclass(type(value)) or hasattr(value, "_fields")
        return (record or isinstance(value, enum.Enum)) and not self._can_be_made(part)

    def _is_described(self, value: Any) -> bool:
        return self._encoder is not None and self._encoder.holds(value)

    def _is_found_by_place(self, value: Any) -> bool:
        """Tell whether this is a layer or a weight that a call makes, as loading will do."""
        if isinstance(value, Param):
            return any(value is weight for weight in self._layer._added_weights)
        return (
            isinstance(value, Layer) and True in value._birth[2:] and not self._is_described(value)
        )

    def _can_be_made(self, part: Part) -> bool:
        if part.contents is None or isinstance(part.value, FunctionType | MethodType | partial):
            return False
        return part.kind in holders.EMPTY or class_named(self._layer, part.kind) is type(part.value)


def class_named(layer: Layer, name: str) -> type | None:
    """Return a class of which the layer has made an object, or one that is defined beside it."""
    if layer._made and name in layer._made.classes:
        return layer._made.classes[name]
    module = type(layer).__module__
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    beside = isinstance(found, type) and found.__module__ == module
    return found if beside and holders.is_users(found, package(layer)) else None


def must_be_supplied(layer: Layer, cls: type) -> bool:
    """Tell whether a class has code of the user's, and the layer has made no object of it."""
    if layer._made and cls in layer._made.classes.values():
        return False
    if not holders.is_users(cls, package(layer)) or issubclass(cls, enum.Enum):
        return False
    record = dataclasses.is_dataclass(cls) or issubclass(cls, tuple)
    names = (name for base in cls.__mro__ for name, x in vars(base).items() if _is_code(x))
    return not record or any(name[0] != "_" or name in ("__call__", "__del__") for name in names)


def _is_code(member: Any) -> bool:
    return isinstance(member, FunctionType | property | classmethod | staticmethod)


def own_method(layer: Any, name: str) -> Any:
    """Return a method that the user has written for a layer, or None."""
    function = inspect.getattr_static(type(layer), name, None)
    own = type(function) is FunctionType and not is_dnns(function) and name[:2] != "__"
    return MethodType(function, layer) if own else None


def is_own_function(layer: Layer, function: Any) -> bool:
    owners = tuple(f"{base.__qualname__}." for base in type(layer).__mro__)
    return getattr(function, "__qualname__", "").startswith(owners)


def is_built_in_function(part: Part) -> bool:
    return inspect.isroutine(part.value) and catalogue.address(part.value) is not None


def is_owned(part: Part) -> bool:
    return isinstance(part.value, Layer | Param)


def has_moved(part: Part) -> bool:
    return is_owned(part) and (part.origin or "").rstrip("'") != part.place
