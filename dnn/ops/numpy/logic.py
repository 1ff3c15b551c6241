"""Comparisons, boolean and bitwise algebra, and selection."""

from collections.abc import Sequence
from typing import Any

from dnn import xumo
from dnn.core import arguments
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ops.conversion import promote, to_tensor
from dnn.ops.numpy.elementwise import Binary, binary, numpy_primitive, publish, unary
from dnn.ops.primitive import Elementwise, operation, sized_by_values


def _comparable(x1: TensorLike, x2: TensorLike) -> list[Tensor]:
    try:
        return promote(x1, x2)
    except DNNValueError:  # An integer beyond the other's type, as in `uint8_labels != -1`.
        return promote(to_tensor(x1), to_tensor(x2))


equal = binary("equal", convert=_comparable)
not_equal = binary("not_equal", convert=_comparable)
less = binary("less", convert=_comparable)
less_equal = binary("less_equal", convert=_comparable)
greater = binary("greater", convert=_comparable)
greater_equal = binary("greater_equal", convert=_comparable)
logical_and = binary("logical_and")
logical_or = binary("logical_or")
logical_xor = binary("logical_xor")
logical_not = unary("logical_not", convert=to_tensor)
isnan = unary("isnan", convert=to_tensor)
isinf = unary("isinf", convert=to_tensor)
isfinite = unary("isfinite", convert=to_tensor)
isposinf = unary("isposinf")
isneginf = unary("isneginf")
signbit = unary("signbit")


def _bitwise(name: str) -> Binary:
    primitive = numpy_primitive(name)
    return publish(name, lambda x, y: primitive(*promote(x, y)))


bitwise_and = _bitwise("bitwise_and")
bitwise_or = _bitwise("bitwise_or")
bitwise_xor = _bitwise("bitwise_xor")
left_shift = bitwise_left_shift = _bitwise("left_shift")
right_shift = bitwise_right_shift = _bitwise("right_shift")
bitwise_not = bitwise_invert = unary("bitwise_not", convert=to_tensor)

_ISCLOSE = Elementwise("isclose", lambda xp, a, b, **options: xp.isclose(a, b, **options))


@operation
def isclose(
    x1: TensorLike, x2: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Tell where `|x1 - x2| <= atol + rtol * |x2|`."""
    return _ISCLOSE(*promote(x1, x2), rtol=rtol, atol=atol, equal_nan=equal_nan)


_WHERE: Elementwise = Elementwise(
    "where",
    lambda xp, condition, a, b: xp.where(condition, a, b),
    None,
    lambda dy, y, condition, a, b: _WHERE(condition, *promote(dy, 0)),
    lambda dy, y, condition, a, b: _WHERE(condition, *promote(0, dy)),
)


@sized_by_values
def where(condition: TensorLike, x1: TensorLike = None, x2: TensorLike = None) -> Any:
    """Take from `x1` where `condition` holds, and from `x2` elsewhere; alone, it is `nonzero`."""
    if x1 is None or x2 is None:
        if x1 is not x2:
            raise DNNValueError("ops.where needs both `x1` and `x2`, or neither, but got one.")
        return nonzero(condition)
    return _WHERE(to_tensor(condition), *promote(x1, x2))


@sized_by_values
def nonzero(x: TensorLike) -> tuple[Tensor, ...]:
    """Return the indices of the elements that are not zero, one tensor for each axis."""
    array = to_tensor(x)._data
    if array.ndim == 0:
        raise DNNShapeError("ops.nonzero needs one axis or more, but got a scalar. Reshape it.")
    found = xumo.get_array_module(array).nonzero(array)
    return tuple(wrap(indices.astype("int32")) for indices in found)


@operation
def select(
    condlist: Sequence[TensorLike], choicelist: Sequence[TensorLike], default: TensorLike = 0
) -> Tensor:
    """Take each element from the first choice whose condition holds."""
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        expected = f"a choice for each of the {len(condlist)} conditions, and one at least"
        raise arguments.invalid("ops.select", "choicelist", expected, len(choicelist))
    *choices, result = promote(*choicelist, default)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = where(condition, choice, result)
    return result
