"""Into Tensors, out of them, and between types."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from dnn import xumo
from dnn.core import arguments, tree
from dnn.core.dtypes import FLOATX, as_dtype
from dnn.core.errors import DNNValueError
from dnn.core.sizes import OpenSize
from dnn.graph import checks
from dnn.graph.masking import IGNORE, current_mode
from dnn.graph.operand import Operand
from dnn.graph.tensor import Tensor, TensorLike, as_array, borrow, not_an_integer, wrap
from dnn.ir.types import ArrayType
from dnn.ops.primitive import CAST, JointPrimitive, operation, or_zeros

_SCALARS = (int, float, np.number, np.bool_)
_INT32 = np.dtype("int32")


def _stacked(*types: ArrayType, axis: int) -> ArrayType | None:
    first, axis = types[0], normalize_axis_index(axis, types[0].ndim + 1)
    shape = (*first.shape[:axis], len(types), *first.shape[axis:])
    return first.with_shape(shape) if types.count(first) == len(types) else None


STACK: JointPrimitive = JointPrimitive(
    "stack",
    lambda xp, *xs, axis: xp.stack(xs, axis),
    lambda dys, ys, xs, needs, axis: UNSTACK(dys[0], axis=axis % ys[0].ndim),
    infer=_stacked,
)
# One Link for all the parts, so that backward is one `stack` and not a sum of them all.
UNSTACK: JointPrimitive = JointPrimitive(
    "unstack",
    lambda xp, x, axis: [x[(*[slice(None)] * axis, index, ...)] for index in range(x.shape[axis])],
    lambda dys, ys, xs, needs, axis: [STACK(*or_zeros(dys, ys), axis=axis)],
    infer=lambda x, axis: [x.with_shape(x.shape[:axis] + x.shape[axis + 1 :])] * x.shape[axis],
)


def to_tensor(x: TensorLike, dtype: Any = None) -> Tensor:
    """`convert_to_tensor` for a value that is known not to be symbolic."""
    if not isinstance(x, Tensor):
        if isinstance(x, (list, tuple)) and any(map(_has_a_type, tree.flatten(x))):
            items = promote(*x) if dtype is None else [to_tensor(item, dtype) for item in x]
            x = STACK(*items, axis=0)
        else:
            given = borrow(x, dtype)
            stays = xumo.current_module() is np or xumo.on_gpu(given._array)
            return given if stays else wrap(xumo.Device.current().put(given._data))
    tensor: Tensor = x
    if dtype is None or tensor.dtype is dtype:
        return tensor
    dtype = as_dtype(dtype)
    return tensor if tensor.dtype == dtype else CAST(tensor, dtype=dtype)


def to_host(x: TensorLike) -> NDArray[Any]:
    """Return values that decide a shape or a branch; those on the host never visit a GPU."""
    with xumo.Device("cpu"):
        return xumo.to_cpu(to_tensor(x)._data)


def plain_number(number: Any) -> Any:
    """Return a size or a bound as a Python number, if it was given as an array or a Tensor."""
    return number.item() if hasattr(number, "item") else number


def _has_a_type(value: Any) -> bool:
    return isinstance(value, (Tensor, OpenSize)) or xumo.is_array(value)


def to_float(x: TensorLike) -> Tensor:
    """Return `x` as a Tensor of floats; integers and booleans become float32."""
    tensor = x if isinstance(x, Tensor) else to_tensor(x)
    return tensor if tensor.dtype.kind == "f" else to_tensor(tensor, FLOATX)


def widened(x: Tensor) -> Tensor:
    """Return floats as float32 at least, since float16 has too little range for squares."""
    return x if x.dtype.itemsize >= 4 else to_tensor(x, FLOATX)


def to_number(x: TensorLike) -> Tensor:
    """Return `x` as a Tensor to count with; booleans become int32."""
    tensor = x if isinstance(x, Tensor) else to_tensor(x)
    return to_tensor(tensor, "int32") if tensor.dtype.kind == "b" else tensor


def promote_to_numbers(*values: TensorLike) -> list[Tensor]:
    """`promote`, with int32 in place of bool."""
    tensors = promote(*values)
    return list(map(to_number, tensors)) if tensors[0].dtype.kind == "b" else tensors


def promote(*values: TensorLike, floating: bool = False) -> list[Tensor]:
    """Return `values` as Tensors of one type, which is a float type if `floating`.

    Among floats, a Tensor's type beats an array's, and an array's beats a number's or a list's.
    Integers adopt the float type. So float32 stays float32 whatever it is combined with, other
    than a float64 Tensor.
    """
    first = values[0]
    if isinstance(first, Tensor) and (dtype := first.dtype).kind == "f":
        promoted = []
        for value in values:
            if type(value) is Tensor and value._array is None and value._type[1] is dtype:
                promoted.append(value)
            elif type(value) is float or type(value) is int:
                promoted.append(wrap(dtype.type(value)))
            elif isinstance(value, Tensor) and value.dtype is dtype:
                promoted.append(value)
            else:
                break
        else:
            return promoted
    dtype = _common_dtype(values, floating)
    # A number stays a NumPy scalar, which arrays of every device accept without a transfer.
    return [
        wrap(_scalar(value, dtype)) if isinstance(value, _SCALARS) else to_tensor(value, dtype)
        for value in values
    ]


def _common_dtype(values: tuple[TensorLike, ...], floating: bool) -> np.dtype[Any]:
    tensors = [v.dtype for v in values if isinstance(v, Tensor)]
    arrays = [v.dtype for v in values if xumo.is_array(v)]
    plain = [_plain_dtype(v) for v in values if not isinstance(v, Tensor) and not xumo.is_array(v)]
    for group in (tensors, arrays, plain):
        if floats := [dtype for dtype in group if dtype.kind == "f"]:
            return np.result_type(*floats)
    if floating:
        return np.dtype(FLOATX)
    # A lone integer adopts the type beside it, and is checked to fit; a list might not fit.
    lists = [_plain_dtype(v) for v in values if isinstance(v, (list, tuple, range))]
    integers = [dtype for dtype in tensors + arrays + lists if dtype.kind != "b"]
    return np.result_type(*(integers or tensors + arrays + plain))


def _plain_dtype(value: Any) -> np.dtype[Any]:
    if isinstance(value, (float, np.floating)):
        return np.dtype(FLOATX)
    if type(value) is int and -(2**31) <= value < 2**31:
        return _INT32
    if isinstance(value, _SCALARS):
        number = value.item() if isinstance(value, np.generic) else value
        return wrap(as_array(number)).dtype
    with np.errstate(over="ignore"):  # Floats too large for float32 may be bound for float64.
        return to_tensor(value).dtype


def _scalar(value: Any, dtype: np.dtype[Any]) -> Any:
    try:
        return dtype.type(value.item() if isinstance(value, np.generic) else value)
    except OverflowError:
        raise DNNValueError(
            f"{value} does not fit the {dtype} tensor that it is combined with. "
            "Cast the tensor to a wider type first."
        ) from None


@operation
def convert_to_tensor(
    x: TensorLike, dtype: Any = None, sparse: bool | None = None, ragged: bool | None = None
) -> Tensor:
    """Return `x` as a Tensor. A list of Tensors is stacked, and keeps its gradients.

    Values from the host go to the current device.
    """
    arguments.reject_unsupported("ops.convert_to_tensor", sparse=sparse, ragged=ragged)
    return _converted(x, dtype)


def convert_to_numpy(x: TensorLike) -> NDArray[Any]:
    """Return the values as a NumPy array, which shares no memory with a Tensor."""
    return x.numpy() if isinstance(x, Tensor) else xumo.to_cpu(x)


@operation
def cast(x: TensorLike, dtype: Any) -> Tensor:
    """Return `x` as `dtype`. Gradients pass from one float type to another.

    NaN has no integer, and raises.
    """
    return _converted(x, as_dtype(dtype))


def _converted(x: TensorLike, dtype: Any) -> Tensor:
    """`to_tensor` for a user's values, among which NaN may stand for a gap."""
    y = to_tensor(x, dtype)
    if y.dtype.kind in "iu" and isinstance(x, Tensor) and x.dtype.kind == "f":
        is_nan: Any = x != x
        checks.reject(is_nan, x, functools.partial(not_an_integer, y.dtype))
    return y


