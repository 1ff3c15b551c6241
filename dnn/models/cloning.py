"""New models from the architecture of another."""

from collections.abc import Callable, Mapping
from typing import Any

from dnn.core import arguments, catalogue, serialization, tree
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.layers import InputLayer, Layer
from dnn.models import wiring
from dnn.models.model import Model
from dnn.models.sequential import Sequential
from dnn.saving import checkpoints, copying
from dnn.saving.checkpoint.masks import impose


def model_from_json(json_string: str, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Return a model with the architecture that `to_json` wrote, here or in Keras."""
    import json

    node = json.loads(json_string)
    if isinstance(node, dict) and checkpoints.is_keras_config(node.get("config")):
        return checkpoints.from_keras_config(node, custom_objects)
    model = serialization.deserialize(node, custom_objects)
    if not isinstance(model, Model):
        raise DNNValueError(
            f"Expected the JSON of a model, but got that of {type(model).__name__}."
        )
    return model


def clone_model(
    model: Model,
    input_tensors: Any = None,
    clone_function: Callable[[Any], Any] | None = None,
    call_function: Callable[..., Any] | None = None,
    recursive: bool = False,
) -> Any:
    """Return a model with the same architecture and new weights, not compiled.

    Args:
        input_tensors: Symbolic tensors for the clone to begin from.
        clone_function: Is given each layer once, and returns the one to take its place.
        call_function: In a functional model, stands for `layer(*args, **kwargs)`, and is given
            the layer first.
        recursive: Whether those two reach into nested functional and Sequential models.
    """
    if not isinstance(model, Model):
        raise arguments.invalid("clone_model", "model", "a dnn model", model)
    if input_tensors is None and clone_function is None and call_function is None:
        return _anew(model)
    if not model._is_defined_by_layers():
        raise DNNValueError(
            f"clone_model: `input_tensors`, `clone_function` and `call_function` need a "
            f"functional or Sequential model, but {model.label} is a subclass."
        )
    return _Cloner(clone_function, call_function, recursive).model(model, input_tensors)


def _anew(value: Any) -> Any:
    """Make objects again from their configs and attributes, sharing what these share."""
    encoder = serialization.Encoder(keep_arrays=True)
    config = encoder.encode(value)
    sources = [x for x in tree.flatten(value) if isinstance(x, Layer)]
    settings = copying.Settings(sources, encoder)
    with catalogue.custom_object_scope(encoder.needed):
        decoder = serialization.Decoder(config, settings.objects)
        made = decoder.decode(config)
        settings.give([x for x in tree.flatten(made) if isinstance(x, Layer)], decoder)
    # A clone that is given the weights must treat masks as the original does.
    for old, new in zip(tree.flatten(value), tree.flatten(made), strict=True):
        if isinstance(old, Layer) and old._mask_rules:
            impose(new._family(), old._mask_rules)
    return made


class _Cloner:
    def __init__(self, clone: Any, call: Any, recursive: bool) -> None:
        self._clone, self._call, self._recursive = clone, call, recursive
        self._clones: dict[Layer, Layer] = {}

    def model(self, model: Model, inputs: Any = None) -> Model:
        if self._clone is None and not self._clones:
            layers = model._family()[1:]
            layers = [layer for layer in layers if not self._enters(layer)]
            self._clones = dict(zip(layers, _anew(layers), strict=True))
        if isinstance(model, Sequential):
            return self._sequential(model, inputs)
        config = wiring.describe(model._wired(), model.input)
        for entry in config["calls"]:
            if isinstance(entry["operation"], Layer):
                entry["operation"] = self._layer(entry["operation"])
        config["inputs"] = _anew(config["inputs"])
        if inputs is not None:
            inputs = tree.pack_as(config["inputs"], _counted(inputs, len(model.inputs)))
        return Model(*wiring.connect(config, inputs, self._call), name=_given_name(model))

    def _sequential(self, model: Sequential, inputs: Any) -> Model:
        if self._call is not None and not self._recursive:
            raise DNNValueError("clone_model: `call_function` needs a functional model.")
        source = [] if inputs is None else _counted(inputs, 1)
        if not source and model._wires:
            source = [_anew(model._wires[0].link.layer_node)]
        return Sequential([*source, *map(self._layer, model.layers)], name=_given_name(model))

    def _enters(self, layer: Layer) -> bool:
        return self._recursive and isinstance(layer, Model) and layer._is_defined_by_layers()

    def _layer(self, layer: Any) -> Layer:
        if layer not in self._clones:
            clone = self.model(layer) if self._enters(layer) else self._clone(layer)
            if not isinstance(clone, Layer) or isinstance(clone, InputLayer):
                raise DNNTypeError(
                    f"`clone_function` must return a layer for {layer.label}, but got {clone!r}."
                )
            self._clones[layer] = clone
        return self._clones[layer]


def _counted(inputs: Any, count: int) -> list[Any]:
    if len(flat := tree.flatten(inputs)) != count:
        raise arguments.invalid("clone_model", "input_tensors", f"{count} tensors", inputs)
    return flat


def _given_name(model: Model) -> str | None:
    return model.name if model._name.explicit else None
