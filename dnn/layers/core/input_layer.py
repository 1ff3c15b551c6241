"""Where a functional or Sequential model begins."""

from collections.abc import Sequence
from typing import Any

from dnn.core import arguments
from dnn.core.dtypes import STRING, means_string
from dnn.core.errors import DNNValueError
from dnn.graph import Shape
from dnn.graph.symbolic import RememberedLink, Spec, link_call
from dnn.layers.base.layer import Layer


class InputLayer(Layer):
    """The layer behind an `Input`; its `output` is the symbolic tensor."""

    supports_masking = True

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: Any = None,
        sparse: bool | None = None,
        ragged: bool | None = None,
        batch_shape: Sequence[int | None] | None = None,
        input_tensor: Any = None,
        optional: bool = False,
        name: str | None = None,
        *,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        self._takes_strings = means_string(dtype)
        super().__init__(name=name, dtype=None if self._takes_strings else dtype)
        if self._takes_strings:
            self._dtype = STRING
        arguments.reject_unsupported(
            self, sparse=sparse, ragged=ragged, input_tensor=input_tensor, optional=optional
        )
        shape = input_shape if shape is None else shape
        if (shape is None) == (batch_shape is None) or (shape is None and batch_size is not None):
            raise DNNValueError(
                "InputLayer expects either `shape`, which leaves out the batch, or `batch_shape` "
                f"alone, but got shape={shape}, batch_size={batch_size} and "
                f"batch_shape={batch_shape}."
            )
        if batch_size is not None:
            batch_size = arguments.integer(self, "batch_size", batch_size, 1)
        self.batch_shape: Shape = (
            arguments.sizes(self, "batch_shape", batch_shape)
            if shape is None
            else (batch_size, *arguments.sizes(self, "shape", shape))
        )
        link = link_call(self, (), {}, Spec(self.batch_shape, self._dtype))
        self._first_call = RememberedLink(link)
        self.built = True

    @property
    def dtype(self) -> str:
        return "string" if self._takes_strings else self._dtype.name

    @property
    def input(self) -> Any:
        return self.output

    def call(self, inputs: Any) -> Any:
        return inputs


def Input(
    shape: Sequence[int | None] | None = None,
    batch_size: int | None = None,
    dtype: Any = None,
    sparse: bool | None = None,
    ragged: bool | None = None,
    batch_shape: Sequence[int | None] | None = None,
    name: str | None = None,
    tensor: Any = None,
    optional: bool = False,
) -> Any:
    """Return a symbolic tensor for a model's input. `shape` leaves out the batch; None is any size.

    Data is cast to `dtype`, float32 by default. "string" declares strings.
    """
    return InputLayer(
        shape, batch_size, dtype, sparse, ragged, batch_shape, tensor, optional, name
    ).output
