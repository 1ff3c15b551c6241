"""The gradient of an activation as one op, which passes can recognise and kernels can run."""

from typing import Any

from dnn.graph.context import context
from dnn.graph.tensor import Tensor
from dnn.ir.types import same_as_first
from dnn.ops.primitive import Elementwise, Rule, has_kernels
from dnn.runtime import kernels

ACTIVATE_BACKWARD = Elementwise(
    "activate_backward",
    lambda xp, kept, dy, activation: kernels.activate_backward(kept, dy, activation),
    infer=same_as_first,
)
"""Of (what the gradient is found from, `dy`). That is the output, except for `KEEP_INPUT`."""


def by_kernel(activation: str, otherwise: Rule) -> Rule:
    """Return a rule that is `ACTIVATE_BACKWARD` for first derivatives in float32."""

    def rule(dy: Tensor, y: Tensor, x: Tensor) -> Any:
        if context.recording or not (has_kernels(y) and has_kernels(dy)):
            return otherwise(dy, y, x)
        return ACTIVATE_BACKWARD(y, dy, activation=activation)

    return rule
