"""Element-wise arithmetic, with NumPy's broadcasting."""

from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import promote, promote_to_numbers, to_float, to_number, to_tensor
from dnn.ops.numpy.logic import equal, where
from dnn.ops.primitive import Elementwise, operation

_ADD = Elementwise("add", lambda xp, a, b: a + b, lambda dy, y, a, b: dy, lambda dy, y, a, b: dy)


@operation
def add(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 + x2, broadcast."""
    return _ADD(*promote(x1, x2))


_SUBTRACT = Elementwise(
    "subtract", lambda xp, a, b: a - b, lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy
)


@operation
def subtract(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 - x2, broadcast."""
    return _SUBTRACT(*promote(x1, x2))


_MULTIPLY = Elementwise(
    "multiply", lambda xp, a, b: a * b, lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a
)


@operation
def multiply(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 * x2, element by element and broadcast."""
    return _MULTIPLY(*promote(x1, x2))


_DIVIDE = Elementwise(
    "divide", lambda xp, a, b: a / b, lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -dy * y / b
)


@operation
def divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 / x2, broadcast. Integers give floats."""
    return _DIVIDE(*promote(x1, x2, floating=True))


true_divide = divide

OPERATORS = {"add": _ADD, "sub": _SUBTRACT, "mul": _MULTIPLY, "truediv": _DIVIDE}


@operation
def divide_no_nan(x1: TensorLike, x2: TensorLike) -> TensorLike:
    """Divide, with 0 wherever `x2` is 0."""
    a, b = promote(x1, x2, floating=True)
    zero = equal(b, 0)
    return where(zero, 0, a / where(zero, 1, b))


_NEGATIVE = Elementwise("negative", lambda xp, x: -x, lambda dy, y, x: -dy)


@operation
def negative(x: TensorLike) -> Tensor:
    """Return -x."""
    return _NEGATIVE(to_tensor(x))


# The selections keep 0 ** 0 and log(0) out of derivatives that are 0 there.
_POWER = Elementwise(
    "power",
    lambda xp, a, b: xp.power(a, b),
    lambda dy, y, a, b: dy * b * a ** where(equal(b, 0) & equal(a, 0), 1, b - 1),
    lambda dy, y, a, b: dy * y * _LOG(where(equal(a, 0), 1, a)),
)


@operation
def power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 ** x2, broadcast."""
    if type(x2) in (int, float) and x2 == 2:
        return _SQUARE(promote_to_numbers(x1, x2)[0])
    return _POWER(*promote_to_numbers(x1, x2))


_SQUARE = Elementwise("square", lambda xp, x: x * x, lambda dy, y, x: dy * (x + x))


@operation
def square(x: TensorLike) -> Tensor:
    """Return x * x."""
    return _SQUARE(to_number(x))


_SQRT = Elementwise(
    "sqrt",
    lambda xp, x, flat=False: xp.sqrt(x),
    lambda dy, y, x, flat=False: divide_no_nan(dy, y + y) if flat else dy / (y + y),
)


def root_of_squares(x: Tensor) -> Tensor:
    """`sqrt` for a norm or a deviation. At 0 that has a kink, and its smallest slope there is 0."""
    return _SQRT(x, flat=True)


@operation
def sqrt(x: TensorLike) -> Tensor:
    """Return the square root. The gradient at 0 is infinite."""
    return _SQRT(to_float(x))


@operation
def rsqrt(x: TensorLike) -> TensorLike:
    """Return 1 / sqrt(x)."""
    return 1 / sqrt(x)


_EXP = Elementwise("exp", lambda xp, x: xp.exp(x), lambda dy, y, x: dy * y)


@operation
def exp(x: TensorLike) -> Tensor:
    """Return e ** x."""
    return _EXP(to_float(x))


_LOG: Elementwise = Elementwise("log", lambda xp, x: xp.log(x), lambda dy, y, x: dy / x)


@operation
def log(x: TensorLike) -> Tensor:
    """Return the natural logarithm."""
    return _LOG(to_float(x))


_SIGN = Elementwise("sign", lambda xp, x: xp.sign(x))


@operation
def sign(x: TensorLike) -> Tensor:
    """Return -1, 0 or 1 for each element. No gradient flows through it."""
    return _SIGN(to_tensor(x))


_ABSOLUTE = Elementwise("absolute", lambda xp, x: xp.abs(x), lambda dy, y, x: where(x < 0, -dy, dy))


@operation
def absolute(x: TensorLike) -> Tensor:
    """Return |x|, whose slope at 0 is 1, as in JAX."""
    return _ABSOLUTE(to_tensor(x))


abs = absolute


def _share(dy: Tensor, y: Tensor, mine: Tensor, other: Tensor) -> TensorLike:
    """The gradient of the operand that was chosen; a tie splits it equally."""
    return where(equal(mine, y), where(equal(other, y), dy * 0.5, dy), 0)


_SHARES = (_share, lambda dy, y, a, b: _share(dy, y, b, a))
_MAXIMUM = Elementwise("maximum", lambda xp, a, b: xp.maximum(a, b), *_SHARES)
_MINIMUM = Elementwise("minimum", lambda xp, a, b: xp.minimum(a, b), *_SHARES)
_MAXIMUM._selects = _MINIMUM._selects = True


@operation
def maximum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the larger at each place, broadcast. A tie splits the gradient equally."""
    return _MAXIMUM(*promote(x1, x2))


@operation
def minimum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the smaller at each place, broadcast. A tie splits the gradient equally."""
    return _MINIMUM(*promote(x1, x2))


@operation
def clip(x: TensorLike, x_min: TensorLike, x_max: TensorLike) -> TensorLike:
    """Limit `x` to a range; a bound of None is no bound."""
    x = x if x_min is None else maximum(x, x_min)
    return to_number(x if x_max is None else minimum(x, x_max))
