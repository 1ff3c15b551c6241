"""Random draws. `seed` is an integer (always the same draw), a `SeedGenerator`, or None.

Without a seed, a draw inside a model uses that model's stream.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from dnn import xumo
from dnn.core import arguments, checks, tree
from dnn.core.dtypes import as_dtype
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError, GraphError
from dnn.core.seeds import SeedGenerator, key_for, random_bits, unseeded_key
from dnn.graph.context import context
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.graph.transfer import gpu_among
from dnn.ops.axes import one_axis
from dnn.ops.broadcasting import check_broadcast
from dnn.ops.conversion import to_float, to_tensor
from dnn.ops.numpy.creation import zeros_like
from dnn.ops.numpy.indexing import take_along_axis
from dnn.ops.numpy.logic import where
from dnn.ops.primitive import Primitive, operation
from dnn.ops.random import sampling
from dnn.xumo import Array

Seed: TypeAlias = int | SeedGenerator | None


def next_key(seed: Seed) -> int:
    """Return the key of the draw that `seed` stands for."""
    if seed is None:
        if context.stream is None:
            return unseeded_key()
        seed = context.stream
    if isinstance(seed, SeedGenerator):
        return seed.next()
    if not arguments.is_integer(seed):
        raise arguments.invalid("dnn.random", "seed", "an integer, a SeedGenerator or None", seed)
    return key_for(int(seed), 0)


def first_index(shape: Sequence[int]) -> int:
    """Return where a draw with one row per sample starts within the global batch's draw."""
    return context.first_row * math.prod(shape[1:]) if context.first_row and shape else 0


@operation
def dropout(
    inputs: TensorLike,
    rate: float,
    noise_shape: Sequence[int | None] | None = None,
    seed: Seed = None,
) -> TensorLike:
    """Zero each element with probability `rate`, and divide the others by 1 - rate.

    Axes of size 1 in `noise_shape` share one decision; None there is the input's own size.
    """
    x = to_float(inputs)
    rate = arguments.number("dropout", "rate", rate, 0, 1)
    shape = x.shape if noise_shape is None else resolve_noise_shape("dropout", noise_shape, x.shape)
    if rate in (0, 1):
        return where(zeros_like(x, "bool"), x, 0) if rate else x
    per_sample = noise_shape is None or (len(shape) == x.ndim and tuple(noise_shape[:1]) != (1,))
    first = first_index(shape) if per_sample else 0
    bits = random_bits(xumo.get_array_module(x.data), next_key(seed), first, math.prod(shape))
    keep = bits.reshape(shape) >= np.uint32(min(int(rate * 2**32), 2**32 - 1))
    return where(wrap(keep), x * (1 / (1 - rate)), 0)


def resolve_noise_shape(
    owner: str, noise_shape: Sequence[int | None], shape: tuple[Any, ...]
) -> tuple[Any, ...]:
    """Fill in the Nones of `noise_shape`, which must broadcast to `shape`."""
    pairs = list(zip(noise_shape[::-1], shape[::-1], strict=False))[::-1]
    if len(pairs) < len(noise_shape) or any(
        size is not None and noise not in (None, 1, size) for noise, size in pairs
    ):
        raise DNNShapeError(
            f"{owner} expects a `noise_shape` that broadcasts to the input's shape {shape}, "
            f"but got {tuple(noise_shape)}."
        )
    return tuple(size if noise is None else noise for noise, size in pairs)


def _between(xp: Any, low: Array, high: Array, fractions: Array) -> Array:
    values = (low * (1 - fractions) + high * fractions).astype(low.dtype)
    # Rounding to the type could otherwise reach `high`.
    return xp.clip(values, low, xp.nextafter(high, low))


_BETWEEN = Primitive(
    "uniform",
    _between,
    lambda dy, y, low, high, fractions: dy * (1 - fractions),
    lambda dy, y, low, high, fractions: dy * fractions,
    None,
)


@operation
def uniform(
    shape: Sequence[int],
    minval: TensorLike = 0.0,
    maxval: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
) -> Tensor:
    """Draw floats from `minval` up to, but never reaching, `maxval`. Both take gradients."""
    request = _Request("uniform", shape, dtype, minval=minval, maxval=maxval)
    low, high = request.tensors()
    finite = request.xp.isfinite(low.data) & request.xp.isfinite(high.data)
    request.require(finite & (low.data <= high.data), "finite bounds with minval <= maxval")
    return _BETWEEN(low, high, wrap(request.draw(seed).fractions().reshape(request.shape)))


