"""`ShapeKeeper`: the base of activation, noise and normalisation layers."""

from typing import Any

from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer


class ShapeKeeper(Layer):
    """A layer from one tensor to floats of the same shape, under the same mask."""

    supports_masking = True
    _casts_integers = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_spec = InputSpec()
