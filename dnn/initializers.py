"""First values for weights. They are drawn on the host, so every device starts alike.

As in Keras, one initializer object gives the same values each time, unless its seed is a
`SeedGenerator`. A name such as "he_normal" makes a new object for each weight.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dnn import ops, xumo
from dnn.core import arguments, exports
from dnn.core.config import Configurable
from dnn.core.dtypes import as_dtype
from dnn.core.registry import Registry
from dnn.core.seeds import Seeded, SeedGenerator
from dnn.graph.tensor import Tensor, as_array, wrap
from dnn.ops.axes import one_axis
from dnn.ops.random.keys import Seed, next_key

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "IdentityInitializer",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "OrthogonalInitializer",
    "RandomNormal",
    "RandomUniform",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
    "constant",
    "deserialize",
    "get",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "lecun_normal",
    "lecun_uniform",
    "ones",
    "orthogonal",
    "random_normal",
    "random_uniform",
    "serialize",
    "truncated_normal",
    "variance_scaling",
    "zeros",
]

_registry = Registry("initializer")
serialize, deserialize = _registry.serialize, _registry.deserialize

# The standard deviation of a unit normal that is cut off at two of them.
_TRUNCATED_STDDEV = 0.87962566103423978


class Initializer(Configurable):
    """A function from a shape and a type to a tensor."""

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `__call__(shape, dtype)`.")

    def clone(self) -> Self:
        """Return an initializer with the same arguments; without a seed, it gives other values."""
        return self.from_config(self.get_config())


@_registry.register("zero")
class Zeros(Initializer):
    """Every value is 0."""

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Tensor:
        values: Tensor = ops.zeros(shape, dtype)
        return values


@_registry.register("one")
class Ones(Initializer):
    """Every value is 1."""

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Tensor:
        values: Tensor = ops.ones(shape, dtype)
        return values


@_registry.register()
class Constant(Initializer):
    """A number, or an array that broadcasts to the weight's shape."""

    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Any:
        return ops.broadcast_to(as_array(self.value, as_dtype(dtype)), shape)


class _Random(Initializer, Seeded):
    def __init__(self, seed: Seed = None) -> None:
        if not (seed is None or isinstance(seed, SeedGenerator)):
            seed = arguments.integer(self, "seed", seed)
        self._take_seed(seed)

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Tensor:
        values = self._draw(np.random.default_rng(next_key(self.seed)), tuple(shape))
        return wrap(xumo.current_module().asarray(values, as_dtype(dtype)))

    def _draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> Any:
        raise NotImplementedError


@_registry.register("uniform")
class RandomUniform(_Random):
    """Uniform values from `minval` to `maxval`."""

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: Seed = None) -> None:
        super().__init__(seed)
        self.minval = arguments.number(self, "minval", minval)
        self.maxval = arguments.number(self, "maxval", maxval, self.minval)

    def _draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> Any:
        return rng.uniform(self.minval, self.maxval, shape)


@_registry.register("normal")
class RandomNormal(_Random):
    """Normal values of this `mean` and `stddev`, not truncated."""

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: Seed = None) -> None:
        super().__init__(seed)
        self.mean = arguments.number(self, "mean", mean)
        self.stddev = arguments.number(self, "stddev", stddev, 0)

    def _draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> Any:
        return rng.normal(self.mean, self.stddev, shape)


@_registry.register()
class TruncatedNormal(RandomNormal):
    """A normal distribution without the values beyond two standard deviations."""

    def _draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> Any:
        return self.mean + self.stddev * _truncated_normal(rng, shape)


def _truncated_normal(rng: "np.random.Generator", shape: tuple[int, ...]) -> Any:
    values = rng.standard_normal(math.prod(shape))
    outside = np.flatnonzero(np.abs(values) > 2)
    while outside.size:
        values[outside] = rng.standard_normal(outside.size)
        outside = outside[np.abs(values[outside]) > 2]
    return values.reshape(shape)


