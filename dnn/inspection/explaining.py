"""The text of `Model.explain`."""

import itertools
import os
import statistics
from collections import Counter
from collections.abc import Iterable
from typing import Any

from dnn.core import tree
from dnn.core.errors import DNNValueError
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.inspection import rehearsal
from dnn.inspection.observing import paths
from dnn.inspection.origins import Origin
from dnn.inspection.stopwatch import Kernel, Section, Stopwatch
from dnn.inspection.tables import Table, in_bytes
from dnn.training import loop


def explain(model: Any, batch: Any, training: bool, repeats: int) -> str:
    """Do `model.explain`."""
    if training:
        model._require_compiled("explain")
        if model.optimizer is None and not model._overrides("train_step"):
            raise DNNValueError(f"{model.label} was compiled without an optimizer to train it.")
    step = rehearsal.train if training else loop.predict_batch
    sections = _medians(rehearsal.rehearse(model, step, batch, repeats))
    names = paths(model) | {model: model.name}
    numbers = itertools.count(1)
    tables = [_table(section, section.flush and next(numbers), names) for section in sections]
    kind = "Training" if training else "Prediction"
    everything = [kernel for section in sections for kernel in section.kernels]
    plans = _counted(sum(section.flush is not None for section in sections), "plan")
    head = f"{title(model, batch)}\n{kind} step: {plans}, {_totals(everything)}"
    return "\n\n".join([head, *(table.text() for table in tables), _flushes(sections)])


def title(model: Any, batch: Any) -> str:
    first = tree.flatten(unpack_x_y_sample_weight(batch)[0])[0]
    return f'Model: "{model.name}" on {model.device}, batch of {len(first)}'


def short(line: str | None) -> str:
    """Return a file and line without the folder."""
    return os.path.basename(line or "")


def _medians(runs: list[Stopwatch]) -> list[Section]:
    """Return the last run, with the median times of the runs that went the same way."""

    def outline(run: Stopwatch) -> list[list[Any]]:
        return [[kernel.origins for kernel in section.kernels] for section in run.sections]

    last = outline(runs[-1])
    sections = []
    for same in zip(*(run.sections for run in runs if outline(run) == last), strict=True):
        kernels = [
            times[-1]._replace(seconds=statistics.median(kernel.seconds for kernel in times))
            for times in zip(*(section.kernels for section in same), strict=True)
        ]
        sections.append(same[-1]._replace(kernels=kernels))
    return sections


def _table(section: Section, number: int | None, names: dict[Any, str]) -> Table:
    rows = [
        {
            "Kernel": kernel.kind,
            "Ops": _ops(kernel),
            "Shape": "" if kernel.shape is None else str(kernel.shape),
            "ms": f"{kernel.seconds * 1e3:.3f}",
            "From": _distinct(_place(origin, names) for origin in kernel.origins),
            "Line": _distinct(short(origin.line) for origin in kernel.origins),
        }
        for kernel in section.kernels
    ]
    if section.flush is None:
        return Table(f"Run at once: {_totals(section.kernels)}", rows, ("ms",), [])
    reason, line = section.flush
    heading = f"Plan {number}: {_totals(section.kernels)}, peak {in_bytes(section.peak_bytes)}"
    return Table(heading, rows, ("ms",), [f"Flushed{f' at {line}' if line else ''}: {reason}."])


def _flushes(sections: list[Section]) -> str:
    counts = Counter(section.flush for section in sections if section.flush and section.flush.line)
    if not counts:
        return "No line of yours forces a flush."
    lines = [
        f"  {flush.line}: {flush.reason}" + f" ({count} times)" * (count > 1)
        for flush, count in counts.items()
    ]
    return "\n".join(["Lines of yours that force a flush:", *lines])


def _ops(kernel: Kernel) -> str:
    """Name a kernel's ops; of a long chain, the first few."""
    ops = [origin.op for origin in kernel.origins if origin.op]
    return ", ".join(ops) if len(ops) <= 5 else f"{', '.join(ops[:4])} and {len(ops) - 4} more"


def _place(origin: Origin, names: dict[Any, str]) -> str:
    layer = origin.route[-1] if origin.route else None
    name = origin.part if layer is None else names.get(layer) or layer.name
    return f"{name} (backward)" if origin.backward else name


def _distinct(texts: Iterable[str]) -> str:
    return ", ".join(filter(None, dict.fromkeys(texts)))


def _totals(kernels: list[Kernel]) -> str:
    seconds = sum(kernel.seconds for kernel in kernels)
    return f"{_counted(len(kernels), 'kernel')}, {seconds * 1e3:.3f} ms"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
