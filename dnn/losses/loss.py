"""`Loss`: weighting, masking and reducing the values that a loss function gives per sample."""

from collections.abc import Callable
from typing import Any

from dnn import ops
from dnn.core import arguments, frames, ignored, tree
from dnn.core.config import Configurable
from dnn.core.dtypes import as_dtype
from dnn.core.members import Default
from dnn.core.names import Name
from dnn.core.registry import Registry
from dnn.graph import Tensor, TensorLike
from dnn.graph.context import context
from dnn.graph.masking import ignoring_masks, is_lost
from dnn.graph.skipping import follow
from dnn.graph.tensor import gather_numbers
from dnn.losses import masks
from dnn.losses.alignment import (
    align,
    along_samples,
    as_predictions,
    joint_mask,
    one_weight,
    prepare,
)
from dnn.losses.options import built_in, checked_options
from dnn.losses.skipping import skip_on_data
from dnn.losses.targets import check_encoded, require_a_class
from dnn.ops.conversion import to_float, to_tensor
from dnn.ops.ranks import scaled_up, sum_over_ranks

registry = Registry("loss", package="dnn.losses")

_REDUCTIONS = ("sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None)


class Loss(ignored.Checked, Configurable):
    """A subclass defines `call(y_true, y_pred)`, which returns one value per sample or position.

    Args:
        reduction: "sum_over_batch_size" or "mean" divide the weighted sum by the number of
            unmasked values, and "mean_with_sample_weight" by their total weight. "sum" does not
            divide, and "none" or None does not add up.
        dtype: The type to compute in; by default that of the predictions.
    """

    # Whether the targets are class numbers, which are neither cast nor aligned.
    _takes_labels = False
    # Tells `one_hot` that its indices are labels.
    _scores_labels = True

    def __init__(
        self,
        name: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> None:
        self.name = Name(self, name).text
        self.reduction = arguments.choice(self, "reduction", reduction, _REDUCTIONS)
        self.dtype = None if dtype is None else as_dtype(dtype).name

    @Default
    def label(self) -> str:
        return f"Loss {self.name!r}"

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """Return the loss of each sample or position, before weights, masks and `reduction`."""
        raise NotImplementedError(f"{type(self).__name__} must define `call(y_true, y_pred)`.")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: TensorLike = None) -> Any:
        if type(y_pred) is not Tensor:
            y_pred = frames.paired(y_true, y_pred)
        return skip_on_data(self, Loss._score, y_true, y_pred, sample_weight)

    def _score(self, y_true: Any, y_pred: Any, sample_weight: TensorLike) -> Any:
        weights = None if sample_weight is None else to_tensor(sample_weight)
        if not masks.has_mask(y_pred):
            return self._score_lined_up(y_true, y_pred, sample_weight, weights)
        lost = y_pred.mask if is_lost(y_pred.mask) else None
        unreduced = self.reduction in ("none", None)
        if not (lost and self._is_users()):
            by_hand = unreduced or getattr(self, "ignore_class", None) is not None
            y_pred = masks.with_usable_mask(self.label, y_pred, weights, by_hand)
        with ignoring_masks():
            result = self._score_lined_up(y_true, y_pred, sample_weight, weights)
        return masks.under(lost, result) if lost and result.ndim > 1 else result

    def _score_lined_up(
        self, y_true: Any, y_pred: Any, sample_weight: TensorLike, weights: Tensor | None
    ) -> Any:
        given = y_true
        y_true, y_pred = self._convert(gather_numbers(y_true), gather_numbers(y_pred), weights)
        fn, by_sample = getattr(self, "fn", None), weights is not None and weights.ndim > 0
        if built_in(fn):
            check_encoded(self.label, given, y_pred, weights)
        if hasattr(fn, "takes_one_hot"):
            require_a_class(self.label, y_true, y_pred, getattr(self, "axis", -1), weights)
        y_true, y_pred = prepare(fn, y_true, y_pred, by_sample, getattr(self, "from_logits", False))
        caller, context.caller = context.caller, self
        try:
            if masks.has_mask(y_pred) and self._is_users():
                values = masks.score_by_user(self.label, self.call, y_true, y_pred, weights)
                values, y_pred = masks.under(values.mask, to_float(values)), None
            else:
                values = to_float(self.call(y_true, y_pred))
        finally:
            context.caller = caller
        return self._reduce(values, sample_weight, None if hasattr(fn, "applies_mask") else y_pred)

    def _is_users(self) -> bool:
        return not (built_in(self.call) and built_in(getattr(self, "fn", None)))

    def _convert(self, y_true: Any, y_pred: Any, weights: Tensor | None) -> tuple[Any, Any]:
        if isinstance(y_true, tree.CONTAINERS) or isinstance(y_pred, tree.CONTAINERS):
            return tree.map_structure(to_float, y_true), tree.map_structure(to_float, y_pred)
        y_pred = as_predictions(y_pred, self.dtype)
        return (to_tensor(y_true), y_pred) if self._takes_labels else align(y_true, y_pred, weights)

    def _reduce(self, values: Tensor, sample_weight: TensorLike, y_pred: Any) -> Any:
        by_sample = sample_weight is not None and ops.ndim(sample_weight) > 0
        if not values.ndim and by_sample:
            return values * one_weight(self.label, to_tensor(sample_weight, values.dtype))
        mask = joint_mask(self.label, values, y_pred if values.ndim else None)
        weights = None
        if sample_weight is not None:
            weights = to_tensor(sample_weight, values.dtype)
            weights = along_samples(self.label, "`sample_weight`", weights, values.shape)
            values = values * weights
        if mask is not None:
            values = ops.where(mask, values, 0)
        if self.reduction in ("none", None):
            return values if mask is None else masks.under(mask, values)
        if self.reduction == "sum" or not values.size:
            return scaled_up(ops.sum(values)) if values.ndim else ops.sum(values)
        if weights is not None and self.reduction == "mean_with_sample_weight":
            counted = weights if mask is None else ops.where(mask, weights, 0)
        elif mask is not None:
            counted = mask
        else:
            return ops.mean(values)
        count = sum_over_ranks(to_tensor(ops.sum(counted), values.dtype))
        return ops.divide_no_nan(scaled_up(ops.sum(values)), count)


class LossFunctionWrapper(Loss):
    """A `Loss` made of a function of `(y_true, y_pred, **kwargs)`. The keywords are attributes."""

    def __init__(
        self,
        fn: Callable[..., Any],
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name or getattr(fn, "__name__", None), reduction, dtype)
        self.fn = fn
        self._takes_labels = getattr(fn, "takes_labels", False)
        self._keywords = tuple(kwargs)
        vars(self).update(checked_options(self, fn, kwargs))

    def call(self, y_true: Any, y_pred: Any) -> Any:
        options = {name: getattr(self, name) for name in self._keywords}
        for value in options.values():
            follow(value)
        return self.fn(y_true, y_pred, **options)


def get(identifier: Any) -> Any:
    """Return the function or the object that a name stands for."""
    return None if identifier is None else registry.get(identifier)


def serialize(loss: Any) -> Any:
    """Return a name or a dict of JSON values, from which `deserialize` rebuilds the loss."""
    return registry.serialize(loss)


def deserialize(name: Any, custom_objects: Any = None) -> Any:
    """Rebuild a loss from what `serialize` returned. `custom_objects` maps names to your own."""
    return registry.deserialize(name, custom_objects)
