"""Linear algebra on matrices and on stacks of them: `keras.ops.linalg`."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dnn import xumo
from dnn.core import arguments, checks, exports
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph.checks import reject
from dnn.graph.context import context
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.axes import Axes, many_axes
from dnn.ops.conversion import promote, to_float, to_tensor, widened
from dnn.ops.numpy.arithmetic import absolute, divide_no_nan, root_of_squares, square
from dnn.ops.numpy.creation import zeros_like
from dnn.ops.numpy.indexing import read_at
from dnn.ops.numpy.logic import equal, where
from dnn.ops.numpy.matrices import tril
from dnn.ops.numpy.reductions import count_nonzero, max, min, sum
from dnn.ops.numpy.shapes import expand_dims, moveaxis, squeeze, swapaxes
from dnn.ops.primitive import JointPrimitive, Primitive, Rule, operation, or_zeros
from dnn.xumo import Array

__all__ = ["cholesky", "det", "eigh", "inv", "norm", "solve"]


# Why NumPy may find no result, in its own words.
_SINGULAR = "Singular matrix"
_FAILURES = {"inv": _SINGULAR, "solve": _SINGULAR, "cholesky": "Matrix is not positive definite"}


def _no_result(name: str, shape: tuple[int, ...], reason: Any, _: Any = None) -> Exception:
    return DNNValueError(
        f"ops.{name} has no result for this input of shape {shape}: {reason}. "
        "Adding a small multiple of the identity may help."
    )


def _reject_failure(xp: Any, name: str, inputs: list[Array], y: Array) -> None:
    """CuPy reports no failure, so know one by what finite inputs cannot otherwise give."""
    failed = ~xp.isfinite(y).all()
    if name == "cholesky":
        failed = failed | (y.diagonal(0, -2, -1) <= 0).any()
    for x in inputs:
        failed = failed & xp.isfinite(x).all()
    checks.reject(failed, failed, partial(_no_result, name, inputs[0].shape, _FAILURES[name]))


def _lapack(name: str, compute: Callable[..., Array], *rules: Rule, infer: Any = None) -> Primitive:
    """A primitive of `compute(xp.linalg, matrices, *others)`.

    One that may find no solution has no shape rule, so that it raises where it is called.
    """

    def forward(xp: Any, a: Array, *others: Array) -> Array:
        # LAPACK has no float16.
        wide = [x.astype("float32") if x.itemsize < 4 else x for x in (a, *others)]
        try:
            y = compute(xp.linalg, *wide)
        except np.linalg.LinAlgError as error:
            if not context.dry_run:
                raise _no_result(name, a.shape, error) from None
        else:
            if xp is not np and name in _FAILURES and not context.dry_run:
                _reject_failure(xp, name, wide, y)
            return y.astype(a.dtype, copy=False)
        # A model finds its shapes by running on zeros, which are singular.
        stand_in = xp.zeros_like(wide[0]) + xp.eye(*a.shape[-2:], dtype=wide[0].dtype)
        return compute(xp.linalg, stand_in, *wide[1:]).astype(a.dtype)

    return Primitive(name, forward, *rules, infer=infer)


def _square(name: str, x: TensorLike) -> Tensor:
    matrices = to_float(x)
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        raise DNNShapeError(f"ops.{name} needs square matrices, but got shape {matrices.shape}.")
    return matrices


def _t(x: Tensor) -> Any:
    return swapaxes(x, -1, -2)


def _symmetric(x: Tensor) -> Any:
    return (x + _t(x)) * 0.5


_INV = _lapack("inv", lambda linalg, x: linalg.inv(x), lambda dy, y, x: -_t(y) @ dy @ _t(y))


@operation
def inv(x: TensorLike) -> Tensor:
    """Return the inverse of each matrix. A singular one raises a ValueError."""
    return _INV(_square("inv", x))


_SOLVE: Primitive = _lapack(
    "solve",
    lambda linalg, a, b: linalg.solve(a, b),
    lambda dy, y, a, b: -_SOLVE(_t(a), dy) @ _t(y),
    lambda dy, y, a, b: _SOLVE(_t(a), dy),
)


@operation
def solve(a: TensorLike, b: TensorLike) -> Any:
    """Return the `x` of `a @ x == b`. A `b` of one axis, or one fewer than `a`, holds vectors."""
    a, b = promote(a, b, floating=True)
    a = _square("solve", a)
    vectors = b.ndim in (1, a.ndim - 1)
    if b.ndim == 0 or b.shape[-1 if vectors else -2] != a.shape[-1]:
        raise DNNShapeError(
            f"ops.solve needs `b` with {a.shape[-1]} rows for shape {a.shape}, but got {b.shape}."
        )
    b = b[..., None] if vectors else b
    if a.shape[:-2] != b.shape[:-2]:  # CuPy does not broadcast stacks as NumPy does.
        a, b = a + zeros_like(b[..., :1, :1]), b + zeros_like(a[..., :1, :1])
    x = _SOLVE(a, b)
    return x[..., 0] if vectors else x


def _is_ill_conditioned(x: Tensor, inverse: Tensor) -> bool:
    """Tell whether a second derivative by way of the inverse would cancel to noise."""
    size, of_inverse = (max(absolute(part.detach()), (-2, -1)) for part in (x, inverse))
    return bool((size * of_inverse > float(np.finfo(x.dtype).eps) ** -0.75)._data.any())


def _cofactors(x: Tensor, determinant: Tensor) -> Any:
    if x.shape[-1] > 8 and determinant._data.all():
        inverse = _INV(x)
        if not (context.recording and _is_ill_conditioned(x, inverse)):
            return determinant[..., None, None] * _t(inverse)
    # Each is the determinant of a minor. That costs more, but holds at and near a singular matrix.
    steps = xumo.Device.of(x).xm.arange(x.shape[-1])
    others = steps[:-1] + (steps[:-1] >= steps[:, None])
    minors = read_at(x, (..., others[:, None, :, None], others[None, :, None, :]))
    return _DET(minors) * (1 - (steps + steps[:, None]) % 2 * 2)


_DET: Primitive = _lapack(
    "det",
    lambda linalg, x: linalg.det(x),
    lambda dy, y, x: dy[..., None, None] * _cofactors(x, y),
    infer=lambda x: x.with_shape(x.shape[:-2]),
)


@operation
def det(x: TensorLike) -> Tensor:
    """Return the determinant of each square matrix on the last two axes."""
    return _DET(_square("det", x))


def _cholesky_rule(dy: Tensor, y: Tensor, x: Tensor) -> Any:
    inner = _t(y) @ dy
    inner = (tril(inner) + tril(inner, -1)) * 0.5
    return _SOLVE(_t(y), _t(_SOLVE(_t(y), inner)))


_CHOLESKY = _lapack("cholesky", lambda linalg, x: linalg.cholesky(x), _cholesky_rule)


@operation
def cholesky(x: TensorLike, upper: bool = False) -> Any:
    """Return the triangular factor of the symmetric part of a positive definite `x`."""
    lower = _CHOLESKY(_symmetric(_square("cholesky", x)))
    return _t(lower) if upper else lower


def _from_spectrum(vectors: Tensor, values: Tensor) -> Any:
    return (vectors * values[..., None, :]) @ _t(vectors)


def _noise(x: Tensor, left: Tensor, values: Tensor, right: Tensor) -> Any:
    """Return how far rounding may have moved each value of `x = left @ diag(values) @ right.T`."""
    x, left, values, right = (absolute(part.detach()) for part in (x, left, values, right))
    of_entries = float(np.finfo(x.dtype).eps) * sum(left * (x @ right), -2)
    of_lapack = x.shape[-2] * float(np.finfo("float64").eps) * max(values, -1, True, initial=0)
    return of_entries + of_lapack


def _over(numerator: Any, denominator: Any, noise: Any) -> Any:
    """Divide, with 0 where the denominator cannot be told from 0."""
    return divide_no_nan(numerator, where(absolute(denominator) <= noise, 0, denominator))


def _sums(values: Any) -> Any:
    return values[..., None, :] + values[..., None]


def _gaps(values: Any) -> Any:
    return values[..., None, :] - values[..., None]


def _eigh(xp: Any, x: Array) -> list[Array]:
    try:
        parts = xp.linalg.eigh(x.astype("float32") if x.itemsize < 4 else x)
    except np.linalg.LinAlgError as error:
        raise _no_result("eigh", x.shape, error) from None
    return [part.astype(x.dtype, copy=False) for part in parts]


def _eigh_rule(dys: Any, ys: Any, xs: Any, needs: Any) -> list[Any]:
    """The vectors of a repeated value count as not turning among themselves.

    That is exact for a function of their span. For `V f(L) V^T` it would leave out `f'` times
    entries of the incoming gradient, which cannot be told from `dys`.
    """
    (values, vectors), (d_values, d_vectors) = ys, dys
    if d_vectors is None:
        return [_from_spectrum(vectors, d_values)]
    turns, gaps = _t(vectors) @ d_vectors, _gaps(values)
    noise = _sums(_noise(xs[0], vectors, values, vectors))
    dx = vectors @ _over(turns, gaps, noise) @ _t(vectors)
    if d_values is None:
        return [dx]
    repeated = sum(absolute(gaps) <= noise, -1) > 1
    used = (d_values != 0) | (count_nonzero(d_vectors, -2) > 0)
    reject(repeated & used, values, _repeated_eigenvalue)
    return [dx + _from_spectrum(vectors, d_values)]


def _repeated_eigenvalue(value: float) -> Exception:
    return DNNValueError(
        f"ops.eigh has the eigenvalue {value:g} more than once, so a gradient through both its "
        "values and its vectors cannot be found. Separate the values, as by adding small, "
        "unequal numbers to the diagonal, or put `stop_gradient` on the values or the vectors."
    )


_EIGH = JointPrimitive("eigh", _eigh, _eigh_rule, infer=None)


@operation
def eigh(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Return the rising eigenvalues of the symmetric part of `x`, and eigenvectors as columns."""
    values, vectors = _EIGH(_symmetric(_square("eigh", x)))
    return values, vectors


