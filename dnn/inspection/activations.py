"""The outputs of the layers inside a model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments, tree
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.data.batches import Batches
from dnn.graph import Tensor
from dnn.inspection.observing import Observer, paths
from dnn.layers import Layer


class _Collector(Observer):
    def __init__(self, layers: Iterable[Layer]) -> None:
        # For each layer, for each batch, the outputs of each call.
        self.outputs: dict[Layer, list[list[Any]]] = {layer: [] for layer in layers}

    def begin_batch(self) -> None:
        for batches in self.outputs.values():
            batches.append([])

    def returned(self, outputs: Any) -> None:
        if (batches := self.outputs.get(self.route[-1])) is not None:
            batches[-1].append(tree.map_structure(_on_host, outputs))


def collect(model: Any, batches: Batches, names: Any, training: bool) -> Any:
    """Do `model.activations`."""
    if not model.built:  # Its `build` may make the layers that are asked for.
        with Observer().watching(model, recording=False):
            model(unpack_x_y_sample_weight(batches.first())[0], training=False)
    known = paths(model)
    single = isinstance(names, (str, Layer)) or not isinstance(names, Iterable | None)
    if names is None:
        wanted = {path: layer for layer, path in known.items()}
    else:
        wanted = dict(_find(model, known, name) for name in ([names] if single else names))
    collector = _Collector(wanted.values())
    with collector.watching(model, recording=False):
        for _, data in batches.epoch(model.device):
            collector.begin_batch()
            model(unpack_x_y_sample_weight(data)[0], training=training)
    ran = {layer: outputs for layer, outputs in collector.outputs.items() if any(outputs)}
    for name in () if names is None else (n for n in wanted if wanted[n] not in ran):
        raise DNNValueError(
            f"activations: {name!r} was never called. It is an input, or is unused, or the layer "
            "that holds it computes with its weights directly. Ask for that layer instead."
        )
    found = {name: _joined(name, ran[layer]) for name, layer in wanted.items() if layer in ran}
    return found.popitem()[1] if single else found


def _find(model: Any, known: dict[Layer, str], name: Any) -> tuple[str, Layer]:
    """Take a layer, its path, or an end of its path that no other layer's has."""
    if isinstance(name, Layer) and name in known:
        return known[name], name
    if not isinstance(name, str):
        raise arguments.invalid("activations", "names", f"layers of {model.label}, or names", name)
    exact = [layer for layer, path in known.items() if path == name]
    matches = exact or [layer for layer, path in known.items() if path.endswith(f"/{name}")]
    if len(matches) > 1:
        raise DNNValueError(
            f"activations: several layers are named {name!r}. "
            f"Choose among {[known[layer] for layer in matches]}."
        )
    if not matches:
        raise DNNValueError(
            f"{model.label} has no layer {name!r}.{arguments.suggest(name, known.values())} "
            f"Its layers are {list(known.values())}."
        )
    return name, matches[0]


def _on_host(y: Any) -> Any:
    return xumo.to_cpu(y._data) if isinstance(y, Tensor) else y


def _joined(name: str, batches: list[list[Any]]) -> Any:
    """Join the batches into new arrays. A layer that is called several times gives a list."""

    def join(*parts: Any) -> Any:
        if not isinstance(parts[0], np.ndarray):
            return parts[0]
        return parts[0].copy() if len(parts) == 1 else np.concatenate(parts)

    try:
        columns = zip(*map(tree.flatten, batches), strict=True)
        calls = tree.pack_as(batches[0], [join(*parts) for parts in columns])
    except ValueError:
        raise DNNShapeError(
            f"activations cannot join the batches of {name!r}, whose outputs are not rows of one "
            "shape. Give the data as one batch."
        ) from None
    return calls[0] if len(calls) == 1 else calls
