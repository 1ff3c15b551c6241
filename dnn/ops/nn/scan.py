"""The loop over time, in ops."""

from collections.abc import Callable
from typing import Any

from dnn.core import tree
from dnn.graph.tensor import Tensor
from dnn.ops.numpy.logic import where
from dnn.ops.numpy.shapes import reshape, stack, swapaxes, unstack
from dnn.ops.numpy.tiling import flip

States = list[Any]
Step = Callable[[Tensor, States], tuple[Tensor, States]]


def scan(
    step: Step,
    sequences: Tensor,
    mask: Tensor | None,
    states: States,
    *,
    backwards: bool,
    outputs: str,
    project: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor, States]:
    """Return the last output, the outputs as (batch, steps or 1, ...), and the final states.

    Args:
        sequences: (batch, steps, ...).
        mask: (batch, steps). A masked step keeps the states and repeats the output.
        outputs: "last", "every", or "zeroed" for every step with zeros at the masked ones.
        project: What to apply to all the inputs at once, given as (steps, batch, ...).
    """
    x = in_running_order(sequences, backwards)
    if mask is not None:
        mask = in_running_order(mask, backwards)
        # A masked step's result is dropped, but a NaN in it would still reach the gradients.
        x = _select(mask, x, x.dtype.type(0))
    # One `unstack` has one `stack` for its backward; a slice a step would make that quadratic.
    steps = unstack(x if project is None else project(x))
    keeps = [None] * len(steps) if mask is None else unstack(reshape(mask, (*mask.shape, 1)))
    ys: list[Tensor] = []
    y: Any = 0
    for inputs, keep in zip(steps, keeps, strict=True):
        if keep is None:
            y, states = step(inputs, states)
        else:
            y, states = masked_step(keep, *step(inputs, states), y, states)
        if outputs != "last":
            ys.append(y)
    if outputs == "last":
        return y, reshape(y, (y.shape[0], 1, *y.shape[1:])), states
    stacked = stack(ys, 1)
    if mask is not None and outputs == "zeroed":
        stacked = _select(swapaxes(mask, 0, 1), stacked, 0)
    return y, stacked, states


def in_running_order(x: Tensor, backwards: bool) -> Any:
    """Return `x` with the steps first, in the order in which they are taken."""
    x = swapaxes(x, 0, 1)
    return flip(x, 0) if backwards else x


def masked_step(
    keep: Tensor, y: Tensor, states: States, earlier_y: Any, earlier_states: States
) -> tuple[Tensor, States]:
    """Return the output and the states where `keep` holds, and the earlier ones elsewhere."""
    news, olds = tree.flatten(states), tree.flatten(earlier_states)
    kept = [_select(keep, new, old) for new, old in zip(news, olds, strict=True)]
    # An output that is also a state has a value even before the first step.
    same = [state for state, new in zip(kept, news, strict=True) if new is y]
    return same[0] if same else _select(keep, y, earlier_y), tree.pack_as(states, kept)


def _select(mask: Tensor, x: Tensor, otherwise: Any) -> Any:
    """Take `x` where a mask, which broadcasts to its leading axes, holds."""
    if x.ndim != mask.ndim:
        mask = reshape(mask, (mask.shape + (1,) * x.ndim)[: x.ndim])
    return where(mask, x, otherwise)
