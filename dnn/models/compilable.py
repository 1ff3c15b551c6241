"""`Compilable`: the part of a model that has a loss, metrics and an optimizer, and takes steps."""

import inspect
from typing import Any

from dnn import ops, optimizers, xumo
from dnn.callbacks.callback import Logs, plain_logs
from dnn.core.errors import DNNValueError
from dnn.core.members import overrides
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.graph.transfer import relocate
from dnn.layers import Layer
from dnn.layers.base.owner import collect_losses
from dnn.layers.base.placement import device_of
from dnn.metrics import Metric
from dnn.training import steps
from dnn.training.compiled import Compiled, reporting_order, results_of


class Compilable(Layer):
    """The methods that deal with one batch; `Model` is the class to use."""

    optimizer: Any = None
    loss: Any = None
    _compiled: Compiled | None = None
    _census: steps.Census | None = None
    _compute_loss_takes_training = True
    # A call of the model depends on none of these. The census answers for them in a step.
    _unrelated = Layer._unrelated | {
        *("optimizer", "loss", "_compiled", "_census", "_history"),
        *("stop_training", "stop_evaluating", "stop_predicting"),
    }

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: Any = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Choose the optimizer, the loss and the metrics, each as a name, an object or a function.

        With several outputs, give lists in their order or dicts by their names. Only
        `weighted_metrics` see sample weights. The last four arguments are hints for other
        runtimes, and have no effect.
        """
        chosen = None if optimizer is None else optimizers.get(optimizer)
        outputs = getattr(self, "output_names", None)
        self._compiled = Compiled(loss, loss_weights, metrics, weighted_metrics, outputs)
        self.optimizer, self._census = chosen, None
        if loss is not None:
            vars(self)["loss"] = loss  # An assignment is refused, with the advice to compile.
            self._parts_changed()
        declared = inspect.signature(self.compute_loss).parameters
        self._compute_loss_takes_training = "training" in declared

    @property
    def compiled(self) -> bool:
        return self._compiled is not None

    def train_step(self, data: Any) -> Logs:
        """Train on one batch, and return the metrics by name. `fit` enters the model only here."""
        return steps.train(self, data)

    def test_step(self, data: Any) -> Logs:
        """Count one batch of `evaluate` or a validation, and return the metrics by name."""
        return steps.test(self, data)

    def predict_step(self, data: Any) -> Any:
        """Return the outputs for one batch of `predict`. Targets in `data` are ignored."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """Return the compiled loss, plus the added losses and the penalties on weights."""
        compiled = self._require_compiled("compute_loss")
        terms = compiled.loss(y, y_pred, sample_weight)
        census = self._take_census()
        own = self._overrides("losses")
        added = (
            self.losses if own else collect_losses([self, *census.sublayers], census.regularized)
        )
        terms += map(ops.sum, added)
        if not terms:
            raise DNNValueError(f"{self.label} has no loss. Give one to `compile`.")
        total = sum(terms[1:], terms[0])
        if not self._overrides("compute_loss"):  # An override may add to the total.
            compiled.loss_tracker.notice(total, y_pred)
        return total

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Logs:
        """Count a batch in the compiled metrics, and return the results of all metrics."""
        compiled = self._require_compiled("compute_metrics")
        if compiled.is_matched and not self._take_census().own_results:
            return compiled.group(self.metrics).count(y, y_pred, sample_weight)
        if compiled.metrics:
            compiled.metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result() if self._take_census().own_results else self._results()

    @property
    def metrics(self) -> list[Metric]:
        """The loss tracker, the compiled metrics, and those that are attributes of any layer."""
        compiled = self._compiled.all_metrics() if self._compiled else []
        return compiled + self._take_census().metrics

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns; those of compiled metrics after the first batch."""
        keys = plain_logs(self._results()).keys() | (() if self.loss is None else {"loss"})
        return reporting_order(self.metrics, keys)

    def get_metrics_result(self) -> Logs:
        """Return the current value of each metric by name, as Python numbers where scalar."""
        return plain_logs(self._results())

    def reset_metrics(self) -> None:
        """Call `reset_state` on each of `metrics`."""
        # Once an epoch, find layers that were attached in the meantime.
        if self._census is not None and not self._census.lists_same(steps.Census(self)):
            self._census = None
        if xumo.gpu_in_use():  # A metric is made where the user is, but counts beside the model.
            relocate(
                [state for metric in self.metrics for state in metric.variables], device_of(self)
            )
        for metric in self.metrics:
            metric.reset_state()

    def _results(self) -> Logs:
        if self._compiled is None:
            return results_of(self.metrics)
        return self._compiled.group(self.metrics).results()

    def _metrics_by_key(self) -> dict[str, Metric]:
        """Return the metric behind each key of the logs."""
        compiled = self._compiled.metrics if self._compiled else None
        entries = (compiled._entries if compiled else None) or {}
        own = {metric.name: metric for metric in reversed(self.metrics)}
        return own | {key: entry[0] for key, entry in entries.items()}

    def _take_census(self) -> steps.Census:
        census = self._census
        if census is None or not census.is_current(self):
            census = self._census = steps.Census(self)
        return census

    def _require_compiled(self, method: str) -> Compiled:
        if self._compiled is None:
            raise DNNValueError(
                f"{self.label} must be compiled before `{method}`. Call "
                "`model.compile(optimizer, loss)` first."
                + " Its own `compile` must call `super().compile()`."
                * self._overrides("compile")
            )
        return self._compiled

    def _overrides(self, *members: str) -> bool:
        return overrides(self, Compilable, *members)
