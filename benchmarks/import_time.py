"""Compare the time of `import dnn`, and of the way to a first step, with that of `import numpy`.

Run `python -m benchmarks.import_time`. Each figure is from a fresh process with compiled bytecode,
and leaves out the interpreter's own start. The cases take turns, and a ratio is the median over the
rounds, with the lowest and the highest.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import options
from benchmarks.driver import rotated
from benchmarks.report import significant, spread, table
from benchmarks.results import Spread

CASES = {
    "import numpy": "import numpy",
    "import dnn": "import dnn",
    "a first step": """
import numpy, dnn
model = dnn.Sequential([dnn.Input((4,)), dnn.layers.Dense(2)])
model.compile("adam", "mse")
model.fit(numpy.ones((8, 4)), numpy.ones((8, 2)), verbose=0)
""",
}
_TIMED = "import time\nstart = time.{clock}()\n{code}\nprint(time.{clock}() - start)"


def seconds(code: str, checkout: Path | None, clock: str, cache: str) -> float:
    # Without `site`, since the hook of an editable install imports modules ahead of the clock, and
    # without the working folder, which would come before `checkout`.
    command = [sys.executable, "-S", "-P", "-c", _TIMED.format(clock=clock, code=code)]
    path = [str(checkout), *sys.path] if checkout else sys.path
    settings = {"PYTHONPATH": os.pathsep.join(path), "PYTHONPYCACHEPREFIX": cache}
    settings["PYTHONDONTWRITEBYTECODE"] = ""
    return float(subprocess.check_output(command, env=os.environ | settings))


def run(rounds: int, clock: str, baseline: Path | None) -> str:
    cases = {name: (code, None) for name, code in CASES.items()}
    compared = [name for name, code in CASES.items() if baseline and "dnn" in code]
    cases |= {f"{name}, baseline": (CASES[name], baseline) for name in compared}
    times: dict[str, list[float]] = {name: [] for name in cases}
    with tempfile.TemporaryDirectory() as cache:
        for case in cases.values():  # This writes the bytecode.
            seconds(*case, clock, cache)
        for index in range(rounds):
            for name in rotated(list(cases), index):
                times[name].append(seconds(*cases[name], clock, cache))
    rows = []
    for name, values in times.items():
        ratio = spread(Spread.of_ratios(values, times["import numpy"]))
        rows.append([name, significant(median(values) * 1e3), ratio])
    lines = [table(["Case", "Time (ms)", "Against `import numpy`"], rows, "--:")]
    for name in compared:
        ratio = spread(Spread.of_ratios(times[name], times[f"{name}, baseline"]))
        lines.append(f"{name}, dnn / Baseline: {ratio}")
    return "\n\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.import_time", None, __doc__)
    parser.add_argument("--rounds", type=options.positive, default=21)
    options.add_baseline(parser)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    arguments = parser.parse_args()
    clock = "thread_time" if arguments.cpu else "perf_counter"
    print(run(arguments.rounds, clock, arguments.baseline))


if __name__ == "__main__":
    main()