@_registry.register()
class VarianceScaling(_Random):
    """Values of variance `scale / n`, where `mode` makes n the fan-in, fan-out or their mean.

    The fans are those of a Dense or convolution kernel, unless `input_axes` and `output_axes` say
    which axes make them up.
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Seed = None,
        input_axes: Sequence[int] | None = None,
        output_axes: Sequence[int] | None = None,
    ) -> None:
        super().__init__(seed)
        if (input_axes is None) != (output_axes is None):
            given = input_axes, output_axes
            raise arguments.invalid(self, "input_axes", "given along with `output_axes`", given)
        self.input_axes, self.output_axes = input_axes, output_axes
        self.scale = arguments.positive(self, "scale", scale)
        self.mode = arguments.choice(self, "mode", mode, ("fan_in", "fan_out", "fan_avg"))
        kinds = ("truncated_normal", "normal", "untruncated_normal", "uniform")
        self.distribution = arguments.choice(self, "distribution", distribution, kinds)

    def _draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> Any:
        fan_in, fan_out = self._fans(shape)
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.mode]
        stddev = math.sqrt(self.scale / max(fan, 1))
        if self.distribution == "uniform":
            return rng.uniform(-math.sqrt(3) * stddev, math.sqrt(3) * stddev, shape)
        if self.distribution == "untruncated_normal":
            return rng.normal(0, stddev, shape)
        return stddev / _TRUNCATED_STDDEV * _truncated_normal(rng, shape)

    def _fans(self, shape: tuple[int, ...]) -> tuple[int, int]:
        def size(axes: Sequence[int]) -> int:
            return math.prod(shape[one_axis(type(self).__name__, a, len(shape))] for a in axes)

        if self.input_axes is not None and self.output_axes is not None:
            return size(self.input_axes), size(self.output_axes)
        if len(shape) < 2:
            return math.prod(shape), math.prod(shape)
        cells = math.prod(shape[:-2])
        return cells * shape[-2], cells * shape[-1]


class _Preset(VarianceScaling):
    _settings: tuple[float, str, str]

    def __init__(
        self,
        seed: Seed = None,
        input_axes: Sequence[int] | None = None,
        output_axes: Sequence[int] | None = None,
    ) -> None:
        super().__init__(*self._settings, seed, input_axes, output_axes)


@_registry.register()
class GlorotUniform(_Preset):
    """Uniform values within +-sqrt(6 / (fan_in + fan_out))."""

    _settings = (1.0, "fan_avg", "uniform")


@_registry.register()
class GlorotNormal(_Preset):
    """Truncated normal values of variance 2 / (fan_in + fan_out)."""

    _settings = (1.0, "fan_avg", "truncated_normal")


@_registry.register()
class HeUniform(_Preset):
    """Uniform values within +-sqrt(6 / fan_in)."""

    _settings = (2.0, "fan_in", "uniform")


@_registry.register()
class HeNormal(_Preset):
    """Truncated normal values of variance 2 / fan_in."""

    _settings = (2.0, "fan_in", "truncated_normal")


@_registry.register()
class LecunUniform(_Preset):
    """Uniform values within +-sqrt(3 / fan_in)."""

    _settings = (1.0, "fan_in", "uniform")


@_registry.register()
class LecunNormal(_Preset):
    """Truncated normal values of variance 1 / fan_in."""

    _settings = (1.0, "fan_in", "truncated_normal")


@_registry.register("OrthogonalInitializer")
class Orthogonal(_Random):
    """`gain` times a matrix with orthonormal rows or columns; all axes but the last are rows."""

    def __init__(self, gain: float = 1.0, seed: Seed = None) -> None:
        super().__init__(seed)
        self.gain = arguments.number(self, "gain", gain)

    def _draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> Any:
        if len(shape) < 2:
            raise arguments.invalid(self, "shape", "of at least two axes", shape)
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        # The signs that QR chooses would favour some matrices.
        q *= np.copysign(self.gain, r.diagonal())
        return (q if rows >= columns else q.T).reshape(shape)


@_registry.register("IdentityInitializer")
class Identity(Initializer):
    """A matrix with `gain` on its diagonal."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = arguments.number(self, "gain", gain)

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Any:
        if len(shape) != 2:
            raise arguments.invalid(self, "shape", "of two axes", shape)
        values = self.gain * np.eye(shape[0], shape[1])
        return wrap(xumo.current_module().asarray(values, as_dtype(dtype)))


constant = Constant
glorot_normal = GlorotNormal
glorot_uniform = GlorotUniform
he_normal = HeNormal
he_uniform = HeUniform
identity = IdentityInitializer = Identity
lecun_normal = LecunNormal
lecun_uniform = LecunUniform
ones = Ones
orthogonal = OrthogonalInitializer = Orthogonal
random_normal = RandomNormal
random_uniform = RandomUniform
truncated_normal = TruncatedNormal
variance_scaling = VarianceScaling
zeros = Zeros


def get(identifier: Any) -> Callable[..., Any] | None:
    """Return the initializer that a name stands for; an array stands for its own values."""
    if isinstance(identifier, Tensor) or xumo.is_array(identifier):
        return Constant(as_array(identifier))
    return None if identifier is None else _registry.get(identifier)


if not TYPE_CHECKING:
    __getattr__ = exports.module_getattr(__name__)
