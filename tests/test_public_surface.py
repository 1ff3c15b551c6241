"""What is public changes only on purpose, and the manual uses nothing else."""

import difflib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

from tests import public_surface

pytestmark = pytest.mark.cpu_only

ROOT = Path(__file__).parents[1]
FOR_MAINTAINERS = {"architecture.md", "contributing.md", "kernels.md"}


def test_the_public_surface_is_the_recorded_one():
    recorded = public_surface.RECORD.read_text("utf-8").splitlines()
    changes = difflib.unified_diff(recorded, public_surface.lines(), n=0)
    if listing := "\n".join(line for line in list(changes)[2:] if not line.startswith("@@")):
        pytest.fail(
            f"What is public differs from {public_surface.RECORD.name}:\n{listing}\n"
            "Removing or changing a name, a parameter or a default breaks the promise of "
            "compatibility. To record additions, run: python -m tests.public_surface",
            pytrace=False,
        )


def paths_in(text):
    """Yield the dotted names of dnn's that a page or a script uses."""
    roots = {"dnn": "dnn"}
    for module, names in re.findall(r"^from (dnn[\w.]*) import ([\w, ]+)", text, re.MULTILINE):
        roots |= {item.split()[-1]: f"{module}.{item.split()[0]}" for item in names.split(",")}
    yield from roots.values()
    for root, rest in re.findall(r"(?<![\w./-])(\w+)((?:\.\w+)+)", text):
        if root in roots and not rest.endswith(".md"):
            yield roots[root] + rest


def is_public(path):
    exported, (above, *names) = public_surface.exported(), path.split(".")
    for name in names:
        if f"{above}.{name}" not in exported:
            return above == "dnn.xumo" and hasattr(np, name)
        member = exported[f"{above}.{name}"]
        if not inspect.ismodule(member):
            break
        above = member.__name__
    return True


def test_the_manual_and_the_examples_use_only_public_names():
    assert not any(map(is_public, ["dnn.core", "dnn.layers.core.dense.Dense", "dnn.xumo.on_gpu"]))
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.*")]
    used = {
        (file.name, path)
        for file in files
        if file.name not in FOR_MAINTAINERS
        for path in paths_in(file.read_text("utf-8"))
    }
    assert ("README.md", "dnn.layers.Dense") in used
    assert [(name, path) for name, path in sorted(used) if not is_public(path)] == []
