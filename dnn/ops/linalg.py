"""Linear algebra on matrices and on stacks of them: `keras.ops.linalg`."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dnn import xumo
from dnn.core import arguments, checks, exports
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph.context import context
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.axes import Axes, many_axes
from dnn.ops.conversion import promote, to_float
from dnn.ops.numpy.arithmetic import absolute, divide_no_nan, sqrt, square
from dnn.ops.numpy.creation import zeros_like
from dnn.ops.numpy.indexing import read_at
from dnn.ops.numpy.matrices import tril
from dnn.ops.numpy.reductions import count_nonzero, max, min, sum
from dnn.ops.numpy.shapes import expand_dims, moveaxis, swapaxes
from dnn.ops.primitive import Primitive, Rule, operation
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


def _cofactors(x: Tensor, determinant: Tensor) -> Any:
    if x.shape[-1] > 8 and determinant._data.all():
        return determinant[..., None, None] * _t(_INV(x))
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


def _eigenvector_rule(dy: Tensor, y: Tensor, x: Tensor) -> Any:
    values = _EIGENVALUES(x)
    return y @ divide_no_nan(_t(y) @ dy, values[..., None, :] - values[..., None]) @ _t(y)


_EIGENVECTORS = _lapack("eigh", lambda linalg, x: linalg.eigh(x)[1], _eigenvector_rule)
_EIGENVALUES: Primitive = _lapack(
    "eigvalsh",
    lambda linalg, x: linalg.eigvalsh(x),
    lambda dy, y, x: _from_spectrum(_EIGENVECTORS(x), dy),
)


@operation
def eigh(x: TensorLike) -> tuple[Tensor, Tensor]:
    """Return the rising eigenvalues of the symmetric part of `x`, and eigenvectors as columns."""
    x = _symmetric(_square("eigh", x))
    return _EIGENVALUES(x), _EIGENVECTORS(x)


# Rising, and of a matrix that is no wider than it is tall.
_SINGULAR_VALUES = _lapack(
    "norm",
    lambda linalg, x: linalg.svd(x, compute_uv=False)[..., ::-1],
    lambda dy, y, x: x @ _from_spectrum(_EIGENVECTORS(_t(x) @ x), divide_no_nan(dy, y)),
)


@operation
def norm(x: TensorLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """Return NumPy's vector norm over one axis, or its matrix norm over two."""
    x = to_float(x)
    axes = many_axes("ops.norm", axis, x.ndim)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise DNNShapeError(f"ops.norm needs one axis or two, but got {axes} of shape {x.shape}.")
    if ord is None or (len(axes), ord) in ((1, 2), (2, "fro")):
        return sqrt(sum(square(x), axes, keepdims))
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
    return sum(absolute(x), axis) if order == 1 else sum(absolute(x) ** order, axis) ** (1 / order)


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