@operation
def stop_gradient(variable: TensorLike) -> Tensor:
    """Return the same values as a constant, through which no gradient flows."""
    x = to_tensor(variable)
    y = x.detach()
    if x.mask is not None and current_mode() != IGNORE:
        y.mask = x.mask
    return y


def is_tensor(x: Any) -> bool:
    """Tell whether `x` is a `Tensor` or a `Param`; an array or a `SymbolicTensor` is not."""
    return isinstance(x, Tensor)


def shape(x: TensorLike) -> tuple[Any, ...]:
    """Return the shape as plain integers; that of a symbolic tensor may hold None."""
    return (x if isinstance(x, Operand) else to_tensor(x)).shape


def ndim(x: TensorLike) -> int:
    """Return the number of axes."""
    return len(shape(x))


def size(x: TensorLike) -> Any:
    """Return the number of elements: an integer, or a symbolic one if the shape holds None."""
    sizes = shape(x)
    return count_elements(x) if None in sizes else math.prod(sizes)


@operation
def count_elements(x: TensorLike) -> Tensor:
    return to_tensor(to_tensor(x).size)


def dtype(x: TensorLike) -> str:
    """Return the name of the element type, such as "float32"."""
    return (x if isinstance(x, Operand) else to_tensor(x)).dtype.name
