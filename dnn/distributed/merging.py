"""Making the ranks' metrics, moving statistics and logs those of the global batch, after a step."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.callbacks.callback import Logs, plain_logs
from dnn.core import revision
from dnn.distributed.buckets import weighted_sums
from dnn.distributed.shard import StepShard
from dnn.graph import Param
from dnn.xumo import Array


class Merger:
    """Serves one epoch. Between steps, every rank holds the same state.

    Attributes:
        weights: The model's, which are slow to list.
    """

    def __init__(self, world: Any, model: Any) -> None:
        self._world, self._model = world, model
        steps = "train_step", "test_step", "compute_metrics", "get_metrics_result"
        self._own_logs = model._overrides(*steps)
        self._own_training = model._overrides("train_step")
        self._first_step = True
        self._find_weights()
        self._find_counters()

    def begin(self) -> None:
        self._versions = {weight: weight.version for weight in self._statistics}
        self._before = {variable: variable._data for variable in self._counters}
        # A user's step may also change the other weights without an optimizer.
        self._held = {w: (w.version, w._data) for w in self._learnt}

    def end(self, shard: StepShard, logs: Logs) -> Logs:
        """Merge what the step has changed on each rank, and return its global logs."""
        told = self._tell(logs) if self._own_logs and shard.rows else None
        if self._first_step:  # It may have made some of the state.
            self._first_step = False
            self._find_counters()
            if not self._built or self._revision != revision.current:
                self._find_weights()
        versions = self._versions
        changed = [i for i, w in enumerate(self._statistics) if w.version != versions.get(w)]
        moved = [
            i
            for i, (weight, (version, _)) in enumerate(self._held.items())
            if weight.version != version and weight not in shard.updated
        ]
        reports = self._world.gather("the end of a step", (changed, moved, told))
        all_changed, all_moved, all_told = zip(*reports, strict=True)
        self._merge(shard, _chosen(self._statistics, all_changed))
        self._merge_moves(shard, _chosen(list(self._held), all_moved))
        if not self._own_logs:
            results: Logs = self._model._results()
            return results
        return self._global_logs(
            [(share, told) for share, told in zip(shard.shares, all_told, strict=True) if share]
        )

    def _find_weights(self) -> None:
        layers = [self._model, *self._model._take_census().sublayers]
        self._built, self._revision = all(layer.built for layer in layers), revision.current
        self.weights = list(dict.fromkeys(w for layer in layers for w in layer._own_weights()))
        self._statistics = [weight for weight in self.weights if not weight._created_trainable]
        self._learnt = [w for w in self.weights if w._created_trainable and self._own_training]

    def _find_counters(self) -> None:
        variables = (variable for metric in self._model.metrics for variable in metric.variables)
        self._counters = list(dict.fromkeys(variables))

    def _merge(self, shard: StepShard, statistics: list[Param]) -> None:
        """A statistic becomes the mean over the ranks, and a counter grows by all they added."""
        complete = {variable for metric in shard.complete for variable in metric.variables}
        counters = [variable for variable in self._counters if variable not in complete]
        # In float64, so that the mean of equal values is that value.
        means = _flat([weight._data for weight in statistics]) * shard.shares[self._world.rank]
        before = _flat(
            [self._before[v] if v in self._before else np.zeros(v.shape) for v in counters]
        )
        sums = np.concatenate([means, _flat([v._data for v in counters]) - before])
        if not shard.rows:
            sums[:] = 0
        self._world.add_up("the sum of the metrics", sums)
        sums[len(means) :] += before
        start = 0
        for param in statistics + counters:
            old = param._data
            values = sums[start : start + old.size].reshape(old.shape)
            values = values if old.dtype.kind == "f" else np.rint(values)
            param._adopt(xumo.move_beside(np.array(values, old.dtype), old))
            start += old.size

    def _merge_moves(self, shard: StepShard, weights: list[Param]) -> None:
        """Each weight moves by the mean of the ranks' changes."""
        starts = [self._held[weight][1] for weight in weights]
        changes = [weight._data - start for weight, start in zip(weights, starts, strict=True)]
        shares = [shard.shares[self._world.rank]] * len(weights)
        means = weighted_sums(self._world, "the mean of the weights", changes, shares)
        for weight, start, mean in zip(weights, starts, means, strict=True):
            weight.assign(start + mean)

    def _results(self) -> Logs:
        return plain_logs(self._model._results()) | plain_logs(self._model.get_metrics_result())

    def _tell(self, logs: Logs) -> dict[str, tuple[Any, list[str]]]:
        """Return each logged value, with the names of the metrics whose result it equals."""
        results = self._results()
        return {
            key: (value, [name for name, result in results.items() if _equal(result, value)])
            for key, value in plain_logs(logs).items()
        }

    def _global_logs(self, reports: list[tuple[float, Any]]) -> Logs:
        """A metric's result is taken anew, and any other number is averaged."""
        logs, results = {}, self._results()
        for key in sorted({key for _, told in reports for key in told}):
            entries = [(share, *told[key]) for share, told in reports if key in told]
            shares, values, sources = zip(*entries, strict=True)
            if names := set(results).intersection(*sources):
                logs[key] = results[key if key in names else min(names)]
            elif all(np.shape(v) == np.shape(values[0]) and _is_numeric(v) for v in values):
                same = all(_equal(value, values[0]) for value in values)
                logs[key] = values[0] if same else np.average(values, 0, shares)
            else:
                logs[key] = values[0]
        return logs


def _chosen(weights: list[Param], positions: Iterable[list[int]]) -> list[Param]:
    """Return the weights that any rank has listed."""
    return [weights[i] for i in sorted(set().union(*positions))]


def _flat(arrays: list[Array]) -> Any:
    return np.concatenate([(), *map(xumo.to_cpu, arrays)], None, dtype="float64")


def _is_numeric(value: Any) -> bool:
    return isinstance(value, (int, float, np.ndarray))


def _equal(a: Any, b: Any) -> bool:
    return _is_numeric(a) and _is_numeric(b) and np.array_equal(a, b)
