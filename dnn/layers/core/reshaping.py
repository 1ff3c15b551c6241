"""Layers that rearrange each sample."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from dnn import ops
from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.core.sizes import tried
from dnn.graph import Shape, Tensor
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer
from dnn.layers.base.masks import with_masks
from dnn.ops.nn.windows import check_data_format, to_channels_last


class _View(Layer):
    """A layer that changes only the shape."""

    _takes_strings = True
    _keeps_integers = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_spec = InputSpec(min_ndim=1)


class Flatten(_View):
    """From (batch, ...) to (batch, features); with `channels_first`, channels vary fastest."""

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = check_data_format(self, data_format)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], _product(input_shape[1:])

    def call(self, inputs: Tensor) -> Any:
        x = to_channels_last(inputs, self.data_format) if inputs.ndim > 2 else inputs
        return ops.reshape(x, (x.shape[0], math.prod(x.shape[1:])))

    def _under_mask(self, x: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        """The steps become features, unless each has only one."""
        if self.supports_masking or self._forms.makes_masks:
            return None
        y = self._compute((x,), kwargs, training, None)
        if mask is not None and mask.ndim == 1:
            return with_masks(y, mask)
        stepwise = x.ndim > 2 and y.shape == x.shape[:2] and x.shape[1] != 1
        return with_masks(y, lost or ops.reshape(mask, y.shape)) if stepwise else y


class Reshape(_View):
    """Give each sample the shape `target_shape`, in which one size may be -1."""

    def __init__(self, target_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        sizes = tuple(target_shape) if isinstance(target_shape, Iterable) else (None,)
        if sizes.count(-1) > 1 or not all(
            arguments.is_integer(size) and (size > 0 or size == -1) for size in sizes
        ):
            expected = "a tuple of positive sizes without the batch, of which one may be -1"
            raise arguments.invalid(self, "target_shape", expected, target_shape)
        self.target_shape: tuple[int, ...] = tuple(map(int, sizes))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._resolve(input_shape)

    def call(self, inputs: Tensor) -> Any:
        return ops.reshape(inputs, self._resolve(inputs.shape))

    def _resolve(self, shape: Shape) -> tuple[Any, ...]:
        total, known = _product(shape[1:]), abs(math.prod(self.target_shape))
        free = -1 in self.target_shape
        if total is not None and (tried(total) % known if free else tried(total) != known):
            raise DNNShapeError(
                f"{self.label} expects samples that fill the shape {self.target_shape}, but got "
                f"input of shape {tuple(shape)}, with {total} elements in each."
            )
        rest = None if total is None else total // known
        return shape[0], *(rest if size == -1 else size for size in self.target_shape)


class Permute(Layer):
    """Reorder the axes of each sample. `dims` counts from 1: (2, 1) swaps the first two."""

    _keeps_integers = True

    def __init__(self, dims: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        axes = tuple(dims) if isinstance(dims, Iterable) else (None,)
        if not all(map(arguments.is_integer, axes)) or set(axes) != {*range(1, len(axes) + 1)}:
            expected = "the numbers from 1 to its length in some order, without the batch axis"
            raise arguments.invalid(self, "dims", expected, dims)
        self.dims = tuple(map(int, axes))
        self.input_spec = InputSpec(ndim=len(self.dims) + 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape[axis] for axis in (0, *self.dims))

    def call(self, inputs: Tensor) -> Any:
        return ops.transpose(inputs, (0, *self.dims))


class RepeatVector(Layer):
    """From (batch, features) to (batch, n, features)."""

    _keeps_integers = True

    def __init__(self, n: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n = arguments.integer(self, "n", n, 1)
        self.input_spec = InputSpec(ndim=2)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.n, input_shape[1]

    def call(self, inputs: Tensor) -> Any:
        return ops.repeat(ops.expand_dims(inputs, 1), self.n, 1)


def _product(sizes: Sequence[Any]) -> int | None:
    return None if None in sizes else math.prod(sizes)
