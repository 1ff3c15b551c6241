"""The metrics given to `compile`, each matched to an output."""

import copy
from collections.abc import Sequence
from typing import Any

from dnn import metrics
from dnn.core import names, revision, tree
from dnn.core.errors import DNNValueError
from dnn.graph import Tensor
from dnn.graph.skipping import skip
from dnn.graph.transfer import relocate
from dnn.losses.skipping import skip_metric
from dnn.training.compiled_loss import CompiledLoss, Triple
from dnn.training.outputs import per_output
from dnn.xumo import Device

_ACCURACY = ("accuracy", "acc")


class CompiledMetrics(metrics.Metric):
    """The metrics given to `compile`, as one metric whose result is a dict."""

    # The loss only says which output is which, and so a user's own loss keeps no metric slow.
    _unrelated = metrics.Metric._unrelated | {"_loss"}

    def __init__(self, plain: Any, weighted: Any, loss: CompiledLoss) -> None:
        super().__init__(name="compile_metrics")
        self._given = _Given(plain, weighted)
        self._loss = loss
        self._entries: dict[str, tuple[metrics.Metric, int, bool]] | None = None

    @property
    def metrics(self) -> list[metrics.Metric]:
        return [metric for metric, _, _ in (self._entries or {}).values()]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        skip_metric(self, CompiledMetrics._update, y_true, y_pred, sample_weight)

    def result(self) -> dict[str, Any]:
        return skip(self, CompiledMetrics._results)

    def _update(self, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        triples = self._loss.triples(y_true, y_pred, sample_weight)
        if self._entries is None:
            self._entries = self._match(triples)
            revision.advance()
        for metric, position, weighted in self._entries.values():
            target, output, weights = triples[position]
            flat = type(target) is type(output) is Tensor and target.ndim == 1
            if flat and output.shape == (len(target), 1):  # A user's metric would broadcast these.
                target = target.reshape(output.shape)
            if weighted and weights is not None:
                metric.update_state(target, output, sample_weight=weights)
            else:
                metric.update_state(target, output)

    def _results(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        entries, outputs = self._entries or {}, self._loss.names
        for key, (metric, position, _) in entries.items():
            result = metric.result()
            if not isinstance(result, dict):
                results[key] = result
                continue
            prefix = f"{outputs[position]}_" * (len(outputs) > 1)
            taken = {*results, *entries} - {key}
            results |= {names.unused(f"{prefix}{k}", taken, {}): v for k, v in result.items()}
        return results

    def reset_state(self) -> None:
        for metric in self.metrics:
            metric.reset_state()

    def _match(self, triples: Sequence[Triple]) -> dict[str, tuple[Any, int, bool]]:
        outputs = self._loss.names
        entries: dict[str, tuple[Any, int, bool]] = {}
        taken = {"loss", *(tracker.name for tracker in self._loss.trackers.values())}
        for weighted, position, identifier in self._given.entries(outputs):
            target, output, _ = triples[position]
            if target is None:
                raise DNNValueError(
                    f"Metrics need targets for {outputs[position]!r}, but `y` has none."
                )
            metric = _as_metric(identifier, target, output, self._loss.losses[position])
            if any(metric is used for used, _, _ in entries.values()):
                metric = copy.deepcopy(metric)  # One object cannot count two things.
            metric._follow(self._loss.losses[position])
            relocate(metric.variables, Device.of(tree.flatten(output)[0]))
            metric.reset_state()
            key = metric.name if len(outputs) == 1 else f"{outputs[position]}_{metric.name}"
            if weighted and key in taken:
                key = key.removesuffix(metric.name) + f"weighted_{metric.name}"
            entries[names.unused(key, taken, {})] = metric, position, weighted
        return entries


class _Given:
    """`metrics` and `weighted_metrics`, as the user wrote them."""

    def __init__(self, plain: Any, weighted: Any) -> None:
        self._arguments = {"metrics": plain, "weighted_metrics": weighted}
        for identifier in tree.flatten([plain, weighted]):
            if isinstance(identifier, str) and identifier.lower() in _ACCURACY:
                continue
            metrics.get(identifier)

    def entries(self, outputs: Sequence[str]) -> list[tuple[bool, int, Any]]:
        """Return whether each metric is weighted, which output it is for, and the metric."""
        found = []
        for argument, value in self._arguments.items():
            whole = not value or (len(outputs) == 1 and not isinstance(value, dict))
            groups = [value] if whole else per_output(argument, value, outputs, optional=outputs)
            found += [
                (argument != "metrics", position, identifier)
                for position, group in enumerate(groups)
                for identifier in tree.flatten(group)
                if identifier is not None
            ]
        return found


def _as_metric(identifier: Any, y_true: Any, y_pred: Any, loss: Any) -> metrics.Metric:
    name = identifier if isinstance(identifier, str) else None
    if name and name.lower() in (*_ACCURACY, "binary_accuracy"):
        if name.lower() == "binary_accuracy" or y_pred.ndim < 2 or y_pred.shape[-1] == 1:
            logits = getattr(loss, "from_logits", False)
            return metrics.BinaryAccuracy(name, threshold=0.0 if logits else 0.5)
        if y_true.shape == y_pred.shape:
            return metrics.CategoricalAccuracy(name)
        return metrics.SparseCategoricalAccuracy(name)
    metric = metrics.get(identifier)
    if isinstance(metric, metrics.Metric):
        metric.name = name or metric.name
        return metric
    name = name or getattr(metric, "name", None) or getattr(metric, "__name__", None)
    return metrics.MeanMetricWrapper(metric, name or names.snake_case(type(metric).__name__))
