"""Writing a `.keras` archive: Keras's three members, and one with the rest of a checkpoint.

Each array is stored once. The checkpoint refers to those that Keras reads by their paths.
"""

import datetime
import io
import json
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import h5py
import numpy as np

from dnn import layers, optimizers, xumo
from dnn.core import catalogue
from dnn.optimizers.adam import _warmth_product
from dnn.saving.checkpoint import hdf5
from dnn.saving.checkpoint.contents import Contents
from dnn.saving.keras import layout, masks, order
from dnn.saving.keras.container import CONFIG, METADATA, WEIGHTS, joined
from dnn.saving.keras.describing import Description

OWN = "dnn/checkpoint.h5"
IN_WEIGHTS = "__in_weights__"
KERAS_VERSION = "3.16.0"


def describe(model: Any, contents: Contents) -> dict[str, Any]:
    """Return the config for Keras, and note in `contents` what Keras cannot follow."""
    try:
        description = Description(model, contents.encoder.needed, bool(contents.tree["optimizers"]))
    except (TypeError, LookupError) as error:  # The checkpoint is worth more than Keras's view.
        contents.advice = [_lacking(model, [f"a config for this model ({error!r})"])]
        return {"module": "dnn.models", "class_name": type(model).__name__, "config": {}}
    lacking = description.foreign and _lacking(model, list(description.foreign))
    doubts = map(order.doubt, model._family())
    contents.advice = [text for text in (lacking, masks.difference(model), *doubts) if text]
    return description.config


def _lacking(model: Any, parts: list[str]) -> str:
    return (
        f"dnn can open the `.keras` file of {model.label}, but Keras cannot: it lacks "
        f'{", ".join(parts)}. End the name with ".h5" if only dnn is to open it.'
    )


def write(file: IO[bytes], model: Any, contents: Contents) -> None:
    config = describe(model, contents)
    text = json.dumps(config).encode()
    groups, names = _layer_variables(model)
    if "compile_config" in config and catalogue.address(type(model.optimizer)):
        groups["optimizer/vars"] = _optimizer_variables(model, contents)
    paths = {id(x): f"{group}/{key}" for group in groups for key, x in groups[group].items()}
    tree = substituted(
        contents.tree,
        lambda x: {"class_name": IN_WEIGHTS, "config": paths[id(x)]} if id(x) in paths else x,
    )
    now = datetime.datetime.now()
    metadata = {"keras_version": KERAS_VERSION, "date_saved": f"{now:%Y-%m-%d@%H:%M:%S}"}
    stream = io.BufferedWriter(file)  # zipfile overlooks short writes.
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(METADATA, json.dumps(metadata))
        archive.writestr(CONFIG, text)
        archive.writestr(WEIGHTS, _weights_file(groups, names))
        hdf5.write(own := io.BytesIO(), tree | {"config_crc32": zlib.crc32(text)})
        archive.writestr(OWN, own.getbuffer())
    stream.detach()


def substituted(node: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of a tree in which `change` has been offered each node, from the top."""
    if (changed := change(node)) is not node:
        return changed
    if isinstance(node, dict):
        return {key: substituted(item, change) for key, item in node.items()}
    return [substituted(item, change) for item in node] if isinstance(node, list) else node


def _layer_variables(model: Any) -> tuple[dict[str, dict[Any, Any]], dict[str, str]]:
    """Return the arrays in each group, and the name of its layer if a user has given it."""
    groups, names, seen = {}, {}, set()
    pending = [("", model)]
    while pending:
        path, layer = pending.pop()
        if layer not in seen:
            seen.add(layer)
            arrays: dict[Any, Any] = dict(enumerate(w._data for w in layer._own_weights()))
            if getattr(layer, "idf_weights", None) is not None:
                arrays["idf_weights"] = layer.idf_weights._data
            groups[joined(path, "vars")] = arrays
            if layer._name.explicit:
                names[joined(path, "vars")] = layer.name
            if isinstance(layer, layers.TextVectorization):  # In Keras a sublayer reads them too.
                groups[joined(path, "_lookup_layer/vars")] = arrays
            pending += [(joined(path, key), x) for key, x in layout.branches(layer)][::-1]
    return groups, names


def _optimizer_variables(model: Any, contents: Contents) -> dict[Any, Any]:
    """Keras has slots for the weights that are trainable now, and for no others."""
    optimizer = model.optimizer
    number = contents.tree["layers"][0]["optimizers"][".optimizer"]
    slots = contents.tree["optimizers"][number]["state"]["slots"]
    saved = {
        slot: slots[str(contents._weights[weight])][name]
        for weight, kept in optimizer._kept.items()
        if weight in contents._weights
        for name, slot in kept.items()
    }
    whole = list(map(id, optimizer._kept)) == list(map(id, model.trainable_weights))
    arrays = [saved.get(x, x._data) for x in optimizer.variables if whole or x not in saved]
    if whole and isinstance(optimizer, optimizers.Nadam):
        steps = int(optimizer.iterations)
        product = optimizer.beta_1**steps * _warmth_product(min(steps, 1000))
        arrays.append(np.array(product, "float32"))
    return dict(enumerate(arrays))


def _weights_file(groups: dict[str, dict[Any, Any]], names: dict[str, str]) -> memoryview:
    with h5py.File(buffer := io.BytesIO(), "w", libver="earliest") as root:
        for path, arrays in groups.items():
            group = root.require_group(path)
            if path in names:
                group.attrs["name"] = names[path]
            for key, array in arrays.items():
                group[str(key)] = xumo.to_cpu(array)
    return buffer.getbuffer()
