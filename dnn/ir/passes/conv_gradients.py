"""Finding both gradients of a convolution in one call, in which they share Winograd's transforms.

The node has the inputs (x, kernel, dy, addend), where the addend, for dx, may be None.
"""

from typing import Any

from dnn.ir.dataflow import Dataflow, Node
from dnn.ir.op import Op
from dnn.ir.passes.epilogues import has_one_kernel

_CONV, _DEPTHWISE = Op("conv_backward"), Op("depthwise_conv_backward")
_OF_INPUT = {"conv_transpose": _CONV, "depthwise_conv_transpose": _DEPTHWISE}
_OF_KERNEL = {"conv_kernel_gradient": _CONV, "depthwise_conv_kernel_gradient": _DEPTHWISE}


def merge_conv_gradients(flow: Dataflow) -> None:
    of_kernels = [node for node in flow.nodes if node.op.name in _OF_KERNEL]
    if not of_kernels:
        return
    # Of a node and one that has taken it over, the second comes later, and so stays.
    of_inputs = {
        (_OF_INPUT[node.op.name], node.inputs[0], node.options["sweep"]): node
        for node in flow.nodes
        if node.op.name in _OF_INPUT
    }
    order: dict[Any, int] = {node: index for index, node in enumerate(flow.nodes)}
    dropped = set()
    for of_kernel in of_kernels:
        (x, dy), op, sweep = (
            of_kernel.inputs,
            _OF_KERNEL[of_kernel.op.name],
            of_kernel.options["sweep"],
        )
        of_input = of_inputs.pop((op, dy, sweep), None)
        if of_input is None or not _fit_together(of_input, of_kernel):
            continue
        _, kernel, _, addend = (*of_input.inputs, None, None)[:4]
        inputs = [x, kernel, dy, addend]
        first, second = sorted((of_input, of_kernel), key=order.__getitem__)
        if all(order.get(value.node, -1) < order[first] for value in inputs if value is not None):
            first.op, first.inputs, first.options = op, inputs, {"sweep": sweep}
            first.set_outputs(of_input.outputs + of_kernel.outputs)
            first.origins += second.origins
            dropped.add(second)
    flow.nodes = [node for node in flow.nodes if node not in dropped]


def _fit_together(of_input: Node, of_kernel: Node) -> bool:
    kernel, bias = of_input.inputs[1], (*of_input.inputs, None)[2]
    options = of_input.options
    plain = (
        bias is None and options.get("activation", "linear") == "linear" and "norm" not in options
    )
    return plain and kernel.type == of_kernel.outputs[0].type and has_one_kernel(of_kernel)
