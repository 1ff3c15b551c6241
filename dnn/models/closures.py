"""Copying the closures in a model, which `deepcopy` would leave pointing at the original."""

import copy
import functools
from collections.abc import Sequence
from types import CellType, FunctionType
from typing import Any

from dnn.core import holders
from dnn.core.members import is_dnns
from dnn.graph import Param
from dnn.layers import Layer
from dnn.layers.base import assignments, outlines


def prepare(layers: Sequence[Layer], memo: dict[int, Any]) -> list[FunctionType]:
    """Put a copy of each closure that uses a part of these layers into `memo`, and return those."""
    held = [x for layer in layers for x in _held(layer)]
    parts = {
        id(x) for x in [*layers, *held] if not holders.is_scalar(x) and type(x) is not FunctionType
    }
    functions = {id(x): x for x in held if type(x) is FunctionType and id(x) not in memo}
    found = [x for x in functions.values() if _reaches(x, parts, set())]
    for old in found:
        cells = tuple(CellType() for _ in old.__closure__ or ())
        new = FunctionType(old.__code__, old.__globals__, closure=cells)
        vars(new).update(vars(old))
        for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
            setattr(new, name, getattr(old, name))
        memo[id(old)] = new
    return found


def rebind(functions: list[FunctionType], memo: dict[int, Any]) -> None:
    """Point the copies at what has been copied. All else stays shared."""

    def copied(value: Any) -> Any:
        if id(value) not in memo and any(
            isinstance(x, Layer | Param) and id(x) in memo for x in outlines.leaves(value)
        ):
            return copy.deepcopy(value, memo)
        return memo.get(id(value), value)

    for old in functions:
        cells = {name: copied(value) for name, value in holders.variables(old).items()}
        defaults = old.__defaults__ and tuple(map(copied, old.__defaults__))
        holders.refill(memo[id(old)], {"cells": cells, "defaults": defaults}, in_place=True)


def _held(layer: Layer) -> list[Any]:
    """Return a layer's attributes and what is in them, with the functions that those use."""
    public = {name: value for name, value in vars(layer).items() if name[0] != "_"}
    values = list((public | assignments.attributes(layer)).values())
    found = values + [x for x in outlines.leaves(values) if not holders.is_scalar(x)]
    seen = set(map(id, found))
    for value in found:
        inner = [x for x in _used_by(value) if type(x) is FunctionType and id(x) not in seen]
        seen.update(map(id, inner))
        found += inner
    return found


def _used_by(value: Any) -> list[Any]:
    if type(value) is not FunctionType or is_dnns(value):
        return []
    return [*holders.variables(value).values(), *(value.__defaults__ or ())]


def _reaches(function: Any, parts: set[int], seen: set[int]) -> bool:
    seen.add(id(function))
    used = _used_by(function)
    return any(
        id(x) in parts or (id(x) not in seen and _reaches(x, parts, seen))
        for x in [*used, *outlines.leaves(used)]
    )