@operation
def normal(
    shape: Sequence[int],
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
) -> TensorLike:
    """Draw mean + stddev * noise, with standard normal noise. Both take gradients."""
    request = _Request("normal", shape, dtype, mean=mean, stddev=stddev)
    return _shifted(request, sampling.normal, seed)


@operation
def truncated_normal(
    shape: Sequence[int],
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
) -> TensorLike:
    """As `normal`, but noise beyond -2 or 2 is drawn again."""
    request = _Request("truncated_normal", shape, dtype, mean=mean, stddev=stddev)
    return _shifted(request, sampling.truncated_normal, seed)


def _shifted(request: "_Request", sampler: Callable[..., Array], seed: Seed) -> TensorLike:
    mean, stddev = request.tensors()
    return request.result(sampler(request.draw(seed))) * stddev + mean


@operation
def randint(
    shape: Sequence[int],
    minval: TensorLike,
    maxval: TensorLike,
    dtype: Any = "int32",
    seed: Seed = None,
) -> Tensor:
    """Draw integers from `minval` to `maxval` - 1."""
    request = _Request("randint", shape, dtype or "int32", "iu", minval=minval, maxval=maxval)
    low, high = (x.data for x in request.parameters)
    limits = np.iinfo(request.dtype)
    request.require(low.dtype.kind in "iu" and high.dtype.kind in "iu", "integers as bounds")
    request.require(low < high, "minval < maxval")
    if not context.dry_run:
        least = max(limits.min, np.iinfo(low.dtype).min)
        most = min(limits.max + 1, np.iinfo(high.dtype).max)
        fits = (low >= least) & (high <= most)
        request.require(fits, f"bounds within the range of {request.dtype}")
    # Unsigned arithmetic wraps around, which is right for negative bounds too.
    low, high = request.arrays("uint64")
    spans = request.xp.maximum(high - low, np.uint64(1))
    return request.result(low + sampling.below(request.draw(seed), spans))


@operation
def categorical(
    logits: TensorLike, num_samples: int, dtype: Any = "int32", seed: Seed = None
) -> Tensor:
    """From `logits` of (batch, classes), draw (batch, num_samples) classes, with replacement."""
    scores = to_float(logits).data
    if scores.ndim != 2 or not scores.shape[1]:
        raise DNNShapeError(
            f"random.categorical expects logits of shape (batch, classes), but got {scores.shape}."
        )
    samples = arguments.integer("random.categorical", "num_samples", num_samples, 0)
    peaks = scores.max(axis=1, keepdims=True)
    request = _Request("categorical", (len(scores), samples), dtype or "int32", "iuf", peaks=peaks)
    request.require(request.xp.isfinite(peaks), "rows of logits whose maxima are finite")
    return request.result(sampling.categorical(request.draw(seed), scores.astype(float), samples))


@operation
def shuffle(x: TensorLike, axis: int = 0, seed: Seed = None) -> TensorLike:
    """Put each line along `axis` in a random order of its own, as Keras on JAX does.

    To keep rows whole, index them instead: `x[shuffle(ops.arange(len(x)))]`.
    """
    x = to_tensor(x)
    axis, xp = one_axis("random.shuffle", axis, x.ndim), xumo.get_array_module(x.data)
    # No two elements of a draw get the same bits, so there are no ties to bias the order.
    bits = random_bits(xp, next_key(seed), first_index(x.shape), x.size)
    return take_along_axis(x, wrap(xp.argsort(bits.reshape(x.shape), axis)), axis)


@operation
def gamma(shape: Sequence[int], alpha: TensorLike, dtype: Any = None, seed: Seed = None) -> Tensor:
    """Draw from the gamma distribution of shape `alpha` and scale 1."""
    return _concentrated(_Request("gamma", shape, dtype, alpha=alpha), sampling.gamma, seed)


