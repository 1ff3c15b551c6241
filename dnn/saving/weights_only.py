"""Which attributes `load_weights` takes from a file. The settings of the new model stay.

A value that the constructor draws belongs with the weights, and one that it computes is a setting.
Where that matters, the model is constructed again, to see whether the value comes out the same.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from dnn.layers import Layer
from dnn.layers.base import outlines
from dnn.layers.base.outlines import Outliner, Part, equal, is_array, leaves
from dnn.saving import trials
from dnn.saving.checkpoint import arguments

# A draw with few outcomes, such as the toss of a coin, may come out the same several times.
_TRIES = 8


class Choice:
    """Chooses for the layers of one model.

    Args:
        records: Each layer's, from the file.
        twins: Constructs the model up to so many times, and yields the new layer for each old one.
    """

    def __init__(
        self,
        model: Layer,
        records: Mapping[Layer, Any],
        twins: Callable[[int], Iterator[dict[Layer, Layer]]],
    ) -> None:
        self._model = model
        self._other_arguments = {
            layer
            for layer, record in records.items()
            if "arguments" in record and record["arguments"] != arguments.checksum(layer)
        }
        self._twins = twins(2 if self._other_arguments else _TRIES)
        self._drawn: set[tuple[Layer, str]] = set()
        self._names = {layer: list(record.get("origins", ())) for layer, record in records.items()}

    def choose(
        self, layer: Layer, values: Mapping[str, Any], origins: Mapping[str, str]
    ) -> dict[str, Any]:
        """Return those of a layer's saved attributes that go with its weights."""
        outline = Outliner(layer)
        return {
            name: saved
            for name, saved in values.items()
            if name in origins
            and self._wants(layer, name, origins[name], _outline(outline, layer, name), saved)
        }

    def _wants(self, layer: Layer, name: str, origin: str, live: Any, saved: Any) -> bool:
        sides = list(leaves(live)), list(leaves(saved))
        if _places(sides[0]) != _places(sides[1]):
            return False
        ours, theirs = ([x for x in side if is_array(x)] for side in sides)
        fit = [x.shape for x in ours] == [x.shape for x in theirs]
        same = layer not in self._other_arguments
        if not theirs:
            wanted = name not in layer._assigned
            if origin != "made":
                return wanted and same and not layer._is_dnns
        elif same and not layer._is_dnns:
            return fit or origin != "made"
        else:
            given = set(map(id, outlines.arguments(layer))) if layer._birth[1] else ()
            wanted = (fit or not ours) and not any(id(x) in given for x in ours)
            if origin != "made":
                return same or wanted
        if not wanted or equal(_data(live), _data(saved)):
            return False
        # A constructor may be slow, or open files. A note, such as the time, is not worth a run.
        asks = not theirs and name in vars(layer) and (layer, name) not in self._drawn
        if asks and trials.can_do_without(self._model, layer, name):
            return False
        while (layer, name) not in self._drawn and (twins := next(self._twins, None)):
            self._compare(twins)
        return (layer, name) in self._drawn

    def _compare(self, twins: dict[Layer, Layer]) -> None:
        for layer, twin in twins.items():
            pairs = [(Outliner(each), each) for each in (layer, twin)]
            for name in self._names.get(layer, ()):
                if not equal(*(_data(_outline(*pair, name)) for pair in pairs)):
                    self._drawn.add((layer, name))


def _outline(outliner: Outliner, layer: Layer, name: str) -> Any:
    return outliner(name, vars(layer).get(name, getattr(type(layer), name, None)))


def _data(outline: Any) -> list[Any]:
    """Return the values in an outline. A function is for the new model's code to choose."""
    if type(outline) is Part:
        return [] if outline.kind in ("method", "built_in") else _data(outline.contents)
    if type(outline) in (list, tuple, dict):
        items = outline.items() if type(outline) is dict else outline
        return [x for item in items for x in _data(item)]
    return [] if outline is None else [outline]


def _places(found: list[Any]) -> set[str]:
    parts = (x for x in found if type(x) is Part)
    return {x.place for x in parts if x.contents is None or x.kind in ("method", "built_in")}
