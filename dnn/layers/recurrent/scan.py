"""What the steps of one sequence share: its mask, and dropout's factors."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from dnn import ops
from dnn.core import journal, tree
from dnn.core.errors import DNNShapeError
from dnn.graph.context import context
from dnn.graph.skipping import decide


def step_mask(mask: Any, sequences: Any) -> Any:
    """Return a mask as (batch, steps). A step counts if any part of it does."""
    mask = tree.flatten(mask)[0]
    if mask is None:
        return None
    mask = ops.cast(mask, "bool")
    if mask.ndim < 2 or (sequences is not None and mask.shape[:2] != sequences.shape[:2]):
        shape = getattr(sequences, "shape", None)
        raise DNNShapeError(
            f"Expected a mask of (batch, steps) for sequences of shape {shape}, but got one of "
            f"shape {mask.shape}."
        )
    return mask if mask.ndim == 2 else ops.any(mask, tuple(range(2, mask.ndim)))


class _Sequence(threading.local):
    """What the steps share, and the trace that takes in all of them, if there is one."""

    held: dict[Hashable, Any] | None = None
    trace: Any = None


_sequence = _Sequence()


@contextmanager
def one_sequence() -> Iterator[None]:
    """Let the block's steps share what they put in `held`."""
    outer = _sequence.held, _sequence.trace
    _sequence.held, _sequence.trace = {}, _current_trace()
    try:
        yield
    finally:
        _sequence.held, _sequence.trace = outer


def held() -> dict[Hashable, Any]:
    """Return what lasts for this thread's current sequence. Outside one, nothing lasts."""
    if _current_trace() is not _sequence.trace and decide(lambda: _sequence.held is not None):
        journal.disturb()  # A single step that was skipped would share nothing with the others.
    return {} if _sequence.held is None else _sequence.held


def _current_trace() -> Any:
    tape = context.tape()
    return None if tape is None else tape.trace