@operation
def beta(
    shape: Sequence[int], alpha: TensorLike, beta: TensorLike, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """Draw from the beta distribution, whose mean is alpha / (alpha + beta)."""
    request = _Request("beta", shape, dtype, alpha=alpha, beta=beta)
    return _concentrated(request, sampling.beta, seed)


def _concentrated(request: "_Request", sampler: Callable[..., Array], seed: Seed) -> Tensor:
    for x in request.parameters:
        request.require(
            (x.data > 0) & request.xp.isfinite(x.data), "finite parameters above 0", at_once=True
        )
    values = request.result(sampler(request.draw(seed), *request.arrays("float64"))).data

    # These draws vary smoothly with their parameters, so a gradient of 0 would be wrong.
    def refuse(*_: Any) -> NoReturn:
        raise GraphError(
            f"{request.owner} has no gradient with respect to its parameters. Pass them through "
            "`ops.stop_gradient` if none should flow."
        )

    rules = [refuse] * len(request.parameters)
    return Primitive(request.owner, lambda *_: values, *rules)(*request.parameters)


@operation
def binomial(
    shape: Sequence[int],
    counts: TensorLike,
    probabilities: TensorLike,
    dtype: Any = None,
    seed: Seed = None,
) -> Tensor:
    """Draw the number of successes in `counts` trials, each with these `probabilities`."""
    request = _Request("binomial", shape, dtype, "iuf", counts=counts, probabilities=probabilities)
    xp, (n, p) = request.xp, request.arrays("float64")
    request.require(
        xp.isfinite(n) & (n >= 0) & (n == xp.floor(n)), "whole counts of at least 0", at_once=True
    )
    request.require((p >= 0) & (p <= 1), "probabilities from 0 to 1", at_once=True)
    return request.result(sampling.binomial(request.draw(seed), n, p))


def _spelt(value: Any) -> str:
    """Return a parameter as a message shows it, without reading it from a GPU."""
    on_gpu = xumo.gpu_in_use() and gpu_among(tree.flatten(value))
    return f"values on {on_gpu}" if on_gpu else repr(value)


class _Request:
    """The checked shape, type and parameters of a draw, and the device that it is made on."""

    def __init__(self, name: str, shape: Any, dtype: Any, kinds: str = "f", **given: Any) -> None:
        self.owner, self.dtype, self._given = f"random.{name}", as_dtype(dtype), given
        self.shape = self._checked_shape(shape)
        if self.dtype.kind not in kinds:
            expected = {"f": "a float", "iu": "an integer"}.get(kinds, "a float or integer")
            raise DNNTypeError(f"{self.owner} expects {expected} `dtype`, but got {self.dtype}.")
        # A Python float keeps its 53 bits, in case the draw is float64.
        self.parameters = [
            to_tensor(x, "float64" if isinstance(x, float) else None) for x in given.values()
        ]
        arrays = [
            tensor.data
            for tensor, x in zip(self.parameters, given.values(), strict=True)
            if isinstance(x, Tensor) or xumo.is_array(x)
        ]
        self.xp = xumo.get_array_module(*arrays) if arrays else xumo.current_module()
        for label, x in zip(given, self.parameters, strict=True):
            check_broadcast(self.owner, label, x, self.shape)
        self.parameters = [
            x if x.requires_grad else wrap(self.xp.asarray(x.data)) for x in self.parameters
        ]

    def _checked_shape(self, shape: Any) -> tuple[int, ...]:
        try:
            sizes = tuple(map(operator.index, [shape] if arguments.is_integer(shape) else shape))
        except TypeError:
            sizes = (-1,)
        if any(size < 0 for size in sizes):
            expected = "a tuple of known sizes (the batch's is known in the `call` of a layer)"
            raise arguments.invalid(self.owner, "shape", expected, shape)
        return sizes

    def require(self, holds: Any, expected: str, *, at_once: bool = False) -> None:
        """Refuse invalid parameters; `at_once` for a sampler that might never end on them."""
        # Shapes are inferred by running on zeros, which need not be valid parameters.
        if context.dry_run:
            return
        bad = ~(holds if xumo.is_array(holds) else np.asarray(holds))
        if at_once:
            bad = xumo.to_cpu(bad)
        if xumo.on_gpu(bad) or bad.any():
            given = " and ".join(f"{name}={_spelt(x)}" for name, x in self._given.items())
            message = f"{self.owner} expects {expected}, but got {given}."
            checks.reject(bad, bad, lambda _: DNNValueError(message))

    def tensors(self) -> list[Tensor]:
        return [to_tensor(x, self.dtype) for x in self.parameters]

    def arrays(self, dtype: str) -> list[Array]:
        """Return each parameter as a flat array, with an entry for each element of the draw."""
        return [
            self.xp.broadcast_to(x.data.astype(dtype), self.shape).ravel() for x in self.parameters
        ]

    def draw(self, seed: Seed) -> sampling.Draw:
        place = first_index(self.shape), math.prod(self.shape)
        return sampling.Draw(self.xp, next_key(seed), *place, fine=self.dtype == np.float64)

    def result(self, values: Array) -> Tensor:
        return wrap(values.reshape(self.shape).astype(self.dtype))
