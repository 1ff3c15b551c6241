"""What was changed in a layer or a weight after it was made, and so is in no config."""

import inspect
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np

from dnn.core import catalogue, tree
from dnn.core.config import Configurable
from dnn.core.errors import DNNValueError, warn
from dnn.core.serialization import Encoder, deserialize
from dnn.graph import Param, Tensor
from dnn.graph.context import overriding
from dnn.layers import Layer
from dnn.optimizers import Optimizer
from dnn.saving.checkpoint import structure

_PLAIN = (str, bytes, int, float, bool, type(None))
# These have their own place in a checkpoint, or last only for one run.
_ELSEWHERE = {"built", "metadata", "history", "loss"}
_ELSEWHERE |= {"stop_training", "stop_evaluating", "stop_predicting"}
_RULES = ("regularizer", "constraint")


class Assigned:
    """The attributes of a layer that the user has assigned.

    Attributes:
        data: Those that need no class or function to load.
        objects: Those that a config can stand for.
        lost: The names of the others.
    """

    def __init__(self, layer: Layer, encoder: Encoder) -> None:
        self.data: dict[str, Any] = {}
        self.objects: dict[str, Any] = {}
        self.lost: list[str] = []
        for name in sorted(layer._assigned & vars(layer).keys() - _ELSEWHERE):
            value = vars(layer)[name]
            leaves = leaves_of(value)
            if any(isinstance(x, Optimizer) for x in leaves) or _is_alias(layer, name, encoder):
                continue
            if not _is_settable(layer, name) or not all(map(_can_be_written, leaves)):
                self.lost.append(name)
            else:
                (self.data if all(map(_is_data, leaves)) else self.objects)[name] = value


def leaves_of(value: Any) -> list[Any]:
    """A subclass of a container is a leaf, since it would not come back as one."""
    if type(value) not in tree.CONTAINERS:
        return [value]
    return [
        x for item in (value.items() if type(value) is dict else value) for x in leaves_of(item)
    ]


def _is_data(value: Any) -> bool:
    numbers = type(value) in (np.ndarray, Tensor) or isinstance(value, np.generic)
    return value.dtype.kind in "biufU" if numbers else type(value) in _PLAIN


def _can_be_written(value: Any) -> bool:
    named = inspect.isfunction(value) and value.__name__.isidentifier()
    return named or _is_data(value) or isinstance(value, Configurable | Param)


def _is_alias(layer: Layer, name: str, encoder: Encoder) -> bool:
    """Tell whether an attribute is a second name for a layer that a constructor has made."""
    value = vars(layer)[name]
    if not isinstance(value, Layer) or structure.children(layer).get(f".{name}") is value:
        return False
    return all(value is not known for known in encoder.finished())


def _is_settable(layer: Layer, name: str) -> bool:
    """A file may replace no method, no property and nothing private."""
    default = inspect.getattr_static(type(layer), name, None)
    special = isinstance(default, FunctionType | property | classmethod | staticmethod)
    return name[:1] not in ("", "_") and not special


def assign(layer: Layer, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if not _is_settable(layer, name):
            raise DNNValueError(f"`{name}` of {layer.label} cannot be assigned from a file.")
        with overriding(constructing=True):  # Loading is no late change to warn of.
            if isinstance(vars(layer).get(name), Param):
                setattr(layer, name, None)  # Plain values cannot take a weight's place directly.
            setattr(layer, name, value)
        layer._assigned |= {name}


def rules(weight: Param) -> dict[str, Any]:
    """Return the config of a weight's regularizer and constraint; of the user's own, the name."""
    found = {}
    for kind in _RULES:
        if (rule := getattr(weight, kind)) is not None:
            own = getattr(rule, "__name__", type(rule).__name__)
            found[kind] = Encoder().encode(rule) if catalogue.address(type(rule)) else own
    return found


def restore_rules(weight: Param, record: Mapping[str, Any]) -> None:
    now = rules(weight)
    for kind in _RULES:
        if (saved := record.get(kind)) == now.get(kind):
            continue
        if not isinstance(saved, str):
            setattr(weight, kind, deserialize(saved))
        elif not isinstance(now.get(kind), str):
            warn(f"{weight.path!r} had the {kind} {saved!r}, which was not saved. Assign it again.")
