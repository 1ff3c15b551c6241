"""Making the values and objects that a Keras config describes, apart from layers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dnn.core import catalogue
from dnn.core.codecs import plain_dtype
from dnn.core.errors import DNNValueError
from dnn.layers import Layer
from dnn.saving.keras import legacy
from dnn.saving.keras.nodes import Reference

NOT_IN_KERAS = {
    "DropMask",
    *("Lasso", "Mish", "Ridge", "Sigmoid", "Softplus", "Softsign", "Split", "Swish", "Tanh"),
    *("AdaBound", "Nesterov", "RMSPropGraves", "SigmoidCrossEntropy", "SoftmaxCrossEntropy"),
}

# The family of an argument, by how its name ends.
_FAMILIES = {
    "activation": ("activations", "layers"),
    "initializer": ("initializers",),
    "regularizer": ("regularizers",),
    "constraint": ("constraints",),
    "optimizer": ("optimizers",),
    "learning_rate": ("optimizers.schedules",),
    "loss": ("losses",),
    "metrics": ("metrics", "losses"),
    "fn": ("metrics", "losses"),
}
_OLD_NAMES = {"softmax_v2": "softmax", "logcosh": "log_cosh", "_logcosh": "log_cosh"}
_LITERALS: dict[str, Callable[[Any], Any]] = {
    "__ellipsis__": lambda _: ...,
    "__slice__": lambda c: slice(c["start"], c["stop"], c["step"]),
    "__bytes__": lambda c: c["value"],
    "__keras_tensor__": lambda c: Reference(*c["keras_history"]),
    **dict.fromkeys(("__numpy__", "__tensor__"), lambda c: _array(c["value"], c["dtype"])),
    **dict.fromkeys(("DTypePolicy", "FloatDTypePolicy", "Policy"), lambda c: c["name"]),
}


def _array(value: Any, dtype: str) -> Any:
    strings = dtype.startswith(("str", "bytes", "object"))
    return value if strings else np.array(value, plain_dtype(dtype))


class Missing(DNNValueError):
    """The user must supply something under `key`."""

    def __init__(self, key: str, cause: str | None = None) -> None:
        super().__init__(cause or f"dnn does not know {key!r}.")
        self.key = key


class Objects:
    """Decodes values. Names lead only to the catalogue, and code is never unmarshalled."""

    def __init__(self, major: int) -> None:
        self.major = major

    def layer(self, node: dict[str, Any]) -> Any:
        raise NotImplementedError

    def value(self, node: Any, key: str = "", owner: str = "") -> Any:
        """Decode the argument `key` of the layer that is named `owner`."""
        if isinstance(node, list):
            return [self.value(item, key, owner) for item in node]
        if isinstance(node, str) and key.endswith(("activation", "loss", "metrics", "fn")):
            return self._named(node, key)
        if not isinstance(node, dict):
            return node
        if node.get("type") == "ndarray":
            return node["value"]
        if "class_name" not in node:
            return {name: self.value(item, key, owner) for name, item in node.items()}
        tag, config = node["class_name"], node.get("config", {})
        if tag in ("__tuple__", "TensorShape"):
            items = config if isinstance(config, list) else node.get("items", config.get("value"))
            return tuple(self.value(items, key, owner))
        if tag in _LITERALS:
            return _LITERALS[tag](config)
        if tag == "__lambda__":
            return supplied(owner if key == "function" else f"{owner}.{key}")
        if tag == "function":
            return self._function(node, key, owner)
        return self._object(node, key)

    def arguments(self, config: dict[str, Any]) -> dict[str, Any]:
        owner = str(config.get("name", ""))
        decoded = {key: self.value(item, key, owner) for key, item in config.items()}
        if str(decoded.get("dtype")).startswith("mixed_"):
            decoded["dtype"] = "float32"  # As the weights are.
        return decoded

    def member(self, node: dict[str, Any], name: str, key: str = "") -> Any:
        """Return the user's class or function of this name, or else the built-in one."""
        for each in (node.get("registered_name"), name, name.rpartition(">")[2]):
            if each and (found := catalogue.custom(each)) is not None:
                return found
        module = str(node.get("module") or "keras")
        if module.startswith(("keras", "tf_keras", "tensorflow", "builtins")):
            short = name.removeprefix("Custom>") if key == "optimizer" else name
            short = _OLD_NAMES.get(short, short)
            families = next((f for end, f in _FAMILIES.items() if key.endswith(end)), None)
            own = [m for m in catalogue.MODULES if f"{m.removeprefix('dnn')}." in f"{module}."]
            for each in [f"dnn.{f}" for f in families] if families else [*own, *catalogue.MODULES]:
                if short not in NOT_IN_KERAS and (found := catalogue.built_in(each, short)):
                    return found
        raise Missing(node.get("registered_name") or name)

    def _named(self, name: str, key: str) -> Any:
        if (found := catalogue.custom(name)) is not None:
            return found
        if name == "hard_sigmoid" and self.major < 3:
            return legacy.keras2_hard_sigmoid
        if key.endswith(("activation", "fn")):
            found = self.member({}, name, key)
            return found if key == "fn" else _OLD_NAMES.get(name, name)
        return _OLD_NAMES.get(name, name)

    def _function(self, node: dict[str, Any], key: str, owner: str) -> Any:
        if key == "function" and (found := catalogue.custom(owner)) is not None:
            return found
        name = str(node["config"])
        if name == "hard_sigmoid" and self.major < 3:
            return self._named(name, key)
        # The module of a user's function is "builtins" too, so only these keys tell them apart.
        mine = node.get("module") == "builtins" and not key.endswith(tuple(_FAMILIES))
        return self.member({"module": "user" if mine else node.get("module")}, name, key)

    def _object(self, node: dict[str, Any], key: str) -> Any:
        if key in ("layer", "backward_layer", "cell", "cells") or "layers" in node["config"]:
            return self.layer(node)
        cls = self.member(node, str(node["class_name"]), key)
        if not isinstance(cls, type):
            return cls
        if issubclass(cls, Layer):
            return self.layer(node)
        config = dict(node["config"])
        if catalogue.address(cls):
            config = _modern(cls.__name__, config, key)
        config = self.arguments(config)
        return cls.from_config(config) if hasattr(cls, "from_config") else cls(**config)


def supplied(key: str) -> Any:
    if (found := catalogue.custom(key)) is None:
        raise Missing(key, "It holds Python code, which is never run from a file.")
    return found


def _modern(name: str, config: dict[str, Any], key: str) -> dict[str, Any]:
    if key.endswith("initializer"):
        config.pop("dtype", None)
    if name != "MeanMetricWrapper":
        config.pop("fn", None)
    if config.get("reduction") == "auto":
        config["reduction"] = "sum_over_batch_size"
    if config.get("distribution") == "normal":
        config["distribution"] = "truncated_normal"
    return config
