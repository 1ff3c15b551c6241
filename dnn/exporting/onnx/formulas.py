"""NumPy's arithmetic, comparisons and reductions, for Values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn.core.errors import DNNShapeError
from dnn.exporting.onnx.shapes import (
    asarray,
    broadcast_shapes,
    provided,
    ravel,
    reshape,
    transpose,
    transposition,
)
from dnn.exporting.onnx.values import FUNCTIONS, Value, emit, integers, is_traced, lacking


def elementwise(kind: str, *xs: Any, dtype: Any = None, **attributes: Any) -> Any:
    """Apply an operator. It goes beneath a transpose, which that of the next layer then cancels."""
    shape = broadcast_shapes(*(x.shape for x in xs))
    beneath = [transposition(x) for x in xs if isinstance(x, Value)]
    orders = {tuple(each[1]) if each else () for each in beneath}
    if len(orders) == 1 and len(order := orders.pop()) == len(shape) > 0:
        ranked = [reshape(x, (1,) * (len(shape) - x.ndim) + x.shape) if x.ndim else x for x in xs]
        inner = [transpose(x, np.argsort(order).tolist()) if x.ndim else x for x in ranked]
        return transpose(elementwise(kind, *inner, dtype=dtype, **attributes), order)
    return emit(kind, xs, shape, dtype, **attributes)


def _working(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Runtimes have few kernels for booleans and for narrow or unsigned integers."""
    if dtype.kind == "f" or (dtype.kind == "i" and dtype.itemsize >= 4):
        return dtype
    return np.dtype("int32" if dtype.itemsize < 4 else "int64")


def _ufunc(name: str, rule: str | Callable[..., Any]) -> None:
    """Provide a ufunc. The rule is an operator, or a formula on operands of one type."""
    ufunc = getattr(np, name)

    def apply(*args: Any) -> Any:
        xs = [x if type(x) in (int, float) else asarray(x) for x in args]
        types = [type(x) if type(x) in (int, float) else x.dtype for x in xs]
        *given, result = ufunc.resolve_dtypes((*types, None))
        common = np.dtype(bool) if "logical" in name else _working(np.result_type(*given))
        xs = [asarray(x, common) for x in xs]
        if callable(rule):
            return asarray(rule(*xs), result)
        tests = rule in _TESTS.values()
        return asarray(elementwise(rule, *xs, dtype=bool if tests else None), result)

    FUNCTIONS[ufunc.__name__] = apply


def _float_test(kind: str) -> Callable[[Any], Any]:
    return lambda x: elementwise(kind, x, dtype=bool) if x.dtype.kind == "f" else x < x


def _divisor(b: Any) -> Any:
    """Return 1 for the integers 0 and -1, by which a runtime may fail to divide."""
    unsafe = (b == 0) | (b == -1)
    return np.where(unsafe, 1, b) if is_traced(b) or unsafe.any() else b


def _remainder(a: Any, b: Any) -> Any:
    if a.dtype.kind != "f":
        return elementwise("Mod", a, _divisor(b))
    rest = elementwise("Mod", a, b, fmod=1)
    return where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _floor_divide(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        rest = elementwise("Mod", a, b, fmod=1)
        down = asarray((rest != 0) & ((rest < 0) != (b < 0)), a.dtype)
        return where(b == 0, a / b, np.rint((a - rest) / b) - down)
    divisor = _divisor(b)
    rounded = elementwise("Div", a, divisor)  # Towards 0.
    down = asarray((rounded * divisor != a) & ((a < 0) != (b < 0)), a.dtype)
    return rounded - down if divisor is b else where(divisor == b, rounded - down, a * b)


def _log1p(x: Any) -> Any:
    """Scale by the error of rounding 1 + x, so that a small `x` keeps its digits."""
    near = 1 + x
    return where((near == 1) | (x == math.inf), x, np.log(near) * (x / (near - 1)))


def _expm1(x: Any) -> Any:
    half = np.tanh(x / 2)
    return where(abs(x) < 0.5, 2 * half / (1 - half), np.exp(x) - 1)


def _hypot(a: Any, b: Any) -> Any:
    unit = np.maximum(abs(a), abs(b))
    scaled = unit * np.sqrt(np.square(a / unit) + np.square(b / unit))
    infinite = (abs(a) == math.inf) | (abs(b) == math.inf)
    return where(infinite, math.inf, where(unit == 0, unit, scaled))


def _arctan2(y: Any, x: Any) -> Any:
    def sign(v: Any) -> Any:
        return np.sign(v + 1 / v)  # That of a zero too.

    slope = where(abs(y) == abs(x), asarray(y != 0, y.dtype), abs(y / x))
    angle = np.arctan(slope)
    return where(sign(x) < 0, math.pi - angle, angle) * sign(y)


def _bitwise(kind: str, logical: str) -> None:
    def apply(*args: Any) -> Any:
        dtype = np.result_type(*(x if type(x) is int else asarray(x).dtype for x in args))
        operator = logical if dtype.kind == "b" else kind
        return elementwise(operator, *(asarray(x, dtype) for x in args))

    FUNCTIONS[getattr(np, f"bitwise_{logical.lower()}").__name__] = apply


_TESTS = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}
_NAMESAKES = "ceil cos cosh exp floor log reciprocal sign sin sinh sqrt tan tanh".split()  # noqa: SIM905
_UFUNCS: dict[str, str | Callable[..., Any]] = {
    **_TESTS,
    **{name: name.title() for name in _NAMESAKES},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"logical_{name}": name.title() for name in ("and", "or", "xor", "not")},
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "not_equal": lambda a, b: ~(a == b),
    "isnan": _float_test("IsNaN"),
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "square": lambda x: x * x,
    "trunc": lambda x: np.sign(x) * np.floor(abs(x)),
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "logaddexp": lambda a, b: np.maximum(a, b) + _log1p(np.exp(where(a == b, 0, -abs(a - b)))),
    "hypot": _hypot,
    "arctan2": _arctan2,
}
for _name, _rule in _UFUNCS.items():
    _ufunc(_name, _rule)
