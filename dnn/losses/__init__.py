"""Losses, as classes and as functions, named as in `keras.losses`."""

from dnn.core import exports

__getattr__, __dir__, __all__ = exports.from_stub(__name__)
