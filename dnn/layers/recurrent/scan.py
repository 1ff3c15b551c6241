"""The loop over time, which every recurrent layer runs."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from dnn import ops
from dnn.core import tree
from dnn.core.errors import DNNShapeError
from dnn.graph import Tensor
from dnn.layers.base.masks import select

States = list[Any]
Step = Callable[[Tensor, States], tuple[Tensor, States]]


def scan(
    step: Step, sequence: Tensor, mask: Tensor | None, states: States, every: bool
) -> tuple[Tensor, States]:
    """Return the outputs, of `every` step or only of the last, and the final states.

    Time is the first axis of `sequence`, of `mask` and of the outputs. A masked step keeps the
    states and repeats the output.
    """
    outputs: list[Tensor] = []
    # One `unstack` has one `stack` for its backward; a slice a step would make that quadratic.
    steps = ops.unstack(sequence)
    keeps = [None] * len(steps) if mask is None else ops.unstack(mask)
    for x, keep in zip(steps, keeps, strict=True):
        y, new_states = step(x, states)
        if keep is not None:
            y, new_states = _masked(keep, y, new_states, outputs[-1] if outputs else 0, states)
        states = new_states
        if not every:
            outputs.clear()
        outputs.append(y)
    return ops.stack(outputs), states


def _masked(
    keep: Tensor, y: Tensor, states: States, earlier_y: Any, earlier_states: States
) -> tuple[Tensor, States]:
    news, olds = tree.flatten(states), tree.flatten(earlier_states)
    kept = [select(keep, new, old) for new, old in zip(news, olds, strict=True)]
    # An output that is also a state has a value even before the first step.
    same = [state for state, new in zip(kept, news, strict=True) if new is y]
    return same[0] if same else select(keep, y, earlier_y), tree.pack_as(states, kept)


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
    held: dict[Hashable, Any] | None = None


_sequence = _Sequence()


@contextmanager
def one_sequence() -> Iterator[None]:
    """Let the block's steps share what they put in `held`."""
    outer, _sequence.held = _sequence.held, {}
    try:
        yield
    finally:
        _sequence.held = outer


def held() -> dict[Hashable, Any]:
    """Return what lasts for this thread's current sequence. Outside one, nothing lasts."""
    return {} if _sequence.held is None else _sequence.held
