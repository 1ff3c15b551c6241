"""Where each part of a model sits, as keys that depend on no layer's name."""

import zlib
from collections.abc import Iterator
from typing import Any, TypeVar

from dnn.core import members, names, tree
from dnn.core.errors import DNNTypeError
from dnn.core.seeds import SeedGenerator
from dnn.graph import Param
from dnn.layers import InputLayer, Layer

_T = TypeVar("_T")

# Files outlive dnn's private attributes, so each of those has a key of its own.
_KEYS = {"._stream": "draws", "._shuffler": "shuffles", "._dropout_layer": "dropout"}


def held(owner: Any, kind: type[_T]) -> dict[str, _T]:
    """Return the attributes of this kind, in containers too, by paths such as ".blocks[0]"."""
    return {_KEYS.get(path, path): x for path, x in _search(vars(owner), kind)}


def _search(attributes: dict[str, Any], kind: Any) -> Iterator[tuple[str, Any]]:
    roles = members.Roles(kind)
    pending = [(f".{name}", x) for name, x in reversed(attributes.items()) if roles[type(x)]]
    opened = set()
    while pending:
        path, value = pending.pop()
        if isinstance(value, kind):
            yield path, value
        elif id(value) not in opened:
            opened.add(id(value))
            inner = [(key, x) for key, x in members.entries(value) if roles[type(x)]]
            wanted = sum(isinstance(x, kind) for _, x in inner)
            if isinstance(value, set | frozenset) and wanted > 1:
                raise DNNTypeError(
                    f"`{path[1:]}` is a set, which has no order to save by. Use a list."
                )
            pending += [(f"{path}[{_key(key, i)}]", x) for i, (key, x) in enumerate(inner)][::-1]


def _key(key: Any, position: int) -> str:
    """Other keys, such as objects, print differently in each process."""
    plain = all(isinstance(leaf, str | int | float) for leaf in tree.flatten(key))
    return repr(key) if plain else f"#{position}"


def children(layer: Any) -> dict[str, Layer]:
    """Return each layer directly beneath this one, once.

    Those of a functional or Sequential model are counted by class, as "/dense" and "/dense_1", so
    that adding a `Dropout` moves no weight.
    """
    found: dict[str, Layer] = {}
    taken, counts = set[str](), dict[str, int]()
    for child in dict.fromkeys(layer._listed_layers()):
        if not isinstance(child, InputLayer):
            stem = "model" if is_model(child) else names.snake_case(type(child).__name__)
            found["/" + names.unused(stem, taken, counts)] = child
    seen = set(found.values())
    for path, child in held(layer, Layer).items():
        if child not in seen and not isinstance(child, InputLayer):
            seen.add(child)
            found[path] = child
    return found


def places(layer: Any) -> dict[str, int]:
    """For the children of a functional model, tell which named layers and ends each lies between.

    The order of a model's outputs decides that of the layers on its branches, but not this.
    """
    graph = layer._graph if is_model(layer) and not hasattr(layer, "_wires") else None
    if graph is None:
        return {}
    ends = graph.output_structure if isinstance(graph.output_structure, dict) else {}
    if not ends and not any(map(_given_name, graph.layers)):
        return {}
    before: dict[Any, frozenset[str]] = {}
    for link in graph.links:
        before[link] = frozenset[str]().union(
            *(_given_name(x.layer_node) or before.get(x, ()) for x in link.prevs)
        )
    after: dict[Any, set[str]] = {link: set() for link in graph.links}
    for key, outputs in ends.items():
        for y in tree.flatten(outputs):
            after.get(y.link, set()).add(f"[{key}]")
    found: dict[Any, list[Any]] = {}
    for link in reversed(graph.links):
        for earlier in link.prevs:
            after.get(earlier, set()).update(_given_name(link.layer_node) or after[link])
        found.setdefault(id(link.layer_node), []).append(
            (sorted(before[link]), sorted(after[link]))
        )
    return {
        key: zlib.crc32(ascii(sorted(found[id(child)])).encode())
        for key, child in children(layer).items()
        if id(child) in found and not child._name.explicit
    }


def _given_name(node: Any) -> list[str]:
    return [node.name] if isinstance(node, Layer) and node._name.explicit else []


def beyond_plain_containers(layer: Layer) -> set[Any]:
    """Return the weights and layers that a search of lists, tuples, dicts and sets misses."""
    roles = members.Roles((Layer, Param))
    values = [layer._listed_layers(), *vars(layer).values()]
    for container in members.search(values, roles)[1].values():
        if not isinstance(container, list | tuple | dict | set):
            roles[type(container)] = 0
    found = members.search(values, roles)[0]
    beneath = (weight for each in found if isinstance(each, Layer) for weight in each.weights)
    return {*layer.weights, *layer._sublayers()}.difference(found, beneath)


def generators(layer: Any) -> dict[str, SeedGenerator]:
    """Return a layer's sources of random draws, with those that its graph gives to operations."""
    graph = layer._graph if is_model(layer) and not hasattr(layer, "_wires") else None
    given = tree.flatten([link.invocation[:2] for link in graph.links]) if graph else []
    in_graph = [value for value in given if isinstance(value, SeedGenerator)]
    return held(layer, SeedGenerator) | {f"/{i}": each for i, each in enumerate(in_graph)}


def is_model(layer: Any) -> bool:
    return hasattr(layer, "_find_graph")
