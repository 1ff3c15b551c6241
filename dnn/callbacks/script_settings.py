"""The settings that both a script and a backup give, so that an edit of the script can win."""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from dnn.core import revision, tree
from dnn.core.config import argument_names
from dnn.core.members import members
from dnn.optimizers import Optimizer

Settings = dict[str, Any]
_Entry = tuple[str, Any, Callable[[Any], Any]]


def read(model: Any) -> Settings:
    return {key: value for key, value, _ in _entries(model)}


def checksums(settings: Settings) -> dict[str, int]:
    return {key: zlib.crc32(ascii(value).encode()) for key, value in settings.items()}


def edits(settings: Settings, before: dict[str, int]) -> Settings:
    """Return those that differ from an earlier run's `checksums`."""
    now = checksums(settings)
    return {key: settings[key] for key in now if before.get(key, now[key]) != now[key]}


def write(model: Any, settings: Settings) -> None:
    for key, value, assign in _entries(model) if settings else ():
        if settings.get(key, value) != value:
            assign(settings[key])
            revision.advance()


def _entries(model: Any) -> Iterator[_Entry]:
    family, weights = model._family(), model.weights
    for number, layer in enumerate(family):
        names = sorted({*_arguments(type(layer)), *layer._assigned, "metadata"} - {"name", "seed"})
        plain = [name for name in names if name in vars(layer) and _is_plain(vars(layer)[name])]
        yield from _attributes(f"layer {number}", layer, "_trainable", *plain)
    for number, weight in enumerate(weights):
        yield from _attributes(f"weight {number}", weight, "trainable", "learning_rate_multiplier")
    optimizers = dict.fromkeys(each for layer in family for each in members(layer, Optimizer))
    for number, optimizer in enumerate(optimizers):
        key = f"optimizer {number}"
        yield from _attributes(key, optimizer, "_undecayed_names")
        if optimizer._rate_schedule is None:
            rate = optimizer._learning_rate
            yield f"{key}.learning_rate", rate.item(), rate.assign
        spared = [index for index, weight in enumerate(weights) if weight in optimizer._undecayed]
        yield f"{key}.undecayed", spared, functools.partial(_spare, optimizer, weights)


def _attributes(key: str, owner: Any, *names: str) -> Iterator[_Entry]:
    for name in names:
        value = tree.map_structure(lambda leaf: leaf, getattr(owner, name))
        yield f"{key}.{name}", value, functools.partial(setattr, owner, name)


def _spare(optimizer: Optimizer, weights: list[Any], positions: list[int]) -> None:
    optimizer._undecayed = {weights[position] for position in positions}


def _is_plain(value: Any) -> bool:
    if type(value) in tree.CONTAINERS:
        return all(map(_is_plain, value.values() if type(value) is dict else value))
    return isinstance(value, int | float | str | None)


_arguments: Callable[[Any], list[str]] = functools.lru_cache(256)(argument_names)
