"""The weights and sublayers of a layer, remembered for as long as they stay the same.

A user's own step asks for the weights each time. A layer reports assignments to its attributes,
but nothing reports an edit inside a list, so the containers that users can reach are looked at.
"""

import itertools
import operator
from collections.abc import Collection, Iterable
from typing import Any

from dnn.core.errors import DNNTypeError
from dnn.core.members import Roles, contents, entries, put, search
from dnn.graph import Param
from dnn.graph.replacement import displaces
from dnn.layers.base import paths

_numbers = itertools.count(1)
_edition = 0
# The containers that dnn keeps in a layer. It reports its own changes to them.
_INTERNAL = frozenset({"_added_weights", "_built_with", "_first_shapes", "_parts", "_wires"})


def changed() -> None:
    """Make every `Family` out of date."""
    global _edition
    _edition = next(_numbers)


class Cache:
    """A base with no `__dict__` for a search to look into. A copy of its holder starts afresh."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class _Snapshot:
    """The items of a collection. It keeps alive only the weights, layers and containers."""

    __slots__ = ("_flags", "_kept", "_types")

    def __init__(self, items: Collection[Any], roles: Roles) -> None:
        self._types = list(map(type, items))
        self._flags = [roles[kind] for kind in self._types]
        self._kept = list(itertools.compress(items, self._flags))

    def shows(self, items: Collection[Any]) -> bool:
        return list(map(type, items)) == self._types and all(
            map(operator.is_, itertools.compress(items, self._flags), self._kept)
        )


class Holdings(Cache):
    """What one layer holds itself.

    Attributes:
        editable: Each container that a user may edit in place, with what it holds now.
        places: For each weight of the layer's making in a container: that, its key, and the weight.
    """

    __slots__ = ("_is_stale", "editable", "places", "sublayers", "weights")

    def __init__(self, layer: Any, roles: Roles) -> None:
        attributes = vars(layer)
        found, _ = search([layer._listed_layers(), *attributes.values()], roles)
        open_to_users = (
            value
            for name, value in attributes.items()
            if name[0] != "_" or not (layer._is_dnns or name in _INTERNAL)
        )
        containers = search(open_to_users, roles)[1].values()
        self._is_stale = False
        self.editable = [
            (each, _Snapshot(contents(each), roles))
            for each in containers
            if not isinstance(each, tuple | frozenset)
        ]
        weights = dict.fromkeys(layer._added_weights + [x for x in found if isinstance(x, Param)])
        state = layer._not_weights()
        self.weights = sorted(
            (weight for weight in weights if weight not in state),
            key=lambda weight: not weight._created_trainable,
        )
        self.sublayers = [x for x in found if not isinstance(x, Param)]
        made = {weight for weight in self.weights if weight._owner in (None, layer._name)}
        self.places = [
            (each, key, item)
            for each in (containers if made else ())
            for key, item in entries(each)
            if roles[type(item)] == 1 and item in made
        ]

    def is_current(self) -> bool:
        return not self._is_stale and (not self.editable or _unedited(self.editable))

    def expire(self) -> None:
        self._is_stale, self.editable = True, []

    def refuse_displaced(self, layer: Any) -> None:
        """If an edit such as `counts[0] += 1` has lost a weight, put that back and raise."""
        held = in_attributes(layer) if self.places else set()
        lost = [place for place in self.places if place[2] not in held and _is_displaced(*place)]
        for container, key, weight in lost:
            put(container, key, weight)
        if lost:
            raise _displacement(layer, *lost[0])

    def refuse_replacing(self, layer: Any, name: str, new: Any) -> None:
        """Raise if a new container has plain values where the attribute has weights."""
        places = [place for place in self.places if place[0] is vars(layer)[name]]
        held = in_attributes(layer, {name: new}) if places else set()
        for container, key, weight in places:
            if weight not in held and _is_displaced(new, key, weight):
                raise _displacement(layer, container, key, weight)


def in_attributes(layer: Any, changes: dict[str, Any] | None = None) -> set[Param]:
    """Return the weights that a layer's own code can find, after these assignments."""
    attributes = vars(layer) | {"_added_weights": None} | (changes or {})
    return set(search(attributes.values(), Roles(Param))[0])


def _is_displaced(container: Any, key: Any, weight: Param) -> bool:
    ordered = not isinstance(container, set | frozenset)
    return ordered and displaces(dict(entries(container)).get(key), weight)


def _displacement(layer: Any, container: Any, key: Any, weight: Param) -> DNNTypeError:
    return DNNTypeError(
        f"Item {key!r} of a {type(container).__name__} in {layer.label} is the weight "
        f"{weight.path!r}, which `=` and `+=` replace instead of changing. The weight is as it "
        "was. Use its `assign`, `assign_add` or `assign_sub`."
    )


class Family(Cache):
    """What a layer holds at any depth. It does not refer to that layer, which would be a cycle.

    Attributes:
        below: The other layers, each once, parents first.
        labels: For a model, what its `_labels` has found.
    """

    __slots__ = ("_editable", "_edition", "_has_paths", "_weights", "below", "labels", "root_id")

    def __init__(self, root: Any) -> None:
        self.root_id = id(root)
        self.renew(root)

    def renew(self, root: Any) -> None:
        edition = _edition
        found: dict[Any, Holdings] = {}
        pending = [root]
        while pending:
            layer = pending.pop()
            if layer not in found:
                vars(layer)["_in_a_family"] = True
                held = found[layer] = layer._holdings()
                pending += held.sublayers[::-1]
        self.below = list(found)[1:]
        self.labels: dict[Any, str] | None = None
        self._weights = list({w: None for held in found.values() for w in held.weights})
        self._has_paths = False
        self._editable = [each for held in found.values() for each in held.editable]
        self._edition = edition  # Last, so that no other thread trusts what is stale.

    def is_current(self) -> bool:
        return self._edition == _edition and _unedited(self._editable)

    def weights(self, root: Any) -> list[Param]:
        """Return the weights, each with a path of its own."""
        if not self._has_paths:
            self.settle_paths(root)
        return self._weights

    def settle_paths(self, root: Any) -> None:
        paths.tell_apart(root, self._weights)
        self._has_paths = True


def _unedited(containers: Iterable[tuple[Any, _Snapshot]]) -> bool:
    for each, snapshot in containers:  # A user's step asks this, and a generator would cost more.
        if not snapshot.shows(each if type(each) is list else contents(each)):
            return False
    return True
