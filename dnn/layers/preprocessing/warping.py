"""Moving the pixels of each image of a batch in its own way. The channels come last."""

from typing import Any

from dnn import ops, xumo
from dnn.graph import Tensor
from dnn.ir.types import same_as_first
from dnn.ops.conversion import to_tensor
from dnn.ops.numpy.indexing import read_at
from dnn.ops.primitive import Primitive, has_kernels
from dnn.runtime.kernels.dispatch import cpu

# The kernel takes a position in this tuple.
FILL_MODES = ("reflect", "wrap", "constant", "nearest")

# Without the kernel, a CPU warps about this many pixels at a time, to stay within the cache.
_PIXELS = 2**15
_KERNEL_MAX_SIDE = 2**21

_WARP = Primitive(
    "warp",
    lambda xp, images, maps, fill_mode, fill_value, nearest: cpu.warp(
        images, maps, FILL_MODES.index(fill_mode), fill_value, nearest
    ),
    infer=same_as_first,
)


def pick(images: Tensor, rows: Any, columns: Any) -> Any:
    """Return, of each image, the pixels where its own `rows` and `columns` cross."""
    count, height, width, channels = images.shape
    starts = (ops.arange(count, dtype="int64")[:, None] * height + rows) * width
    pixels = ops.reshape(images, (count * height * width, channels))
    return read_at(pixels, (starts[:, :, None] + columns[:, None],))


def has_warp_kernel(images: Tensor) -> bool:
    """Tell whether the kernel can run. It is the CPU's alone, and has no gradient."""
    fits = has_kernels(images) and max(images.shape[1:3]) <= _KERNEL_MAX_SIDE
    return fits and not images.requires_grad and not xumo.Device.of(images).is_gpu


def warp(images: Tensor, maps: Any, fill_mode: str, fill_value: float, nearest: bool) -> Any:
    """Resample each image through an affine map, by the nearest pixel or bilinearly.

    Args:
        maps: For each image, the 2 x 3 matrix that takes an output pixel's (row, column, 1) to the
            (row, column) that it is read from. Both are measured from the middle of the image.
    """
    count, height, width, _ = images.shape
    maps = ops.cast(maps, "float64" if images.dtype == "float64" else "float32")
    if has_warp_kernel(images):
        return _WARP(images, maps, fill_mode=fill_mode, fill_value=fill_value, nearest=nearest)
    step = count if xumo.Device.of(images).is_gpu else max(_PIXELS // (height * width), 1)
    parts = [
        _warp_part(images[i : i + step], maps[i : i + step], fill_mode, fill_value, nearest)
        for i in range(0, count, step or 1)
    ]
    return ops.concatenate(parts) if parts else images


def _warp_part(images: Tensor, maps: Any, fill_mode: str, fill_value: float, nearest: bool) -> Any:
    count, height, width, channels = images.shape
    # With the channels first, the arithmetic runs along whole rows instead of along 3 numbers.
    planes = _framed(ops.moveaxis(images, -1, 0), fill_mode, fill_value)
    planes = ops.reshape(planes, (channels, count * (height + 2) * (width + 2)))
    rows, down = _sources(maps[:, 0], (height, width), height, fill_mode, nearest)
    columns, across = _sources(maps[:, 1], (height, width), width, fill_mode, nearest)
    numbers = ops.arange(count, dtype="int64")[:, None, None]
    corners = (numbers * (height + 2) + rows) * (width + 2) + columns

    def read(offset: int) -> Any:
        return read_at(planes, (slice(None), corners + offset))

    def blend(first: Any, second: Any, share: Tensor) -> Any:
        return first + (second - first) * ops.cast(share, first.dtype)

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
    line: Any, shape: tuple[int, int], size: int, fill_mode: str, nearest: bool
) -> tuple[Any, Any]:
    """On an axis of `size`: the framed pixel that each output reads, and the share of the next."""
    rows, columns = (ops.arange(n, dtype=line.dtype) - (n - 1) / 2 for n in shape)
    by_row, by_column, shift = (line[:, index, None, None] for index in range(3))
    # The image covers 0 to `size` here, with the middles of its pixels at half steps.
    places = (by_row * rows[:, None] + (shift + size / 2)) + by_column * columns
    if fill_mode == "reflect":
        places = ops.abs(places - 2 * size * ops.round(places / (2 * size)))
    elif fill_mode == "wrap":
        places = places - size * ops.floor(places / size)
    places = ops.clip(places + 0.5, 0, size + 1)
    pixels = ops.round(places) if nearest else ops.minimum(ops.floor(places), size)
    return to_tensor(pixels, "int64"), places - pixels
