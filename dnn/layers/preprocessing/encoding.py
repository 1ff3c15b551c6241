"""Category numbers as vectors: what the lookups, `Discretization` and `CategoryEncoding` share."""

import math
from functools import partial
from typing import Any

import numpy as np

from dnn import ops
from dnn.core import arguments
from dnn.core.errors import DNNIndexError, DNNShapeError, DNNValueError
from dnn.graph import Shape, Tensor, checks
from dnn.graph.probing import probe
from dnn.graph.symbolic import Spec
from dnn.layers.base.forms import is_built_in
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer
from dnn.ops.conversion import to_tensor
from dnn.ops.numpy.indexing import add_at

# Up to this length, comparing with every class is quicker than writing ones into zeros.
_SHORT = 64
_OLDER_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}


class Encoder(Layer):
    """A layer that finds category numbers, and returns them as `output_mode` says.

    "one_hot" adds an axis, or replaces a last axis of size 1. The other modes sum over the last.
    """

    _index_dtype: np.dtype[Any] = np.dtype("int64")

    def __init__(self, output_mode: str, modes: tuple[str, ...], sparse: bool, **kwargs: Any):
        super().__init__(**kwargs)
        arguments.reject_unsupported(self, sparse=sparse)
        mode = _OLDER_MODES.get(str(output_mode), output_mode)
        self.output_mode: str = arguments.choice(self, "output_mode", mode, modes)
        self.autocast = False  # A narrower float would round large numbers.
        self.input_spec = InputSpec()

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.output_mode == "int":
            return input_shape
        return (*self._row_shape(input_shape), self._depth())

    def _depth(self) -> int:
        """Return the length of an encoded vector."""
        raise NotImplementedError

    def _row_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        is_column = len(shape) > 1 and shape[-1] == 1
        return tuple(shape if self.output_mode == "one_hot" and not is_column else shape[:-1])

    def _encode(self, indices: Tensor, weights: Any = None) -> Any:
        """An index of -1 counts nowhere."""
        if self.output_mode == "int":
            return ops.cast(indices, self._index_dtype)
        shape = self._row_shape(indices.shape)
        if self.output_mode == "one_hot" and self._depth() <= _SHORT:
            return ops.one_hot(ops.reshape(indices, shape), self._depth(), dtype=self._dtype)
        rows = ops.arange(math.prod(shape), dtype="int64")
        rows = ops.reshape(rows, shape + (1,) * (indices.ndim - len(shape)))
        return self._count(rows, indices, shape, weights)

    def _count(self, rows: Any, indices: Tensor, shape: Any, weights: Any = None) -> Any:
        """Count each index in its row of `shape`, flattened. `rows` broadcasts to `indices`."""
        depth = self._depth()
        amounts = ops.cast(indices >= 0, self._dtype)
        if weights is not None:
            amounts = amounts * weights
        places = rows * depth + ops.clip(indices, 0, depth - 1)
        counts = add_at(amounts, key=(places,), shape=(math.prod(shape) * depth,))
        if self.output_mode == "multi_hot":
            counts = ops.cast(counts != 0, self._dtype)
        return ops.reshape(counts, (*shape, depth))

    def _output_specs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_built_in(type(self)) or kwargs.keys() - {"training"}:
            return probe(self, args, kwargs)
        dtype = self._index_dtype if self.output_mode == "int" else self._dtype
        return Spec(self.compute_output_shape(args[0].shape), dtype)


class CategoryEncoding(Encoder):
    """Encode whole numbers from 0 to `num_tokens` - 1. Any other value raises.

    Args:
        output_mode: "one_hot", "multi_hot" or "count". With "count", a call may give
            `count_weights`, in the shape of the inputs.
    """

    def __init__(
        self,
        num_tokens: int | None = None,
        output_mode: str = "multi_hot",
        sparse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_mode, ("one_hot", "multi_hot", "count"), sparse, **kwargs)
        self.num_tokens = arguments.integer(self, "num_tokens", num_tokens, 1)

    def call(self, inputs: Tensor, count_weights: Any = None) -> Any:
        if count_weights is not None:
            if self.output_mode != "count":
                raise DNNValueError(f'{self.label} takes `count_weights` only in mode "count".')
            count_weights = ops.convert_to_tensor(count_weights, self._dtype)
            if count_weights.shape != inputs.shape:
                raise DNNShapeError(
                    f"{self.label} expects `count_weights` of the input's shape {inputs.shape}, "
                    f"but got {count_weights.shape}."
                )
        indices = whole_numbers(self.label, inputs)
        bad = (indices < 0) | (indices >= self.num_tokens)
        checks.reject(bad, indices, partial(_out_of_range, self.label, self.num_tokens))
        return self._encode(indices, count_weights)

    def _depth(self) -> int:
        return self.num_tokens


def whole_numbers(label: str, values: Tensor) -> Any:
    """Return `values` as int64. A float must be whole, and too small to have been rounded."""
    values = values.detach()
    if values.dtype.kind == "f":
        limit = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        bad = (values != ops.floor(values)) | (abs(values) >= limit)
        checks.reject(bad, values, partial(_not_whole, label, values.dtype))
    return to_tensor(values, "int64")


def _not_whole(label: str, dtype: Any, value: float) -> DNNValueError:
    if value % 1 != 0:
        return DNNValueError(f"{label} expects whole numbers, but got {value}.")
    return DNNValueError(
        f"{label} got {value} as {dtype}, which rounds numbers so large. Pass integers, and give "
        '`Input` dtype="int64".'
    )


def _out_of_range(label: str, count: int, index: int) -> DNNIndexError:
    return DNNIndexError(
        f"{label} expects numbers from 0 to {count - 1} (num_tokens={count}), but got {index}. "
        "Raise `num_tokens`, or use IntegerLookup for numbers that are not a plain range."
    )