def _svd(xp: Any, x: Array) -> list[Array]:
    left, values, right = xp.linalg.svd(x.astype("float64"), full_matrices=False)
    return [part.astype(x.dtype) for part in (left, values, right.swapaxes(-1, -2))]


def _svd_rule(dys: Any, ys: Any, xs: Any, needs: Any) -> list[Any]:
    (left, values, right), (d_left, d_values, d_right) = ys, or_zeros(dys, ys)
    noise = _noise(xs[0], *ys)
    inner = _t(left) @ d_left
    of_left, of_right = ((turn - _t(turn)) * 0.5 for turn in (inner, _t(right) @ d_right))
    # Only turning both sides together is ambiguous at a repeated value.
    together = _over(of_left + of_right, _gaps(values), _sums(noise))
    apart = _over(of_left - of_right, _sums(values), _sums(noise))
    outside = _over(d_left - left @ inner, values[..., None, :], noise[..., None, :])
    return [(left @ (together + apart) + left * d_values[..., None, :] + outside) @ _t(right)]


def _singular_value_rule(dy: Tensor, y: Tensor, x: Tensor) -> Any:
    """A value of 0 is a kink, and its smallest slope there is 0."""
    left, values, right = _SVD(x)
    dy = where(values <= _noise(x, left, values, right), 0, dy)
    return (left * dy[..., None, :]) @ _t(right)


