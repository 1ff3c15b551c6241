"""Showing a Tensor's array to a user, who must not be able to change what was computed from it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core.errors import DNNValueError
from dnn.xumo import Array


def _augmented(name: str) -> Callable[[Any, Any], Any]:
    in_place = getattr(np.ndarray, name)
    return lambda self, other: in_place(self if self.flags.writeable else np.array(self), other)


class _View(np.ndarray):
    """While it is read-only, `view += 1` makes a new array, so that `x.data += 1` assigns."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.flags.writeable:
            raise DNNValueError(
                "The `data` of a tensor is read-only. Edit the copy that `numpy()` returns, and "
                "pass that to `weight.assign` or to `dnn.Tensor`."
            )
        super().__setitem__(key, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    __iadd__ = _augmented("__iadd__")
    __isub__ = _augmented("__isub__")
    __imul__ = _augmented("__imul__")
    __itruediv__ = _augmented("__itruediv__")
    __ifloordiv__ = _augmented("__ifloordiv__")
    __imod__ = _augmented("__imod__")
    __ipow__ = _augmented("__ipow__")


def read_only(array: Array) -> Array:
    """Return a view that refuses writes. CuPy has no such views, so on a GPU return a copy."""
    if isinstance(array, np.ndarray):
        view = array.view(np.ndarray if array.dtype.hasobject else _View)
        view.flags.writeable = False
        return view
    return copy_of(array) if xumo.on_gpu(array) else array


def copy_of(array: Array) -> Array:
    """Return a copy on the same device, with the same order of axes in memory."""
    if type(array) is np.ndarray:
        return array.copy("K")
    with xumo.Device.of(array):
        return array.copy()
