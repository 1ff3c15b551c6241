"""Moving the pixels of each image of a batch in its own way. The channels come last."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import ops, xumo
from dnn.graph import Tensor
from dnn.ops.numpy.indexing import read_at
from dnn.xumo import Array

FILL_MODES = ("reflect", "wrap", "constant", "nearest")

# A CPU warps about this many pixels at a time, so that its temporary arrays stay in the cache.
_PIXELS = 2**15

# `x[key]`, where only the last part of the key is an index, and is in range. This is faster.
_TAKE = read_at


def pick(images: Tensor, rows: NDArray[Any], columns: NDArray[Any]) -> Any:
    """Return, of each image, the pixels where its own `rows` and `columns` cross."""
    count, height, width, channels = images.shape
    starts = (np.arange(count)[:, None] * height + rows) * width
    starts, columns = (xumo.move_beside(part, images.data) for part in (starts, columns))
    pixels = ops.reshape(images, (count * height * width, channels))
    return _TAKE(pixels, key=(starts[:, :, None] + columns[:, None],))


def warp(
    images: Tensor, maps: NDArray[Any], fill_mode: str, fill_value: float, nearest: bool
) -> Any:
    """Resample each image through an affine map, by the nearest pixel or bilinearly.

    Args:
        maps: For each image, the 2 x 3 matrix that takes an output pixel's (row, column, 1) to the
            (row, column) that it is read from. Both are measured from the middle of the image.
    """
    count, height, width, _ = images.shape
    exact = "float64" if images.dtype == "float64" else "float32"
    maps = xumo.move_beside(maps.astype(exact), images.data)
    step = count if xumo.on_gpu(images.data) else max(_PIXELS // (height * width), 1)
    parts = [
        _warp_part(images[i : i + step], maps[i : i + step], fill_mode, fill_value, nearest)
        for i in range(0, count, step or 1)
    ]
    return ops.concatenate(parts) if parts else images


def _warp_part(
    images: Tensor, maps: Array, fill_mode: str, fill_value: float, nearest: bool
) -> Any:
    count, height, width, channels = images.shape
    xp = xumo.get_array_module(maps)
    # With the channels first, the arithmetic runs along whole rows instead of along 3 numbers.
    planes = _framed(ops.moveaxis(images, -1, 0), fill_mode, fill_value)
    planes = ops.reshape(planes, (channels, count * (height + 2) * (width + 2)))
    rows, down = _sources(maps[:, 0], (height, width), height, fill_mode, nearest)
    columns, across = _sources(maps[:, 1], (height, width), width, fill_mode, nearest)
    corners = (xp.arange(count)[:, None, None] * (height + 2) + rows) * (width + 2) + columns

    def read(offset: int) -> Any:
        return _TAKE(planes, key=(slice(None), corners + offset))

    def blend(first: Any, second: Any, share: Array) -> Any:
        return first + (second - first) * share

    if nearest:
        return ops.moveaxis(read(0), 0, -1)
    upper, lower = (blend(read(start), read(start + 1), across) for start in (0, width + 2))
    return ops.moveaxis(blend(upper, lower, down), 0, -1)


def _framed(planes: Tensor, fill_mode: str, fill_value: float) -> Any:
    """Surround the last two axes with one pixel, as the image would go on."""
    for axis in (2, 3):
        before = planes[(slice(None),) * axis + (slice(1),)]
        after = planes[(slice(None),) * axis + (slice(-1, None),)]
        if fill_mode == "wrap":
            before, after = after, before
        elif fill_mode == "constant":
            before = after = ops.full_like(before, fill_value)
        planes = ops.concatenate([before, planes, after], axis)
    return planes


def _sources(
    line: Array, shape: tuple[int, int], size: int, fill_mode: str, nearest: bool
) -> tuple[Array, Array]:
    """On an axis of `size`: the framed pixel that each output reads, and the share of the next."""
    xp = xumo.get_array_module(line)
    rows, columns = (xp.arange(n, dtype=line.dtype) - (n - 1) / 2 for n in shape)
    by_row, by_column, shift = line.T[:, :, None, None]
    # The image covers 0 to `size` here, with the middles of its pixels at half steps.
    places = (by_row * rows[:, None] + (shift + size / 2)) + by_column * columns
    if fill_mode == "reflect":
        places = xp.abs(places - 2 * size * xp.rint(places / (2 * size)))
    elif fill_mode == "wrap":
        places -= size * xp.floor(places / size)
    places = xp.clip(places + 0.5, 0, size + 1)
    pixels = xp.rint(places) if nearest else xp.minimum(xp.floor(places), size)
    return pixels.astype("int64"), places - pixels
