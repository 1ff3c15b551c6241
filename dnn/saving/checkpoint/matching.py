"""Pairing the layers and weights of a model with those of a checkpoint, by structure."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from dnn.core import names
from dnn.core.errors import DNNShapeError, warn
from dnn.graph import Param
from dnn.layers import Layer
from dnn.saving.checkpoint import patching, structure
from dnn.saving.checkpoint.contents import Record

_MOST_LISTED = 12
_Prepare = Callable[[Any, Record], None]


class Match:
    """The pairs found so far.

    Args:
        tie: Make one layer again of those that are one in the checkpoint.

    Attributes:
        layers: The number of each layer's record.
        weights: Likewise for each weight that fits.
    """

    def __init__(self, tree: dict[str, Any], *, tie: bool = False) -> None:
        self.layers: dict[Layer, int] = {}
        self.weights: dict[Param, int] = {}
        self._records, self._saved = tree["layers"], tree["weights"]
        self._tie = tie
        self._holders: dict[int, Layer] = {}
        self._misfits: list[str] = []
        self._refused: set[Param] = set()
        self._accounted: set[int] = set()
        self._never_saved: set[Any] = set()

    def add(self, root: Layer, number: int = 0, prepare: _Prepare | None = None) -> None:
        """Pair a layer with a record, and all beneath them.

        `prepare` is given each pair before the layer's weights and sublayers are looked for.
        """
        queue = deque([root] if self._pair(root, number) else [])
        failures = 0
        while queue:
            layer = queue.popleft()
            record = self._records[self.layers[layer]]
            try:
                if prepare:
                    prepare(layer, record)
            except AttributeError:  # Its `build` may read the weight of a layer that comes later.
                failures += 1
                if failures > min(len(queue), 100):
                    raise
                queue.append(layer)
                continue
            failures = 0
            if not layer._is_dnns and "arguments" not in record:  # From Keras, or from dnn 0.1.
                self._never_saved.update(structure.beyond_plain_containers(layer))
            self._pair_weights(layer, record["weights"])
            queue += self._pair_children(layer, record)

    def problems(self, model: Layer) -> list[str]:
        """Return a sentence for each weight, on either side, that has no partner that fits."""
        unfilled = [w for w in model.weights if w not in self.weights and w not in self._refused]
        unfilled = [w for w in unfilled if w not in self._never_saved]
        unused = sorted(self.reachable() - self._accounted)
        return [
            *self._misfits,
            *(f"The file has nothing for the weight {weight.path!r}." for weight in unfilled),
            *(f"The model has no place for the weight {self._saved[n]['path']!r}." for n in unused),
        ]

    def warn_of_never_saved(self) -> None:
        parts = self._never_saved - self.weights.keys()
        paths = sorted(x.path for x in parts if isinstance(x, Param))
        paths += sorted(x.name for x in parts if isinstance(x, Layer) and not x.built)
        if paths:
            warn(
                "What wrote this file did not train or save the weights in dataclasses, "
                f"namespaces and deques, so these keep the values that they have: {paths}."
            )

    def unshared(self) -> list[str]:
        """Return a sentence for each saved weight that has several partners."""
        first: dict[int, Param] = {}
        extra = [w for w, number in self.weights.items() if first.setdefault(number, w) is not w]
        return [
            f"The weight {w.path!r} is shared in the file, but not in the model." for w in extra
        ]

    def reachable(self) -> set[int]:
        """Return the numbers of the weights beneath the first record."""
        found, pending = {0}, [0]
        while pending:
            fresh = set(self._records[pending.pop()].get("children", {}).values()) - found
            found |= fresh
            pending += fresh
        return {number for index in found for number in self._records[index]["weights"]}

    def _pair(self, layer: Layer, number: int) -> bool:
        """Tell whether the pair is a new one."""
        if layer in self.layers:
            if self.layers[layer] != number and layer.weights:
                self._misfits.append(f"{layer.label} is shared in the model, but not in the file.")
            return False
        self.layers[layer] = number
        self._holders.setdefault(number, layer)
        return True

    def _pair_children(self, layer: Layer, record: Record) -> list[Layer]:
        fresh = []
        children, numbers = structure.children(layer), record.get("children", {})
        moved = {} if self._tie else self._by_name(layer, children, record)
        for key, child in children.items():
            if (key := moved.get(key, key)) in numbers:
                holder = self._holders.get(numbers[key], child)
                tied = self._tie and holder is not child and type(holder) is type(child)
                if tied and key[0] == ".":
                    patching.substitute(layer, child, child := holder)
                fresh += [child] * self._pair(child, numbers[key])
        return fresh

    def _by_name(self, layer: Layer, children: dict[str, Layer], record: Record) -> dict[str, str]:
        """Return the file's key for each child that its name, or those around it, put elsewhere."""
        saved = {key: self._records[n] for key, n in record.get("children", {}).items()}
        here, there = (
            structure.places(layer) if "places" in record else {},
            record.get("places", {}),
        )
        mine: dict[Any, dict[str, Any]] = {}
        theirs: dict[Any, dict[str, Any]] = {}
        for key, child in children.items():
            mark = child.name if child._name.explicit else here.get(key)
            mine.setdefault((_group(key), type(child).__name__), {})[key] = mark
        for key, each in saved.items():
            explicit = (
                each["naming"][1]
                if "naming" in each
                else is_given(each.get("name"), each.get("class"))
            )
            mark = each["name"] if explicit else there.get(key)
            theirs.setdefault((_group(key), each.get("class")), {})[key] = mark
        moved: dict[str, str] = {}
        for group in mine.keys() & theirs.keys():
            moved |= paired(mine[group], theirs[group])
        for first, second in on_other_branches(layer)[:1] if moved and not there else ():
            self._misfits.append(
                f"The named layers of {layer.label} are in another order in the file, which does "
                f"not tell {first.label} from {second.label}."
            )
        return moved

    def _pair_weights(self, layer: Layer, numbers: list[int]) -> None:
        weights = layer._own_weights()
        self._accounted.update(numbers)
        if len(weights) != len(numbers):
            weights = [weight for weight in weights if weight not in self._never_saved]
        if len(weights) != len(numbers):
            hint = "" if layer.built else " Build it, or call it, first."
            self._misfits.append(
                f"{layer.label} has {len(weights)} weights, but {len(numbers)} in the file.{hint}"
            )
            self._refused.update(weights)
            return
        # The order in which a layer makes its weights may change, so names come first.
        named = {str(self._saved[n]["path"]).rpartition("/")[2]: n for n in numbers}
        if sorted(named) == sorted(weight.name for weight in weights):
            numbers = [named[weight.name] for weight in weights]
        for weight, number in zip(weights, numbers, strict=True):
            self.add_weight(weight, number)

    def add_weight(self, weight: Param, number: int) -> None:
        shape = self._saved[number]["values"].shape
        if shape != weight.shape:
            self._refused.add(weight)
            self._misfits.append(
                f"The weight {weight.path!r} has shape {weight.shape}, but {shape} in the file."
            )
        elif self.weights.setdefault(weight, number) != number:
            self._misfits.append(
                f"The weight {weight.path!r} is shared in the model, but not in the file."
            )


