"""What a checkpoint holds of a layer's attributes, beside its weights.

Each attribute has an origin:

- "made": it is as the constructor or `build` left it;
- "drawn": likewise, but their code draws random numbers;
- "state": a method has changed it, or something was changed inside it;
- "set": it was assigned from outside the layer.
"""

import dataclasses
import enum
import inspect
from collections.abc import Iterable
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from dnn.core import catalogue, holders
from dnn.core.codecs import CODECS, Codec
from dnn.core.config import Configurable, UnnamedArgumentsError
from dnn.core.members import is_dnns
from dnn.core.serialization import Encoder
from dnn.core.usage import usage
from dnn.graph import Param
from dnn.layers import Layer
from dnn.layers.base import origins
from dnn.layers.base.origins import Made, Outliner, Part
from dnn.optimizers import Optimizer
from dnn.saving.checkpoint import structure

CODECS.append(
    Codec(
        "__part__",
        origins.Part,
        lambda part: [part.origin, part.kind, part.contents, part.place],
        lambda fields: Part(*fields[:4]),
    )
)
# These have their own place in a checkpoint, or last only for one run.
_OF_A_MODEL = {"metadata", "stop_training", "stop_evaluating", "stop_predicting"}


class Readers:
    """The code of the user's classes in one model."""

    def __init__(self, *roots: Layer) -> None:
        kinds = {type(x) for root in roots for x in root._family() if not x._is_dnns}
        self._usages = [usage(kind) for kind in kinds]
        self.names = set[str]().union(*(each.read for each in self._usages))
        self.draws = any(each.draws for each in self._usages)

    def may_read(self, layer: Layer, name: str) -> bool:
        code = usage(type(layer))
        return name in self.names or name in code.inherited or code.dynamic


class _Unwritable(Exception):
    """An attribute holds an object that no file can name."""


