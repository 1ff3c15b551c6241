"""Sums, and the running means that most metrics are."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import losses, ops
from dnn.core import arguments, frames, journal, tree
from dnn.core.errors import DNNValueError
from dnn.graph import Tensor, TensorLike
from dnn.graph.context import context
from dnn.graph.masking import ignoring_masks
from dnn.graph.tensor import gather_numbers, wrap
from dnn.losses import masks
from dnn.losses.alignment import align, along_samples, joint_mask, one_weight, prepare
from dnn.losses.options import built_in, checked_options
from dnn.losses.skipping import skip_metric
from dnn.metrics.metric import BuiltInMetric, as_weights, registry
from dnn.ops.conversion import to_tensor

_ON_HOST = (np.ndarray, np.generic)


class _Reduction(BuiltInMetric):
    """A metric of values, rather than of targets and predictions."""

    def update_state(  # type: ignore[override]
        self, values: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        """Count the values into the variables."""
        batch = to_tensor(values), as_weights(sample_weight)
        skip_metric(self, type(self)._add_values, *batch)

    def _add_values(self, values: Tensor, sample_weight: Tensor | None) -> None:
        raise NotImplementedError

    def _weigh(self, values: Tensor, sample_weight: TensorLike, y_pred: Any) -> tuple[Any, ...]:
        """Return the weighted values and their weights or None in float64, and the mask or None."""
        if masks.has_mask(sample_weight) and values.ndim < sample_weight.ndim:
            # A subclass was given a weight for each step, and has made one value of the steps.
            with masks.users_code():
                sample_weight = ops.mean(sample_weight, (*range(values.ndim, sample_weight.ndim),))
        if not values.ndim and sample_weight is not None:
            values = ops.broadcast_to(values, to_tensor(sample_weight).shape)
        mask = joint_mask(self.label, values, y_pred if values.ndim else None)
        weighted, weights = values.detach().astype("float64"), None
        if sample_weight is not None:
            weights = to_tensor(sample_weight, "float64").detach()
            weights = along_samples(self.label, "`sample_weight`", weights, values.shape)
            weighted = weighted * weights
        if mask is not None:
            weighted = ops.where(mask, weighted, 0)
            weights = mask.astype("float64") if weights is None else ops.where(mask, weights, 0)
        return weighted, weights, mask

    def _follow(self, loss: Any) -> None:
        if type(self).update_state in (Sum.update_state, Mean.update_state):
            raise DNNValueError(
                f"{self.label} takes values, not targets and predictions, so `compile` cannot "
                "use it. Give a function of (y_true, y_pred), or update it in `train_step`."
            )


@registry.register()
class Sum(_Reduction):
    """The weighted sum of all values seen."""

    def __init__(self, name: str | None = "sum", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        (self.total,) = self._add_sums((), "total")

    def _add_values(self, values: Tensor, sample_weight: Tensor | None) -> None:
        self.total.assign_add(_total(self._weigh(values, sample_weight, None)[0]))

    def _read_sums(self) -> Any:
        return ops.cast(self.total.detach(), self._dtype)


@registry.register()
class Mean(_Reduction):
    """The weighted mean of all values seen. Each sample counts once, however many values it has."""

    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.total, self.count = self._add_sums((), "total", "count")

    def update_state(  # type: ignore[override]
        self, values: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        values = to_tensor(values)
        plain = sample_weight is None and values.mask is None and values.size
        if not (plain and isinstance(values._array, _ON_HOST) and self._is_alone()):
            super().update_state(values, sample_weight)
            return
        samples = len(values) if values.ndim else 1
        total = float(values._data.sum(dtype="float64"))
        self._accumulate(total / (values.size // samples), samples)

    def result(self) -> Any:
        return self._read_sums() if self._is_alone() else super().result()

    def _is_alone(self) -> bool:
        """Tell whether the sums are on the host, and no step is running.

        Python's arithmetic on two numbers is then several times as fast as a plan.
        """
        busy = context.tape() is not None or journal.is_open() or context.shard is not None
        return not busy and type(self.total._array) is np.ndarray and not self.total.ndim

    def _add_values(self, values: Tensor, sample_weight: Tensor | None) -> None:
        self._add(values, sample_weight, None)

    def _read_sums(self) -> Any:
        if self._is_alone():
            total, count = self.total._array.item(), self.count._array.item()
            return wrap(np.array(total / count if count else 0.0).astype(self._dtype))
        return ops.cast(ops.divide_no_nan(self.total, self.count), self._dtype)

    def _add_batch_mean(self, mean: Tensor, samples: int) -> None:
        """`update_state` for a scalar that stands for so many samples."""
        self._accumulate(mean.detach().astype("float64") * samples, samples)

    def _add(self, values: Tensor, sample_weight: TensorLike, y_pred: Any) -> None:
        if not values.size:
            return
        if not values.ndim and sample_weight is None and context.shard is not None:
            sample_weight = context.shard.share  # The ranks' values together count once.
        weighted, weights, mask = self._weigh(values, sample_weight, y_pred)
        # With a mask each position counts once, or a batch's weight would depend on its padding.
        each = weighted.size // len(weighted) if weighted.ndim and mask is None else 1
        total, count = _total(weighted), weighted.size if weights is None else _total(weights)
        self._accumulate(*((total, count) if each == 1 else (total / each, count / each)))

    def _accumulate(self, total: Any, count: Any) -> None:
        if type(total) is float and self._is_alone():
            self.total._adopt(np.array(self.total._array.item() + total), exposed=False)
            self.count._adopt(np.array(self.count._array.item() + count), exposed=False)
        else:
            self.total.assign_add(total)
            self.count.assign_add(count)


@registry.register()
class MeanMetricWrapper(Mean):
    """The mean of `fn(y_true, y_pred, **kwargs)` over all samples seen, without masked ones."""

    def __init__(
        self, fn: Callable[..., Any], name: str | None = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(name, dtype)
        if not callable(fn):
            raise arguments.invalid(self, "fn", "a function of (y_true, y_pred)", fn)
        self._fn = fn
        self._fn_kwargs = checked_options(self, fn, kwargs)
        if built_in(fn):
            vars(self).update(self._fn_kwargs)
        if self.higher_is_better is None:
            self.higher_is_better = _direction(fn)

    def update_state(  # type: ignore[override]
        self, y_true: Any, y_pred: Any, sample_weight: TensorLike = None
    ) -> None:
        """Count a batch into the variables."""
        if type(y_pred) is not Tensor:
            y_pred = frames.paired(y_true, y_pred)
        batch = gather_numbers(y_true), gather_numbers(y_pred), as_weights(sample_weight)
        skip_metric(self, MeanMetricWrapper._count_batch, *batch)

    def _count_batch(self, y_true: Any, y_pred: Any, sample_weight: Tensor | None) -> None:
        if built_in(self._fn) or not masks.has_mask(y_pred):
            return super()._count_batch(y_true, y_pred, sample_weight)
        with ignoring_masks():
            return self._update_sums(y_true, y_pred, sample_weight)

    def _update_sums(self, y_true: Any, y_pred: Any, sample_weight: Tensor | None) -> None:
        if not isinstance(y_pred, tree.CONTAINERS):
            as_given = getattr(self._fn, "takes_labels", False) or isinstance(self._fn, losses.Loss)
            y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
            if not as_given:
                floats, y_pred = align(y_true, y_pred, sample_weight)
                # Integer labels stay integers, since the function may index with them.
                y_true = floats if y_true.dtype.kind == "f" else y_true.reshape(floats.shape)
            name = getattr(self._fn, "__name__", "")
            logits = self._fn_kwargs.get("from_logits", name.endswith("accuracy"))
            y_true, y_pred = prepare(self._fn, y_true, y_pred, True, logits)
        fn = functools.partial(self._fn, **self._fn_kwargs)
        if built_in(self._fn) or not masks.has_mask(y_pred):
            values = to_tensor(fn(y_true, y_pred))
        else:
            values, y_pred = (
                masks.score_by_user(self.label, fn, y_true, y_pred, sample_weight),
                None,
            )
        weighted = sample_weight is not None and not sample_weight._stands_for_mask
        if weighted and not (values.ndim or built_in(self._fn)):
            one_weight(self.label, to_tensor(sample_weight))
        self._add(values, sample_weight, None if hasattr(self._fn, "applies_mask") else y_pred)


def _total(values: Tensor) -> Any:
    return ops.sum(values) if values.ndim else values


def _direction(fn: Any) -> bool | None:
    if isinstance(fn, losses.Loss) or (built_in(fn) and fn.__module__.startswith("dnn.losses.")):
        return False
    return True if built_in(fn) else None
