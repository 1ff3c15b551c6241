"""Tensors, the Links between them, and the backward pass."""

from dnn.graph import operation  # noqa: F401  (It installs `Tensor.detach`.)
from dnn.graph.context import enable_grad, no_grad
from dnn.graph.debugging import debug_nans
from dnn.graph.gradients import grad
from dnn.graph.link import Link
from dnn.graph.node import LayerNode
from dnn.graph.operand import Shape
from dnn.graph.param import Param
from dnn.graph.symbolic import SymbolicTensor
from dnn.graph.tensor import Tensor, TensorLike

__all__ = [
    "LayerNode",
    "Link",
    "Param",
    "Shape",
    "SymbolicTensor",
    "Tensor",
    "TensorLike",
    "debug_nans",
    "enable_grad",
    "grad",
    "no_grad",
]
