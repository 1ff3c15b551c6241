"""What `compile` sets up: the losses and the metrics of each output.

Names in them are checked at once. They are matched to the outputs at the first batch, since only
then are a subclassed model's outputs and the targets' shapes known.
"""

import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any

from dnn import metrics, ops
from dnn.callbacks.callback import Logs
from dnn.core import journal, names, tree
from dnn.core.revision import Tracked
from dnn.graph import Tensor
from dnn.graph.context import context
from dnn.graph.skipping import decide, skip
from dnn.graph.tensor import traces
from dnn.losses.skipping import skip_metric
from dnn.training.compiled_loss import CompiledLoss
from dnn.training.compiled_metrics import CompiledMetrics


class Compiled:
    """The result of one `compile`. `names` are those of the outputs, if the model is wired."""

    _unrelated = frozenset({"_group"})
    _group: "MetricGroup | None" = None
    # The `id` of the optimizer, once it is known not to be another model's.
    checked_optimizer = 0
    # Whether a user's `train_step` is known to leave out no weight.
    step_is_checked = False

    def __init__(self, loss: Any, loss_weights: Any, plain: Any, weighted: Any, names: Any) -> None:
        given = {"loss": loss, "loss_weights": loss_weights}
        given |= {"metrics": plain, "weighted_metrics": weighted}
        # For a checkpoint, in containers that the user cannot go on to change.
        self.arguments = tree.map_structure(lambda leaf: leaf, given)
        self.loss = CompiledLoss(loss, loss_weights, names)
        self.metrics = CompiledMetrics(plain, weighted, self.loss) if plain or weighted else None
        self.loss_tracker = LossTracker()

    def all_metrics(self) -> list[metrics.Metric]:
        own = [self.metrics] if self.metrics else []
        return [self.loss_tracker, *own, *self.loss.trackers.values()]

    @property
    def is_matched(self) -> bool:
        """Whether counting a batch leaves `all_metrics` as it is. The first may add trackers."""
        return self.metrics is None or bool(self.loss.names)

    def group(self, all_metrics: Sequence[metrics.Metric]) -> "MetricGroup":
        """Return the group of a model's metrics: the same one for as long as they are the same."""
        group, members = self._group, list(all_metrics)
        if group is None or not _same(group.members, members):
            group = self._group = MetricGroup(self, members)
        return group


def _same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


class MetricGroup(Tracked):
    """All the metrics of a model, so that one skipped call counts a batch and gives the results."""

    def __init__(self, compiled: Compiled, members: list[metrics.Metric]) -> None:
        self.members = members
        self._loss_tracker, self._compiled = compiled.loss_tracker, compiled.metrics

    def count(self, y: Any, y_pred: Any, sample_weight: Any) -> Logs:
        """Count a batch in the compiled metrics, and return the results of all."""
        if self._compiled is None:
            return self.results()
        return skip_metric(self, MetricGroup._count, y, y_pred, sample_weight)

    def results(self) -> Logs:
        return skip(self, MetricGroup._results)

    def _count(self, y: Any, y_pred: Any, sample_weight: Any) -> Logs:
        if self._compiled is not None:
            self._compiled.update_state(y, y_pred, sample_weight)
        return self._results()

    def _count_with_loss(self, loss: Tensor, samples: int, *batch: Any) -> Logs:
        self._loss_tracker._add_batch_mean(loss, samples)
        return self._count(*batch)

    def _results(self) -> Logs:
        return results_of(self.members)


def results_of(all_metrics: Sequence[metrics.Metric]) -> Logs:
    """Return the result of each metric by a name of its own, with those of a dict merged in."""
    results: Logs = {}
    for metric in all_metrics:
        result = metric.result()
        if isinstance(result, dict):
            results |= result
        else:
            name = metric.name
            results[names.unused(name, set(results), {}) if name in results else name] = result
    return results


class _Heard:
    """Whether a loss has been `counted`, and whether one has been `noticed`, since the last reset.

    They are kept on the host, since asking the counts would flush, or wait for a GPU. Code that
    may be skipped asks through `has`, and so is skipped only while the answer stays the same.
    """

    def __init__(self) -> None:
        self.counted = self.noticed = False

    def has(self, flag: str) -> bool:
        answer: bool = (
            decide(functools.partial(getattr, self, flag)) if traces else vars(self)[flag]
        )
        return answer

    def set(self, flag: str) -> None:
        if not self.has(flag):
            journal.write(self, flag, True)


class LossTracker(metrics.Mean):
    """The "loss" of the logs, which is never a false 0.

    If a custom step does not update it, it is the mean of what `compute_loss` returned. With
    nothing to go by, its result is an empty dict, which adds no entry to the logs.
    """

    def __init__(self) -> None:
        super().__init__("loss")
        self._computed = metrics.Mean()
        self._heard = _Heard()

    def notice(self, loss: Tensor, y_pred: Any) -> None:
        """Hear of a loss that the step may or may not go on to count."""
        if not self._heard.has("counted"):
            shape = getattr(tree.flatten(y_pred)[0], "shape", ())
            skip(self._computed, _add_mean, loss, shape[0] if shape else 1)
            self._heard.set("noticed")

    def _read_sums(self) -> Any:
        if self._heard.has("counted"):
            return super()._read_sums()
        return self._computed.result() if self._heard.has("noticed") else {}

    def reset_state(self) -> None:
        super().reset_state()
        self._heard.counted = self._heard.noticed = False

    def resume(self) -> None:
        """Take note of totals that were assigned from a backup."""
        self._heard.counted, self._heard.noticed = bool(self.count), bool(self._computed.count)

    def _accumulate(self, total: Any, count: Any) -> None:
        super()._accumulate(total, count)
        self._heard.set("counted")

    def begin_counting(self) -> None:
        """Promise to count this step's loss. Call it outside any call that may be skipped."""
        if not self._heard.counted:
            journal.write(self._heard, "counted", True)


def _add_mean(metric: metrics.Mean, loss: Tensor, samples: int) -> None:
    metric._add_batch_mean(ops.mean(loss.detach()), samples)


def count_batch(model: Any, loss: Tensor, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Logs:
    """Count a built-in step's batch in the loss and the metrics, and return their results."""
    recording, context.recording = context.recording, False
    try:
        first = x if type(x) is Tensor else next(v for v in tree.flatten(x) if v is not None)
        compiled, batch = model._compiled, (y, y_pred, sample_weight)
        if compiled.is_matched and not model._overrides("compute_metrics", "get_metrics_result"):
            group = compiled.group(model.metrics)
            return skip(group, MetricGroup._count_with_loss, loss, first.shape[0], *batch)
        compiled.loss_tracker._add_batch_mean(loss, first.shape[0])
        logs: Logs = model.compute_metrics(x, y, y_pred, sample_weight=sample_weight)
        return logs
    finally:
        context.recording = recording


def reporting_order(all_metrics: Sequence[metrics.Metric], keys: Collection[str]) -> list[str]:
    """Order `keys` as Keras's `evaluate` does: the metrics' own names first, the rest sorted."""
    groups = [m.metrics if isinstance(m, CompiledMetrics) else [m] for m in all_metrics]
    own = [metric.name for group in groups for metric in group if metric.name in keys]
    return list(dict.fromkeys(own + sorted(keys)))
