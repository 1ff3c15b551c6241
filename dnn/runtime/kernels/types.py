"""The types of the kernels' arguments."""

from typing import Any, TypeAlias

import numpy as np

# The element type is checked when a kernel runs.
Array: TypeAlias = np.ndarray[Any, Any]
Activation: TypeAlias = str | tuple[str, float]
"""One of `ACTIVATIONS`; or ("leaky_relu", slope), with a positive slope."""
Pair: TypeAlias = tuple[int, ...]
Pads: TypeAlias = tuple[Pair, ...]
Gradients: TypeAlias = tuple[Array | None, Array | None, Array | None]
Reach: TypeAlias = tuple[int | None, int | None]
"""How many sources before its own index a target sees, and how many after; None for all."""
Draw: TypeAlias = tuple[float, int, int] | None
"""The rate, the key and the first index of `dropout`; None for no dropout."""

ACTIVATIONS = ("linear", "relu", "relu6", "leaky_relu", "elu", "tanh", "gelu", "silu")
KEEP_INPUT = ("gelu", "silu")
"""The activations whose gradient is found from their input, rather than their output."""

CELLS = ("simple", "lstm", "gru", "gru_before")
"""The recurrent cells. The last is a GRU without `reset_after`."""
OUTPUTS = ("last", "every", "zeroed")
"""What a recurrence returns beside its states: nothing, or each step's h; or zero where masked."""
Recurrence: TypeAlias = tuple[str, Activation, bool, str]
