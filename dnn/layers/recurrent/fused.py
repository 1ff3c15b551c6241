"""Which recurrent layers are one op, and with which settings."""

from typing import Any

from dnn import activations
from dnn.core.revision import has_built_in_methods
from dnn.graph import Tensor
from dnn.layers.recurrent.cells import GRUCell, LSTMCell, SimpleRNNCell
from dnn.runtime.kernels.types import Activation

# By exact type, since a subclass may change any part of a step.
_CELLS: dict[type, str] = {SimpleRNNCell: "simple", LSTMCell: "lstm", GRUCell: "gru"}
# By identity, since a user's activation may have no hash.
_ACTIVATIONS: dict[int, Activation] = {
    id(activations.linear): "linear",
    id(activations.relu): "relu",
    id(activations.relu6): "relu6",
    id(activations.leaky_relu): ("leaky_relu", 0.2),
    id(activations.elu): "elu",
    id(activations.tanh): "tanh",
}


def fused_cell(cell: Any, x: Tensor) -> tuple[str, Activation] | None:
    """Return the op's names for a cell and its activation, if it does all the cell would to `x`."""
    name = _CELLS.get(type(cell))
    if name is None or not (cell.built and x.ndim == 3 and x.dtype == cell._dtype):
        return None
    activation = _ACTIVATIONS.get(id(cell.activation))
    gate = getattr(cell, "recurrent_activation", activations.sigmoid)
    if activation is None or gate is not activations.sigmoid:
        return None
    if not (cell._is_plain() and has_built_in_methods(cell)):
        return None
    return "gru_before" if name == "gru" and not cell.reset_after else name, activation
