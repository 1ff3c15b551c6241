"""Making the layers and the model that a Keras config describes."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from dnn import layers
from dnn.core import catalogue, tree
from dnn.core.errors import DeviceError, DNNError, DNNValueError, warn
from dnn.core.serialization import MOST_OBJECTS, objects_in
from dnn.graph import SymbolicTensor
from dnn.graph.probing import probe
from dnn.layers.base.building import placeholders
from dnn.saving.checkpoint import structure
from dnn.saving.keras import layout, old_configs, operations, probing, tensorflow_ops, weights
from dnn.saving.keras.container import KerasFile, joined
from dnn.saving.keras.nodes import Entry, Node, Nodes, Reference
from dnn.saving.keras.objects import Missing, Objects, supplied

_MODELS = ("Sequential", "Functional", "Model")


class _Reported(Exception):
    """Something inside has failed, and is in the list already."""


class Models(Objects):
    """Goes on after a layer that it cannot convert, so that one error lists them all."""

    def __init__(self, version: str, file: KerasFile | None = None) -> None:
        super().__init__(old_configs.version_of(version)[0])
        self._version, self._file = version, file
        self._records_defaults = (3,) <= old_configs.version_of(version) < (3, 16)
        self._theano = bool(file and file.from_theano)
        self._problems: dict[str, None] = {}
        self._missing: dict[str, None] = {}
        self._shared: dict[Any, Any] = {}
        self._listed: dict[Any, list[Any]] = {}
        self.pruned = False
        self.lacks_losses = False

    def listing(self, model: Any) -> list[Any]:
        return self._listed.get(model) or layout.listed_layers(model)

    def model(self, node: Entry) -> Any:
        """Return the model, or None if `require_none` will raise."""
        for _ in objects_in([node]):  # It raises at the limits on a config.
            pass
        if _count_calls(node) > MOST_OBJECTS:
            raise DNNValueError(f"Its model makes more than {MOST_OBJECTS:,} calls.")
        with self.noting("The model"):
            model = self.layer(node, "")
            if not structure.is_model(model):
                raise DNNValueError(f"Expected a model, but got {type(model).__name__}.")
            _build(model, self.value(node.get("build_config") or {}))
            return model
        return None

    @contextmanager
    def noting(self, label: str) -> Iterator[None]:
        """End the block at an error, and add that to the list."""
        try:
            yield
        except (DeviceError, Warning, MemoryError):
            raise
        except _Reported:
            pass
        except Exception as error:
            cause = error if isinstance(error, DNNError) else f"{type(error).__name__}: {error}."
            self._problems[f"{label}: {cause}"] = None
            self._missing |= {error.key: None} if isinstance(error, Missing) else {}

    def require_none(self) -> None:
        if self._problems:
            entries = ", ".join(f"{key!r}: ..." for key in self._missing)
            advice = f"\nPass `custom_objects={{{entries}}}`, written with dnn." * bool(entries)
            lines = "".join(f"\n  {problem}" for problem in self._problems)
            raise DNNValueError(
                f"Keras {self._version} describes what dnn cannot make.{lines}{advice}"
            )

    def layer(self, node: Entry, path: str | None = None) -> Any:
        """Return a layer or a function. `path` leads to its assets."""
        config, number = node["config"], node.get("shared_object_id")
        if number in self._shared:
            return self._shared[number]
        with self.noting(_label(node)):
            made = self._operation(node) or self._layer(node, config, path)
            self._shared |= {number: made} if number is not None else {}
            return made
        raise _Reported

    def _operation(self, node: Entry) -> Any:
        name, module = node["class_name"], node.get("module")
        bare = module is None and self.major > 2 and "trainable" not in node["config"]
        bare = bare and catalogue.custom(name) is None
        of_keras_3 = ".ops" in str(module) or (bare and name not in ("InputLayer", *_MODELS))
        if not of_keras_3 and name not in tensorflow_ops.CLASSES:
            return None
        if (own := catalogue.custom(node.get("name", ""))) is not None:
            return own
        config = {key: item for key, item in node["config"].items() if key != "name"}
        try:
            if not of_keras_3:
                return tensorflow_ops.find(name, self.arguments(config))
        except DNNValueError as error:
            raise Missing(node.get("name") or name, str(error)) from error
        found = operations.find(name, self.arguments(config))
        if found is None and not bare:
            raise Missing(node.get("name") or name, f"dnn does not know the operation {name}.")
        return found

    def _layer(self, node: Entry, config: Any, path: str | None) -> Any:
        name = node["class_name"]
        custom = catalogue.custom(node.get("registered_name") or name) is not None
        if name == "Sequential":
            return self._sequential({"layers": config} if type(config) is list else config, path)
        if "input_layers" in config:
            cls = _model_class("Model") if name in _MODELS else self.member(node, name)
            return self._functional(cls, config, path)
        config = {key: item for key, item in config.items() if key != "batch_input_shape"}
        if name == "InputLayer":
            return self._input(node["config"], config.get("name"))
        if not custom:
            if name == "Lambda":
                config = self._lambda(config)
            name, config = old_configs.modern(name, config, self._version, self._theano)
        cls = self.member(node, name)
        if not (isinstance(cls, type) and issubclass(cls, layers.Layer)):
            raise Missing(name, f"Expected {name!r} to be a subclass of dnn's `Layer`.")
        config = old_configs.accepted(cls, config) if catalogue.address(cls) else config
        layer = cls.from_config(self.arguments(config))
        if self._file and path and (state := weights.vocabulary_of(layer, self._file, path)):
            layer.restore_state(state)  # The layers after it need its size.
        return layer

    def _input(self, config: Entry, name: str | None) -> layers.InputLayer:
        given = self.arguments({k: v for k, v in config.items() if k.endswith(("shape", "dtype"))})
        shape = given.get("batch_shape") or given["batch_input_shape"]
        kinds: Entry = {kind: config.get(kind) or None for kind in ("sparse", "ragged")}
        dtype = given.get("input_dtype") or given.get("dtype")
        return layers.InputLayer(batch_shape=shape, dtype=dtype, name=name, **kinds)

    def _lambda(self, config: Entry) -> Entry:
        """The shape of its outputs is found by running it, so a function for that is not needed."""
        name, kinds = config["name"], {"function": "function_type", "mask": "mask_type"}
        kept = {k: v for k, v in config.items() if k in ("name", "trainable", "dtype", "arguments")}
        for key, kind in kinds.items():
            value, place = config.get(key), name if key == "function" else f"{name}.{key}"
            if config.get(kind) == "function" and catalogue.custom(place) is None:
                value = {"class_name": "function", "module": config.get("module"), "config": value}
            elif config.get(kind) in ("function", "lambda"):
                value = supplied(place)
            kept[key] = value
        return kept

    def _members(self, entries: list[Entry], path: str | None, wanted: Any = None) -> list[Any]:
        """Make each of a model's layers that is `wanted`, or report all that cannot be made."""
        made, failed = [], False
        keys = layout.numbered(entry["class_name"] for entry in entries)
        for entry, key in zip(entries, keys, strict=True):
            place = None if path is None else joined(path, f"layers/{key}")
            try:
                needed = wanted is None or entry["name"] in wanted
                made.append(self.layer(entry, place) if needed else None)
            except _Reported:
                failed = True
        if failed:
            raise _Reported
        return made

    def _sequential(self, config: Entry, path: str | None) -> Any:
        entries = config["layers"]
        stack = self._members(entries, path)
        first = entries[0]["config"] if entries else {}
        if stack and not isinstance(stack[0], layers.InputLayer):
            if "batch_input_shape" in first:
                stack.insert(0, self._input(first, f"{stack[0].name}_input"))
            elif shape := config.get("build_input_shape"):
                stack.insert(0, self._input({"batch_shape": shape}, None))
        model = _model_class("Sequential")(name=config.get("name"))
        model._extend(stack)
        model._trainable = bool(config.get("trainable", True))
        return model

    def _functional(self, cls: Any, config: Entry, path: str | None) -> Any:
        nodes = Nodes(config, self.value)
        needed = {name for name, _ in nodes.order}
        entries = list(nodes.entries.values())
        made = dict(zip(nodes.entries, self._members(entries, path, needed), strict=True))
        self.pruned |= len(needed) < len(entries)
        if any(entry["class_name"] == "AddLoss" for entry in entries):
            self.lacks_losses = True
            warn(
                f"The terms that `add_loss` gave {config['name']!r} in Keras are left out, so the "
                "model is not compiled. To train it, add them again in a layer's `call`."
            )
        outputs = self._wire(nodes, made)
        ends = _filled({"inputs": nodes.inputs, "outputs": nodes.outputs}, outputs)
        ends = {key: x[0] if type(x) is list and len(x) == 1 else x for key, x in ends.items()}
        parts = ("layers", "input_layers", "output_layers", "trainable")
        model = cls(**ends, **self.arguments({k: v for k, v in config.items() if k not in parts}))
        model._trainable = bool(config.get("trainable", True))
        present = set(layout.listed_layers(model))
        self._listed[model] = [x for x in made.values() if x in present]
        return model

    def _wire(self, nodes: Nodes, made: dict[str, Any]) -> dict[Node, list[Any]]:
        outputs: dict[Node, list[Any]] = {}
        for node in nodes.order:
            entry, callee = nodes.entries[node[0]], made[node[0]]
            with self.noting(_label(entry)):
                args, kwargs = _filled(list(nodes.calls[node]), outputs)
                if isinstance(callee, layers.InputLayer):
                    result = callee.output
                elif isinstance(callee, layers.Layer):
                    result = self._call(callee, args, kwargs)
                else:
                    result = probing.run(entry, callee, args, kwargs)
                symbolic = any(type(y) is SymbolicTensor for y in tree.flatten(result))
                outputs[node] = tree.flatten(result) if symbolic else [result]
            if node not in outputs:
                raise _Reported
        return outputs

    def _call(self, layer: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        kwargs = {k: v for k, v in kwargs.items() if any(x is not None for x in tree.flatten(v))}
        # Keras 3.0 to 3.15 record a `call`'s default of False too, and overrule it in training.
        by_default = not (structure.is_model(layer) or isinstance(layer, layers.BatchNormalization))
        if self._records_defaults and by_default and kwargs.get("training") is False:
            del kwargs["training"]
        if isinstance(layer, layers.RNN | layers.Bidirectional) and type(args[0]) is list:
            sequences, *kwargs["initial_state"] = args[0]
            args = [sequences]
        with probing.bounded() if isinstance(layer, layers.Lambda) else nullcontext():
            return layer(*args, **kwargs)


def _label(node: Entry) -> str:
    config = node["config"] if isinstance(node["config"], dict) else {}
    return f"{node['class_name']} {node.get('name') or config.get('name')!r}"


def _count_calls(node: Any) -> int:
    """Models that each call the next one twice would take for ever to wire."""
    if isinstance(node, list):
        return sum(map(_count_calls, node))
    if not isinstance(node, dict):
        return 0
    inside = _count_calls([item for key, item in node.items() if key != "inbound_nodes"])
    return max(len(node.get("inbound_nodes", ())), 1) * max(inside, "inbound_nodes" in node)


def _model_class(name: str) -> Any:
    """`dnn.models` imports this package, and so cannot be imported here."""
    return catalogue.built_in("dnn.models", name)


def _filled(structure: Any, outputs: dict[Node, list[Any]]) -> Any:
    return tree.map_structure(
        lambda x: outputs[x.name, x.call][x.index] if isinstance(x, Reference) else x, structure
    )


def _build(model: Any, config: dict[str, Any]) -> None:
    """Build a model that has no `Input`, and its sublayers, for the shapes that Keras recorded."""
    shapes = config.get("input_shape")
    if shapes is not None and not layout.has_graph(model):
        probe(model, (placeholders(shapes, model.dtype),), {})
    elif shapes is not None and not model.built:
        model.build(shapes)
