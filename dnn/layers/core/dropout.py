"""Layers that add noise in training, and are the identity otherwise."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from dnn import ops
from dnn.core import arguments
from dnn.core.seeds import SeedGenerator
from dnn.graph import Shape, Tensor
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import is_training
from dnn.layers.base.same_shape import ShapeKeeper
from dnn.ops.nn.windows import check_data_format, join_shape
from dnn.ops.random import draws as random
from dnn.ops.random import repeats

# What `selu` tends to, far below 0.
_SELU_FLOOR = -1.7580993408473766


class _Random(ShapeKeeper):
    """A layer with a stream of draws of its own."""

    def __init__(
        self, seed: int | None, noise_shape: Sequence[int | None] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.noise_shape = (
            None if noise_shape is None else arguments.sizes(self, "noise_shape", noise_shape)
        )
        self.seed = None if seed is None else arguments.integer(self, "seed", seed)
        self.seed_generator = SeedGenerator(self.seed)
        if self.seed is not None:  # One that is made in `call` starts its draws over at each step.
            repeats.watch(self.seed, None)

    def _checked_shape(self, input_shape: Shape) -> Shape:
        if self.noise_shape is not None:
            random.resolve_noise_shape(self.label, self.noise_shape, input_shape)
        return input_shape


class Dropout(_Random):
    """Zero each element with probability `rate`, and divide the others by 1 - rate.

    Args:
        noise_shape: Axes of size 1 here share one decision; None is the input's own size.
    """

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, noise_shape, **kwargs)
        self.rate = arguments.number(self, "rate", rate, 0, 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._checked_shape(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Any:
        if not self._drops(training):
            return inputs
        return random.dropout(inputs, self.rate, self.noise_shape, self.seed_generator)

    def _drops(self, training: bool | None) -> bool:
        return self.rate > 0 and is_training(training)


class _SpatialDropout(Dropout):
    _rank: ClassVar[int]

    def __init__(
        self,
        rate: float,
        data_format: str | None = None,
        seed: int | None = None,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        layout = check_data_format(self, data_format)
        noise_shape = join_shape(None, (1,) * self._rank, None, layout)
        super().__init__(rate, noise_shape, seed, name=name, dtype=dtype, **kwargs)
        self.data_format = layout
        self.input_spec = InputSpec(ndim=self._rank + 2)


class SpatialDropout1D(_SpatialDropout):
    """`Dropout` of whole channels of (batch, steps, channels)."""

    _rank = 1

    def __init__(
        self,
        rate: float,
        seed: int | None = None,
        name: str | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, "channels_last", seed, name, dtype, **kwargs)


class SpatialDropout2D(_SpatialDropout):
    """`Dropout` of whole channels of images."""

    _rank = 2


class SpatialDropout3D(_SpatialDropout):
    """`Dropout` of whole channels of volumes."""

    _rank = 3


class _Noise(_Random):
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._checked_shape(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Any:
        return self._noisy(inputs) if is_training(training) else inputs

    def _noisy(self, x: Tensor) -> Any:
        raise NotImplementedError

    def _normal(self, x: Tensor, mean: float, stddev: float) -> Any:
        return random.normal(x.shape, mean, stddev, x.dtype, self.seed_generator)


class GaussianNoise(_Noise):
    """Add normal noise of mean 0 and standard deviation `stddev`."""

    def __init__(self, stddev: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, None, **kwargs)
        self.stddev = arguments.number(self, "stddev", stddev, 0)

    def _noisy(self, x: Tensor) -> Any:
        return x + self._normal(x, 0.0, self.stddev)


class GaussianDropout(_Noise):
    """Multiply by normal noise of mean 1 and variance rate / (1 - rate)."""

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, None, **kwargs)
        self.rate = arguments.number(self, "rate", rate, 0, below=1)

    def _noisy(self, x: Tensor) -> Any:
        return x * self._normal(x, 1.0, math.sqrt(self.rate / (1 - self.rate)))


class AlphaDropout(_Noise):
    """Dropout for `selu`, which keeps a mean of 0 and a variance of 1.

    Each element becomes the lower limit of `selu` with probability `rate`, and then all are
    shifted and scaled. `noise_shape` is as in `Dropout`.
    """

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, noise_shape, **kwargs)
        self.rate = arguments.number(self, "rate", rate, 0, below=1)

    def _noisy(self, x: Tensor) -> Any:
        rate = self.rate
        kept = random.dropout(ops.ones_like(x), rate, self.noise_shape, self.seed_generator) > 0
        stddev = math.sqrt((1 - rate) * (1 + rate * _SELU_FLOOR**2))
        return (ops.where(kept, x, _SELU_FLOOR) - rate * _SELU_FLOOR) / stddev
