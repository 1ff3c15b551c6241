"""Follow the resident memory of one long `fit`, whose sequence length changes at every step.

It needs Linux. The models and batches are those of `python -m benchmarks.duels lengths`. Memory is
read after each epoch of 16 steps. A column has the highest reading since the column before it, and
the growth is that of the last column over the one after the first epoch's.
"""

import math
from itertools import pairwise

from benchmarks import driver, options
from benchmarks.frameworks import NAMES
from benchmarks.length_models import MODELS, STEPS_PER_EPOCH
from benchmarks.report import significant, table

_PARTS = 10


def run(models: list[str], frameworks: list[str], steps: int) -> str:
    epochs = max(2, math.ceil(steps / STEPS_PER_EPOCH))
    ends = sorted({0, 1} | {math.ceil(epochs * part / _PARTS) for part in range(1, _PARTS + 1)})
    rows = []
    for model in models:
        for name in frameworks:
            readings = driver.call_child("resident", name, model, str(epochs))["bytes"]
            peaks = [max(readings[start:end]) / 2**20 for start, end in pairwise(ends)]
            growth = f"{peaks[-1] / peaks[1] - 1:+.1%}"
            rows.append([f"{model} on {NAMES[name]}", *map(significant, peaks), growth])
    columns = [f"{end * STEPS_PER_EPOCH:,}" for end in ends[1:]]
    return table(["MiB, up to step", *columns, f"Growth since {columns[1]}"], rows, "--:")


def main() -> None:
    parser = options.parser("benchmarks.length_memory", __doc__, rounds=None)
    options.add_names(parser, "--models", list(MODELS))
    options.add_names(parser, "--frameworks", ["dnn", "torch"])
    text = "(default: %(default)s)"
    parser.add_argument("--steps", type=options.positive, default=10_000, help=text)
    arguments = parser.parse_args()
    driver.prepare(arguments.threads, arguments.baseline)
    frameworks = options.contestants(arguments.frameworks, arguments.baseline)
    print(run(arguments.models, frameworks, arguments.steps))


if __name__ == "__main__":
    main()
