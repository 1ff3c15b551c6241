"""`Metric`: the state and the protocol that all metrics share."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import isfunction
from typing import Any

from dnn import initializers, ops, xumo
from dnn.core import allowance, arguments, frames, hooks, ignored, journal, tree
from dnn.core.config import Configurable
from dnn.core.dtypes import FLOATX, as_dtype
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.core.members import Default, is_dnns, members
from dnn.core.names import Name
from dnn.core.registry import Registry
from dnn.graph import Param, Tensor, TensorLike, replacement
from dnn.graph.masking import ignoring_masks
from dnn.losses import masks
from dnn.losses.loss import registry as loss_registry
from dnn.losses.options import built_in
from dnn.losses.skipping import skip_metric
from dnn.metrics.masks import given_the_mask
from dnn.ops.conversion import to_tensor

registry = Registry("metric", fallback=loss_registry, package="dnn.metrics")

_OPTIMIZERS = ("iteration", "learning_rate")


@hooks.outdated
class Metric(ignored.Checked, Configurable):
    """A statistic that accumulates over batches.

    A subclass makes its state with `add_variable`, and defines `update_state` and `result`. For
    predictions with a mask, `update_state` is given a `sample_weight` that is 0 at the padding.

    Attributes:
        higher_is_better: Which way callbacks with `mode="auto"` want it to go; None if unknown.
    """

    higher_is_better: bool | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        owner = next(base for base in cls.__mro__ if "update_state" in vars(base))
        method = vars(owner)["update_state"]
        if (
            (owner is cls or not issubclass(owner, Metric))
            and isfunction(method)
            and not is_dnns(cls)
        ):
            cls.update_state = given_the_mask(method)  # type: ignore[method-assign]

    def __init__(self, dtype: Any = None, name: str | None = None) -> None:
        self.name = Name(self, name).text
        self._dtype = as_dtype(dtype)
        self._variables: list[Param] = []

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(self.__dict__.get(name), Param):
            replacement.refuse(self, name, value)
        super().__setattr__(name, value)

    @property
    def dtype(self) -> str:
        return self._dtype.name

    @Default
    def label(self) -> str:
        return f"Metric {self.name!r}"

    @property
    def variables(self) -> list[Param]:
        """This metric's state, then that of the metrics among its attributes."""
        # What a metric merely reads, of a layer or an optimizer, must not be reset with it.
        held = [v for v in members(self, Param) if v._owner is None and v.name not in _OPTIMIZERS]
        inner = [variable for metric in members(self, Metric) for variable in metric.variables]
        return list(dict.fromkeys(self._variables + held + inner))

    def add_variable(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "zeros",
        dtype: Any = None,
        aggregation: str = "sum",
        name: str | None = None,
    ) -> Param:
        """Return a new piece of state, which `reset_state` sets to zero."""
        if "_variables" not in vars(self):
            raise DNNValueError(f"{type(self).__name__} must first call `super().__init__()`.")
        arguments.choice(self, "aggregation", aggregation, ("sum",))
        allowance.claim(shape, dtype or self._dtype)
        first = initializers.get(initializer or "zeros")
        variable = Param(first, tuple(shape), dtype or self._dtype, trainable=False, name=name)
        self._variables.append(variable)
        return variable

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = None,
        dtype: Any = None,
        name: str | None = None,
    ) -> Param:
        """Like `add_variable`, and a scalar by default."""
        return self.add_variable(shape, initializer, dtype, name=name)

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Count a batch, usually `(y_true, y_pred, sample_weight=None)`, into the variables."""
        raise NotImplementedError(f"{type(self).__name__} must define `update_state`.")

    def result(self) -> Any:
        """Return the value over all batches since `reset_state`: a tensor, or a dict of them."""
        raise NotImplementedError(f"{type(self).__name__} must define `result`.")

    def reset_state(self) -> None:
        """Set all variables to zero, as before each epoch. Override it if they start elsewhere."""
        for variable in self.variables:
            with xumo.Device.of(variable) as device:
                variable._adopt(device.xm.zeros(variable.shape, variable.dtype), exposed=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.update_state(*args, **kwargs)
        return self.result()

    def stateless_update_state(self, metric_variables: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the values that `update_state` would make of these, and change nothing."""
        with self._assuming(metric_variables):
            self.update_state(*args, **kwargs)
            return [variable.detach() for variable in self.variables]

    def stateless_result(self, metric_variables: Any) -> Any:
        """Return the `result` for these values of the variables, and leave the metric as it is."""
        with self._assuming(metric_variables):
            return tree.map_structure(ops.stop_gradient, self.result())

    def stateless_reset_state(self) -> Any:
        """Return the variables' values after a reset, and leave the metric as it is."""
        with self._assuming(self.variables):
            self.reset_state()
            return [variable.detach() for variable in self.variables]

    @contextmanager
    def _assuming(self, values: Sequence[Any]) -> Iterator[None]:
        if len(values) != len(self.variables):
            expected = f"a value for each of the {len(self.variables)} variables"
            raise arguments.invalid(self, "metric_variables", expected, values)
        with journal.Transaction(keep=False):
            for variable, value in zip(self.variables, values, strict=True):
                variable.assign(value)
            yield

    def _add_sums(self, shape: Sequence[int], *names: str) -> list[Param]:
        # float32 would stop counting at 16 million samples.
        return [self.add_variable(shape, dtype="float64", name=name) for name in names]

    def _check_width(self, sums: Param, predictions: Tensor) -> None:
        if sums.shape[-1] != predictions.shape[-1]:
            raise DNNShapeError(
                f"{self.label} counts {sums.shape[-1]} outputs, but got predictions of shape "
                f"{predictions.shape}."
            )

    def _report(self, value: Tensor) -> Tensor:
        """Return a ratio of the sums as the result, which later updates leave as it is."""
        return to_tensor(value.detach(), self._dtype if self._dtype.kind == "f" else FLOATX)

    def _follow(self, loss: Any) -> None:
        """Hear from `compile` which loss, if any, scores the same output."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"


class BuiltInMetric(Metric):
    """A metric that updates and reads its sums in ops alone, so that both can be skipped."""

    # The activation that the model lacks, if the loss that it is compiled with takes logits.
    _to_probabilities: Any = None

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        """Count a batch into the variables."""
        if type(y_pred) is not Tensor:
            y_pred = frames.paired(y_true, y_pred)
        batch = to_tensor(y_true), to_tensor(y_pred), as_weights(sample_weight)
        skip_metric(self, BuiltInMetric._count_batch, *batch)

    def result(self) -> Any:
        """Return the value over all batches since `reset_state`."""
        return skip_metric(self, type(self)._read_sums)

    def _follow(self, loss: Any) -> None:
        fn, self._to_probabilities = getattr(loss, "fn", None), None
        if built_in(fn) and getattr(loss, "from_logits", False) and self._wants_probabilities():
            softmax = functools.partial(ops.softmax, axis=getattr(loss, "axis", -1))
            self._to_probabilities = ops.sigmoid if "binary" in fn.__name__ else softmax  # type: ignore[union-attr]

    def _wants_probabilities(self) -> bool:
        """Tell whether its thresholds are the default ones, which are not meant for logits."""
        return False

    def _count_batch(self, y_true: Any, y_pred: Any, sample_weight: Tensor | None) -> None:
        if self._to_probabilities and isinstance(y_pred, Tensor) and y_pred._logits is None:
            y_pred = masks.under(y_pred.mask, self._to_probabilities(y_pred))
        if not masks.has_mask(y_pred):
            return self._update_sums(y_true, y_pred, sample_weight)
        y_pred = masks.with_usable_mask(self.label, y_pred, sample_weight, self._skips_padding())
        with ignoring_masks():
            return self._update_sums(y_true, y_pred, sample_weight)

    def _skips_padding(self) -> bool:
        """Tell whether the metric has a way to leave padding out without a mask."""
        return getattr(self, "ignore_class", getattr(self, "_ignore_class", None)) is not None

    def _update_sums(self, y_true: Any, y_pred: Any, sample_weight: Tensor | None) -> None:
        raise NotImplementedError

    def _read_sums(self) -> Any:
        raise NotImplementedError


def as_weights(sample_weight: TensorLike) -> Tensor | None:
    """Return sample weights as a Tensor, in which Python's numbers keep all their digits."""
    if sample_weight is None or isinstance(sample_weight, Tensor):
        return sample_weight
    return to_tensor(sample_weight, "float64")


def get(identifier: Any) -> Any:
    """Return the function or the object that a name stands for. Any loss is a metric too."""
    return None if identifier is None else registry.get(identifier)


def serialize(metric: Any) -> Any:
    """Return a name or a dict of JSON values, from which `deserialize` rebuilds the metric."""
    return registry.serialize(metric)


def deserialize(config: Any, custom_objects: Any = None) -> Any:
    """Rebuild a metric from what `serialize` returned. `custom_objects` maps names to your own."""
    return registry.deserialize(config, custom_objects)