# Both are of a matrix that is no wider than it is tall.
_SVD = JointPrimitive("svd", _svd, _svd_rule, infer=None, label="norm")
_SINGULAR_VALUES = _lapack(
    "norm", lambda linalg, x: linalg.svd(x, compute_uv=False), _singular_value_rule
)


@operation
def norm(x: TensorLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """Return NumPy's vector norm over one axis, or its matrix norm over two."""
    x = to_float(x)
    axes = many_axes("ops.norm", axis, x.ndim)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise DNNShapeError(f"ops.norm needs one axis or two, but got {axes} of shape {x.shape}.")
    if ord is None or (len(axes), ord) in ((1, 2), (2, "fro")):
        return to_tensor(root_of_squares(sum(square(widened(x)), axes, keepdims)), x.dtype)
    if len(axes) == 1:
        result = _vector_norm(x, ord, axes[0])
    else:
        result = _matrix_norm(moveaxis(x, axes, (-2, -1)), ord)
    return expand_dims(result, axes) if keepdims else result


def _vector_norm(x: Tensor, order: Any, axis: int) -> Any:
    if order in (math.inf, -math.inf):
        return (max if order > 0 else min)(absolute(x), axis)
    order = arguments.number("ops.norm of vectors", "ord", order)
    if order == 0:
        return count_nonzero(x, axis).astype(x.dtype)
    return sum(absolute(x), axis) if order == 1 else _p_norm(absolute(x), order, axis)


def _p_norm(sizes: Tensor, order: float, axis: int) -> Any:
    """Zeros stay out of the powers, where their slopes may be infinite."""
    # The norm is 0 or infinite if this is. Otherwise dividing by it keeps the powers in range.
    unit = (max if order > 0 else min)(
        sizes.detach(), axis, True, initial=0 if order > 0 else math.inf
    )
    extreme = (unit == 0) | (unit == math.inf)
    absent = equal(sizes, 0) | extreme
    powers = where(absent, 0, where(absent, 1, sizes / where(extreme, 1, unit)) ** order)
    root = where(extreme, 1, sum(powers, axis, True)) ** (1 / order)
    return squeeze(where(extreme, unit, root * where(extreme, 1, unit)), axis)


def _matrix_norm(x: Tensor, order: Any) -> Any:
    orders = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    order = arguments.choice("ops.norm of matrices", "ord", order, orders)
    if order in ("nuc", 2, -2):
        sizes = _SINGULAR_VALUES(x if x.shape[-2] >= x.shape[-1] else _t(x))
    else:
        sizes = sum(absolute(x), -2 if order in (1, -1) else -1)
    return sum(sizes, -1) if order == "nuc" else (max if order > 0 else min)(sizes, -1)


if not TYPE_CHECKING:
    __getattr__ = exports.module_getattr(__name__, like="dnn.ops")
