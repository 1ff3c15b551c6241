"""Images as arrays: resize, crop, grey scale, and raw bytes. None of it needs Pillow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import ops
from dnn.core import arguments
from dnn.core.dtypes import FLOATX
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import Tensor, wrap
from dnn.preprocessing._arrays import on_host

# The weights of red, green and blue in ITU-R BT.601, which Pillow uses too.
_LUMA = (0.299, 0.587, 0.114)


def smart_resize(
    x: Any,
    size: Sequence[int],
    interpolation: str = "bilinear",
    data_format: str = "channels_last",
) -> Any:
    """Resize an image, or a batch, to (height, width), cropping its middle instead of stretching.

    A Tensor gives a Tensor, and anything else a NumPy array.
    """
    return _resize(x, size, interpolation, crop_to_aspect_ratio=True, data_format=data_format)


def resize_img(x: Any, size: Sequence[int], interpolation: str = "bilinear") -> Any:
    """Stretch an image, or a batch, to (height, width). In shrinking, every pixel counts."""
    return _resize(x, size, interpolation, antialias=True)


def _resize(x: Any, size: Sequence[int], interpolation: str, **options: Any) -> Any:
    if isinstance(x, Tensor):
        return ops.image.resize(x, size, interpolation, **options)
    return np.array(ops.image.resize(wrap(on_host(x)), size, interpolation, **options)._data)


def crop_img(x: Any, top: int, left: int, height: int, width: int) -> NDArray[Any]:
    """Return a copy of a rectangle of an image, or of each image of a batch."""
    x = _images("crop_img", x)
    for name, value in {"top": top, "left": left, "height": height, "width": width}.items():
        arguments.integer("crop_img", name, value, int(name in ("height", "width")))
    if top + height > x.shape[-3] or left + width > x.shape[-2]:
        raise DNNShapeError(
            f"crop_img: {height} by {width} pixels from row {top} and column {left} do not fit in "
            f"an image of {x.shape[-3]} by {x.shape[-2]}."
        )
    return np.array(x[..., top : top + height, left : left + width, :])


def to_grayscale(x: Any) -> NDArray[Any]:
    """Return the brightness of an image, or a batch, as one channel. Any alpha is dropped."""
    x = _images("to_grayscale", x)
    if x.shape[-1] < 3:
        return np.array(x[..., :1])
    gray = x[..., :3] @ np.array(_LUMA, np.result_type(x.dtype, FLOATX))[:, None]
    return np.asarray(gray if x.dtype.kind == "f" else np.rint(gray), x.dtype)


def array_from_bytes(data: bytes, height: int, width: int, channels: int = 3) -> NDArray[np.uint8]:
    """Return raw pixels, a byte for each channel and row after row, as an image."""
    sizes = {"height": height, "width": width, "channels": channels}
    shape = [arguments.integer("array_from_bytes", name, size, 1) for name, size in sizes.items()]
    values = np.frombuffer(data, np.uint8)
    if values.size != np.prod(shape):
        raise DNNShapeError(
            f"array_from_bytes: shape {tuple(shape)} takes {np.prod(shape)} bytes, but got "
            f"{values.size}. For the content of a PNG or JPEG file, use load_img(io.BytesIO(data))."
        )
    return values.reshape(shape).copy()


def _images(owner: str, x: Any) -> NDArray[Any]:
    array = on_host(x)
    if array.ndim not in (3, 4) or not 1 <= array.shape[-1] <= 4:
        raise DNNShapeError(
            f"{owner} expects an image of shape (height, width, 1 to 4 channels), or a batch of "
            f"them, but got shape {array.shape}."
        )
    return array
