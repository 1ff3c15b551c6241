"""Where the time of a training step goes."""

import statistics
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from dnn import ops
from dnn.core import tree
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.graph.context import enable_grad
from dnn.graph.gradients import gradients
from dnn.inspection import rehearsal
from dnn.inspection.explaining import short, title
from dnn.inspection.observing import labels, paths
from dnn.inspection.origins import Origin
from dnn.inspection.stopwatch import Kernel, Stopwatch
from dnn.inspection.tables import Table

_NO_ARITHMETIC = ("view", "copy", "check")
_NOT_FUSED = ("NumPy", "CuPy", "pair")


class Timing(NamedTuple):
    """One layer's seconds, with those of its sublayers and of all its calls.

    Attributes:
        name: The layer's path, as `activations` takes it.
        depth: How many layers lie between it and the model.
        fused: Whether its arithmetic ran on dnn's kernels: "yes", "partly" or "no"; "-" if it has
            none.
        line: The file and line of the user's behind most of its own time; None if there is none.
    """

    name: str
    type: str
    depth: int
    forward: float
    backward: float
    fused: str
    line: str | None


class Profile:
    """What `Model.profile` returns. It prints as a table.

    Attributes:
        rows: A `Timing` for each layer in the order of the calls, and one for the loss.
        forward, backward: The seconds of the whole passes.
        update: The seconds of the metrics and the optimizer.
    """

    def __init__(
        self, title: str, rows: list[Timing], forward: float, backward: float, update: float
    ) -> None:
        self._title, self.rows = title, rows
        self.forward, self.backward, self.update = forward, backward, update

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        total = self.forward + self.backward
        rows = [
            {
                "Layer (type)": f"{'| ' * row.depth}{row.name} ({row.type})",
                "Forward ms": f"{row.forward * 1e3:.3f}",
                "Backward ms": f"{row.backward * 1e3:.3f}",
                "Share": f"{(row.forward + row.backward) / (total or 1):.0%}",
                "Fused": row.fused,
                "Line": short(row.line),
            }
            for row in self.rows
        ]
        footer = f"Forward {self.forward * 1e3:.3f} ms, backward {self.backward * 1e3:.3f} ms"
        if self.update:
            footer += f", metrics and optimizer {self.update * 1e3:.3f} ms"
        return Table(self._title, rows, ("Forward ms", "Backward ms", "Share"), [footer])


def profile(model: Any, batch: Any, repeats: int) -> Profile:
    """Do `model.profile`."""
    trains = unpack_x_y_sample_weight(batch)[1] is not None and model.optimizer is not None
    frozen = model.built and not model.trainable_weights
    step = rehearsal.train if trains and not frozen else _gradients
    runs = rehearsal.rehearse(model, step, batch, repeats)
    known, spent = paths(model), _medians(runs)
    kernels = [kernel for section in runs[-1].sections for kernel in section.kernels]
    fused = _fused(kernels, model, known)
    totals: dict[Any, list[float]] = defaultdict(lambda: [0.0, 0.0])
    lines: dict[Any, Counter[str]] = defaultdict(Counter)
    for origin, seconds in spent.items():
        keys = _keys(origin, model, known)
        for key in keys:
            totals[key][origin.backward] += seconds
        if origin.line:
            lines[keys[-1]][origin.line] += seconds  # type: ignore[assignment]

    def row(key: Any, name: str, kind: str, depth: int, line: str | None) -> Timing:
        line = lines[key].most_common(1)[0][0] if lines[key] else line
        forward, backward = totals[key]
        return Timing(name, kind, depth, forward, backward, _verdict(fused[key]), line)

    called = [layer for layer in runs[-1].called if layer in known]
    rows = [
        row(layer, known[layer], type(layer).__name__, depth, layer._made_at)
        for layer, depth in _outline(model, called)
    ]
    rows.append(row("loss", "loss", "all terms", 0, None))
    forward, backward = totals["all"]
    return Profile(title(model, batch), rows, forward, backward, sum(totals["update"]))


@enable_grad
def _gradients(model: Any, batch: Any) -> Any:
    """The two passes, for a model that cannot take a training step on this batch."""
    x, y, sample_weight = unpack_x_y_sample_weight(batch)
    outputs = model(x, training=True)
    if y is None:
        floats = [z for z in tree.flatten(outputs) if z is not None and z.dtype.kind == "f"]
        loss = sum([*map(ops.mean, floats), *map(ops.sum, model.losses)], ops.zeros(()))
    else:
        loss = ops.mean(model.compute_loss(x=x, y=y, y_pred=outputs, sample_weight=sample_weight))
    weights = model.trainable_weights
    return loss, weights and gradients([(loss, None)], weights, free=True)


def _medians(runs: list[Stopwatch]) -> dict[Origin, float]:
    """Return the seconds by origin. Rows add these up, so that parts never exceed the whole."""
    totals = [defaultdict(float, run.python) for run in runs]
    for run, total in zip(runs, totals, strict=True):
        for kernel in (kernel for section in run.sections for kernel in section.kernels):
            for origin in kernel.payers:
                total[origin] += kernel.seconds / len(kernel.payers)
    origins = dict.fromkeys(origin for total in totals for origin in total)
    return {origin: statistics.median(total[origin] for total in totals) for origin in origins}


def _keys(origin: Origin, model: Any, known: dict[Any, str]) -> list[Any]:
    """Return the rows and totals that an op counts towards, the innermost last."""
    if origin.part in ("metrics", "optimizer"):
        return ["update"]
    layers = dict.fromkeys(layer for layer in origin.route if layer in known or layer is model)
    return ["all", *(layers or ["loss"])]


def _fused(kernels: list[Kernel], model: Any, known: dict[Any, str]) -> dict[Any, set[bool]]:
    """Tell for each row whether each of its forward kernels is dnn's own."""
    fused: dict[Any, set[bool]] = defaultdict(set)
    for kernel in kernels:
        for origin in kernel.origins if kernel.kind not in _NO_ARITHMETIC else ():
            for key in () if origin.backward else _keys(origin, model, known):
                fused[key].add(kernel.kind not in _NOT_FUSED)
    return fused


def _outline(model: Any, called: list[Any]) -> list[tuple[Any, int]]:
    """Return the layers with their depths, each after its parent, and siblings as they ran."""
    order = {layer: position for position, layer in enumerate(called)}
    outline: dict[Any, int] = {}
    pending, seen = [(model, -1)], {model}
    while pending:
        layer, depth = pending.pop()
        if layer in order:
            outline[layer] = depth
        inner = [part for part in labels(layer) if part not in seen]
        seen.update(inner)
        inner.sort(key=lambda part: -order.get(part, -1))
        pending += [(part, depth + (layer is model or layer in order)) for part in inner]
    return list(outline.items())


def _verdict(kinds: set[bool]) -> str:
    return "-" if not kinds else "partly" if len(kinds) > 1 else "yes" if True in kinds else "no"
