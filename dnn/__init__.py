"""Keras-style deep learning on NumPy."""

from dnn.core import exports, garbage

with garbage.uncollected(lasting=True):
    from dnn import ops  # noqa: F401  (It installs the operators of Tensor.)

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = exports.from_stub(__name__)
