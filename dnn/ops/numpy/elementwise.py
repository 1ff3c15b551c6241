"""Makes an operation of a NumPy function that works element by element."""

from collections.abc import Callable
from typing import Any, TypeAlias

from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import promote, to_float
from dnn.ops.primitive import Elementwise, Rule, operation

Unary: TypeAlias = Callable[[TensorLike], Any]
Binary: TypeAlias = Callable[[TensorLike, TensorLike], Any]


def numpy_primitive(name: str, *rules: Rule | None) -> Elementwise:
    return Elementwise(name, lambda xp, *arrays: getattr(xp, name)(*arrays), *rules)


def unary(name: str, *rules: Rule, convert: Callable[[Any], Tensor] = to_float) -> Unary:
    primitive = numpy_primitive(name, *rules)
    return publish(name, lambda x: primitive(convert(x)))


def binary(name: str, *rules: Rule, convert: Callable[..., list[Tensor]] = promote) -> Binary:
    primitive = numpy_primitive(name, *rules)
    return publish(name, lambda x1, x2: primitive(*convert(x1, x2)))


def publish(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` as an operation that `help` and `pickle` know as `dnn.ops.<name>`."""
    function.__module__ = "dnn.ops"
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return NumPy's `{name}`, element by element."
    return operation(function)
