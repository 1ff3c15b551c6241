"""The instructions of convolutions, with their epilogues."""

from collections.abc import Callable
from typing import Any

from dnn.ir.dataflow import Node, Value
from dnn.ir.types import FLOAT32, ArrayType
from dnn.runtime.cpu.builder import Builder
from dnn.runtime.cpu.lowering import fill, lowers
from dnn.runtime.cpu.packing import mirrored, packed_type
from dnn.runtime.cpu.views import Shape, View, dense_strides
from dnn.runtime.kernels.dispatch import cpu

_KERNELS = {
    "conv": "conv2d",
    "conv_transpose": "conv2d_transpose",
    "depthwise_conv": "depthwise_conv2d",
}


def _as(builder: Builder, value: Value | None, shape: Shape) -> Any:
    return value and builder.contiguous(value).laid_out(shape, dense_strides(shape))


def _planes(shape: Shape) -> Shape:
    """To the kernels, a sequence is an image of one row."""
    return shape if len(shape) == 4 else (shape[0], 1, *shape[1:])


def _images(builder: Builder, value: Value) -> Any:
    return _as(builder, value, _planes(value.type.shape))


def _kernel(builder: Builder, node: Node, kernel: Value) -> Any:
    sweep, (depth, filters) = node.options["sweep"], kernel.type.shape[-2:]
    last = sweep.groups * depth, filters // sweep.groups
    return _as(builder, kernel, sweep.plane_window + last)


@lowers("conv", "conv_transpose", "depthwise_conv")
def _convolution(builder: Builder, node: Node) -> bool:
    if "product" not in node.options:
        return False
    (x, kernel, bias, addend), name, sweep = node.inputs, node.op.name, node.options["sweep"]
    shape, activation = _planes(node.options["product"].shape), node.options["activation"]
    settings = sweep.plane_settings
    if name == "conv_transpose":
        settings = sweep.plane_sizes, *settings
    images, row = _images(builder, x), _as(builder, bias, shape[-1:])
    packed = node.options.get("packed") and name != "depthwise_conv"
    weights = kernel.place if packed else _kernel(builder, node, kernel)
    if not packed and addend is None:
        function = _plain(getattr(cpu, _KERNELS[name]), *settings, activation)
        builder.call(node, function, [images, weights, row])
        return True
    if not packed:  # Only the packed kernels take an addend. The others pack for themselves.
        weights = _pack(builder, node, weights)
    if row is None:
        row = builder.allocate(ArrayType(shape[-1:], FLOAT32))
        fill(builder, node, row, 0)
    function = _packed(getattr(cpu, f"packed_{_KERNELS[name]}"), activation, *settings)
    builder.call(node, function, [weights, row, _as(builder, addend, shape), images])
    return True


def _pack(builder: Builder, node: Node, kernel: View) -> View:
    packed = builder.allocate(packed_type(node.op.name, kernel.shape))
    source = kernel.through(mirrored) if node.op.name == "conv_transpose" else kernel
    builder.emit(("call", cpu.pack, [source], [packed.buffer]), [node])
    return packed


def _plain(kernel: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    return lambda x, weights, bias: kernel(x, weights, bias, *settings)


def _packed(kernel: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    return lambda packed, bias, addend, x: kernel(packed, bias, *settings, addend, x)


@lowers("conv_backward", "depthwise_conv_backward")
def _gradients(builder: Builder, node: Node) -> None:
    x, kernel, dy, addend = node.inputs
    settings = *node.options["sweep"].plane_settings, "linear", True, True, False
    arguments = [_images(builder, x), _kernel(builder, node, kernel), None, _images(builder, dy)]
    if node.op.name == "conv_backward":
        arguments.append(_as(builder, addend, _planes(x.type.shape)))

        def function(x: Any, kernel: Any, y: None, dy: Any, addend: Any) -> Any:
            return cpu.conv2d_backward(x, kernel, y, dy, *settings, addend)[:2]

        builder.call(node, function, arguments)
    else:
        builder.call(node, lambda *a: cpu.depthwise_conv2d_backward(*a, *settings)[:2], arguments)
