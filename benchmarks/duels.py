"""Compare `predict`, and the training of other models than the workloads, with PyTorch.

latency      `predict` on one row, from NumPy to NumPy; also against ONNX Runtime on dnn's export
throughput   the same on a batch of 256
sweep        a training step of each seeded random model in `random_models.py`
numpy-layer  a training step of a workload with a user's NumPy layer in its middle
lengths      a training step on sequences of another length each time (`length_models.py`)

Each framework has a process of its own. For each case they take short turns, in an order that
rotates. A ratio is the other's time over dnn's: the median over those rounds, with the lowest and
the highest.
"""

from contextlib import ExitStack
from statistics import median

from benchmarks import driver, length_models, options, random_models
from benchmarks.frameworks import NAMES
from benchmarks.report import significant, spread, table
from benchmarks.results import Spread
from benchmarks.workloads import GROUPS

_NAMES = NAMES | {"onnx": "ONNX Runtime"}
# The peers and the cases of each.
_DUELS = {
    "latency": (["torch", "onnx"], GROUPS["stacks"]),
    "throughput": (["torch", "onnx"], GROUPS["stacks"]),
    "sweep": (["torch"], list(map(str, range(random_models.COUNT)))),
    "numpy-layer": (["torch"], ["tabular", "mlp", "cnn"]),
    "lengths": (["torch"], list(length_models.MODELS)),
}


def run(duel: str, cases: list[str], frameworks: list[str], rounds: int, seconds: float) -> str:
    """Return the table of a duel between dnn, which is first in `frameworks`, and the others."""
    others, rows = frameworks[1:], []
    with ExitStack() as stack:
        children = {x: stack.enter_context(driver.Child("contestant", x, duel)) for x in frameworks}
        for case in cases:
            entries = {name: (child, case) for name, child in children.items()}
            times = driver.take_turns(entries, rounds, seconds)
            cells = [significant(median(values) * 1e3) for values in times.values()]
            ratios = [spread(Spread.of_ratios(times[name], times["dnn"])) for name in others]
            rows.append([_label(duel, case), *cells, *ratios])
    columns = [f"{_NAMES[name]} (ms)" for name in frameworks]
    return table([duel, *columns, *(f"Against {_NAMES[name]}" for name in others)], rows, "--:")


def _label(duel: str, case: str) -> str:
    if duel != "sweep":
        return case
    plan = random_models.plan(int(case))
    return f"{case}: batch {plan.batch_size} of {plan}"


def main() -> None:
    parser = options.parser("benchmarks.duels", __doc__, rounds=5)
    parser.add_argument("duel", choices=_DUELS)
    parser.add_argument("cases", nargs="*", help="models, or the sweep's seeds (default: all)")
    parser.add_argument("--seconds", type=options.seconds, default=0.1, help="of one turn")
    options.add_names(parser, "--frameworks", ["dnn", "torch", "onnx"])
    arguments = parser.parse_args()
    peers, cases = _DUELS[arguments.duel]
    if arguments.duel != "sweep" and (unknown := set(arguments.cases) - set(cases)):
        parser.error(f"the cases are {', '.join(cases)}, got {', '.join(sorted(unknown))}")
    chosen = ["dnn", *(name for name in peers if name in arguments.frameworks)]
    frameworks = options.contestants(chosen, arguments.baseline)
    driver.prepare(arguments.threads, arguments.baseline)
    cases = arguments.cases or cases
    print(run(arguments.duel, cases, frameworks, arguments.rounds, arguments.seconds))


if __name__ == "__main__":
    main()
