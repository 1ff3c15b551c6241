"""What a trial run of a user's code does to Python objects, noticed and undone."""

import copy
import gc
import pickle
import random
from typing import Any, Self

import numpy as np

from dnn.core import seeds, tree
from dnn.graph import Tensor
from dnn.graph.context import context
from dnn.graph.skipping import can_skip
from dnn.layers import Layer

_ABSENT = object()


class Generators:
    """The state of every random generator, which may be in a module, a closure or a library."""

    def __init__(self) -> None:
        kinds = np.random.BitGenerator, np.random.RandomState, random.Random
        found = [x for x in gc.get_objects() if issubclass(type(x), kinds) and _has_state(x)]
        self._states = [(each, _state_of(each)) for each in found]

    def rewind(self) -> bool:
        """Put them back, and tell whether any had been used."""
        dump = pickle.dumps
        used = [(each, old) for each, old in self._states if dump(_state_of(each)) != dump(old)]
        for generator, state in used:
            _rewind(generator, state)
        return bool(used)


class SideEffects:
    """Surrounds a call. It watches a model's metrics and attributes, and every random generator.

    Attributes:
        found: After the block, whether any of them had changed, or a Tensor had been read.
    """

    found = False

    def __init__(self, model: Any) -> None:
        self._model = model

    def __enter__(self) -> Self:
        model = self._model
        layers = [layer for layer in model._family() if layer.built and not layer._is_dnns]
        self._attributes = {layer: _data_of(layer) for layer in layers}
        self._generators = None if can_skip(model) else Generators()
        self._counts = self._counters()
        return self

    def __exit__(self, *_: object) -> None:
        self.found = self._counts != self._counters()
        if self._generators and self._generators.rewind():
            self.found = True
        for layer, before in self._attributes.items():
            for name, (value, contents) in _data_of(layer).items():
                old, held = before.get(name, (_ABSENT, None))
                if value is not old or _identities(contents) != _identities(held):
                    self.found = True
                    _put_back(vars(layer), name, old, held)

    def _counters(self) -> list[int]:
        metrics = self._model._take_census().metrics
        return [context.reads, *(each.version for metric in metrics for each in metric.variables)]


def _data_of(layer: Any) -> dict[str, tuple[Any, Any]]:
    """Return a layer's own attributes that hold numbers or tensors, each with a copy if a list."""
    return {
        name: (value, copy.copy(value) if type(value) in (list, dict) else None)
        for name, value in vars(layer).items()
        if not hasattr(Layer, name) and all(map(_is_data, tree.flatten(value)))
    }


def _is_data(x: Any) -> bool:
    if isinstance(x, Tensor):
        return not x._is_weight
    return x is None or isinstance(x, int | float | np.ndarray | np.generic)


def _identities(contents: Any) -> list[int]:
    return list(map(id, tree.flatten(contents)))


def _put_back(attributes: dict[str, Any], name: str, value: Any, contents: Any) -> None:
    attributes[name] = value
    if value is _ABSENT:
        del attributes[name]
    elif contents is not None:
        value.clear()
        (value.extend if type(value) is list else value.update)(contents)


def _has_state(generator: Any) -> bool:
    return generator is not seeds._seed_source and not isinstance(generator, random.SystemRandom)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.state


def _rewind(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.state = state
