"""Giving layers the attributes that a checkpoint holds for them."""

import enum
from collections.abc import Mapping
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import catalogue, holders, revision
from dnn.core.errors import DNNValueError
from dnn.graph import Param, Tensor
from dnn.layers import Layer
from dnn.layers.base import origins
from dnn.layers.base.origins import Outliner, Part
from dnn.saving.checkpoint import attributes

_ABSENT: Any = object()


class _NotMade(LookupError):
    """The layer lacks an object that an outline refers to."""


class Patcher:
    """Turns outlines into values. What is equal already stays, and what is shared stays shared.

    Args:
        in_place: Change a layer's lists and dicts themselves, which its user may hold too. Those
            of a new layer are copied, since they may be globals.
        by_place: Take each object from where it is now, rather than from where it was made.
    """

    def __init__(self, *, in_place: bool = False, by_place: bool = False) -> None:
        self._in_place, self._by_place = in_place, by_place
        self._edits = 0
        self._done: dict[int, tuple[Any, Any, Any]] = {}

    def assign(
        self,
        layer: Any,
        outlines: Mapping[str, Any],
        kinds: Mapping[str, str] | None = None,
        *,
        strict: bool = False,
    ) -> None:
        """Assign attributes, given their origins. Unless `strict`, skip one that lacks a part."""
        if not outlines:
            return
        self._layer = layer
        self._parts = layer._made.alive() if layer._made else {}
        self._places: dict[str, Any] | None = None
        values = {}
        for name, outline in outlines.items():
            if not attributes.is_settable(layer, name):
                raise DNNValueError(f"`{name}` of {layer.label} cannot be assigned from a file.")
            try:
                values[name] = self._patched(vars(layer).get(name, _ABSENT), outline)
            except _NotMade as error:
                if strict and (kinds or {}).get(name) in ("set", "state"):
                    raise DNNValueError(
                        f"`{name}` of {layer.label} held {error}, which its class no longer makes."
                    ) from None
        for name, value in values.items():
            self._set(name, value, (kinds or {}).get(name, "state" if kinds else "set"))
        revision.advance()

    def _set(self, name: str, value: Any, origin: str) -> None:
        layer = self._layer
        if name not in vars(layer) and _equal(getattr(type(layer), name, _ABSENT), value):
            return
        if vars(layer).get(name, _ABSENT) is not value:
            vars(layer)[name] = value
            layer._parts_changed()
        if origin in ("made", "drawn"):
            origins.note(layer, {name: value})
        elif origin == "set" and not self._by_place:
            layer._assigned |= {name}

    def _patched(self, live: Any, saved: Any) -> Any:
        if type(saved) is Part:
            return self._part(live, saved)
        if type(saved) in (list, tuple, dict):
            holder = live if type(live) is type(saved) else type(saved)()
            return self._filled(holder, saved)
        if not origins.is_array(saved):
            return live if _equal(live, saved) else saved
        if _equal(live, saved):
            return self._shared(live, saved, lambda: live)
        if type(saved) is Tensor:
            return Tensor(saved._data.copy())
        beside = origins.is_array(live) and type(live) is not Tensor
        return self._shared(
            live, saved, lambda: xumo.move_beside(saved.copy(), live) if beside else saved.copy()
        )

    def _shared(self, live: Any, saved: Any, make: Any) -> Any:
        """Return what was made of `live` in another place, if that was to hold the same."""
        earlier = self._done.get(id(live)) if origins.is_array(live) else None
        if earlier and _equal(earlier[1], saved):
            return earlier[2]
        self._done[id(live)] = live, saved, (value := make())
        return value

    def _part(self, live: Any, saved: Part) -> Any:
        if saved.kind == "method" and type(saved.contents) is str:
            return getattr(self._layer, saved.contents)
        if saved.kind == "built_in":
            stays = self._by_place and saved.origin is not None  # The new model's code decides.
            holder = self._at(saved) if stays else catalogue.built_in(*saved.contents)
            if holder is None or holder is _ABSENT:
                raise _NotMade(f"the function {saved.contents[1]}")
            return holder
        if saved.origin is not None and not self._by_place:
            holder = self._parts.get(saved.origin, _ABSENT)
            if holder is _ABSENT and saved.origin.rstrip("'") == saved.place:
                holder = self._at(saved)
        elif saved.contents is None or (self._by_place and holders.kind(live) == saved.kind):
            holder = self._at(saved) if saved.contents is None else live
        elif holders.kind(live) == saved.kind and holders.is_container(live):
            holder = live
        else:
            holder = self._empty(saved.kind)
        if holder is _ABSENT:
            raise _NotMade(f"a {saved.kind}")
        if saved.contents is None or holders.kind(holder) != saved.kind:
            return holder
        return self._filled(holder, saved.contents)

    def _at(self, part: Part) -> Any:
        if self._places is None:
            outline, own = Outliner(self._layer), origins.attributes(self._layer)
            found = origins.leaves([outline(name, value) for name, value in own.items()])
            self._places = {x.place: x.value for x in found if type(x) is Part}
        return self._places.get(part.place, _ABSENT)

    def _empty(self, kind: str) -> Any:
        if kind in holders.EMPTY:
            return holders.EMPTY[kind]()
        cls: Any = attributes.class_named(self._layer, kind)
        if cls is None or issubclass(cls, Layer | Tensor):
            return _ABSENT
        if issubclass(cls, enum.Enum):
            return next(iter(cls))
        return tuple.__new__(cls) if issubclass(cls, tuple) else cls.__new__(cls)

    def _filled(self, holder: Any, saved: Any) -> Any:
        earlier = self._done.get(id(holder))
        if earlier and _equal(earlier[1], saved):
            return earlier[2]
        now, edits = holders.contents(holder, origins.package(self._layer)), self._edits
        if type(saved) is dict:
            old: Any = now if type(now) is dict else {}
            items: Any = {k: self._patched(old.get(k, _ABSENT), x) for k, x in saved.items()}
            same = list(old) == list(items) and all(old[k] is items[k] for k in old)
        else:
            old = now if type(now) is list else []
            items = [
                self._patched(old[i] if i < len(old) else _ABSENT, x) for i, x in enumerate(saved)
            ]
            same = len(old) == len(items) and all(a is b for a, b in zip(old, items, strict=True))
        same &= type(holder) in (list, tuple, dict) or edits == self._edits  # `now` is a copy.
        self._edits += not same
        in_place = self._in_place and not earlier
        value = holder if same else holders.filled(holder, items, in_place=in_place)
        self._done[id(holder)] = holder, saved, value
        return value


