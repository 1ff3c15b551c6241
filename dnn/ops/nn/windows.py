"""Sliding windows in any number of dimensions: their geometry, and gathering them."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.core.sizes import tried
from dnn.graph.operand import Shape
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.numpy.shapes import moveaxis
from dnn.ops.primitive import Primitive
from dnn.xumo import Array

Sizes = tuple[int, ...]
# As users give it: one number for all the axes, or one for each.
Size = int | Sequence[int]


class Window(NamedTuple):
    """How a window slides. `padding` is "valid", "same", or "causal", which pads only in front."""

    size: Sizes
    strides: Sizes
    padding: str
    dilation: Sizes

    @classmethod
    def checked(
        cls,
        owner: Any,
        rank: int,
        name: str,
        size: Any,
        strides: Any,
        padding: Any,
        dilation: Any,
        paddings: tuple[str, ...] = ("valid", "same"),
    ) -> "Window":
        """Make a Window from a user's arguments; `name` is what they call the size."""
        sizes = arguments.positive_integers(owner, name, size, rank)
        return cls(
            sizes,
            sizes
            if strides is None
            else arguments.positive_integers(owner, "strides", strides, rank),
            arguments.choice(owner, "padding", padding, paddings),
            arguments.positive_integers(owner, "dilation_rate", dilation, rank),
        )

    @property
    def spans(self) -> Sizes:
        """How far the window reaches along each axis."""
        return tuple((n - 1) * step + 1 for n, step in zip(self.size, self.dilation, strict=True))

    def output_sizes(self, sizes: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return how many positions the window takes along each axis; None stays None."""
        least = self.spans if self.padding == "valid" else (1,) * len(sizes)
        if any(n is not None and tried(n) < span for n, span in zip(sizes, least, strict=True)):
            raise DNNShapeError(
                f"A window of {self.size} expects a spatial size of at least {least}, but got "
                f'{sizes}. Use a larger input, a smaller window or padding="same".'
            )
        return tuple(
            None if n is None else (n - span) // stride + 1
            for n, span, stride in zip(sizes, least, self.strides, strict=True)
        )

    def pooling_settings(self, sizes: Sizes) -> tuple[Any, Any, Any]:
        """Return the size, the strides and the pads, for inputs of these spatial sizes."""
        return self.size, self.strides, pads(self, sizes)


class Sweep(NamedTuple):
    """A window that takes `positions` over an image of `sizes` with `margins` of zeros.

    The `plane` properties are for the kernels, to which a sequence is an image of one row.
    """

    window: Window
    sizes: Sizes
    margins: tuple[tuple[int, int], ...]
    positions: Sizes
    groups: int = 1

    @property
    def plane_sizes(self) -> Sizes:
        return (1, *self.sizes)[-2:]

    @property
    def plane_window(self) -> Sizes:
        return (1, *self.window.size)[-2:]

    @property
    def plane_settings(self) -> tuple[Any, Any, Any]:
        """The strides, the pads and the dilation."""
        window = self.window
        return (1, *window.strides)[-2:], ((0, 0), *self.margins)[-2:], (1, *window.dilation)[-2:]


@functools.lru_cache(maxsize=1024)
def pads(window: Window, sizes: Sizes) -> tuple[Any, ...]:
    """Return the cells to add before and after each axis. An odd one goes after."""
    window.output_sizes(sizes)
    if window.padding == "valid":
        return ((0, 0),) * len(sizes)
    if window.padding == "causal":
        return tuple((span - 1, 0) for span in window.spans)
    totals = [
        max((n - 1) // stride * stride + span - n, 0)
        for n, span, stride in zip(sizes, window.spans, window.strides, strict=True)
    ]
    return tuple((total // 2, total - total // 2) for total in totals)


@functools.lru_cache(maxsize=1024)
def transposed(
    window: Window, positions: tuple[Any, ...], extras: Sizes | None
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the sizes and the pads of an image on which the window takes these `positions`.

    Several sizes would do; `extras`, the output padding, chooses among them. None stays None.
    """
    sizes, margins = [], []
    for axis, (count, span) in enumerate(zip(positions, window.spans, strict=True)):
        stride, valid = window.strides[axis], window.padding == "valid"
        # How far the image goes on after the last stride.
        if extras is None:
            tail = max(span, stride) if valid else stride
        else:
            tail = (span if valid else span % 2) + extras[axis]
        size = None if count is None else (count - 1) * stride + tail
        if count == 0 or size == 0:
            raise DNNShapeError(
                f"A transposed window of {window.size} has no output for a spatial size of "
                f"{positions}. Use a larger input or a larger `output_padding`."
            )
        total = max(span - tail, 0)
        sizes.append(size)
        margins.append((total // 2, total - total // 2))
    return tuple(sizes), tuple(margins)


def check_data_format(owner: Any, data_format: str | None) -> str:
    options = ("channels_last", "channels_first")
    return str(arguments.choice(owner, "data_format", data_format or options[0], options))


def check_margins(owner: Any, name: str, value: Any, rank: int) -> Sizes:
    """Accept one number of extra cells for all `rank` axes, or one for each."""
    items = tuple(value) if isinstance(value, Iterable) else (value,) * rank
    if len(items) != rank or not all(arguments.is_integer(item) and item >= 0 for item in items):
        raise arguments.invalid(owner, name, f"an integer of at least 0, or {rank} of them", value)
    return tuple(map(int, items))


def split_shape(shape: Sequence[Any], data_format: str) -> tuple[Any, tuple[Any, ...], Any]:
    """Return the batch size, the spatial sizes and the number of channels."""
    if data_format == "channels_last":
        return shape[0], tuple(shape[1:-1]), shape[-1]
    return shape[0], tuple(shape[2:]), shape[1]


def join_shape(batch: Any, sizes: Sequence[Any], channels: Any, data_format: str) -> Shape:
    last = data_format == "channels_last"
    return (batch, *sizes, channels) if last else (batch, channels, *sizes)


def to_channels_last(x: Tensor, data_format: str) -> TensorLike:
    return x if data_format == "channels_last" else moveaxis(x, 1, -1)


def from_channels_last(x: Tensor, data_format: str) -> TensorLike:
    return x if data_format == "channels_last" else moveaxis(x, -1, 1)


def gather_windows(x: Tensor, window: Window, fill: float = 0.0) -> Tensor:
    """From (batch, *sizes, channels), return (batch, *positions, cells, channels)."""
    positions = window.output_sizes(x.shape[1:-1])
    return _GATHER(x, window=window, positions=positions, fill=fill)


def scatter_windows(windows: Tensor, window: Window, sizes: Sizes) -> Tensor:
    """The adjoint of `gather_windows`: add each cell back to its place in an array of `sizes`."""
    return _SCATTER(windows, window=window, sizes=sizes)


def spatial_rank(owner: str, x: Tensor) -> int:
    if not 3 <= x.ndim <= 5:
        raise DNNShapeError(
            f"{owner} expects a batch axis, one to three spatial axes and a channel axis, "
            f"but got shape {x.shape}."
        )
    return x.ndim - 2


def _cells(window: Window, positions: Sizes) -> Iterator[tuple[slice, ...]]:
    """For each cell of the window, the part of the padded input that it passes over."""
    axes = [
        [slice(start, start + (count - 1) * stride + 1, stride) for start in range(0, span, step)]
        for count, stride, span, step in zip(
            positions, window.strides, window.spans, window.dilation, strict=True
        )
    ]
    return itertools.product([slice(None)], *axes)


def _gather(xp: Any, x: Array, window: Window, positions: Sizes, fill: float) -> Array:
    if window.padding != "valid":
        x = xp.pad(x, ((0, 0), *pads(window, x.shape[1:-1]), (0, 0)), constant_values=fill)
    result = xp.empty((len(x), *positions, math.prod(window.size), x.shape[-1]), x.dtype)
    for cell, part in enumerate(_cells(window, positions)):
        result[..., cell, :] = x[part]
    return result


def _scatter(xp: Any, windows: Array, window: Window, sizes: Sizes) -> Array:
    margins = list(zip(sizes, pads(window, sizes), strict=True))
    padded = [n + before + after for n, (before, after) in margins]
    result = xp.zeros((len(windows), *padded, windows.shape[-1]), windows.dtype)
    for cell, part in enumerate(_cells(window, windows.shape[1:-2])):
        result[part] += windows[..., cell, :]
    return result[(slice(None), *(slice(before, before + n) for n, (before, _) in margins))]


_GATHER: Primitive = Primitive(
    "gather_windows",
    _gather,
    lambda dy, y, x, window, **_: _SCATTER(dy, window=window, sizes=x.shape[1:-1]),
    infer=lambda x, window, positions, fill: x.with_shape(
        (x.shape[0], *positions, math.prod(window.size), x.shape[-1])
    ),
)
_SCATTER: Primitive = Primitive(
    "scatter_windows",
    _scatter,
    lambda dy, y, x, window, sizes: _GATHER(dy, window=window, positions=x.shape[1:-2], fill=0.0),
    infer=lambda x, window, sizes: x.with_shape((x.shape[0], *sizes, x.shape[-1])),
)
