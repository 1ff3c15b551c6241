"""Keras's control flow. dnn runs eagerly, so these are Python's own `if` and loops."""

from collections.abc import Callable, Sequence
from typing import Any

from dnn.core import tree
from dnn.core.errors import DNNIndexError, DNNShapeError
from dnn.graph.symbolic import SymbolicTensor
from dnn.graph.tensor import TensorLike, wrap
from dnn.ops.conversion import to_host, to_tensor
from dnn.ops.numpy.shapes import stack
from dnn.ops.primitive import operation


def cond(pred: TensorLike, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """Return what one function gives. With a symbolic `pred`, the model computes both."""
    if isinstance(pred, SymbolicTensor):
        return choose(pred, true_fn(), false_fn())
    return true_fn() if wrap(to_host(pred)) else false_fn()


@operation
def choose(pred: TensorLike, if_true: Any, if_false: Any) -> Any:
    return tree.map_structure(to_tensor, if_true if wrap(to_host(pred)) else if_false)


@operation
def switch(index: TensorLike, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """Return `branches[index](*operands)`."""
    number = wrap(to_host(index)).__index__()
    if not -len(branches) <= number < len(branches):
        raise DNNIndexError(f"ops.switch: index {number} is not one of {len(branches)} branches.")
    return branches[number](*operands)


@operation
def fori_loop(lower: Any, upper: Any, body_fun: Callable[[int, Any], Any], init_val: Any) -> Any:
    """Apply `value = body_fun(i, value)` for each `i` from `lower` up to `upper`."""
    value = tree.map_structure(to_tensor, init_val)
    for step in range(lower, upper):
        value = body_fun(step, value)
    return value


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    maximum_iterations: int | None = None,
) -> Any:
    """Apply `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds."""
    several = isinstance(loop_vars, (tuple, list))
    values = tree.map_structure(to_tensor, tuple(loop_vars) if several else (loop_vars,))
    steps = 0
    while (maximum_iterations is None or steps < maximum_iterations) and cond(*values):
        values = tuple(body(*values)) if several else (body(*values),)
        steps += 1
    return values if several else values[0]


@operation
def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    """Apply `function` to each row of `elements`, one at a time, and stack the results."""
    tensors = [to_tensor(leaf) for leaf in tree.flatten(elements)]
    if len({x.shape[:1] for x in tensors}) != 1 or tensors[0].shape[:1] in ((), (0,)):
        raise DNNShapeError(
            "ops.vectorized_map needs the same number of rows, one or more, in every element, "
            f"but got shapes {[x.shape for x in tensors]}."
        )
    results = [function(tree.pack_as(elements, row)) for row in zip(*tensors, strict=True)]
    return tree.pack_as(results[0], map(stack, zip(*map(tree.flatten, results), strict=True)))
