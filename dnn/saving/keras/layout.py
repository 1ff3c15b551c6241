"""The paths by which `.keras` and `.weights.h5` files lead from a model to each layer."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dnn.core import names
from dnn.layers import GroupQueryAttention, InputLayer, Layer, MultiHeadAttention
from dnn.saving.checkpoint import structure

Listing = Callable[[Any], list[Layer]]
"""Returns the layers of a functional or Sequential model, in the order of the file."""


def listed_layers(model: Any) -> list[Layer]:
    return [layer for layer in model._listed_layers() if not isinstance(layer, InputLayer)]


def has_graph(layer: Any) -> bool:
    """Tell whether this is a functional or a Sequential model."""
    return structure.is_model(layer) and (layer._graph is not None or hasattr(layer, "_wires"))


def class_name(layer: Any) -> str:
    name = type(layer).__name__
    return "Functional" if name == "Model" and has_graph(layer) else name


def numbered(class_names: Iterable[str]) -> Iterator[str]:
    """Yield the key of each member of a list: "dense", "dense_1" and so on."""
    counts: Counter[str] = Counter()
    for stem in map(names.snake_case, class_names):
        yield f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1


def branches(
    layer: Any, listing: Listing = listed_layers, skipped: Any = ()
) -> Iterator[tuple[str, Layer]]:
    """Yield each path to a layer directly beneath this one, in the order of Keras 3's walk.

    Keras saves a layer under the first path that leads to it. Keras 2 does not count the members
    of a list that it has met before, which are `skipped`.
    """
    attributes = {k: v for k, v in vars(layer).items() if k not in ("_parts", "_wires")}
    if isinstance(layer, GroupQueryAttention):
        attributes = {f"_{name}": value for name, value in attributes.items()}
    elif isinstance(layer, MultiHeadAttention) and "gate_dense" in attributes:
        attributes["_gate_dense"] = attributes.pop("gate_dense")
    if has_graph(layer):
        yield from _inside("layers", listing(layer), skipped, set())
    elif structure.is_model(layer):
        attributes["layers"] = layer._sublayers()
    for name in sorted(attributes, key=lambda name: (name.startswith("_"), name)):
        yield from _inside(name, attributes[name], skipped, set())


def _inside(path: str, value: Any, skipped: Any, opened: set[int]) -> Iterator[tuple[str, Layer]]:
    if isinstance(value, Layer):
        yield path, value
    elif isinstance(value, list | tuple | dict) and id(value) not in opened:
        opened.add(id(value))
        items = value.values() if isinstance(value, dict) else value
        items = [
            item
            for item in items
            if isinstance(item, list | tuple | dict)
            or (isinstance(item, Layer) and item not in skipped)
        ]
        keys = numbered(class_name(x) if isinstance(x, Layer) else "container" for x in items)
        for key, item in zip(keys, items, strict=True):
            yield from _inside(f"{path}/{key}", item, skipped, opened)
