"""The regularizer and the constraint of a weight, which may have been assigned after its making."""

from collections.abc import Container, Mapping
from types import MethodType
from typing import Any

from dnn.core import catalogue
from dnn.core.errors import warn
from dnn.core.serialization import Encoder, deserialize
from dnn.graph import Param
from dnn.layers.base import origins, outlines

_RULES = ("regularizer", "constraint")


def rules(weight: Param) -> dict[str, Any]:
    """Return the config of a weight's regularizer and constraint; of the user's own, the name."""
    found = {}
    for kind in _RULES:
        if (rule := getattr(weight, kind)) is not None:
            own = getattr(rule, "__name__", type(rule).__name__)
            found[kind] = Encoder().encode(rule) if catalogue.address(type(rule)) else own
    return found


def restore_rules(weight: Param, record: Mapping[str, Any], compiled: bool) -> None:
    now = rules(weight)
    for kind in _RULES:
        if (saved := record.get(kind)) == now.get(kind):
            continue
        if not isinstance(saved, str):
            setattr(weight, kind, deserialize(saved))
        elif compiled and not isinstance(now.get(kind), str):
            warn(f"{weight.path!r} had the {kind} {saved!r}, which was not saved. Assign it again.")


def assigned_rules(layer: Any, made: Container[str]) -> list[list[Any]]:
    """Return the user's own rules that were given to a layer's weights after their making.

    Args:
        made: The names of those that the model's constructors assign, as they will on loading.
    """

    def is_made(rule: Any) -> bool:
        own = [x for name, x in vars(layer).items() if name not in layer._assigned]
        if any(rule is x for x in [*own, *outlines.arguments(layer)]):
            return True
        name = origins.rule_name(rule)
        by_hand = layer._is_dnns and layer._birth[1]
        return not by_hand and (name in made or "<" in name or type(rule) is MethodType)

    return [
        [index, kind, rule]
        for index, weight in enumerate(layer._own_weights())
        for kind in _RULES
        if (rule := getattr(weight, kind)) is not None
        and not catalogue.address(type(rule))
        and not is_made(rule)
    ]


def assign_rules(layer: Any, assigned: list[list[Any]]) -> None:
    for index, kind, rule in assigned:
        if kind in _RULES:
            setattr(layer._own_weights()[index], kind, rule)
