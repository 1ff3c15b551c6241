"""Graphs of any number of ops on a small matrix, and the time of a first step through one."""

import time
from types import ModuleType
from typing import Any

import numpy as np

_WARM_UP_OPS = 4


def chain(ops: ModuleType, x: Any, count: int) -> Any:
    for _ in range(count):
        x = ops.sin(x)
    return x


def ladder(ops: ModuleType, x: Any, count: int) -> Any:
    """Every value is read twice, so a pass that follows paths instead of edges would never end."""
    for _ in range(count // 4):
        x = (x + ops.sin(x)) * 0.5 + 1e-4
    return x


def fan(ops: ModuleType, x: Any, count: int) -> Any:
    """One value is read by half of all ops, each with another factor."""
    total = x
    for index in range(count // 2):
        total = total + x * (index / count)
    return total


def products(ops: ModuleType, x: Any, count: int) -> Any:
    """Products keep the ops between them from fusing, and backward needs every operand."""
    y = x
    for _ in range(count // 2):
        y = ops.sin(ops.matmul(y, x))
    return y


GRAPHS = {graph.__name__: graph for graph in (chain, ladder, fan, products)}


def first_step_seconds(dnn: ModuleType, graph: str, count: int) -> float:
    """Time recording a graph, taking its gradient, and reading both results."""

    def step(side: int, count: int) -> None:
        x = dnn.Tensor(np.eye(side, dtype=np.float32), requires_grad=True)
        total = dnn.ops.sum(GRAPHS[graph](dnn.ops, x, count))
        (gradient,) = dnn.grad(total, x)
        if not np.isfinite(gradient.numpy() + total.numpy()).all():
            raise RuntimeError(f"The {graph} of {count:,} ops has a result that is not finite.")

    # This pays for the imports. It has another shape, so that nothing it plans can be reused.
    step(3, _WARM_UP_OPS)
    start = time.perf_counter()
    step(4, count)
    return time.perf_counter() - start
