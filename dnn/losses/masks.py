"""Scoring padded predictions: dnn's code sees to the mask, and a user's ops leave padding out."""

from contextlib import AbstractContextManager
from typing import Any

from dnn.graph import Tensor
from dnn.graph.context import overriding
from dnn.graph.masking import EXCLUDE, ignoring_masks, is_lost, lost_mask_error
from dnn.graph.operation import alias
from dnn.ops.conversion import to_tensor
from dnn.ops.masks import exact, mask_of

_BY_HAND = "Pass a `sample_weight` for each step, which is 0 for padding. "


def has_mask(y_pred: Any) -> bool:
    return isinstance(y_pred, Tensor) and y_pred.mask is not None


def under(mask: Any, x: Tensor) -> Tensor:
    """Return `x` with another mask. It is someone's input, so it is not changed."""
    if x.mask is mask:
        return x
    y = alias(x)
    y.mask = mask
    return y


def with_usable_mask(owner: str, y_pred: Tensor, sample_weight: Any, by_hand: bool) -> Tensor:
    """Return the predictions under a mask of their own sizes. A lost one raises, if it matters."""
    if not is_lost(y_pred.mask):
        with ignoring_masks():
            return under(exact(mask_of(y_pred), y_pred), y_pred)
    if not by_hand:
        require_weights(owner, y_pred.mask, sample_weight)
    return under(None, y_pred)


def weighs_steps(sample_weight: Any) -> bool:
    shape = () if sample_weight is None else to_tensor(sample_weight).shape
    return len(shape) > 1 and shape[1] != 1


def require_weights(owner: str, lost: str, sample_weight: Any) -> None:
    if not weighs_steps(sample_weight):
        raise lost_mask_error(owner, lost, _BY_HAND)


def users_code() -> AbstractContextManager[None]:
    return overriding(mask_mode=EXCLUDE)


def like_predictions(y_true: Any, y_pred: Tensor) -> Any:
    """Return the targets under the mask of the predictions, if it fits them."""
    mask = y_pred._keras_mask
    fits = (
        mask is not None and isinstance(y_true, Tensor) and y_true.shape[: mask.ndim] == mask.shape
    )
    return under(mask, y_true) if fits else y_true


def score_by_user(owner: str, fn: Any, y_true: Any, y_pred: Tensor, sample_weight: Any) -> Tensor:
    """Return what a user's function gives for padded predictions, under the mask that fits that."""
    lost = y_pred.mask if is_lost(y_pred.mask) and not weighs_steps(sample_weight) else None
    y_pred = y_pred if lost else with_usable_mask(owner, y_pred, sample_weight, True)
    with users_code():
        values = to_tensor(fn(like_predictions(y_true, y_pred), y_pred))
    if isinstance(values.mask, Tensor):
        return values
    if lost and values.ndim > 1:
        require_weights(owner, lost, sample_weight)
    mask = y_pred._keras_mask
    return under(mask if mask is not None and mask.ndim <= values.ndim else None, values)
