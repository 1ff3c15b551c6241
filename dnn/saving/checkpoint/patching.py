"""Giving layers the attributes that a checkpoint holds for them."""

import enum
from collections.abc import Mapping
from types import MemberDescriptorType
from typing import Any

from dnn import xumo
from dnn.core import catalogue, holders, revision
from dnn.core.errors import DNNValueError
from dnn.graph import Param, Tensor
from dnn.layers import Layer
from dnn.layers.base import assignments, origins
from dnn.layers.base.outlines import Outliner, Part, equal, is_array, leaves, package
from dnn.saving.checkpoint import attributes, references

_ABSENT: Any = object()


class _NotMade(LookupError):
    """The layer lacks an object that an outline refers to."""


class Patcher:
    """Turns outlines into values. What is equal already stays, and what is shared stays shared.

    Args:
        in_place: Change a layer's lists and dicts themselves, which its user may hold too. Those
            of a new layer are copied, since they may be globals.
        by_place: Take each object from where it is now, rather than from where it was made.
        from_file: Make no object with code of the user's, unless its class has been supplied.
    """

    def __init__(
        self, *, in_place: bool = False, by_place: bool = False, from_file: bool = False
    ) -> None:
        self._in_place, self._by_place = in_place, by_place
        self._from_file = from_file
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
                if strict and (kinds or {}).get(name) in ("set", "state", "call"):
                    raise DNNValueError(
                        f"`{name}` of {layer.label} held {error}, which its class no longer makes."
                    ) from None
        for name, value in values.items():
            self._set(name, value, (kinds or {}).get(name, "state" if kinds else "set"))
        revision.advance()

    def _set(self, name: str, value: Any, origin: str) -> None:
        layer = self._layer
        if name not in vars(layer) and equal(getattr(type(layer), name, _ABSENT), value):
            return
        if type(getattr(type(layer), name, None)) is MemberDescriptorType:  # A slot.
            object.__setattr__(layer, name, value)
            return
        if vars(layer).get(name, _ABSENT) is not value:
            vars(layer)[name] = value
            layer._parts_changed()
        if origin == "made":
            origins.note(layer, {name: value})
        elif origin == "call":
            layer._computed |= {name}
        elif origin == "set" and not self._by_place:
            layer._assigned |= {name}

    def _patched(self, live: Any, saved: Any) -> Any:
        if type(saved) is Part:
            return self._part(live, saved)
        if type(saved) in (list, tuple, dict):
            holder = live if type(live) is type(saved) else type(saved)()
            return self._filled(holder, saved)
        if not is_array(saved):
            return live if equal(live, saved) else saved
        if equal(live, saved):
            return self._shared(live, saved, lambda: live)
        if type(saved) is Tensor:
            return Tensor(saved._data.copy())
        beside = is_array(live) and type(live) is not Tensor
        return self._shared(
            live, saved, lambda: xumo.move_beside(saved.copy(), live) if beside else saved.copy()
        )

    def _shared(self, live: Any, saved: Any, make: Any) -> Any:
        """Return what was made of `live` in another place, if that was to hold the same."""
        earlier = self._done.get(id(live)) if is_array(live) else None
        if earlier and equal(earlier[1], saved):
            return earlier[2]
        self._done[id(live)] = live, saved, (value := make())
        return value

    def _part(self, live: Any, saved: Part) -> Any:
        if saved.kind == "method" and type(saved.contents) is str:
            if (method := references.own_method(self._layer, saved.contents)) is None:
                raise _NotMade(f"the method {saved.contents}")
            return method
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
        elif holders.kind(live) == saved.kind and holders.is_collection(live):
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
            outline, own = Outliner(self._layer), assignments.attributes(self._layer)
            found = leaves([outline(name, value) for name, value in own.items()])
            self._places = {x.place: x.value for x in found if type(x) is Part}
        return self._places.get(part.place, _ABSENT)

    def _empty(self, kind: str) -> Any:
        if kind in holders.EMPTY:
            return holders.EMPTY[kind]()
        cls: Any = references.class_named(self._layer, kind)
        if cls is None or issubclass(cls, Layer | Tensor):
            return _ABSENT
        asks = self._from_file and references.must_be_supplied(self._layer, cls)
        if asks and catalogue.custom(kind) is not cls and not catalogue.registered_name(cls):
            raise DNNValueError(
                f"{self._layer.label} held a {kind}. Pass `custom_objects={{{kind!r}: {kind}}}`."
            )
        if issubclass(cls, enum.Enum):
            return next(iter(cls))
        return tuple.__new__(cls) if issubclass(cls, tuple) else cls.__new__(cls)

    def _filled(self, holder: Any, saved: Any) -> Any:
        earlier = self._done.get(id(holder))
        if earlier and equal(earlier[1], saved):
            return earlier[2]
        now, edits = holders.take_apart(holder, package(self._layer)), self._edits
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
        value = holder if same else holders.refill(holder, items, in_place=in_place)
        self._done[id(holder)] = holder, saved, value
        return value


def substitute(layer: Any, old: Layer | Param, new: Layer | Param) -> None:
    """Put one layer or weight in the place of another, wherever `layer` holds it."""
    home, opened = package(layer), set()

    def changed(value: Any) -> Any:
        if value is old or isinstance(value, Layer | Tensor) or id(value) in opened:
            return new if value is old else value
        items = None if holders.is_scalar(value) else holders.take_apart(value, home)
        if not items or not (holders.is_collection(value) or any(x is old for x in leaves(items))):
            return value
        opened.add(id(value))
        if type(items) is dict:
            fresh: Any = {key: changed(x) for key, x in items.items()}
            same = all(fresh[key] is items[key] for key in items)
        else:
            fresh = list(map(changed, items))
            same = all(a is b for a, b in zip(fresh, items, strict=True))
        opened.remove(id(value))
        return value if same else holders.refill(value, fresh, in_place=True)

    vars(layer).update({name: changed(value) for name, value in vars(layer).items()})
    for key in [k for k, part in layer._made.parts.items() if part() is old] if layer._made else ():
        del layer._made.parts[key]
        layer._made.add(key, new)
    layer._parts_changed()
    revision.advance()
