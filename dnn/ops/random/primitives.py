"""The ops behind random draws. Each is a pure function of a key, which is one of its inputs."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dnn import xumo
from dnn.core.errors import GraphError
from dnn.graph.tensor import Tensor, wrap
from dnn.ir.types import ArrayType, same_as_first
from dnn.ops.numpy.logic import where
from dnn.ops.primitive import Fused, Primitive, Rule
from dnn.ops.random import sampling
from dnn.ops.random.sampling import Draw
from dnn.runtime import kernels
from dnn.runtime.kernels.dispatch import cpu
from dnn.xumo import Array


class Sampler(Primitive):
    """An op of (key, *parameters) with the options `shape` and `dtype`, on the current device.

    Args:
        sample: `(draw, shape, *parameters)`, which returns the values, flat or in that shape.
        rules: Those of the parameters.
    """

    def __init__(self, name: str, sample: Callable[..., Array], *rules: Rule) -> None:
        def forward(xp: Any, key: Array, *parameters: Array, shape: Any, dtype: Any) -> Array:
            draw = Draw(xp, int(key[0]), int(key[1]), math.prod(shape), fine=dtype == np.float64)
            return sample(draw, shape, *parameters).reshape(shape).astype(dtype, copy=False)

        super().__init__(
            f"random.{name}",
            forward,
            *((None, *rules) if rules else ()),
            infer=lambda *types, shape, dtype: ArrayType(shape, dtype),
        )

    def __call__(self, *inputs: Tensor, **options: Any) -> Tensor:
        xp = xumo.current_module()
        if xp is np or any(xumo.Device.of(x).is_gpu for x in inputs):
            return super().__call__(*inputs, **options)
        y = wrap(self.forward(xp, *[x._data for x in inputs], **options))
        y._is_drawn = inputs[0]._is_drawn
        return y


def _flat(draw: Draw, shape: Any, parameter: Array, dtype: str = "float64") -> Array:
    """Return a parameter with an entry for each element of the draw."""
    return draw.xp.broadcast_to(parameter.astype(dtype), shape).ravel()


def _elementwise(sample: Callable[..., Array]) -> Callable[..., Array]:
    return lambda draw, shape, *given: sample(draw, *[_flat(draw, shape, x) for x in given])


def _uniform(draw: Draw, shape: Any, low: Array, high: Array) -> Array:
    xp, fractions = draw.xp, draw.fractions().reshape(shape)
    values = (low * (1 - fractions) + high * fractions).astype(low.dtype)
    # Rounding to the type could otherwise reach `high`.
    return xp.minimum(xp.maximum(values, low), xp.nextafter(high, low))


def _randint(draw: Draw, shape: Any, low: Array, high: Array) -> Array:
    # Unsigned arithmetic wraps around, which is right for negative bounds too.
    low, high = _flat(draw, shape, low, "uint64"), _flat(draw, shape, high, "uint64")
    return low + sampling.below(draw, draw.xp.maximum(high - low, np.uint64(1)))


def _no_gradient(name: str) -> Rule:
    """These draws vary smoothly with their parameters, so a gradient of 0 would be wrong."""

    def refuse(*_: Any, **options: Any) -> NoReturn:
        raise GraphError(
            f"random.{name} has no gradient with respect to its parameters. Pass them through "
            "`ops.stop_gradient` if none should flow."
        )

    return refuse


def _factors(draw: Draw, shape: Any, rate: Array) -> Array:
    share = float(rate)
    return (draw.bits() >= np.uint32(min(int(share * 2**32), 2**32 - 1))) * (1 / (1 - share))


_FRACTIONS = Sampler("fractions", lambda draw, shape: draw.fractions())
UNIFORM = Sampler(
    "uniform",
    _uniform,
    lambda dy, y, key, low, high, **options: dy * (1 - _FRACTIONS(key, **options)),
    lambda dy, y, key, low, high, **options: dy * _FRACTIONS(key, **options),
)
NORMAL = Sampler("normal", _elementwise(sampling.normal))
TRUNCATED_NORMAL = Sampler("truncated_normal", _elementwise(sampling.truncated_normal))
RANDINT = Sampler("randint", _randint)
CATEGORICAL = Sampler(
    "categorical",
    lambda draw, shape, logits: sampling.categorical(draw, logits.astype(float), shape[1]),
)
GAMMA = Sampler("gamma", _elementwise(sampling.gamma), _no_gradient("gamma"))
BETA = Sampler("beta", _elementwise(sampling.beta), *[_no_gradient("beta")] * 2)
BINOMIAL = Sampler("binomial", _elementwise(sampling.binomial))
BITS = Sampler("bits", lambda draw, shape: draw.bits())
_DROPOUT_FACTORS = Sampler("dropout_factors", _factors)


def shared_dropout(x: Tensor, key: Tensor, rate: Tensor, shape: tuple[int, ...]) -> Any:
    """Dropout with one decision for each element of `shape`, which broadcasts to that of `x`."""
    with xumo.Device.of(x):
        factors = _DROPOUT_FACTORS(key, rate, shape=shape, dtype=x.dtype)
    return where(factors > 0, x, 0) * factors


DROPOUT: Fused = Fused(
    "dropout",
    lambda xp, x, key, rate: kernels.dropout(x, float(rate), *key.tolist()),
    lambda dys, ys, xs, needs: [DROPOUT(dys[0], *xs[1:])],
    definition=lambda x, key, rate: shared_dropout(x, key, rate, x.shape),
    infer=same_as_first,
)
"""Of (x, a key from `draw_key`, the rate as a float64 scalar below 1)."""
DROPOUT.kernel = lambda *types: lambda x, key, rate: cpu.dropout(x, float(rate), *key.tolist())
