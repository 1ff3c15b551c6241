"""Differentiable functions of arrays, Tensors and symbolic tensors, named as in `keras.ops`."""

from dnn.core import exports
from dnn.ops import operators

__getattr__, __dir__, __all__ = exports.from_stub(__name__)

operators.install()
