"""The layer that looks up a vector for each index."""

from functools import partial
from typing import Any

import numpy as np

from dnn import constraints, initializers, ops, regularizers
from dnn.core import arguments
from dnn.core.errors import DNNIndexError, DNNTypeError, DNNValueError
from dnn.graph import Shape, Tensor, checks
from dnn.graph.symbolic import Spec
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer
from dnn.ops.conversion import to_tensor
from dnn.ops.numpy.indexing import read_at


class Embedding(Layer):
    """Replace each index from 0 to `input_dim` - 1 with a learnt vector of `output_dim` numbers.

    The indices may be whole floats. Any other value raises.

    Args:
        mask_zero: Whether index 0 is padding, to be masked in the layers that follow.
        weights: The first vectors, as a matrix or a list of one.
        input_length: In the first layer of a `Sequential`, stands for `Input((input_length,))`.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        weights: Any = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: Any = None,
        *,
        input_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        arguments.reject_unsupported(
            self,
            lora_rank=lora_rank,
            lora_alpha=lora_alpha,
            quantization_config=quantization_config,
        )
        self.input_dim = arguments.integer(self, "input_dim", input_dim, 1)
        self.output_dim = arguments.integer(self, "output_dim", output_dim, 1)
        self.embeddings_initializer = initializers.get(embeddings_initializer)
        self.embeddings_regularizer = regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = constraints.get(embeddings_constraint)
        self.mask_zero = self.supports_masking = arguments.flag(self, "mask_zero", mask_zero)
        self.autocast = False  # A narrower float would round large indices.
        self.input_spec = InputSpec()
        if input_length is not None:
            length = arguments.integer(self, "input_length", input_length, 1)
            self._declared_shape = self._declared_shape or (None, length)
        if weights is not None:
            self._add_embeddings()
            self.built = True
            listed = isinstance(weights, (list, tuple)) and len(weights) == 1
            first = weights[0] if listed and ops.ndim(weights[0]) > 1 else weights
            self.embeddings.assign(first)
            self.embeddings.initializer = initializers.Constant(first)  # For `reset_weights`.

    def build(self, input_shape: Shape | None = None) -> None:
        if not self.built:
            self._add_embeddings()

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape, self.output_dim)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return ops.not_equal(inputs, 0) if self.mask_zero else None

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        config.pop("weights", None)  # They are saved as weights, and have changed since.
        return config

    def call(self, inputs: Tensor) -> Any:
        return read_at(self.embeddings, key=(self._checked(inputs),))

    def _output_specs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        specs = super()._output_specs(args, kwargs)
        # The type of the vectors never follows that of the indices.
        return Spec(specs.shape, self._dtype) if type(self).call is Embedding.call else specs

    def _add_embeddings(self) -> None:
        self.embeddings = self.add_weight(
            (self.input_dim, self.output_dim),
            self.embeddings_initializer,
            regularizer=self.embeddings_regularizer,
            constraint=self.embeddings_constraint,
            name="embeddings",
        )

    def _checked(self, indices: Tensor) -> Any:
        """Return the indices as integers."""
        floating = indices.dtype.kind == "f"
        if floating and self.input_dim > 2 ** (np.finfo(indices.dtype).nmant + 1):
            raise DNNTypeError(
                f"{self.label} has input_dim={self.input_dim}, and {indices.dtype} cannot hold "
                'every index below that. Pass integers, and give `Input` dtype="int32".'
            )
        ready = floating or (indices.dtype == np.int32 and self.input_dim < 2**31)
        values: Any = indices if ready else to_tensor(indices, "int64")
        bad = (values < 0) | (values >= self.input_dim)
        if floating:
            bad = bad | (values != ops.floor(values))
        checks.reject(bad, values, partial(_bad_index, self.label, self.input_dim))
        return to_tensor(values, "int64") if floating else values


def _bad_index(label: str, count: int, index: float) -> DNNValueError:
    expected = f"{label} expects whole numbers from 0 to {count - 1} (input_dim={count})"
    if index % 1 != 0:
        return DNNValueError(f"{expected}, but got {index:g}. Give it indices, not scaled values.")
    remedy = "Pad with 0" if index < 0 else "Make `input_dim` the largest index plus 1"
    return DNNIndexError(f"{expected}, but got index {int(index)}. {remedy}.")