def paired(mine: dict[Any, Any], theirs: dict[Any, Any]) -> dict[Any, Any]:
    """Pair keys whose marks are the same, and the rest in order. Return none if no mark moved.

    A mark is a name, or anything else that tells where a layer is. The one left without a partner
    is paired with None.
    """
    counts = Counter(mine.values()), Counter(theirs.values())
    common = {x for x in counts[0] if x is not None and counts[0][x] == counts[1][x]}
    found = {}
    for side in (mine, theirs):
        found[side is mine] = groups = dict[Any, list[Any]]()
        for key, mark in side.items():
            groups.setdefault(mark if mark in common else None, []).append(key)
    pairs = {
        key: other
        for mark, keys in found[True].items()
        for key, other in zip(
            keys, [*found[False].get(mark, []), *[None] * len(keys)], strict=False
        )
    }
    return pairs if any(pairs[key] != key for key in mine if mine[key] in common) else {}


def on_other_branches(model: Layer) -> list[tuple[Layer, Layer]]:
    """Return the like layers without names that lie between other named ones."""
    children, places = structure.children(model), structure.places(model)
    return [
        (children[a], children[b])
        for a, b in itertools.combinations(places, 2)
        if places[a] != places[b] and have_one_shape(children[a], children[b])
    ]


def have_one_shape(a: Layer, b: Layer) -> bool:
    shapes = [[weight.shape for weight in layer.weights] for layer in (a, b)]
    return type(a) is type(b) and bool(shapes[0]) and shapes[0] == shapes[1]


def is_given(name: Any, class_name: Any) -> bool:
    """For a file that does not say, tell a name that a user gave from an automatic one."""
    stem = names.snake_case(str(class_name))
    return bool(name) and not re.fullmatch(rf"({re.escape(stem)}|functional)(_\d+)?", str(name))


def _group(key: str) -> str:
    """The layers of a model, or of one list, may be in another order. An attribute is a name."""
    return "/" if key[0] == "/" else re.sub(r"\[\d+\]", "[]", key)


def listing(problems: list[str]) -> str:
    more = len(problems) - _MOST_LISTED
    lines = problems[:_MOST_LISTED] + [f"And {more} more."] * (more > 0)
    return "".join(f"\n  {line}" for line in lines)


def require_none(problems: list[str], advice: str) -> None:
    if problems:
        raise DNNShapeError(f"It does not fit the model.{listing(problems)}\n{advice}")
