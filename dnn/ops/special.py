"""Special functions. All but `erf`, `erfc` and `ndtr` need SciPy."""

import math
from collections.abc import Callable
from typing import Any

from dnn import xumo
from dnn.core import extras
from dnn.core.errors import DNNValueError
from dnn.graph import checks
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops import error_function as formulas
from dnn.ops.conversion import to_float, to_tensor
from dnn.ops.numpy.arithmetic import exp
from dnn.ops.primitive import Elementwise, Rule, operation
from dnn.xumo import Array

__all__ = ["digamma", "erf", "erfc", "erfcinv", "erfinv", "lgamma", "ndtr", "polygamma"]

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _provided(name: str, theirs: str) -> Callable[..., Array]:
    """Return a forward formula that calls SciPy's function, or its equal on the arrays' device."""

    def forward(xp: Any, *arrays: Array) -> Array:
        if not xumo.on_gpu(arrays[-1]):
            extras.require("scipy.special", "scipy", f"ops.{name}")
        module = xumo.special_module(arrays[-1])
        return getattr(module, theirs)(*arrays).astype(arrays[-1].dtype, copy=False)

    return forward


def _from_scipy(name: str, *rules: Rule | None, theirs: str | None = None) -> Elementwise:
    return Elementwise(name, _provided(name, theirs or name), *rules)


# exp(-rate x^2), without the overflow of x^2.
_BELL = Elementwise(
    "bell",
    lambda xp, x, rate: xp.exp(xp.square(xp.minimum(xp.abs(x), formulas.FAR)) * -rate),
    lambda dy, y, x, rate: dy * (x * y) * (-2 * rate),
)

_ERF = Elementwise("erf", formulas.erf, lambda dy, y, x: dy * _BELL(x, rate=1.0) * _ERF_SLOPE)


@operation
def erf(x: TensorLike) -> Tensor:
    """Return the error function: the integral of 2 / sqrt(pi) * exp(-t^2) from 0 to x."""
    return _ERF(to_float(x))


_ERFC = Elementwise("erfc", formulas.erfc, lambda dy, y, x: dy * _BELL(x, rate=1.0) * -_ERF_SLOPE)


@operation
def erfc(x: TensorLike) -> Tensor:
    """Return 1 - erf(x), with all its digits even where it is tiny."""
    return _ERFC(to_float(x))


_NDTR = Elementwise(
    "ndtr", formulas.ndtr, lambda dy, y, x: dy * _BELL(x, rate=0.5) / math.sqrt(2 * math.pi)
)


@operation
def ndtr(x: TensorLike) -> Tensor:
    """Return the probability that a standard normal variable is below x."""
    return _NDTR(to_float(x))


_ERFINV = _from_scipy("erfinv", lambda dy, y, x: dy * exp(y * y) / _ERF_SLOPE)


@operation
def erfinv(x: TensorLike) -> Tensor:
    """Return the inverse of `erf`, for x from -1 to 1."""
    return _ERFINV(to_float(x))


_ERFCINV = _from_scipy("erfcinv", lambda dy, y, x: dy * exp(y * y) / -_ERF_SLOPE)


@operation
def erfcinv(x: TensorLike) -> Tensor:
    """Return the inverse of `erfc`, for x from 0 to 2."""
    return _ERFCINV(to_float(x))


_LGAMMA: Elementwise = _from_scipy("lgamma", lambda dy, y, x: dy * _DIGAMMA(x), theirs="gammaln")


@operation
def lgamma(x: TensorLike) -> Tensor:
    """Return log(|Gamma(x)|)."""
    return _LGAMMA(to_float(x))


_DIGAMMA: Elementwise = _from_scipy("digamma", lambda dy, y, x: dy * _POLYGAMMA(to_tensor(1), x))


@operation
def digamma(x: TensorLike) -> Tensor:
    """Return the derivative of `lgamma`."""
    return _DIGAMMA(to_float(x))


_POLYGAMMA: Elementwise = _from_scipy(
    "polygamma", None, lambda dy, y, n, x: dy * _POLYGAMMA(n + 1, x)
)


@operation
def polygamma(n: TensorLike, x: TensorLike) -> Tensor:
    """Return the `n`th derivative of `digamma`. The integers `n` broadcast against `x`."""
    order = to_tensor(n)
    if order.dtype.kind not in "iu" or (isinstance(n, int) and n < 0):
        raise _bad_order(n)
    checks.reject(order < 0, order, _bad_order)
    return _POLYGAMMA(order, to_float(x))


def _bad_order(n: Any) -> Exception:
    return DNNValueError(f"ops.polygamma expects integers from 0 up as `n`, but got {n!r}.")