for _name in ("And", "Or", "Xor", "Not"):
    _bitwise(f"Bitwise{_name}", _name)
FUNCTIONS["isposinf"] = lambda x: x == math.inf
FUNCTIONS["isneginf"] = lambda x: x == -math.inf


def rint(x: Any) -> Any:
    return np.rint(x) if x.dtype.kind == "f" else x


@provided
def round_(x: Any, decimals: int = 0) -> Any:
    if decimals == 0 or (decimals > 0 and x.dtype.kind != "f"):
        return rint(x)
    return asarray(np.rint(x * 10.0**decimals) / 10.0**decimals, x.dtype)


@provided
def clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


@provided
def isclose(a: Any, b: Any, rtol: float, atol: float, equal_nan: bool) -> Any:
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@provided
def where(condition: Any, a: Any, b: Any) -> Any:
    dtype = np.result_type(*(x if type(x) in (int, float) else asarray(x).dtype for x in (a, b)))
    choices = [asarray(x, _working(dtype)) for x in (a, b)]
    chosen = elementwise("Where", asarray(condition, bool), *choices, dtype=_working(dtype))
    return asarray(chosen, dtype)


@provided
def matmul(a: Any, b: Any) -> Any:
    if a.ndim < 2 or b.ndim < 2:
        raise lacking("`matmul` of raw vectors")
    if a.shape[-1] != b.shape[-2]:
        raise DNNShapeError(f"The shapes {a.shape} and {b.shape} cannot be multiplied.")
    dtype = np.result_type(a.dtype, b.dtype)
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return asarray(emit("MatMul", [asarray(x, _working(dtype)) for x in (a, b)], shape), dtype)


def nan_flags(x: Any) -> Any:
    """Return 1.0 for each NaN, which a runtime's extremes pass over; None if there can be none."""
    return asarray(np.isnan(x), "float32") if x.dtype.kind == "f" else None


def _reduced(shape: Any, axes: Any, keepdims: bool) -> list[Any]:
    return [1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes]


def reduce(kind: str, x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    axes = range(x.ndim) if axis is None else [int(i) % x.ndim for i in np.ravel(axis)]
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    y, shape = asarray(asarray(x, dtype), _working(dtype)), _reduced(x.shape, axes, keepdims)
    if axes and (beneath := transposition(y)):
        inner = reduce(kind, beneath[0], [beneath[1][i] for i in axes], keepdims=True)
        y = reshape(transpose(inner, beneath[1]), shape)
    elif kind == "ReduceMean" and keepdims and x.ndim == 4 and sorted(axes) == [2, 3]:
        y = emit("GlobalAveragePool", [y], shape)
    elif axes:
        run = functools.partial(emit, kind, shape=shape, keepdims=int(keepdims))
        gaps = nan_flags(y) if kind in ("ReduceMax", "ReduceMin") else None
        y = run([y, integers(axes)])
        if gaps is not None:
            y = where(reduce("ReduceSum", gaps, axes, None, keepdims) > 0, math.nan, y)
    return asarray(y, dtype)


def _total(kind: str, x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    default = x.dtype if x.dtype.kind == "f" else "int64"
    return reduce(kind, x, axis, default if dtype is None else dtype, keepdims)


def _position(kind: str, x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    if axis is None:
        return reshape(_position(kind, ravel(x), 0), (1,) * x.ndim if keepdims else ())
    shape = _reduced(x.shape, [axis % x.ndim], keepdims)
    wide = asarray(x, _working(x.dtype))
    found = emit(kind, [wide], shape, "int64", axis=axis, keepdims=int(keepdims))
    if (gaps := nan_flags(x)) is None:
        return found
    first = emit("ArgMax", [gaps], shape, "int64", axis=axis, keepdims=int(keepdims))
    return where(reduce("ReduceSum", gaps, axis, None, keepdims) > 0, first, found)


FUNCTIONS.update(
    sum=functools.partial(_total, "ReduceSum"),
    prod=functools.partial(_total, "ReduceProd"),
    max=functools.partial(reduce, "ReduceMax"),
    min=functools.partial(reduce, "ReduceMin"),
    any=functools.partial(reduce, "ReduceMax", dtype=bool),
    all=functools.partial(reduce, "ReduceMin", dtype=bool),
    argmax=functools.partial(_position, "ArgMax"),
    argmin=functools.partial(_position, "ArgMin"),
)


@provided
def cumsum(x: Any, axis: int, dtype: Any = None) -> Any:
    dtype = np.zeros(1, x.dtype).cumsum(dtype=dtype).dtype
    wide = asarray(x, _working(dtype))
    return asarray(emit("CumSum", [wide, np.array(axis, "int64")], x.shape), dtype)


class Module:
    """Stands for NumPy. It computes at once whatever does not depend on the model's inputs."""

    def __getattr__(self, name: str) -> Any:
        real = getattr(np, name)
        if name not in FUNCTIONS or isinstance(real, np.ufunc):
            return real

        def apply(*args: Any, **kwargs: Any) -> Any:
            return (FUNCTIONS[name] if is_traced(args, kwargs) else real)(*args, **kwargs)

        return apply
