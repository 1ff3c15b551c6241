"""Giving each weight of a model a path of its own, so that a dict by path loses none."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any

from dnn.core import names
from dnn.graph import Param


def tell_apart(root: Any, weights: Sequence[Param]) -> None:
    """Lengthen the paths that collide by the names of enclosing layers, until none does."""
    paths = {weight: weight.path for weight in weights}
    if len(set(paths.values())) == len(paths):
        return
    routes = _routes(root)
    for length in range(2, max(map(len, routes.values())) + 1):
        uses = Counter(paths.values())
        paths |= {w: "/".join(routes[w][-length:]) for w, path in paths.items() if uses[path] > 1}
    taken, counts = set[str](), dict[str, int]()
    for weight, path in paths.items():
        weight._full_path = weight._short_path, names.unused(path, taken, counts)


def _routes(root: Any) -> dict[Param, tuple[str, ...]]:
    """Return, for each weight, the names that lead to it from `root`."""
    routes: dict[Param, tuple[str, ...]] = {}
    places: dict[Any, tuple[str, ...]] = {root: ()}
    pending = [root]
    for layer in pending:
        taken, counts = set[str](), dict[str, int]()
        place = places[layer] or (root.name,)
        for weight in layer._own_weights():
            # A tied weight goes by the layer that made it.
            if weight not in routes or weight._owner is layer._name:
                routes[weight] = *place, names.unused(weight.name, taken, counts)
        inner = layer._sublayers()
        labels = names.number([copy.copy(each._name) for each in inner])
        for each, label in zip(inner, labels, strict=True):
            if each not in places:
                places[each] = *places[layer], label
                pending.append(each)
    return routes
