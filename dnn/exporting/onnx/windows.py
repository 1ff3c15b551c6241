"""Convolution, pooling and resizing, which ONNX does with the channels first."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from dnn import ops
from dnn.exporting.onnx import indexing, shapes
from dnn.exporting.onnx.operations import instead_of
from dnn.exporting.onnx.rules import RULES
from dnn.exporting.onnx.values import emit, integers, is_traced, refuse_open_axis
from dnn.graph.tensor import wrap
from dnn.ops import image
from dnn.ops.conversion import to_tensor
from dnn.ops.nn import convolution, pooling
from dnn.ops.nn.windows import Window, check_margins, from_channels_last, pads, transposed


def _margins(window: Window, sizes: tuple[Any, ...]) -> Any:
    """Return the pads, or None if they depend on a size that is not known."""
    axes = list(zip(sizes, window.strides, window.spans, strict=True))
    if window.padding == "same" and any(is_traced(n) and min(rest) > 1 for n, *rest in axes):
        return None
    return pads(window, tuple(span if is_traced(n) else n for n, _, span in axes))


def _slide(kind: str, inputs: list[Any], window: Window, channels: Any, **attributes: Any) -> Any:
    """Apply an operator to an image with the channels last, and return one like it."""
    x, sizes = inputs[0], inputs[0].shape[1:-1]
    if (margins := _margins(window, sizes)) is not None:
        attributes["pads"] = [pair[side] for side in (0, 1) for pair in margins]
    elif max(window.dilation) == 1 and all(np.less_equal(window.strides, window.size)):
        attributes["auto_pad"] = "SAME_UPPER"
    else:  # Runtimes lack the first case, and do not agree on the second.
        refuse_open_axis(
            'has padding="same" with dilation, or strides beyond its window, and needs'
        )
    shape = (x.shape[0], channels, *window.output_sizes(sizes))
    attributes |= {"kernel_shape": window.size, "strides": window.strides}
    y = emit(kind, [shapes.moveaxis(x, -1, 1), *inputs[1:]], shape, **attributes)
    return shapes.moveaxis(y, 1, -1)


def _last_two_first(kernel: Any) -> Any:
    return shapes.transpose(kernel, [-1, -2, *range(kernel.ndim - 2)])


def _conv(
    depthwise: bool,
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Any:
    x, kernel, window, data_format = convolution._sliding(
        "ops.conv", inputs, kernel, strides, padding, data_format, dilation_rate
    )
    weights = shapes.reshape(kernel._data, (*window.size, 1, -1)) if depthwise else kernel._data
    return from_channels_last(wrap(_correlate(x._data, weights, window)), data_format)._data


def _correlate(x: Any, weights: Any, window: Window) -> Any:
    depth, filters = weights.shape[-2:]
    settings = {"group": int(x.shape[-1] // depth), "dilations": window.dilation}
    return _slide("Conv", [x, _last_two_first(weights)], window, filters, **settings)


@instead_of(convolution.causal_conv)
def _causal_conv(inputs: Any, kernel: Any, strides: Any, data_format: str, dilation: Any) -> Any:
    x, kernel, window, data_format = convolution._sliding(
        "ops.conv", inputs, kernel, strides, "valid", data_format, dilation
    )
    y = _correlate(x._data, kernel._data, window._replace(padding="causal"))
    return from_channels_last(wrap(y), data_format)._data


def _pool(
    kind: str,
    inputs: Any,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Any:
    x, window, layout = pooling.sliding("pool", inputs, pool_size, strides, padding, data_format)
    y = (_largest if kind == "MaxPool" else _average)(x._data, window)
    return from_channels_last(wrap(y), layout)._data


def _average(x: Any, window: Window) -> Any:
    return _slide("AveragePool", [x], window, x.shape[-1])


def _largest(x: Any, window: Window) -> Any:
    """ONNX Runtime's `MaxPool` passes over NaN, and gives the least finite number for -inf."""
    if x.dtype.kind != "f":
        return _slide("MaxPool", [x], window, x.shape[-1])
    if (shapes.transposition(x) or [x])[0].node.kind == "Relu":
        y, positive = _slide("MaxPool", [x], window, x.shape[-1]), x
    else:
        y, positive = 2 * _slide("MaxPool", [x / 2], window, x.shape[-1]), RULES["relu"](x)
    # An average is NaN just where its window holds one. Otherwise it is 0 or more.
    gaps = np.minimum(_average(shapes.asarray(positive, "float32"), window), 0)
    return y + shapes.asarray(gaps, x.dtype)


