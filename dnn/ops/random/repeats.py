"""Refusing noise that an integer seed would make the same at every step of training."""

import itertools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from dnn.core import journal, tree
from dnn.core.errors import DNNValueError
from dnn.core.weak import WeakKeyDictionary
from dnn.graph.context import context
from dnn.graph.tensor import Tensor

# So many draws with the weights updated in between are no coincidence.
_REPEATS = 4
_numbers = itertools.count()
_given: ContextVar["Given | None"] = ContextVar("given", default=None)


class Given:
    """Surrounds a layer's call, or with None a user's step, and tells what inputs it has."""

    def __init__(self, layer: Any, inputs: Any) -> None:
        self.layer, self.inputs, self.number = layer, inputs, next(_numbers)

    def __enter__(self) -> None:
        self._token = _given.set(self)

    def __exit__(self, *_: object) -> None:
        _given.reset(self._token)


class _Draws:
    """Those of one layer or step.

    Attributes:
        run: The number of the latest call or step, which has made `count` of them.
        places: By a draw's position in a run: its seed, and the clock at its repeats. None stands
            for one that needs no more watching.
    """

    def __init__(self) -> None:
        self.run, self.count = -1, 0
        self.places: dict[int, tuple[int, set[int]] | None] = {}


# For each model's generator, by the `id` of the layer.
_draws: WeakKeyDictionary[Any, dict[int, _Draws]] = WeakKeyDictionary()


def watch(seed: int, shape: Sequence[int] | None) -> None:
    """Hear of a draw of `shape`, or with None of dropout, in a model or in one of its steps.

    A table, such as a projection, may be drawn from a fixed seed on purpose. Noise for the
    samples of a batch is not.
    """
    in_step = context.caller is None and context.recording
    if context.dry_run or context.stream is None or not (context.training or in_step):
        return
    caller, given = context.caller, _given.get()
    inputs = given.inputs if given and given.layer is caller else None
    draws = _draws.setdefault(context.stream, {}).setdefault(id(caller), _Draws())
    run = given.number if given and caller is None else context.outermost_calls
    draws.run, draws.count = run, 1 + draws.count * (run == draws.run)
    if draws.count not in draws.places:
        if shape is not None and inputs is None:
            if hasattr(caller, "_unaudited"):  # Its next call will tell its inputs.
                caller._unaudited |= {context.training}
            return
        watched = shape is None or _is_per_sample(shape, inputs)
        draws.places[draws.count] = (seed, set()) if watched else None
    if (seen := draws.places[draws.count]) is None:
        return
    journal.disturb()
    if seen[0] != seed:
        draws.places[draws.count] = None
        return
    # Outside a step, weights also change for finite differences, which need the same noise.
    seen[1].add(journal.clock.now if journal.is_open() else -journal.clock.updates)
    if len(seen[1]) >= _REPEATS:
        raise DNNValueError(
            f"A draw with `seed={seed}` gives every batch the same noise, so the model would "
            f"learn that noise. Make `self.generator = dnn.random.SeedGenerator({seed})` in "
            "`__init__` and pass `seed=self.generator`, or leave the seed out."
        )


def _is_per_sample(shape: Sequence[int], inputs: Any) -> bool:
    """Tell whether the first size is the batch's, and no other, of these inputs."""
    shapes = [x.shape for x in tree.flatten(inputs) if isinstance(x, Tensor) and x.ndim]
    return bool(shape and shapes) and shape[0] == shapes[0][0] and shape[0] not in shapes[0][1:]
