"""Handing the mask of the predictions to a user's `update_state`, as its `sample_weight`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from dnn import ops
from dnn.graph import Tensor
from dnn.graph.masking import ignoring_masks
from dnn.losses import masks
from dnn.losses.alignment import along_samples
from dnn.ops.conversion import to_float


def given_the_mask(update_state: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method that leaves padding out: by weights of 0, and in the sums of its ops."""
    parameters = inspect.signature(update_state).parameters
    names = list(parameters)[1:]
    place = names.index("sample_weight") if "sample_weight" in names else None
    is_open = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    scored = 0 if place == 1 else 1  # Of `(values, sample_weight)` or `(y_true, y_pred, ...)`.

    @functools.wraps(update_state)
    def update(self: Any, *args: Any, **kwargs: Any) -> Any:
        y_pred: Any = args[scored] if len(args) > scored else kwargs.get("y_pred")
        if not masks.has_mask(y_pred):
            return update_state(self, *args, **kwargs)
        if place is not None:
            kwargs |= dict(zip(names[place:], args[place:], strict=False))
        given = list(args[:place])
        weights = kwargs.get("sample_weight")
        y_pred = masks.with_usable_mask(self.label, y_pred, weights, False)
        if len(given) > scored:
            given[: scored + 1] = [
                *(masks.like_predictions(y, y_pred) for y in given[:scored]),
                y_pred,
            ]
        if y_pred.mask is not None and (place is not None or is_open):
            kwargs["sample_weight"] = _weights(self.label, y_pred.mask, weights)
        with masks.users_code():
            return update_state(self, *given, **kwargs)

    return update


def _weights(owner: str, mask: Tensor, sample_weight: Any) -> Tensor:
    """Return a weight for each position. It has the mask too, which tells it from a user's own."""
    with ignoring_masks():
        weights = to_float(mask if sample_weight is None else sample_weight)
        if sample_weight is not None:
            shape = weights.shape if weights.ndim > mask.ndim else mask.shape
            kept = along_samples(owner, "mask", mask, shape)
            weights = ops.where(kept, along_samples(owner, "`sample_weight`", weights, shape), 0)
    weights = masks.under(mask, weights)
    weights._stands_for_mask = True
    return weights
