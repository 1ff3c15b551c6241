"""Rounding, remainders, and the replacement of values that are not finite.

A step function carries no gradient.
"""

from typing import Any

import numpy as np

from dnn.core import arguments
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import promote_to_numbers, to_tensor
from dnn.ops.numpy.elementwise import binary, unary
from dnn.ops.numpy.logic import isnan, isneginf, isposinf, where
from dnn.ops.primitive import Elementwise, operation

floor = unary("floor")
ceil = unary("ceil")
floor_divide = binary("floor_divide", convert=promote_to_numbers)
mod = binary(
    "mod",
    lambda dy, y, a, b: dy,
    lambda dy, y, a, b: -dy * floor_divide(a, b),
    convert=promote_to_numbers,
)


def _is_whole(x: Any, decimals: int) -> bool:
    return bool(x.dtype.kind == "b" or (x.dtype.kind != "f" and decimals >= 0))


_TRUNC = Elementwise("trunc", lambda xp, x: xp.trunc(x) if x.dtype.kind == "f" else x.copy())
_ROUND = Elementwise(
    "round",
    lambda xp, x, decimals: x.copy() if _is_whole(x, decimals) else xp.round(x, decimals),
)


@operation
def trunc(x: TensorLike) -> Tensor:
    """Round towards zero."""
    return _TRUNC(to_tensor(x))


@operation
def round(x: TensorLike, decimals: int = 0) -> Tensor:
    """Round to the nearest value; halves go to the even one."""
    return _ROUND(to_tensor(x), decimals=arguments.integer("ops.round", "decimals", decimals))


@operation
def nan_to_num(
    x: TensorLike, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Any:
    """Replace NaN and the infinities; these become the extremes of the type by default."""
    x = to_tensor(x)
    if x.dtype.kind != "f":
        return x
    limits = np.finfo(x.dtype)
    result = where(isposinf(x), limits.max if posinf is None else posinf, x)
    result = where(isneginf(x), limits.min if neginf is None else neginf, result)
    return where(isnan(x), nan, result)
