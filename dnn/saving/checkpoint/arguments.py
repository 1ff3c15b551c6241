"""Comparing a layer with the arguments that it was constructed with."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn.core import holders
from dnn.core.config import Configurable, UnnamedArgumentsError
from dnn.core.members import is_dnns
from dnn.layers import Layer
from dnn.layers.base.outlines import Outliner, digest, leaves
from dnn.saving.checkpoint import structure


def edited(layer: Layer) -> Iterable[str]:
    """Yield the arguments of a built-in layer that were changed in place, in its copy of them."""
    kinds = (dict, list, np.ndarray)
    held = {k: x for k, x in vars(layer).items() if type(x) in kinds and k[0] != "_"}
    if not held or not layer._is_dnns or structure.is_model(layer):
        return
    given = Configurable.get_config(layer)
    for name in held.keys() & given.keys() - set(layer._in_saved_state):
        now, then = held[name], given[name]
        if type(now) is dict:
            then = dict(then or {})
            if now.keys() != then.keys() or not all(_are_alike(now[k], then[k]) for k in now):
                yield name
        elif type(then) in kinds[1:] and _numbers_differ(now, then):
            yield name


def _are_alike(a: Any, b: Any) -> bool:
    """A recorded argument has copies of lists and dicts, and all else in common with the layer."""
    flat = [list(leaves(x)) for x in (a, b)]
    return len(flat[0]) == len(flat[1]) and all(
        x is y or (holders.is_scalar(x) and holders.is_scalar(y) and x == y)
        for x, y in zip(*flat, strict=True)
    )


def _numbers_differ(a: Any, b: Any) -> bool:
    flat = [np.ravel(x) if type(x) is np.ndarray else x for x in (a, b)]
    if len(flat[0]) != len(flat[1]) or a is b:
        return False
    numbers = all(isinstance(n, int | float | np.number) for x in flat for n in x[:64])
    return numbers and not np.allclose(flat[0], flat[1], 1e-6, 0, equal_nan=True)


def has_another_config(layer: Layer) -> bool:
    """Tell whether loading will construct a layer otherwise than it was constructed."""
    if not is_dnns(layer.from_config) or is_dnns(layer.get_config):
        return not is_dnns(layer.from_config)
    try:
        recorded = Layer.get_config(layer)
    except UnnamedArgumentsError:
        return True
    own, outline = layer.get_config(), Outliner(layer)
    needed = {k for k, x in recorded.items() if k in own or not holders.is_scalar(x)}
    digests = [
        {k: digest(outline(k, config.get(k, ...))) for k in needed | own.keys()}
        for config in (recorded, own)
    ]
    return digests[0] != digests[1]


def checksum(layer: Layer) -> int:
    """Return a checksum of what a layer was constructed and built with."""
    shape = layer._first_shapes
    sizes = shape[1:] if type(shape) is tuple else None
    return digest([layer._made and layer._made.arguments, sizes])
