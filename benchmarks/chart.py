"""Draw the training speed-ups: `python -m benchmarks.chart results.json chart.svg`."""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.results import Results, Run
from benchmarks.workloads import GROUPS

_COLOURS = {"stacks": "#7fb2e0", "everyday": "#8fcfa8"}
_LEGENDS = {"stacks": "Stacks of built-in layers", "everyday": "Everyday models"}


def draw(results: Results) -> Figure:
    speed_ups = results.speed_ups()
    if not speed_ups:
        raise ValueError("The chart needs results of dnn and of at least one peer.")
    ratios = list(speed_ups.values())
    figure = Figure(figsize=(6.4, 1.1 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for group, members in GROUPS.items():
        if rows := [row for row, name in enumerate(speed_ups) if name in members]:
            widths = [ratios[row].median for row in rows]
            axes.barh(rows, widths, 0.6, color=_COLOURS[group], label=_LEGENDS[group])
    axes.set_yticks(range(len(ratios)), list(speed_ups))
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    for row, ratio in enumerate(ratios):
        axes.plot([ratio.low, ratio.high], [row, row], color="#1f3b57", linewidth=1.2)
        axes.text(ratio.high + 0.05, row, f"{ratio.median:.2f} times", va="center")
    axes.axvline(1, color="#555555", linestyle="--", linewidth=1)
    axes.set_xlim(0, max(ratio.high for ratio in ratios) * 1.2)
    axes.set_xlabel("Training speed against the faster of PyTorch and Keras: median and range")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    source, target = sys.argv[1:]
    saved = json.loads(Path(source).read_text())
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "dnn"})
    figure = draw(Results(**saved | {"runs": [Run(**run) for run in saved["runs"]]}))
    figure.savefig(target, metadata={"Date": None})
