"""Giving clones the attributes of their originals, so that the same weights predict the same."""

import functools
from typing import Any

from dnn.core.errors import DNNValueError
from dnn.core.serialization import Decoder, Encoder
from dnn.layers import Layer
from dnn.layers.base.outlines import Made
from dnn.saving.checkpoint import attributes, patching, structure


class Settings:
    """The attributes of some layers and of all beneath them, as they are now.

    What a layer's calls assign is left out, since it belongs with the old weights.

    Attributes:
        objects: For each layer, the configs of the objects that were put into it.
    """

    def __init__(self, roots: list[Layer], encoder: Encoder) -> None:
        layers = {layer: root for root in roots for layer in root._family()}
        numbers = {layer: number for number, layer in enumerate(layers)}
        self._roots = [numbers[root] for root in roots]
        self._records: list[dict[str, Any]] = []
        self.objects: list[Any] = []
        for layer, root in layers.items():
            found = attributes.Attributes(layer, root, encoder, supply=True)
            kinds = {name: origin for name, origin in found.origins.items() if origin != "call"}
            if lost := [x for x in found.lost if x in layer._assigned or x not in layer._computed]:
                raise DNNValueError(f"clone_model cannot copy `{lost[0]}` of {layer.label}.")
            children = {
                key: numbers[x] for key, x in structure.children(layer).items() if x in numbers
            }
            data = {name: x for name, x in found.data.items() if name in kinds}
            self._records.append({"children": children, "origins": kinds, "values": data})
            objects = {name: x for name, x in found.objects.items() if name in kinds}
            self.objects.append(encoder.encode(objects, layer.name))

    def give(self, clones: list[Layer], decoder: Decoder) -> None:
        for record, objects in zip(self._records, self.objects, strict=True):
            record["values"] |= decoder.decode(objects)
        self.objects = []
        patcher, seen = patching.Patcher(), set[int]()
        for clone, number in zip(clones, self._roots, strict=True):
            _give(self._records, number, clone, patcher, seen)


def _give(
    records: list[Any], number: int, root: Any, patcher: Any = None, seen: Any = None
) -> None:
    """A layer that has yet to be built gets them then, unless it is a built-in one."""
    patcher, seen = patcher or patching.Patcher(), set() if seen is None else seen
    pending = [(root, number)]
    for layer, number in pending:
        if id(layer) in seen:
            continue
        seen.add(id(layer))
        record = records[number]
        if not layer.built and layer._forms.has_build and not layer._is_dnns:
            layer._made = layer._made or Made()
            layer._made.after_build = functools.partial(_give, records, number)
        else:
            patcher.assign(layer, record["values"], record["origins"])
        children = structure.children(layer)
        pending += [(children[k], n) for k, n in record["children"].items() if k in children]
