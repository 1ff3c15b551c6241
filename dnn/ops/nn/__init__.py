"""The operations of neural networks, named as in `keras.ops.nn`. `dnn.ops` has them all too."""

from dnn.core import exports

__getattr__, __dir__, __all__ = exports.from_stub(__name__, like="dnn.ops")
