"""The operations that NumPy has too: `keras.ops.numpy`."""

from dnn.core import exports

__getattr__, __dir__, __all__ = exports.from_stub(__name__, like="dnn.ops")
