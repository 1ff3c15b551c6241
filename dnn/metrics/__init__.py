"""Streaming metrics, named as in `keras.metrics`."""

from dnn.core import exports

__getattr__, __dir__, __all__ = exports.from_stub(__name__)
