"""Refusing noise that an integer seed would make the same at every step of training."""

import inspect
from collections.abc import Sequence
from types import FrameType
from typing import Any

from dnn.core import journal, tree
from dnn.core.errors import DNNValueError
from dnn.core.weak import WeakKeyDictionary
from dnn.graph.context import context
from dnn.graph.tensor import Tensor

# So many draws with the weights updated in between are no coincidence.
_REPEATS = 4
# For each layer or model and each place in its code: the seed, and the clock at its draws. None
# stands for a place that needs no more watching.
_places: WeakKeyDictionary[Any, dict[Any, tuple[int, set[int]] | None]] = WeakKeyDictionary()


def watch(seed: int, shape: Sequence[int] | None) -> None:
    """Hear of a draw of `shape`, or with None of dropout, in a model or in one of its steps.

    A table, such as a projection, may be drawn from a fixed seed on purpose. Noise for the
    samples of a batch is not.
    """
    in_step = context.caller is None and context.recording
    if context.dry_run or context.stream is None or not (context.training or in_step):
        return
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("dnn.ops."):
        frame = frame.f_back
    assert frame is not None
    places = _places.setdefault(context.stream, {})
    place = id(context.caller), frame.f_code, frame.f_lasti
    if (seen := places.setdefault(place, (seed, set()))) is None:
        return
    journal.disturb()
    if seen[0] != seed or not (shape is None or _is_per_sample(shape, frame)):
        places[place] = None
        return
    # Weights also change for finite differences, which need the same noise at each call.
    seen[1].add(journal.clock.now if _caller(frame, "run_step") else -journal.clock.updates)
    if len(seen[1]) >= _REPEATS:
        raise DNNValueError(
            f"A draw with `seed={seed}` gives every batch the same noise, so the model would "
            f"learn that noise. Make `self.generator = dnn.random.SeedGenerator({seed})` in "
            "`__init__` and pass `seed=self.generator`, or leave the seed out."
        )


def _caller(frame: FrameType | None, *names: str) -> FrameType | None:
    while frame and frame.f_code.co_name not in names:
        frame = frame.f_back
    return frame


def _is_per_sample(shape: Sequence[int], frame: FrameType | None) -> bool:
    """Tell whether the first size is the batch's, and no other, of the running call or step."""
    frame = _caller(frame, "call", "train_step")
    if frame is None or not shape:
        return False
    given = inspect.getargvalues(frame)
    values = tree.flatten([given.locals.get(name) for name in given.args])
    shapes = [x.shape for x in values if isinstance(x, Tensor) and x.ndim]
    return bool(shapes) and shape[0] == shapes[0][0] and shape[0] not in shapes[0][1:]