instead_of(ops.conv)(functools.partial(_conv, False))
instead_of(ops.depthwise_conv)(functools.partial(_conv, True))
instead_of(ops.max_pool)(functools.partial(_pool, "MaxPool"))
instead_of(ops.average_pool)(functools.partial(_pool, "AveragePool"))


@instead_of(ops.conv_transpose)
def _conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Any:
    owner = "ops.conv_transpose"
    x, kernel, window, data_format = convolution._sliding(
        owner, inputs, kernel, strides, padding, data_format, dilation_rate
    )
    rank, extras = x.ndim - 2, None
    if output_padding is not None:
        extras = check_margins(owner, "output_padding", output_padding, rank)
    # What lies beyond the windows, and what is cut from them, is the same at any size.
    at_two, margins = transposed(window, (2,) * rank, extras)
    strides, reach = np.array(window.strides), np.add(window.strides, window.spans)
    beyond = at_two - reach + np.sum(margins, 1)
    within = np.minimum(beyond, strides - 1)
    tails = (at_two - beyond + within - 2 * strides).tolist()
    sizes = [n * s + tail for n, s, tail in zip(x.shape[1:-1], window.strides, tails, strict=True)]
    y = emit(
        "ConvTranspose",
        [shapes.moveaxis(x._data, -1, 1), _last_two_first(kernel._data)],
        (x.shape[0], kernel.shape[-2], *sizes),
        kernel_shape=window.size,
        strides=window.strides,
        dilations=window.dilation,
        pads=[pair[side] for side in (0, 1) for pair in margins],
        output_padding=within.tolist(),
    )
    y = shapes.pad(y, [(0, 0), (0, 0), *((0, n) for n in (beyond - within).tolist())])
    return from_channels_last(wrap(shapes.moveaxis(y, 1, -1)), data_format)._data


def _gather_windows(x: Any, window: Window, positions: tuple[Any, ...], fill: float) -> Any:
    if (margins := _margins(window, x.shape[1:-1])) is None:
        refuse_open_axis('takes patches with padding="same", and needs')
    x = shapes.pad(x, [(0, 0), *margins, (0, 0)], fill)
    rank, key = len(positions), []
    for axis, (count, stride, size, step) in enumerate(
        zip(positions, window.strides, window.size, window.dilation, strict=True)
    ):
        places = np.expand_dims(shapes.arange(count) * stride, 1) + np.arange(size) * step
        key.append((2 * axis + 1, places))
    for axis, places in key:
        x = indexing.take(x, places, axis)
    order = itertools.chain([0], range(1, 2 * rank, 2), range(2, 2 * rank + 1, 2), [-1])
    shape = (x.shape[0], *positions, math.prod(window.size), x.shape[-1])
    return shapes.reshape(shapes.transpose(x, list(order)), shape)


RULES["gather_windows"] = _gather_windows


@instead_of(ops.image.resize)
def _resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Any:
    images = to_tensor(images)
    batch, restore = image.as_batch("ops.image.resize", images, 2, data_format)
    x, size = batch._data, tuple(size)
    plain = not (crop_to_aspect_ratio or pad_to_aspect_ratio)
    if plain and interpolation == "nearest":
        for axis, new in enumerate(size, 1):
            old = shapes.asarray(x.shape[axis])
            x = indexing.take(x, (2 * shapes.arange(new) + 1) * old // (2 * new), axis)
        return restore(wrap(x))._data
    if not plain or antialias or interpolation != "bilinear":
        if is_traced(size, x.shape[1:3]):
            refuse_open_axis("resizes in a way that needs")
        return None
    first = shapes.moveaxis(shapes.asarray(x, np.result_type(x.dtype, "float32")), -1, 1)
    shape = (*first.shape[:2], *size)
    y = emit("Resize", [first, None, None, integers(shape)], shape, mode="linear")
    y = wrap(shapes.moveaxis(y, 1, -1))
    return restore(y.astype(x.dtype) if x.dtype.kind == "f" else image._rounded(y, x.dtype))._data
