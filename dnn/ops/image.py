"""Differentiable operations on images, named as in `keras.ops.image`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dnn import xumo
from dnn.core import arguments, exports
from dnn.core.dtypes import FLOATX
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ops.axes import along
from dnn.ops.conversion import to_tensor
from dnn.ops.nn.windows import (
    Size,
    Window,
    check_data_format,
    from_channels_last,
    gather_windows,
    to_channels_last,
)
from dnn.ops.numpy.arithmetic import clip
from dnn.ops.numpy.creation import full
from dnn.ops.numpy.indexing import read_at
from dnn.ops.numpy.linear import matmul
from dnn.ops.numpy.rounding import round
from dnn.ops.numpy.shapes import concatenate, expand_dims, moveaxis, reshape, squeeze
from dnn.ops.primitive import operation
from dnn.xumo import Array

__all__ = ["extract_patches", "resize"]

# Below so many columns, one large product beats a stack of them, even after a transposition.
_NARROW = 16


def _cubic(distance: Array) -> Array:
    """Keys's cubic convolution kernel, with a = -1/2."""
    near, far = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.select([distance < 1, distance < 2], [near, far])


def _lanczos(radius: int) -> Callable[[Array], Array]:
    return lambda distance: np.sinc(distance) * np.sinc(distance / radius) * (distance < radius)


# The weight of a pixel, from its distance to the point that is sampled.
_KERNELS: dict[str, Callable[[Array], Array]] = {
    "bilinear": lambda distance: np.maximum(1 - distance, 0),
    "bicubic": _cubic,
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}
INTERPOLATIONS = ("nearest", *_KERNELS)


@operation
def resize(
    images: TensorLike,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> TensorLike:
    """Resample an image, or a batch, to `size`: (height, width). Integers are rounded and clipped.

    Args:
        interpolation: "nearest", "bilinear", "bicubic", "lanczos3" or "lanczos5".
        antialias: Widen the kernel when shrinking, so that every pixel counts. "nearest" has none.
        crop_to_aspect_ratio: Keep the middle of the image, instead of stretching it.
        pad_to_aspect_ratio: Surround the image with `fill_value`, instead of stretching it.
    """
    owner, images = "ops.image.resize", to_tensor(images)
    if arguments.is_integer(size):
        raise arguments.invalid(owner, "size", "a pair (height, width)", size)
    size = arguments.positive_integers(owner, "size", size, 2)
    interpolation = arguments.choice(owner, "interpolation", interpolation, INTERPOLATIONS)
    arguments.choice(owner, "fill_mode", fill_mode, ("constant",))
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise DNNValueError(
            f"{owner}: only one of `crop_to_aspect_ratio` and `pad_to_aspect_ratio` can be True."
        )
    x, restore = as_batch(owner, images, 2, data_format)
    if x.dtype.kind != "f":
        x = to_tensor(x, np.result_type(x.dtype, FLOATX))
    # The height that would suit the present width, and the width that would suit the height.
    suited = x.shape[2] * size[0] // size[1], x.shape[1] * size[1] // size[0]
    for axis in (1, 2):
        if crop_to_aspect_ratio:
            x = _cropped(x, axis, max(suited[axis - 1], 1))
        elif pad_to_aspect_ratio:
            x = _padded(x, axis, suited[axis - 1], fill_value)
        x = _resampled(x, axis, size[axis - 1], interpolation, bool(antialias))
    return restore(x if x.dtype == images.dtype else _rounded(x, images.dtype))


def _cropped(x: Tensor, axis: int, size: int) -> TensorLike:
    start = max(x.shape[axis] - size, 0) // 2
    return x[along(axis, start, start + size)]


def _padded(x: Tensor, axis: int, size: int, value: float) -> TensorLike:
    shape = (*x.shape[:axis], max(size - x.shape[axis], 0) // 2, *x.shape[axis + 1 :])
    margin = full(shape, value, x.dtype)
    return concatenate([margin, x, margin], axis)


def _resampled(x: Tensor, axis: int, size: int, interpolation: str, antialias: bool) -> TensorLike:
    before, old, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    xp = xumo.Device.of(x).xm
    if old == size:
        return x
    if interpolation == "nearest":
        return read_at(x, (*[slice(None)] * axis, (2 * xp.arange(size) + 1) * old // (2 * size)))
    weights = wrap(xp.asarray(_weights(old, size, interpolation, antialias), x.dtype))
    if math.prod(after) < _NARROW:
        return moveaxis(matmul(moveaxis(x, axis, -1), weights.T), -1, axis)
    y = matmul(weights, reshape(x, (math.prod(before), old, math.prod(after))))
    return reshape(y, (*before, size, *after))


@functools.lru_cache(maxsize=16)
def _weights(old: int, new: int, interpolation: str, antialias: bool) -> NDArray[Any]:
    """Return the (new, old) matrix that resamples one axis. Pixels are centred on half steps."""
    step = old / new
    distances = np.abs((np.arange(new)[:, None] + 0.5) * step - 0.5 - np.arange(old))
    weights = _KERNELS[interpolation](distances / (max(step, 1) if antialias else 1))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _rounded(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return to_tensor(clip(round(x), low, high), dtype)


@operation
def extract_patches(
    images: TensorLike,
    size: Size,
    strides: Size | None = None,
    dilation_rate: Size = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> TensorLike:
    """Return an image whose channels hold a patch each, flattened from (*size, channels).

    `strides` default to `size`. A `size` of three numbers takes patches of volumes.
    """
    owner = "ops.image.extract_patches"
    rank = 3 if isinstance(size, Sequence) and len(size) == 3 else 2
    window = Window.checked(owner, rank, "size", size, strides, padding, dilation_rate)
    x, restore = as_batch(owner, to_tensor(images), rank, data_format)
    windows = gather_windows(x, window)
    return restore(reshape(windows, (*windows.shape[:-2], math.prod(windows.shape[-2:]))))


def as_batch(
    owner: str, x: Tensor, rank: int, data_format: str | None
) -> tuple[Tensor, Callable[[Tensor], TensorLike]]:
    """Return `x` as a batch with the channels last, and the function that undoes this."""
    layout, single = check_data_format(owner, data_format), x.ndim == rank + 1
    if single or x.ndim == rank + 2:
        batch = to_channels_last(expand_dims(x, 0) if single else x, layout)
        if all(batch.shape[1:-1]):

            def restore(y: Tensor) -> TensorLike:
                y = from_channels_last(y, layout)
                return squeeze(y, 0) if single else y

            return batch, restore
    raise DNNShapeError(
        f"{owner} expects {rank} spatial axes that are not empty and a channel axis, with or "
        f"without a batch axis, but got shape {x.shape}."
    )


if not TYPE_CHECKING:
    __getattr__ = exports.module_getattr(__name__)
