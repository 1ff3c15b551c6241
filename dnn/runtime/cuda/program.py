"""The text that NVRTC compiles, and the signatures that it declares."""

import re
from functools import cache
from importlib.resources import files

BLOCK = 256
"""Threads in a block."""

SLOTS = 72
"""Weights in one update: what fits, with the scalars, in a launch's 4,096 bytes of arguments."""

OPTIONS = ("--std=c++17",)

_FORMULAS = ("choices", "elementary", "activations", "cells", "losses", "random", "rows", "updates")
_KERNELS = (
    "elementwise",
    "columns",
    "windows",
    "depthwise",
    "losses",
    "recurrent",
    "rows",
    "updates",
)


@cache
def source() -> str:
    """Every kernel as one text. CuPy's disk cache would not notice a change in an `#include`."""
    paths = (
        "cuda/source/prelude.cuh",
        *(f"formulas/{name}.h" for name in _FORMULAS),
        *(f"cuda/source/{name}.cu" for name in _KERNELS),
    )
    parts = [f"#define BLOCK {BLOCK}\n#define SLOTS {SLOTS}"]
    for path in paths:
        text = files("dnn.runtime").joinpath(path).read_text(encoding="utf-8")
        parts.append(f'#line 1 "{path}"\n' + text.replace("#pragma once", ""))
    return "\n".join(parts)


@cache
def signatures() -> dict[str, list[tuple[str, str]]]:
    """For each kernel, the type and the name of each parameter."""
    declarations = re.findall(r"^KERNEL (\w+)\(([^)]*)\)", source(), re.MULTILINE)
    return {
        name: re.findall(r"(?:const )?(\w+\*?) (\w+)", parameters)
        for name, parameters in declarations
    }
