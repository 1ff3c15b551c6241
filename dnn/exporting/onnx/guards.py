"""dnn's checks on values, such as that of an index, as operators that make a runtime fail."""

from typing import Any

import numpy as np

from dnn.exporting.onnx import formulas, shapes
from dnn.exporting.onnx.values import Value, emit, running


class Guards:
    """The checks that no result depends on yet. ONNX has no assertion, but `Gather` has bounds."""

    def __init__(self) -> None:
        self._zeros: list[Value] = []

    @running(users_code=False)
    def add(self, bad: Any) -> None:
        """Fail if any of these booleans holds."""
        count = formulas.reduce("ReduceSum", bad, dtype="int64")
        zero = emit("Gather", [np.zeros(1, "int64"), count], ())
        zero.node.owner += "/refuses_this_input"  # The runtime's message names the node.
        self._zeros.append(zero)

    @running(users_code=False)
    def before(self, y: Any, depth: int = 0) -> Any:
        """Return `y`, once the checks in loops of this depth have passed."""
        zeros = [zero for zero in self._zeros if zero.node.depth >= depth]
        if not zeros:
            return y
        self._zeros = [zero for zero in self._zeros if zero.node.depth < depth]
        y = shapes.asarray(y)
        shape = sum(zeros, emit("Shape", [y], (y.ndim,), "int64"))
        return emit("Reshape", [y, shape], y.shape)
