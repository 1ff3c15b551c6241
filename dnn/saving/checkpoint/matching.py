"""Pairing the layers and weights of a model with those of a checkpoint, by structure."""

from collections import deque
from collections.abc import Callable
from typing import Any

from dnn.core.errors import DNNShapeError
from dnn.graph import Param
from dnn.layers import Layer
from dnn.saving.checkpoint import structure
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
            self._pair_weights(layer, record["weights"])
            queue += self._pair_children(layer, record.get("children", {}))

    def problems(self, model: Layer) -> list[str]:
        """Return a sentence for each weight, on either side, that has no partner that fits."""
        unfilled = [w for w in model.weights if w not in self.weights and w not in self._refused]
        unused = sorted(self.reachable() - self._accounted)
        return [
            *self._misfits,
            *(f"The file has nothing for the weight {weight.path!r}." for weight in unfilled),
            *(f"The model has no place for the weight {self._saved[n]['path']!r}." for n in unused),
        ]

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

    def _pair_children(self, layer: Layer, numbers: dict[str, int]) -> list[Layer]:
        fresh = []
        for key, child in structure.children(layer).items():
            if key in numbers:
                holder = self._holders.get(numbers[key], child)
                if self._tie and vars(layer).get(key[1:]) is child and type(holder) is type(child):
                    child = vars(layer)[key[1:]] = holder
                    layer._parts_changed()
                fresh += [child] * self._pair(child, numbers[key])
        return fresh

    def _pair_weights(self, layer: Layer, numbers: list[int]) -> None:
        weights = layer._own_weights()
        self._accounted.update(numbers)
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


def listing(problems: list[str]) -> str:
    more = len(problems) - _MOST_LISTED
    lines = problems[:_MOST_LISTED] + [f"And {more} more."] * (more > 0)
    return "".join(f"\n  {line}" for line in lines)


def require_none(problems: list[str], advice: str) -> None:
    if problems:
        raise DNNShapeError(f"It does not fit the model.{listing(problems)}\n{advice}")
