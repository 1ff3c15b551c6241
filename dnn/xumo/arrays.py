"""Which module an array belongs to, and transfers between devices."""

from sys import modules
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from dnn.xumo.device import Device, DeviceLike, on_gpu
from dnn.xumo.errors import DeviceError

Array: TypeAlias = Any
"""An array on any device."""


def get_array_module(*arrays: Any) -> Any:
    """Return the module that computes on `arrays`: CuPy if any is on a GPU, else NumPy."""
    if "cupy" in modules:
        for array in arrays:
            if type(array) is not ndarray and on_gpu(array):
                return modules["cupy"]
    return np


def is_array(value: Any) -> bool:
    """Tell whether `value` is an array of any device."""
    return isinstance(value, ndarray) or ("cupy" in modules and on_gpu(value))


def to_cpu(array: Array) -> NDArray[Any]:
    """Return `array` as a NumPy array, without a copy if it already is one."""
    if type(array) is ndarray:
        return array
    return np.asarray(array.get() if on_gpu(array) else array)


def to_gpu(array: Array, device: DeviceLike = None) -> Array:
    """Return `array` on a GPU, without a copy if it is already there.

    With no `device`, that is the current one if it is a GPU, else the array's own, else the first.
    """
    target = device if isinstance(device, Device) else Device(device)
    if not target.is_gpu:
        if device is not None:
            raise DeviceError(f"to_gpu expects a GPU, but got {device!r}. Use to_cpu for the CPU.")
        target = Device.of(array) if on_gpu(array) else Device("gpu")
    return target.put(array)


def move_beside(array: Array, other: Array) -> Array:
    """Return `array` on the device of `other`, without a copy if it is already there."""
    if type(array) is ndarray and type(other) is ndarray:
        return array
    return Device.of(other).put(array)


def use_cupy() -> bool:
    """Tell whether the current device is a GPU, so that `xumo` stands for CuPy."""
    return Device.current().is_gpu
