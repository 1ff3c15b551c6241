"""Convolution and pooling of padded sequences, which give what the bare sequences would give."""

from collections.abc import Callable
from typing import Any

from dnn import ops
from dnn.graph import Tensor
from dnn.layers.base.masks import still_lost, with_masks
from dnn.ops.masks import fill
from dnn.ops.nn.windows import Window


def slide(layer: Any, x: Tensor, mask: Any, compute: Callable[[Any, Any], Any]) -> Any:
    """Return `compute(x, mask)` under the mask of the layer's windows.

    It is given the steps lined up with the strides, and has to keep the padding out of the result.
    """
    window: Window = layer._window()
    sizes, strides, padding, dilation = window
    span, stride = (sizes[0] - 1) * dilation[0] + 1, strides[0]
    # With these, the zeros in front depend on the length, which is not that of each sequence.
    moves = padding == "same" and stride > 1 and span > 2
    if moves or len(sizes) > 1 or layer.data_format != "channels_last":
        return lose(layer, x, mask, compute(x, None))
    if mask.ndim == 1:
        return with_masks(compute(x, None), mask)
    mask = mask if mask.ndim == 2 else ops.any(mask, -1)
    if stride > 1:
        x, mask = _lined_up(x, mask, stride)
    y = compute(x, mask)
    if padding != "valid" or span == 1:
        return with_masks(y, mask if stride == 1 else mask[:, ::stride])
    offsets = range(0, span, dilation[0])
    steps = ops.cast(mask, "int32")
    counts = sum(steps[:, i : i + 1 - span or None : stride] for i in offsets)
    return with_masks(y, _whole_windows(counts, len(offsets)))


def lose(layer: Any, x: Tensor, mask: Any, y: Any) -> Any:
    """Return the result of a layer that mixes the positions of a sample, but not the samples."""
    return with_masks(y, mask) if mask.ndim == 1 else still_lost(y, layer.label)


def zeroed(x: Tensor, mask: Any) -> Any:
    return x if mask is None else fill(x, mask, 0)


def _lined_up(x: Any, mask: Any, stride: int) -> tuple[Any, Any]:
    """Move each row to the front by less than a stride, so that a window starts where it does."""
    batch, steps = mask.shape
    places = ops.arange(steps) + ops.argmax(ops.cast(mask, "int32"), 1, True) % stride
    key = ops.arange(batch)[:, None], ops.minimum(places, steps - 1)
    return x[key], mask[key] & (places < steps)


def _whole_windows(counts: Any, size: int) -> Any:
    """Keep the windows without padding. A row that is too short for any keeps its fullest."""
    fullest = ops.arange(counts.shape[1]) == ops.argmax(counts, 1, True)
    return (counts == size) | (fullest & (counts > 0))
