"""`Wrapper`: the base of the layers that work through another."""

from typing import Any

from dnn.core import arguments
from dnn.layers.base.layer import Layer


class Wrapper(Layer):
    """A layer that holds another as `layer`, and builds it. A subclass defines `call`."""

    def __init__(self, layer: Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(layer, Layer):
            raise arguments.invalid(self, "layer", "an instance of Layer", layer)
        self.layer = layer

    def build(self, input_shape: Any = None) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)
