"""What `compile` sets up: the losses and the metrics of each output.

Names in them are checked at once. They are matched to the outputs at the first batch, since only
then are a subclassed model's outputs and the targets' shapes known.
"""

from collections.abc import Collection, Sequence
from typing import Any

from dnn import metrics, ops
from dnn.callbacks.callback import Logs
from dnn.core import journal, tree
from dnn.graph import Tensor
from dnn.graph.context import context
from dnn.training.compiled_loss import CompiledLoss
from dnn.training.compiled_metrics import CompiledMetrics


class Compiled:
    """The result of one `compile`. `names` are those of the outputs, if the model is wired."""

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


class LossTracker(metrics.Mean):
    """The "loss" of the logs, which is never a false 0.

    If a custom step does not update it, it is the mean of what `compute_loss` returned. With
    nothing to go by, its result is an empty dict, which adds no entry to the logs.
    """

    def __init__(self) -> None:
        super().__init__("loss")
        self._computed = metrics.Mean()
        # Kept on the host, since asking the counts would wait for a GPU.
        self._counted = self._noticed = False

    def notice(self, loss: Tensor, y_pred: Any) -> None:
        """Hear of a loss that the step may or may not go on to count."""
        if not self._counted:
            shape = getattr(tree.flatten(y_pred)[0], "shape", ())
            self._computed._add_batch_mean(ops.mean(loss.detach()), shape[0] if shape else 1)
            journal.write(self, "_noticed", True)

    def result(self) -> Any:
        if self._counted:
            return super().result()
        return self._computed.result() if self._noticed else {}

    def reset_state(self) -> None:
        super().reset_state()
        self._counted = self._noticed = False

    def resume(self) -> None:
        """Take note of totals that were assigned from a backup."""
        self._counted, self._noticed = bool(self.count), bool(self._computed.count)

    def _accumulate(self, total: Any, count: Any) -> None:
        super()._accumulate(total, count)
        self.begin_counting()

    def begin_counting(self) -> None:
        if not self._counted:
            journal.write(self, "_counted", True)


def count_batch(model: Any, loss: Tensor, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Logs:
    """Count a built-in step's batch in the loss and the metrics, and return their results."""
    recording, context.recording = context.recording, False
    try:
        first = x if type(x) is Tensor else next(v for v in tree.flatten(x) if v is not None)
        model._compiled.loss_tracker._add_batch_mean(loss, first.shape[0])
        logs: Logs = model.compute_metrics(x, y, y_pred, sample_weight=sample_weight)
        return logs
    finally:
        context.recording = recording


def reporting_order(all_metrics: Sequence[metrics.Metric], keys: Collection[str]) -> list[str]:
    """Order `keys` as Keras's `evaluate` does: the metrics' own names first, the rest sorted."""
    groups = [m.metrics if isinstance(m, CompiledMetrics) else [m] for m in all_metrics]
    own = [metric.name for group in groups for metric in group if metric.name in keys]
    return list(dict.fromkeys(own + sorted(keys)))
