"""Gives Tensors and symbolic tensors their operators."""

from collections.abc import Callable
from typing import Any

from dnn.graph.operand import Operand
from dnn.graph.operation import Operation
from dnn.graph.tensor import Tensor
from dnn.ops import conversion, masks
from dnn.ops.numpy import arithmetic, indexing, linear, logic, rounding, shapes
from dnn.ops.primitive import Elementwise
from dnn.runtime.kernels import dispatch

_Binary = Callable[[Any, Any], Any]
_NO_OPTIONS: dict[str, Any] = {}


def _reflected(function: _Binary) -> _Binary:
    return lambda self, other: function(other, self)


def _equality(function: _Binary) -> _Binary:
    """Let `tensor == None` and `tensor == "auto"` be plain False, as for any other object."""
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else function(self, other)
    )


def _reshape(self: Operand, *shape: Any) -> Any:
    """Return the values in a new shape, given as one sequence or as separate sizes."""
    return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)


def _directly(op: Elementwise, general: _Binary, reflected: bool) -> _Binary:
    """Return an operator that goes straight to the tape when no operand needs a conversion.

    In a loop over time, the general way would cost more than the arithmetic.
    """

    def apply(x: Tensor, other: Any) -> Any:
        if (recorder := dispatch.recorder) is not None:
            result = recorder.record_operator(op, x, other, reflected, _NO_OPTIONS)
            if result is not None:
                return result
        return general(other, x) if reflected else general(x, other)

    return apply


def install() -> None:
    Operation._follow = masks.follow
    reflectable: dict[str, _Binary] = {
        "add": arithmetic.add,
        "sub": arithmetic.subtract,
        "mul": arithmetic.multiply,
        "truediv": arithmetic.divide,
        "pow": arithmetic.power,
        "matmul": linear.matmul,
        "floordiv": rounding.floor_divide,
        "mod": rounding.mod,
        "divmod": lambda a, b: (rounding.floor_divide(a, b), rounding.mod(a, b)),
        "and": logic.bitwise_and,
        "or": logic.bitwise_or,
        "xor": logic.bitwise_xor,
        "lshift": logic.left_shift,
        "rshift": logic.right_shift,
    }
    members: dict[str, Any] = {
        "__neg__": arithmetic.negative,
        "__pos__": lambda self: self,
        "__abs__": arithmetic.absolute,
        "__invert__": logic.bitwise_not,
        "__round__": rounding.round,
        "__eq__": _equality(logic.equal),
        "__ne__": _equality(logic.not_equal),
        "__lt__": logic.less,
        "__le__": logic.less_equal,
        "__gt__": logic.greater,
        "__ge__": logic.greater_equal,
        "__getitem__": indexing.get_item,
        "astype": conversion.cast,
        "reshape": _reshape,
        "T": property(shapes.transpose),
    }
    for name, function in reflectable.items():
        members[f"__{name}__"] = function
        members[f"__r{name}__"] = _reflected(function)
    for name, member in members.items():
        setattr(Operand, name, member)
    for name, op in arithmetic.OPERATORS.items():
        setattr(Tensor, f"__{name}__", _directly(op, reflectable[name], reflected=False))
        setattr(Tensor, f"__r{name}__", _directly(op, reflectable[name], reflected=True))
