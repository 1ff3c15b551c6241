"""Lay the results out as Markdown."""

import math
from statistics import geometric_mean, median

from benchmarks.frameworks import NAMES
from benchmarks.results import Measure, Results, Spread
from benchmarks.workloads import GROUPS, WORKLOADS

_ABSENT = "-"
# The cells of a table, by heading and then by workload.
_Columns = dict[str, dict[str, str]]


def render(results: Results) -> str:
    """Return the whole report. A ratio appears only if both of its frameworks ran."""
    sections = {
        "Training step (ms)": _speed(results),
        "Launch to first finished step (s)": _cost(results, "launch_seconds", unit=1),
        "Peak memory (MiB)": _cost(results, "peak_bytes", unit=2**20),
        "Share of the sgemm rate": _efficiency(results),
        "Conditions": _conditions(results),
    }
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in sections.items() if body)


def significant(value: float) -> str:
    """Write a positive number with at least three significant digits and no exponent."""
    magnitude = math.floor(math.log10(float(f"{value:.3g}")))
    return f"{value:,.{max(0, 2 - magnitude)}f}"


def _speed(results: Results) -> str:
    over_peer, over_baseline = results.speed_ups(), results.speed_ups("baseline")
    columns = _medians(results, "step_seconds", unit=1e-3)
    if over_peer:
        columns["Faster peer"] = {name: NAMES[results.faster_peer(name)] for name in over_peer}
        columns["dnn's speed-up (min-max)"] = {x: spread(ratio) for x, ratio in over_peer.items()}
    if over_baseline:
        cells = {name: spread(ratio) for name, ratio in over_baseline.items()}
        columns["Speed-up over the baseline (min-max)"] = cells
    means = _means(over_peer, "the faster peer") + _means(over_baseline, "the baseline")
    return "\n\n".join([_workload_table(results.workloads, columns), *means])


def _means(speed_ups: dict[str, Spread], rival: str) -> list[str]:
    """Give the geometric mean of each group of workloads, if more than one of them ran."""
    lines = []
    for group, names in GROUPS.items():
        ratios = [speed_ups[name].median for name in names if name in speed_ups]
        if len(ratios) > 1:
            title = f"Geometric mean against {rival}, {group} ({len(ratios)} of {len(names)})"
            lines.append(f"{title}: {geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x")
    return lines


def _cost(results: Results, measure: Measure, unit: float) -> str:
    columns = _medians(results, measure, unit)
    for other in ("torch", "baseline"):
        if {"dnn", other} <= set(results.frameworks):
            ratios = {x: spread(results.ratio(measure, x, "dnn", other)) for x in results.workloads}
            columns[f"dnn / {NAMES[other]} (min-max)"] = ratios
    return _workload_table(results.workloads, columns)


def _efficiency(results: Results) -> str:
    flops = {name: WORKLOADS[name].flops for name in results.workloads if WORKLOADS[name].flops}
    rate, columns = median(results.sgemm_rates), {}
    for framework in results.frameworks:
        times = {name: results.median("step_seconds", name, framework) for name in flops}
        columns[NAMES[framework]] = {x: f"{flops[x] / times[x] / rate:.1%}" for x in flops}
    columns["MFLOP per step"] = {name: significant(count / 1e6) for name, count in flops.items()}
    return _workload_table(list(flops), columns) if flops else ""


def _conditions(results: Results) -> str:
    rates = results.sgemm_rates
    sgemm = (significant(rate / 1e9) for rate in (median(rates), min(rates), max(rates)))
    rows = {
        "CPU": results.cpu,
        "Threads": str(results.threads),
        "sgemm": "{} GFLOP/s ({}-{})".format(*sgemm),
        "Rounds": f"{results.rounds}, timing each run for at least {results.seconds:g} s",
        **results.software,
    }
    return table(["Item", "Value"], [list(row) for row in rows.items()], align="---")


def _medians(results: Results, measure: Measure, unit: float) -> _Columns:
    """Make a column for each framework."""
    return {
        NAMES[framework]: {
            workload: significant(results.median(measure, workload, framework) / unit)
            for workload in results.workloads
            if results.ran(workload, framework)
        }
        for framework in results.frameworks
    }


def spread(ratio: Spread) -> str:
    return f"{ratio.median:.2f}x ({ratio.low:.2f}-{ratio.high:.2f})"


def _workload_table(workloads: list[str], columns: _Columns) -> str:
    rows = [[x, *(cells.get(x, _ABSENT) for cells in columns.values())] for x in workloads]
    return table(["Workload", *columns], rows, align="--:")


def table(header: list[str], rows: list[list[str]], align: str) -> str:
    rule = ["---", *[align] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
