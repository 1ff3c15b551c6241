"""Logarithms, roots, and the trigonometric and hyperbolic functions."""

import functools
import math
from typing import Any

from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.activation_gradient import by_kernel
from dnn.ops.conversion import promote, to_float
from dnn.ops.numpy.arithmetic import divide_no_nan, exp, sqrt
from dnn.ops.numpy.elementwise import Binary, Unary, binary, unary
from dnn.ops.primitive import Elementwise, operation

_floats = functools.partial(promote, floating=True)

reciprocal = unary("reciprocal", lambda dy, y, x: -dy * y * y)
cbrt = unary("cbrt", lambda dy, y, x: dy / (3 * y * y))
exp2 = unary("exp2", lambda dy, y, x: dy * y * math.log(2))
expm1 = unary("expm1", lambda dy, y, x: dy * exp(x))
log1p = unary("log1p", lambda dy, y, x: dy / (1 + x))
log2 = unary("log2", lambda dy, y, x: dy / (x * math.log(2)))
log10 = unary("log10", lambda dy, y, x: dy / (x * math.log(10)))
logaddexp: Any = binary(
    "logaddexp",
    lambda dy, y, a, b: dy * exp(-logaddexp(0, b - a)),
    lambda dy, y, a, b: dy * exp(-logaddexp(0, a - b)),
    convert=_floats,
)

sin: Unary = unary("sin", lambda dy, y, x: dy * cos(x))
cos: Unary = unary("cos", lambda dy, y, x: -dy * sin(x))
tan = unary("tan", lambda dy, y, x: dy * (1 + y * y))
arcsin = unary("arcsin", lambda dy, y, x: dy / sqrt((1 - x) * (1 + x)))
arccos = unary("arccos", lambda dy, y, x: -dy / sqrt((1 - x) * (1 + x)))
arctan = unary("arctan", lambda dy, y, x: dy / (1 + x * x))
arctan2 = binary(
    "arctan2",
    lambda dy, y, a, b: dy * divide_no_nan(b, a * a + b * b),
    lambda dy, y, a, b: -dy * divide_no_nan(a, a * a + b * b),
    convert=_floats,
)
hypot: Binary = binary(
    "hypot",
    lambda dy, y, a, b: dy * divide_no_nan(a, y),
    lambda dy, y, a, b: dy * divide_no_nan(b, y),
    convert=_floats,
)

sinh: Unary = unary("sinh", lambda dy, y, x: dy * cosh(x))
cosh: Unary = unary("cosh", lambda dy, y, x: dy * sinh(x))
arcsinh = unary("arcsinh", lambda dy, y, x: dy / hypot(x, 1))
arccosh = unary("arccosh", lambda dy, y, x: dy / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = unary("arctanh", lambda dy, y, x: dy / ((1 - x) * (1 + x)))


_TANH = Elementwise(
    "tanh", lambda xp, x: xp.tanh(x), by_kernel("tanh", lambda dy, y, x: dy * (1 - y * y))
)


@operation
def tanh(x: TensorLike) -> Tensor:
    """Return the hyperbolic tangent, element by element."""
    return _TANH(to_float(x))


@operation
def deg2rad(x: TensorLike) -> Any:
    """Return degrees as radians."""
    return to_float(x) * (math.pi / 180)


@operation
def rad2deg(x: TensorLike) -> Any:
    """Return radians as degrees."""
    return to_float(x) * (180 / math.pi)
