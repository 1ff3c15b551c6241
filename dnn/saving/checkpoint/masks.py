"""The rules for masks travel with the weights, so that a loaded model predicts what it did."""

from collections.abc import Iterable, Mapping
from typing import Any

from dnn import layers
from dnn.core import revision
from dnn.core.errors import DNNValueError
from dnn.core.members import is_dnns
from dnn.layers.base import masks

_RULES = {r.name: r for r in (masks.DNN_0_1, masks.KERAS_2, masks.KERAS_3, masks.KERAS_3_16)}


def is_source(layer: layers.Layer) -> bool:
    return isinstance(layer, layers.Masking) or getattr(layer, "mask_zero", False) is True


def restore(tree: Mapping[str, Any], numbers: Mapping[Any, int]) -> None:
    """Give each layer the rules in its record, or else those of the whole file."""
    default = _named(tree.get("mask_rules", masks.DNN_0_1.name))
    default = default if default and may_have_masks(numbers) else None
    for layer, number in numbers.items():
        impose([layer], _named(tree["layers"][number].get("mask_rules")) or default)


def impose(family: Iterable[Any], rules: masks.Rules | None) -> None:
    for layer in family:
        if layer._mask_rules is not rules:
            layer._mask_rules = rules
            revision.advance()


def may_have_masks(family: Iterable[Any]) -> bool:
    """A model without masks of its own needs no rules, and may become part of one that has them."""
    for layer in family:
        keywords = layer._first_call.invocation.kwargs if layer._first_call else {}
        by_hand = any(map(masks.is_mask, keywords)) or getattr(layer, "mask", None) is not None
        if by_hand or is_source(layer) or not is_dnns(layer):
            return True
    return False


def _named(name: str | None) -> masks.Rules | None:
    if name is not None and name not in _RULES:
        raise DNNValueError(f"It treats masks as {name!r} does, which is unknown. Upgrade dnn.")
    return _RULES.get(name or "")
