"""Making the ranks' metrics those of the global batch, after a step that they have divided."""

from typing import Any

import numpy as np

from dnn import xumo
from dnn.graph import Param
from dnn.xumo import Array


def counts_of(model: Any) -> dict[Param, Array]:
    """Return the value of each variable of a model's metrics."""
    return {variable: variable._data for metric in model.metrics for variable in metric.variables}


def merge(world: Any, model: Any, before: dict[Param, Array], has_rows: bool) -> None:
    """Let each variable grow from its value `before` by what all the ranks have added to it."""
    counts = counts_of(model)
    # The first step may have made some of them.
    start = _flat([before[v] if v in before else np.zeros(v.shape) for v in counts])
    sums = _flat(list(counts.values())) - start if has_rows else np.zeros_like(start)
    world.add_up("the sum of the metrics", sums)
    sums += start
    place = 0
    for variable, old in counts.items():
        values = sums[place : place + old.size].reshape(old.shape)
        values = values if old.dtype.kind == "f" else np.rint(values)
        variable._adopt(xumo.move_beside(np.array(values, old.dtype), old))
        place += old.size


def _flat(arrays: list[Array]) -> Any:
    return np.concatenate([(), *map(xumo.to_cpu, arrays)], None, dtype="float64")