def _equal(a: Any, b: Any) -> bool:
    if origins.is_array(a) and origins.is_array(b):
        if (type(a) is Tensor, a.shape, a.dtype) != (type(b) is Tensor, b.shape, b.dtype):
            return False
        a, b = (xumo.to_cpu(x._data if type(x) is Tensor else x) for x in (a, b))
        return bool(np.array_equal(a, b, equal_nan=a.dtype.kind == "f"))
    if type(a) is not type(b):
        return False
    if type(a) is Part:
        return a.kind == b.kind and _equal(a.contents, b.contents) and a.origin == b.origin
    if type(a) is dict:
        return _equal(list(a.items()), list(b.items()))
    if type(a) in (list, tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    return a is b or (holders.is_scalar(a) and bool(a == b))


def with_weights(
    layer: Layer, outlines: Mapping[str, Any], kinds: Mapping[str, str], same_arguments: bool
) -> dict[str, Any]:
    """Return the attributes that go with the weights. The settings of the new model stay."""
    outline, given = Outliner(layer), set(map(id, origins.arguments(layer)))
    chosen = {}
    for name in outlines.keys() & kinds.keys():
        origin, saved = kinds[name], list(origins.leaves(outlines[name]))
        live = list(origins.leaves(outline(name, vars(layer).get(name))))
        arrays = [[x for x in each if origins.is_array(x)] for each in (live, saved)]
        fit = [x.shape for x in arrays[0]] == [x.shape for x in arrays[1]]
        if _places(live) != _places(saved):
            continue
        if not arrays[1]:
            settled = (layer._is_dnns and origin != "drawn") or name in layer._assigned
            wanted = not settled and same_arguments and origin != "made"
        elif same_arguments:
            wanted = fit or origin in ("set", "state")
        else:
            passed = layer._birth[1] and any(id(x) in given for x in arrays[0])
            wanted = origin != "made" and not passed and (fit or not arrays[0])
        if wanted:
            chosen[name] = outlines[name]
    return chosen


def _places(leaves: list[Any]) -> set[str]:
    parts = (x for x in leaves if type(x) is Part)
    return {x.place for x in parts if x.contents is None or x.kind in ("method", "built_in")}


def substitute(layer: Any, old: Layer | Param, new: Layer | Param) -> None:
    """Put one layer or weight in the place of another, wherever `layer` holds it."""
    package, opened = origins.package(layer), set()

    def changed(value: Any) -> Any:
        if value is old or isinstance(value, Layer | Tensor) or id(value) in opened:
            return new if value is old else value
        items = None if holders.is_scalar(value) else holders.contents(value, package)
        if not items or not (
            holders.is_container(value) or any(x is old for x in origins.leaves(items))
        ):
            return value
        opened.add(id(value))
        if type(items) is dict:
            fresh: Any = {key: changed(x) for key, x in items.items()}
            same = all(fresh[key] is items[key] for key in items)
        else:
            fresh = list(map(changed, items))
            same = all(a is b for a, b in zip(fresh, items, strict=True))
        opened.remove(id(value))
        return value if same else holders.filled(value, fresh, in_place=True)

    vars(layer).update({name: changed(value) for name, value in vars(layer).items()})
    for key in [k for k, part in layer._made.parts.items() if part() is old] if layer._made else ():
        del layer._made.parts[key]
        layer._made.add(key, new)
    layer._parts_changed()
    revision.advance()