class Attributes:
    """The attributes of one layer.

    Args:
        encoder: Of the model's config. Without one, an object is known only by its place.
        supply: Leave any object to the encoder, for a config that never leaves the process.

    Attributes:
        data: The outlines that need no class or function to load.
        objects: Those that have objects for which a config stands.
        origins: Of each of them.
        moved: The names of the changed ones in `data` that hold, or held, layers or weights.
        lost: The names of those that loading could not bring back.
        restructured: Whether layers or weights have been moved, added or taken away.
    """

    def __init__(
        self, layer: Any, readers: Readers, encoder: Encoder | None, *, supply: bool = False
    ) -> None:
        self._supply = supply
        self.data: dict[str, Any] = {}
        self.objects: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.moved: list[str] = []
        self.lost: list[str] = []
        self._layer, self._readers, self._encoder = layer, readers, encoder
        self._made: Made = layer._made or Made()
        counted = not layer._is_dnns or structure.is_model(layer)
        self.restructured = counted and len(layer._added_weights) != self._made.weights
        self._has_cache = self._needs_config = False
        for name, value in sorted(self._candidates().items()):
            self._add(name, self._outliner(name, value))
        for name in list(self.data) if self._has_cache else ():
            if self.origins[name] == "state" and type(self.data[name]) is bool:
                del self.data[name], self.origins[name]  # It may say that the cache is filled.

    @cached_property
    def _outliner(self) -> Outliner:
        return Outliner(self._layer)

    def _candidates(self) -> dict[str, Any]:
        layer, own = self._layer, vars(self._layer)
        names = {*layer._assigned - {"history", "loss"}, *self._made.digests, *_edited(layer)}
        if layer._is_dnns:  # A parent may have attached something to it.
            attached = own.keys() & self._readers.names
            names |= attached and attached - usage(type(layer)).inherited
        found = {name: own[name] for name in names & own.keys()} | origins.attributes(layer)
        for base in type(layer).__mro__ if not layer._is_dnns else ():
            for name in vars(base).keys() & self._readers.names - own.keys():
                value = vars(base)[name]
                if origins.is_users(layer, name) and not hasattr(value, "__get__"):
                    found.setdefault(name, value)
        return {
            k: x for k, x in found.items() if k not in _OF_A_MODEL or not structure.is_model(layer)
        }

    def _add(self, name: str, outline: Any) -> None:
        layer, leaves = self._layer, list(origins.leaves(outline))
        origin = self._origin(name, outline, leaves)
        parts = [x for x in leaves if type(x) is Part]
        if origin in ("made", "drawn"):
            named = origin == "drawn" and any(map(_is_dnns_function, parts))
            if not named and all(x is None or type(x) is Part for x in leaves):
                return
        elif not self._matters(name, parts):
            return
        attached = layer._is_dnns and name not in usage(type(layer)).inherited
        if parts and origin != "set" and (attached or name not in vars(layer)):
            return  # It belongs to the code of a class.
        self._needs_config = False
        try:
            if not is_settable(layer, name):
                raise _Unwritable
            settled = self._settled(outline, origin)
        except _Unwritable:
            if self._encoder and self._is_lost(name, parts):
                self.lost.append(name)
            else:
                self._has_cache = True
            return
        (self.objects if self._needs_config else self.data)[name] = settled
        self.origins[name] = origin
        structural = any(map(_is_owned, parts)) or self._held_parts(name)
        if origin in ("set", "state") and structural and not self._needs_config:
            self.moved.append(name)

    def _origin(self, name: str, outline: Any, leaves: list[Any]) -> str:
        layer = self._layer
        if name in layer._assigned:
            return "set"
        if name in vars(layer) and origins.digest(outline) != self._made.digests.get(name):
            return "state"
        code = usage(type(layer))
        if not layer._is_dnns and name in code.updated and any(map(origins.is_array, leaves)):
            return "state"  # A digest has only the shapes of arrays.
        return "drawn" if code.draws or (self._readers.draws and not layer._birth[1]) else "made"

    def _matters(self, name: str, parts: list[Part]) -> bool:
        """Tell whether a changed attribute is one to save. A last output is often never read."""
        layer = self._layer
        if any(isinstance(x.value, Optimizer) and x.origin is None for x in parts):
            return False
        if any(map(_is_owned, parts)) or self._held_parts(name):
            self.restructured |= any(map(_has_moved, parts))
            return not (parts and parts[0].place == f".{name}" and self._is_alias(parts[0]))
        return name in layer._assigned or self._readers.may_read(layer, name)

    def _held_parts(self, name: str) -> bool:
        return any(key.partition("[")[0].rstrip("'") == f".{name}" for key in self._made.parts)

    def _is_alias(self, part: Part) -> bool:
        """Tell whether an attribute is a second name for a layer that a constructor has made."""
        if part.origin or not isinstance(part.value, Layer) or self._is_described(part.value):
            return False
        return (
            part.value in self._layer._listed_layers() if structure.is_model(self._layer) else False
        )

    def _is_described(self, value: Any) -> bool:
        return self._encoder is not None and self._encoder.holds(value)

    def _settled(self, node: Any, origin: str) -> Any:
        """Return an outline in which each part is one that loading can find or make."""
        if type(node) in (list, tuple):
            return type(node)([self._settled(x, origin) for x in node])
        if type(node) is dict:
            return {key: self._settled(x, origin) for key, x in node.items()}
        if type(node) is not Part:
            return node
        value = node.value
        if origin != "made" and _is_dnns_function(node):
            return Part(node.origin, "built_in", catalogue.address(value), node.place)
        if self._encoder and self._needs_a_config(node, origin):
            self._needs_config = True
            return value
        if type(value) is MethodType and value.__self__ is self._layer and not node.origin:
            return Part(None, "method", value.__name__, node.place)
        found = node.origin or self._is_found_by_place(value)
        if not found and self._encoder and not self._can_be_made(node):
            raise _Unwritable
        return Part(node.origin, node.kind, self._settled(node.contents, origin), node.place)

    def _needs_a_config(self, part: Part, origin: str) -> bool:
        value = part.value
        if part.origin:
            return origin in ("set", "state") and _has_moved(part) and self._is_described(value)
        if self._is_found_by_place(value):
            return False
        if self._supply and callable(value) and type(value) is not MethodType:
            return not self._is_own_function(value)
        if isinstance(value, Configurable | Param):
            return True
        if isinstance(value, FunctionType):
            return value.__name__.isidentifier() and not self._is_own_function(value)
        record = dataclasses.is_dataclass(type(value)) or hasattr(value, "_fields")
        return (record or isinstance(value, enum.Enum)) and not self._can_be_made(part)

    def _is_found_by_place(self, value: Any) -> bool:
        """Tell whether this is a layer or a weight that a call makes, as loading will do."""
        if isinstance(value, Param):
            return any(value is weight for weight in self._layer._added_weights)
        return (
            isinstance(value, Layer) and True in value._birth[2:] and not self._is_described(value)
        )

    def _can_be_made(self, part: Part) -> bool:
        known = part.kind in holders.EMPTY or class_named(self._layer, part.kind) is type(
            part.value
        )
        return (
            known
            and part.contents is not None
            and not isinstance(part.value, FunctionType | MethodType | partial)
        )

    def _is_own_function(self, function: Any) -> bool:
        owners = tuple(f"{base.__qualname__}." for base in type(self._layer).__mro__)
        return getattr(function, "__qualname__", "").startswith(owners)

    def _is_lost(self, name: str, parts: list[Part]) -> bool:
        """Tell an object that a user has put there from a cache, which the layer fills again."""
        layer = self._layer
        if not is_dnns(layer.restore_state):  # It sees to such things itself.
            return False
        if name in layer._assigned or layer._is_dnns:
            return True
        if name in (code := usage(type(layer))).updated:  # It may not make the same again.
            drawing = (x for x in parts if code.draws_later or usage(type(x.value)).draws)
            objects = [x.contents for x in drawing if not holders.is_container(x.value)]
            return any(map(origins.is_array, origins.leaves(objects)))
        return any(
            part.place in self._made.parts
            or isinstance(part.value, Layer | Param)
            or (inspect.isroutine(part.value) and not self._is_own_function(part.value))
            for part in parts
            if part.origin is None and not holders.is_container(part.value)
        )


