"""The contestants, and how a process imports the one that it runs."""

import os
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

NAMES = {"dnn": "dnn", "baseline": "Baseline", "torch": "PyTorch", "keras": "Keras"}
PEERS = ("torch", "keras")
# Holds the folder of the other checkout of dnn, in the processes that a benchmark starts.
BASELINE_VARIABLE = "BENCHMARK_BASELINE"


def package(framework: str) -> str:
    """Return the name under which a contestant is imported."""
    return "dnn" if framework == "baseline" else framework


def load(framework: str) -> ModuleType:
    """Import a contestant. A process can hold only one checkout of dnn."""
    if framework != "baseline":
        return import_module(framework)
    checkout = os.environ[BASELINE_VARIABLE]
    if checkout not in sys.path:
        sys.path.insert(0, checkout)
    dnn = import_module("dnn")
    if Path(dnn.__file__).parents[1] != Path(checkout):
        raise RuntimeError(f"The baseline is in {checkout}, but {dnn.__file__} was imported.")
    return dnn
