"""A model's config as Keras 3 reads it."""

import inspect
from collections import Counter
from typing import Any

import numpy as np

from dnn import layers, xumo
from dnn.core import catalogue, names, tree
from dnn.core.members import is_dnns
from dnn.graph import Param, SymbolicTensor, Tensor
from dnn.layers.core.activation import _Named
from dnn.saving.checkpoint import structure
from dnn.saving.keras import layout, operations
from dnn.saving.keras.objects import NOT_IN_KERAS

Node = dict[str, Any]

# Keras 3 refuses these, or would take them for an `Input`. The weights are in the file.
_LEFT_OUT = ("input_shape", "batch_input_shape", "input_length", "weights")


class Description:
    """A model in Keras's terms.

    Args:
        needed: The user's objects, by the names under which dnn's own checkpoint asks for them.

    Attributes:
        config: What goes into config.json.
        foreign: What the model has and Keras lacks. The config names it, so that Keras raises.
    """

    def __init__(self, model: Any, needed: dict[str, Any], compiled: bool) -> None:
        self.foreign: dict[str, None] = {}
        self._keys = {id(member): key for key, member in needed.items()}
        self._nodes: dict[layers.Layer, list[Node]] = {}
        self._calls: Counter[Any] = Counter()
        self._root = model
        self.config = self._layer(model)
        if model._first_shapes is not None and not layout.has_graph(model):
            self.config["build_config"] = {"input_shape": self._value(model._first_shapes)}
        if compiled and model._own_compile is None and (call := model._compile_call()):
            self._add_compile(call["kwargs"])

    def _add_compile(self, arguments: Node) -> None:
        """Keras can still predict if it lacks the loss or the optimizer."""
        before = dict(self.foreign)
        config = self._value(arguments)
        if self.foreign == before and not NOT_IN_KERAS & _named_classes(arguments["loss"]):
            self.config["compile_config"] = config
        self.foreign = before

    def _value(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, dict):
            return {str(key): self._value(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return list(map(self._value, value))
        if isinstance(value, slice):
            bounds = {key: getattr(value, key) for key in ("start", "stop", "step")}
            return _tagged("__slice__", **self._value(bounds))
        if isinstance(value, Param):
            return self._foreign(f"the weight {value.path!r} as an argument")
        if isinstance(value, Tensor) or xumo.is_array(value):
            array = xumo.to_cpu(value._data if isinstance(value, Tensor) else value)
            numbers = _tagged("__numpy__", value=array.tolist(), dtype=array.dtype.name)
            return numbers if array.dtype.kind in "biuf" else array.tolist()
        return _tagged("__ellipsis__") if value is ... else self._object(value)

    def _object(self, value: Any) -> Any:
        if isinstance(value, _Output):
            return _tagged("__keras_tensor__", **vars(value))
        if isinstance(value, layers.Layer):
            return self._layer(value)
        if isinstance(value, np.dtype) or (value is float or value is int or value is bool):
            return np.dtype(value).name
        if isinstance(value, type) and issubclass(value, np.generic):
            return np.dtype(value).name
        if id(value) in self._keys or inspect.isroutine(value) or isinstance(value, type):
            node = self._class(value)
            name = node["registered_name"] or node["class_name"]
            module = "builtins" if node["registered_name"] else node["module"]
            return {"module": module, "class_name": "function", "config": name}
        if not hasattr(value, "get_config"):
            return self._foreign(f"{type(value).__name__} as an argument")
        return self._class(type(value)) | {"config": self._config(value.get_config(), value)}

    def _config(self, config: Node, owner: Any) -> Node:
        """Keras decodes only the objects in a config, so an array must be a list."""
        if is_dnns(owner) and type(owner) is not layers.Lambda:
            config = {k: x.tolist() if xumo.is_array(x) else x for k, x in config.items()}
        described: Node = self._value(config)
        inner = config.get("activation")
        if isinstance(inner, layers.Layer):  # No symbolic call builds it.
            described["activation"]["build_config"] = {"input_shape": inner._first_shapes}
        return described

    def _foreign(self, what: str) -> Node:
        self.foreign[what] = None
        return {"module": "dnn", "class_name": what, "config": {}, "registered_name": what}

    def _class(self, member: Any) -> Node:
        module, name = catalogue.address(member) or (None, getattr(member, "__name__", ""))
        if module is None:
            key = self._keys.get(id(member)) or catalogue.registered_name(member) or name
            return {"module": member.__module__, "class_name": name, "registered_name": key}
        if name in NOT_IN_KERAS or module not in catalogue.MODULES:
            return self._foreign(name)
        name = name.replace("GroupedQuery", "GroupQuery")
        return {"module": "keras" + module[3:], "class_name": name, "registered_name": None}

    def _layer(self, layer: Any, name: str | None = None) -> Node:
        earlier = self._nodes.setdefault(layer, [])
        node = dict(earlier[0]) if earlier else self._new_layer(layer)
        if name is not None:
            node["config"] = node["config"] | {"name": name}
        earlier.append(node)
        if len(earlier) > 1:
            number = earlier[0].get("shared_object_id") or list(self._nodes).index(layer) + 1
            earlier[0]["shared_object_id"] = node["shared_object_id"] = number
        return node

    def _new_layer(self, layer: Any) -> Node:
        if structure.is_model(layer) and layer._is_defined_by_layers():
            return self._sequential(layer) if hasattr(layer, "_wires") else self._functional(layer)
        cls, config = type(layer), layer.get_config()
        if catalogue.address(cls):
            cls, config = _as_in_keras(layer, config)
        config = {k: v for k, v in config.items() if k != "batch_input_shape"}
        return self._class(cls) | {"config": self._config(config, layer)}

    def _sequential(self, model: Any) -> Node:
        labels = model._labels()
        entries = [self._layer(layer, labels[layer]) for layer in model._listed_layers()]
        node = self._class(type(model)) | {"config": _own(model) | {"layers": entries}}
        if model._wires and (model._inputs is not None or model is self._root):
            x = model._wires[0]
            entries.insert(0, _input(x, names.unused(x.name, set(labels.values()), {})))
            node["config"]["build_input_shape"] = x.shape
            node["build_config"] = {"input_shape": x.shape}
            self._calls.update(model._listed_layers())
        return node

    def _functional(self, model: Any) -> Node:
        graph, labels = model._graph, model._labels()
        taken, counts = {*labels.values(), *model._inputs.names}, dict[str, int]()
        entries: dict[Any, Node] = {}
        outputs: dict[Any, _Output] = {}
        for x, name in zip(graph.inputs, model._inputs.names, strict=True):
            entries[x.link, x.index] = _input(x, name) | {"name": name, "inbound_nodes": []}
            outputs[x.link, x.index] = _Output(x, name, 0, 0)
        for layer in layout.listed_layers(model):  # Keras makes them all before it calls one.
            entries[layer] = self._layer(layer, labels[layer])
            entries[layer] |= {"name": labels[layer], "inbound_nodes": []}
        for link in graph.links:
            callee, (args, kwargs) = link.layer_node, _filled(link.invocation[:2], outputs)
            if not isinstance(callee, layers.Layer):
                name = names.unused(callee.__name__.strip("_"), taken, counts)
                entries[link], args, kwargs = self._operation(callee, name, args, kwargs)
                callee = link
            entry = entries[callee]
            entry["inbound_nodes"].append(self._value({"args": list(args), "kwargs": kwargs}))
            for y in tree.flatten(link.outputs()):
                if y is not None:
                    output = _Output(y, entry["name"], self._calls[callee], y.index)
                    outputs.setdefault((link, y.index), output)
            self._calls[callee] += 1
        ends = {"input_layers": model.input, "output_layers": graph.output_structure}
        config = _own(model) | {"layers": list(entries.values())}
        config |= tree.map_structure(lambda x: _end(x, outputs, model._inputs.names), ends)
        if type(model).__name__ != "Model":
            keywords = self._value(model._layout()["keywords"])
            return self._class(type(model)) | {"config": config | keywords}
        return {
            "module": "keras.src.models.functional",
            "class_name": "Functional",
            "config": config,
        }

    def _operation(self, function: Any, name: str, args: Any, kwargs: Node) -> tuple[Any, ...]:
        described = operations.describe(function, args, kwargs)
        if described is None:
            node = self._foreign(f"the operation `{function.__name__}`")
        else:
            module, class_name, config, args, kwargs = described
            node = {"module": module, "class_name": class_name}
            node["config"] = self._config(config | {"name": name}, self)
        return node | {"name": name, "inbound_nodes": []}, args, kwargs


class _Output:
    """A tensor, as Keras describes it."""

    def __init__(self, x: SymbolicTensor, *history: Any) -> None:
        self.shape, self.keras_history = x.shape, history
        self.dtype = "string" if x.dtype.hasobject else x.dtype.name


def _tagged(tag: str, **config: Any) -> Node:
    return {"class_name": tag, "config": config}


def _own(model: Any) -> Node:
    return {"name": model.name, "trainable": model.trainable}


def _filled(arguments: Any, outputs: dict[Any, _Output]) -> Any:
    return tree.map_structure(
        lambda x: outputs[x.link, x.index] if type(x) is SymbolicTensor else x, arguments
    )


def _end(x: SymbolicTensor, outputs: dict[Any, _Output], inputs: list[str]) -> list[Any]:
    """Here Keras counts a functional model's own graph as its first call."""
    name, call, index = outputs[x.link, x.index].keras_history
    callee = x.link.layer_node
    functional = layout.has_graph(callee) and not hasattr(callee, "_wires")
    return [name, call + (functional and name not in inputs), index]


def _input(x: SymbolicTensor, name: str) -> Node:
    config = {"batch_shape": x.shape, "dtype": _Output(x).dtype, "name": name}
    return {"module": "keras.layers", "class_name": "InputLayer", "config": config}


def _named_classes(loss: Any) -> set[str]:
    given = [name for name in tree.flatten(loss) if isinstance(name, str)]
    return {*given, *(name.title().replace("_", "") for name in given)}


def _as_in_keras(layer: Any, config: Node) -> tuple[type, Node]:
    """Return the class and the arguments that make a built-in layer, as it is now, in Keras."""
    config = {key: value for key, value in config.items() if key not in _LEFT_OUT}
    if not layer.weights:
        config.pop("trainable", None)  # Some of Keras's constructors do not take it.
    if not isinstance(layer, layers.Embedding):
        config.pop("input_dim", None)
    if "data_format" in config:
        config["data_format"] = getattr(layer, "data_format", config["data_format"])
    if layer.dtype != "float32" and layer.dtype.startswith("float"):
        config["dtype"] = layer.dtype
    if isinstance(layer, _Named):
        return layers.Activation, config | {"activation": layer._function}
    if isinstance(layer, layers.LeakyReLU):
        del config["alpha"]
        config["negative_slope"] = layer.negative_slope
    elif isinstance(layer, layers.Bidirectional):
        config |= {"layer": layer.forward_layer, "backward_layer": layer.backward_layer}
    elif isinstance(layer, layers.Discretization) and layer.bin_boundaries is not None:
        config |= layer.saved_state() | {"num_bins": None}
    elif hasattr(layer, "set_vocabulary"):
        config |= layer.saved_state()
    return type(layer), config
