"""The command-line options that several benchmarks take."""

import argparse
from pathlib import Path

from benchmarks import machine


def parser(module: str, description: str | None, rounds: int | None) -> argparse.ArgumentParser:
    """Return a parser that has `--threads` and `--baseline`, and `--rounds` if given a default."""
    result = argparse.ArgumentParser(
        f"python -m {module}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = result.add_argument
    if rounds:
        add("--rounds", type=positive, default=rounds, help="(default: %(default)s)")
    text = "for every contestant (default: %(default)s)"
    add("--threads", type=_threads, default=machine.usable_cores(), help=text)
    add_baseline(result)
    return result


def add_baseline(parser: argparse.ArgumentParser) -> None:
    text = "another checkout of dnn, with its extension built, to run as a contestant"
    parser.add_argument("--baseline", type=_checkout, metavar="PATH", help=text)


def add_names(parser: argparse.ArgumentParser, flag: str, names: list[str]) -> None:
    """Add an option that chooses some of `names`, and all of them by default."""
    text = f"any of {', '.join(names)} (default: all)"
    parser.add_argument(flag, nargs="+", choices=names, default=names, metavar="NAME", help=text)


def contestants(chosen: list[str], baseline: Path | None) -> list[str]:
    """Return dnn if it was chosen, the baseline if there is one, and then the chosen peers."""
    peers = [name for name in dict.fromkeys(chosen) if name != "dnn"]
    return ["dnn"] * ("dnn" in chosen) + ["baseline"] * (baseline is not None) + peers


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def seconds(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"must be finite and not negative, got {text}")
    return float(text)


def _threads(text: str) -> int:
    cores = machine.usable_cores()
    if not 1 <= int(text) <= cores:
        raise argparse.ArgumentTypeError(f"must be from 1 to {cores} here, got {text}")
    return int(text)


def _checkout(text: str) -> Path:
    if not Path(text, "dnn", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"must be a folder that holds the package dnn, got {text}")
    return Path(text).resolve()
