"""Optimizers, named as in `keras.optimizers`."""

from dnn.core import exports

__getattr__, __dir__, __all__ = exports.from_stub(__name__)
