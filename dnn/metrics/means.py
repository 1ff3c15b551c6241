"""Sums, and the running means that most metrics are."""

from collections.abc import Callable
from typing import Any

from dnn import losses, ops, xumo
from dnn.core import arguments, tree
from dnn.core.errors import DNNValueError
from dnn.graph import Tensor, TensorLike
from dnn.graph.context import context
from dnn.graph.tensor import gather_numbers
from dnn.losses.alignment import align, along_samples, joint_mask, prepare
from dnn.losses.options import built_in, checked_options
from dnn.metrics.metric import Metric, registry
from dnn.ops.conversion import to_tensor


class _Reduction(Metric):
    """A metric of values, rather than of targets and predictions."""

    def _weigh(self, values: Tensor, sample_weight: TensorLike, y_pred: Any) -> tuple[Any, ...]:
        """Return the weighted values, their weights or None, and whether any may be masked."""
        if not values.ndim and sample_weight is not None:
            values = ops.broadcast_to(values, to_tensor(sample_weight).shape)
        mask = joint_mask(self.label, values, y_pred if values.ndim else None)
        if sample_weight is None and mask is None:
            return values.data, None, False
        weights = to_tensor(1.0 if sample_weight is None else sample_weight, "float64")
        weights = along_samples(self.label, "`sample_weight`", weights, values.shape)
        weighted = values.detach() * weights
        if mask is not None:
            weighted, weights = ops.where(mask, weighted, 0), ops.where(mask, weights, 0)
        return weighted.data, weights.data, mask is not None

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

    def update_state(self, values: TensorLike, sample_weight: TensorLike = None) -> None:
        array = self._weigh(to_tensor(values), sample_weight, None)[0]
        with xumo.Device.of(array):
            self.total.assign_add(array.sum(dtype="float64"))

    def result(self) -> Any:
        return ops.cast(self.total.detach(), self._dtype)


@registry.register()
class Mean(_Reduction):
    """The weighted mean of all values seen. Each sample counts once, however many values it has."""

    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.total, self.count = self._add_sums((), "total", "count")

    def update_state(self, values: TensorLike, sample_weight: TensorLike = None) -> None:
        self._add(to_tensor(values), sample_weight, None)

    def result(self) -> Any:
        return ops.cast(ops.divide_no_nan(self.total, self.count), self._dtype)

    def _add_batch_mean(self, mean: Tensor, samples: int) -> None:
        """`update_state` for a scalar that stands for so many samples."""
        self._accumulate(mean.detach().astype("float64") * samples, samples)

    def _add(self, values: Tensor, sample_weight: TensorLike, y_pred: Any) -> None:
        if not values.size:
            return
        if not values.ndim and sample_weight is None and context.shard is not None:
            sample_weight = context.shard.share  # The ranks' values together count once.
        array, weights, masked = self._weigh(values, sample_weight, y_pred)
        # With a mask each position counts once, or a batch's weight would depend on its padding.
        each = array.size // len(array) if array.ndim and not masked else 1
        with xumo.Device.of(array):
            count = array.size if weights is None else weights.sum()
            self._accumulate(array.sum(dtype="float64") / each, count / each)

    def _accumulate(self, total: Any, count: Any) -> None:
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
        y_true, y_pred = gather_numbers(y_true), gather_numbers(y_pred)
        if not isinstance(y_pred, tree.CONTAINERS):
            as_given = getattr(self._fn, "takes_labels", False) or isinstance(self._fn, losses.Loss)
            y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
            if not as_given:
                weights = None if sample_weight is None else to_tensor(sample_weight)
                floats, y_pred = align(y_true, y_pred, weights)
                # Integer labels stay integers, since the function may index with them.
                y_true = floats if y_true.dtype.kind == "f" else y_true.reshape(floats.shape)
            y_true, y_pred = prepare(self._fn, y_true, y_pred, by_sample=True)
        values = to_tensor(self._fn(y_true, y_pred, **self._fn_kwargs))
        self._add(values, sample_weight, None if hasattr(self._fn, "applies_mask") else y_pred)


def _direction(fn: Any) -> bool | None:
    if isinstance(fn, losses.Loss) or (built_in(fn) and fn.__module__.startswith("dnn.losses.")):
        return False
    return True if built_in(fn) else None
