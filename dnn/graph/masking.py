"""What an op does with the mask of its input, which depends on whose code calls it.

`Tensor.mask` is None, or booleans for the leading axes, in which a size of 1 broadcasts. Where the
padding can no longer be told from the data, the mask is *lost*: it is then a string that names the
layer or op at fault. That travels on like a mask, and raises when something needs the mask.
"""

from contextlib import AbstractContextManager
from typing import Any

from dnn.core import tree
from dnn.core.errors import DNNValueError
from dnn.graph.context import context, overriding

IGNORE, CARRY, EXCLUDE = "ignore", "carry", "exclude"
"""Ops give results without masks; or hand masks on; or also leave padding out of their sums."""


def current_mode() -> str:
    mode = context.mask_mode
    if mode == IGNORE or context.differentiating:
        return IGNORE
    return getattr(context.caller, "_mask_mode", mode)


def ignoring_masks() -> AbstractContextManager[None]:
    """Return a block for code that sees to the padding itself."""
    return overriding(mask_mode=IGNORE)


def is_lost(mask: Any) -> bool:
    return type(mask) is str


def lose_masks(x: Any, outputs: Any, label: str) -> None:
    """Mark the new tensors that code on raw arrays has made of `x`, if they have its steps."""
    for y in tree.flatten(outputs) if current_mode() != IGNORE else ():
        if y.ndim > 2 and y.shape[:2] == x.shape[:2]:
            y.mask = x.mask if is_lost(x.mask) else label


def lost_mask_error(reader: str, lost: str, remedy: str = "") -> DNNValueError:
    return DNNValueError(
        f"{reader} would treat padding as data, because the mask was lost in {lost}. "
        f"{remedy}If a layer of yours keeps positions as they are, set its `supports_masking = "
        "True`; if it moves them, define its `compute_mask`. If the padding is meant to count, "
        "put `layers.DropMask()` before the place where the mask is lost."
    )
