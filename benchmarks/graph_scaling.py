"""Show how the time of a first step grows with the number of its ops.

A step records one of the graphs in `graphs.py`, takes its gradient, and reads the results. Each is
timed in a new process, so that it has to be planned. The sizes take turns, in an order that
rotates. The growth is the time for each op at the largest size over that at the smallest: 1 if the
time is in proportion. It is the median over the rounds, with the lowest and the highest.
"""

from statistics import median

from benchmarks import driver, options
from benchmarks.frameworks import NAMES
from benchmarks.graphs import GRAPHS
from benchmarks.report import significant, spread, table
from benchmarks.results import Spread


def run(graphs: list[str], frameworks: list[str], sizes: list[int], rounds: int) -> str:
    rows = []
    for graph in graphs:
        per_op = {(name, size): [] for size in sizes for name in frameworks}
        for index in range(rounds):
            for name, size in driver.rotated(list(per_op), index):
                seconds = driver.call_child("graph", name, graph, str(size))["seconds"]
                per_op[name, size].append(seconds / size)
        for name in frameworks:
            cells = [significant(median(per_op[name, size]) * 1e6) for size in sizes]
            growth = Spread.of_ratios(per_op[name, sizes[-1]], per_op[name, sizes[0]])
            rows.append([f"{graph} on {NAMES[name]}", *cells, spread(growth)])
    columns = [f"{size:,} ops" for size in sizes]
    return table(["µs for each op", *columns, "Growth (min-max)"], rows, "--:")


def main() -> None:
    parser = options.parser("benchmarks.graph_scaling", __doc__, rounds=3)
    options.add_names(parser, "--graphs", list(GRAPHS))
    sizes, text = [1000, 10_000, 100_000], "numbers of ops (default: %(default)s)"
    parser.add_argument("--sizes", nargs="+", type=options.positive, default=sizes, help=text)
    arguments = parser.parse_args()
    driver.prepare(arguments.threads, arguments.baseline)
    frameworks = options.contestants(["dnn"], arguments.baseline)
    print(run(arguments.graphs, frameworks, sorted(set(arguments.sizes)), arguments.rounds))


if __name__ == "__main__":
    main()