def _is_owned(part: Part) -> bool:
    return isinstance(part.value, Layer | Param)


def _has_moved(part: Part) -> bool:
    return _is_owned(part) and (part.origin or "").rstrip("'") != part.place


def _is_dnns_function(part: Part) -> bool:
    return inspect.isroutine(part.value) and catalogue.address(part.value) is not None


def _edited(layer: Layer) -> Iterable[str]:
    """Yield the arguments of a built-in layer that were changed in place, in its copy of them."""
    kinds = (dict, list, np.ndarray)
    held = {k: x for k, x in vars(layer).items() if type(x) in kinds and k[0] != "_"}
    if not held or not layer._is_dnns or structure.is_model(layer):
        return
    given = Configurable.get_config(layer)
    for name in held.keys() & given.keys() - set(layer._in_saved_state):
        now, then = held[name], given[name]
        if type(now) is dict:
            then = dict(then or {})
            if now.keys() != then.keys() or not all(_are_alike(now[k], then[k]) for k in now):
                yield name
        elif type(then) in kinds[1:] and _numbers_differ(now, then):
            yield name


def _are_alike(a: Any, b: Any) -> bool:
    """A recorded argument has copies of lists and dicts, and all else in common with the layer."""
    flat = [list(origins.leaves(x)) for x in (a, b)]
    return len(flat[0]) == len(flat[1]) and all(
        x is y or (holders.is_scalar(x) and holders.is_scalar(y) and x == y)
        for x, y in zip(*flat, strict=True)
    )


def _numbers_differ(a: Any, b: Any) -> bool:
    flat = [np.ravel(x) if type(x) is np.ndarray else x for x in (a, b)]
    if len(flat[0]) != len(flat[1]) or a is b:
        return False
    numbers = all(isinstance(n, int | float | np.number) for x in flat for n in x[:64])
    return numbers and not np.allclose(flat[0], flat[1], 1e-6, 0, equal_nan=True)


def class_named(layer: Layer, name: str) -> type | None:
    """Return a class of which the layer has made an object, or which its code names."""
    made = layer._made.classes if layer._made else {}
    found = made.get(name) or usage(type(layer)).classes.get(name)
    return (
        found
        if found and (name in made or holders.is_users(found, origins.package(layer)))
        else None
    )


def is_settable(layer: Layer, name: str) -> bool:
    """A file may replace no method, no property and none of dnn's private attributes."""
    default = inspect.getattr_static(type(layer), name, None)
    special = isinstance(default, FunctionType | property | classmethod | staticmethod)
    private = name[:1] in ("", "_") and (name[:2] == "__" or not origins.is_users(layer, name))
    return not special and not private


def has_another_config(layer: Layer) -> bool:
    """Tell whether loading will construct a layer otherwise than it was constructed."""
    if not is_dnns(layer.from_config) or is_dnns(layer.get_config):
        return not is_dnns(layer.from_config)
    try:
        recorded = Layer.get_config(layer)
    except UnnamedArgumentsError:
        return True
    own, outline = layer.get_config(), Outliner(layer)
    needed = {k for k, x in recorded.items() if k in own or not holders.is_scalar(x)}
    digests = [
        {k: origins.digest(outline(k, config.get(k, ...))) for k in needed | own.keys()}
        for config in (recorded, own)
    ]
    return digests[0] != digests[1]


def arguments_digest(layer: Layer) -> int:
    """Return a checksum of what a layer was constructed and built with."""
    shape = layer._first_shapes
    sizes = shape[1:] if type(shape) is tuple else None
    return origins.digest([layer._made and layer._made.arguments, sizes])
