"""The command line: `python -m benchmarks --help`."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import benchmarks
from benchmarks import driver, options, report
from benchmarks.frameworks import PEERS
from benchmarks.results import BenchmarkError
from benchmarks.workloads import GROUPS, WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = options.parser("benchmarks", benchmarks.__doc__, rounds=6)
    options.add_names(parser, "--workloads", [*GROUPS, *WORKLOADS])
    options.add_names(parser, "--frameworks", ["dnn", *PEERS])
    add = parser.add_argument
    add(
        "--device", choices=["cpu", "gpu"], default="cpu", help="on a GPU, PyTorch is the only peer"
    )
    text = "timed part of a run (default: %(default)s)"
    add("--seconds", type=options.seconds, default=2.0, help=text)
    add("--kernels", choices=["avx2", "portable"], help="cap all at AVX2, or run dnn on NumPy")
    add("--json", type=Path, metavar="FILE", help="also save every run's measurements")
    arguments = parser.parse_args()
    if arguments.device == "gpu":
        if (
            arguments.frameworks is not parser.get_default("frameworks")
            and "keras" in arguments.frameworks
        ):
            parser.error("Keras is a peer only with --device cpu")
        arguments.frameworks = [name for name in arguments.frameworks if name != "keras"]
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        parser.error(f"--json must name a file in an existing folder, got {arguments.json}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    chosen = {name for word in arguments.workloads for name in GROUPS.get(word, [word])}
    try:
        results = driver.measure(
            [name for name in WORKLOADS if name in chosen],
            options.contestants(arguments.frameworks, arguments.baseline),
            rounds=arguments.rounds,
            seconds=arguments.seconds,
            threads=arguments.threads,
            device=arguments.device,
            kernels=arguments.kernels,
            baseline=arguments.baseline,
        )
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
    print(report.render(results))
    if arguments.json:
        arguments.json.write_text(json.dumps(dataclasses.asdict(results), indent=2) + "\n")


if __name__ == "__main__":
    main()
