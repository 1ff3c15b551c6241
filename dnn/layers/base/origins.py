"""Noting what the constructor and `build` of a user's layer make, as they will again on loading."""

import copy
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from dnn.core.config import Configurable
from dnn.layers.base.assignments import attributes, born, is_users
from dnn.layers.base.outlines import Made, Outliner, Part, digest, is_array, is_data, leaves


def note(layer: Any, values: dict[str, Any]) -> None:
    """Take these attributes as made."""
    made = layer._made = layer._made or Made()
    outline = Outliner(layer, noting=True)
    made.digests |= {name: digest(outline(name, value)) for name, value in values.items()}


def _changed(layer: Any) -> list[str]:
    """Return the names of the user's attributes that are not as they were made."""
    digests, outline = layer._made.digests if layer._made else {}, Outliner(layer)
    now = {name: digest(outline(name, value)) for name, value in attributes(layer).items()}
    return [name for name in now if now[name] != digests.get(name)]


@contextmanager
def noting(layer: Any, stage: str) -> Iterator[None]:
    """Surround a layer's "__init__", "build" or "compile"."""
    before = [] if stage == "__init__" else _changed(layer)
    if stage == "build":
        _note_early(layer, [*before, *layer._assigned])
    if layer._is_dnns:
        yield
        return
    held = {name: _identities(layer, name) for name in before}
    token = born.set(inside := list[Any]())
    try:
        yield
    finally:
        born.reset(token)
    if "_name" not in vars(layer):  # Its constructor is about to be refused.
        return
    # What was changed before stays so, unless this stage has put something else there.
    values = attributes(layer)
    kept = {name for name in values.keys() & held if _identities(layer, name) == held[name]}
    note(layer, {name: x for name, x in values.items() if name not in kept})
    layer._made.weights = len(layer._added_weights)
    if layer._made.arguments is None:
        layer._made.arguments = _arguments_digest(layer)
    made = [layer, *(each for each in layer._family()[1:] if not each._birth[1])]
    rules = (x for each in made for w in each._own_weights() for x in (w.regularizer, w.constraint))
    layer._made.rules.update(rule_name(rule) for rule in rules if rule is not None)
    _note_inner(inside)
    if (outer := born.get()) is not None:
        outer += inside


def rule_name(rule: Any) -> str:
    return getattr(rule, "__qualname__", type(rule).__qualname__)


def _arguments_digest(layer: Any) -> int:
    try:
        given = Configurable.get_config(layer)
    except TypeError:  # Some have no names.
        given = {"": layer._recorded.args, **layer._recorded.kwargs}
    outline = Outliner(layer)("", [given[k] for k in sorted(given.keys() - {"name", "trainable"})])
    for part in leaves(outline):
        if type(part) is Part:
            part.origin = None

    def checksum(array: Any) -> Any:
        numbers = type(array) is np.ndarray and array.dtype.kind in "biuf"
        return array.shape, numbers and zlib.crc32(np.ascontiguousarray(array).data)

    return digest(outline, checksum)


def _identities(layer: Any, name: str) -> tuple[int, list[int]]:
    outline = Outliner(layer)(name, vars(layer)[name])
    return digest(outline), [id(x.value) for x in leaves(outline) if type(x) is Part]


def _note_early(layer: Any, names: list[str]) -> None:
    for name in filter(vars(layer).__contains__, names):
        outline = Outliner(layer)(name, vars(layer)[name])
        if all(map(is_data, leaves(outline))):
            layer._made = layer._made or Made()
            layer._made.early[name] = outline


def assign_early(layer: Any, values: dict[str, Any]) -> None:
    """Give a layer that is being loaded what was changed in it before its `build`."""
    for name, value in values.items():
        known = name in vars(layer) or is_data(getattr(type(layer), name, None))
        if known and not layer._is_dnns and (name[0] != "_" or is_users(layer, name)):
            vars(layer)[name] = copy.deepcopy(value)


def _note_inner(layers: list[Any]) -> None:
    """A maker may go on to change its sublayers, or give a built-in one arguments that it drew."""
    for layer in layers:
        if "_name" not in vars(layer):  # Its constructor has failed.
            continue
        if not layer._is_dnns:
            note(layer, attributes(layer))
        elif not hasattr(layer, "_find_graph"):
            given = Configurable.get_config(layer).items()
            names = [name for name, x in given if any(map(may_be_drawn, leaves(x)))]
            note(layer, {name: vars(layer)[name] for name in names if name in vars(layer)})


def may_be_drawn(value: Any) -> bool:
    """A number that somebody has typed, such as a rate of dropout, has few digits."""
    if isinstance(value, float | np.floating):
        return bool(float(f"{value:.4g}") != value)
    return is_array(value) or (type(value) is FunctionType and value.__closure__ is not None)
