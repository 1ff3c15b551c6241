"""Find a user's code that gives other results each time, which a file would freeze."""

import pickle
import random
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn.exporting.onnx.values import Node, Value
from dnn.exporting.onnx.writing import Body

# A rare draw shows only after many recordings. This bounds their work, in nodes.
_BUDGET, _MOST_REPEATS = 2000, 24
_BYTES_A_NODE = 1 << 16
_GENERATORS = (np.random.Generator, np.random.RandomState)


def varying_part(record: Callable[[], list[Any]], first: list[Any], held: list[Any]) -> str | None:
    """Record again, and return the name of the first layer whose ops or constants differ.

    Args:
        record: Returns the outputs of a new recording.
        first: The outputs of the first.
        held: The attributes of the user's layers.
    """
    expected = _Summary(first)
    repeats = min(max(_BUDGET // expected.work, 1), _MOST_REPEATS)
    state, count = _random_state(held), 0
    while count < repeats:
        found = _Summary(record())
        if found.outputs != expected.outputs:
            known = set(expected.hashes.values())
            return next((node.owner for node, x in found.hashes.items() if x not in known), "")
        # Something draws, though to no effect so far.
        if not count and state != _random_state(held):
            repeats *= 16
        count += 1
    return None


def _random_state(held: list[Any]) -> bytes:
    own = [x for x in held if isinstance(x, _GENERATORS) or type(x) is random.Random]
    return pickle.dumps([np.random.get_state(), random.getstate(), own])


class _Summary:
    """A hash for each Node, of all that it computes. Its name and its turn do not count."""

    def __init__(self, outputs: Sequence[Any]) -> None:
        self.work, self.hashes = 1, dict[Node, int]()
        self.outputs = self._add(Body([], outputs, 0))

    def _add(self, body: Body) -> tuple[Any, ...]:
        self.hashes.update({x.node: position for position, x in enumerate(body.inputs)})
        for node in body.nodes:
            attributes = dict(node.attributes)
            if "body" in attributes:
                attributes["body"] = self._add(attributes["body"])
            self.hashes[node] = hash((node.kind, repr(attributes), *map(self._key, node.inputs)))
            self.work += 1
        return tuple(map(self._key, body.outputs))

    def _key(self, x: Any) -> Any:
        if x is None:
            return None
        if isinstance(x, Value):
            return self.hashes.get(x.node, x.node.serial), x.index
        array = np.asarray(x, order="C")
        self.work += array.nbytes // _BYTES_A_NODE
        return (
            array.dtype.str,
            array.shape,
            None if array.dtype.hasobject else zlib.crc32(array.data),
        )
