"""Random draws. `seed` is an integer (always the same draw), a `SeedGenerator`, or None.

Without a seed, a draw inside a model uses that model's stream.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.core.seeds import SeedGenerator
from dnn.graph.context import context
from dnn.graph.skipping import feed
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ops.axes import one_axis
from dnn.ops.conversion import to_float, to_tensor
from dnn.ops.numpy import reductions
from dnn.ops.numpy.indexing import take
from dnn.ops.numpy.logic import where
from dnn.ops.numpy.sorting import argsort
from dnn.ops.primitive import operation
from dnn.ops.random import primitives, repeats
from dnn.ops.random.keys import Seed, key_of
from dnn.ops.random.request import Request


def draw_key(seed: Seed, shape: Sequence[int], *, drops: bool = False) -> Tensor:
    """Return the next key of `seed` and the `first_index` of a draw of `shape`, as two uint64.

    It is an input of the op that draws. It stays on the host, where a GPU's launch can read it.
    """
    source, first = context.stream if seed is None else seed, first_index(shape)
    key = feed(lambda: np.array((key_of(source), first), np.uint64))
    key._stays_on_host = True
    if seed is not None and not isinstance(seed, SeedGenerator):
        repeats.watch(seed, None if drops else shape)
    elif context.caller is None or context.training:
        key._is_drawn = True
    return key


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
        return where(False, x, 0) if rate else x
    per_sample = noise_shape is None or (len(shape) == x.ndim and tuple(noise_shape[:1]) != (1,))
    key, share = draw_key(seed, shape if per_sample else (), drops=True), wrap(np.float64(rate))
    if shape == x.shape:
        return primitives.DROPOUT(x, key, share)
    return primitives.shared_dropout(x, key, share, shape)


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


def _drawn(sampler: primitives.Sampler, request: Request, seed: Seed, *inputs: Tensor) -> Tensor:
    shape = request.shape
    return sampler(draw_key(seed, shape), *inputs, shape=shape, dtype=request.dtype)


@operation
def uniform(
    shape: Sequence[int],
    minval: TensorLike = 0.0,
    maxval: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
) -> Tensor:
    """Draw floats from `minval` up to, but never reaching, `maxval`. Both take gradients."""
    request = Request("uniform", shape, dtype, exact=False, minval=minval, maxval=maxval)
    request.require(
        lambda low, high: (low > -math.inf) & (low <= high) & (high < math.inf),
        "finite bounds with minval <= maxval",
    )
    return _drawn(primitives.UNIFORM, request, seed, *request.parameters)


@operation
def normal(
    shape: Sequence[int],
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
) -> TensorLike:
    """Draw mean + stddev * noise, with standard normal noise. Both take gradients."""
    request = Request("normal", shape, dtype, exact=False, mean=mean, stddev=stddev)
    return _shifted(request, primitives.NORMAL, seed)


@operation
def truncated_normal(
    shape: Sequence[int],
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
) -> TensorLike:
    """As `normal`, but noise beyond -2 or 2 is drawn again."""
    request = Request("truncated_normal", shape, dtype, exact=False, mean=mean, stddev=stddev)
    return _shifted(request, primitives.TRUNCATED_NORMAL, seed)


def _shifted(request: Request, sampler: primitives.Sampler, seed: Seed) -> TensorLike:
    mean, stddev = request.parameters
    return _drawn(sampler, request, seed) * stddev + mean


@operation
def randint(
    shape: Sequence[int],
    minval: TensorLike,
    maxval: TensorLike,
    dtype: Any = "int32",
    seed: Seed = None,
) -> Tensor:
    """Draw integers from `minval` to `maxval` - 1."""
    request = Request("randint", shape, dtype or "int32", "iu", minval=minval, maxval=maxval)
    types = [x.dtype for x in request.parameters]
    if any(kind.kind not in "iu" for kind in types) and not context.dry_run:
        raise request.error("integers as bounds")
    request.require(lambda low, high: low < high, "minval < maxval")
    limits = np.iinfo(request.dtype)
    request.require(
        lambda low, high: (
            (low >= max(limits.min, np.iinfo(types[0]).min))
            & (high <= min(limits.max + 1, np.iinfo(types[1]).max))
        ),
        f"bounds within the range of {request.dtype}",
    )
    return _drawn(primitives.RANDINT, request, seed, *request.parameters)


@operation
def categorical(
    logits: TensorLike, num_samples: int, dtype: Any = "int32", seed: Seed = None
) -> Tensor:
    """From `logits` of (batch, classes), draw (batch, num_samples) classes, with replacement."""
    scores = to_float(logits).detach()
    if scores.ndim != 2 or not scores.shape[1]:
        raise DNNShapeError(
            f"random.categorical expects logits of shape (batch, classes), but got {scores.shape}."
        )
    samples = arguments.integer("random.categorical", "num_samples", num_samples, 0)
    peaks = reductions.max(scores, axis=1, keepdims=True)
    request = Request("categorical", (len(scores), samples), dtype or "int32", "iuf", peaks=peaks)
    request.require(lambda peaks: abs(peaks) < math.inf, "rows of logits whose maxima are finite")
    return _drawn(primitives.CATEGORICAL, request, seed, scores)


@operation
def shuffle(x: TensorLike, axis: int = 0, seed: Seed = None) -> TensorLike:
    """Put the slices along `axis` in a random order. By default those are rows, each kept whole."""
    x = to_tensor(x)
    axis = one_axis("random.shuffle", axis, x.ndim)
    shape = (x.shape[axis],)
    key = draw_key(seed, () if axis else shape)
    # No two elements of a draw get the same bits, so there are no ties to bias the order.
    return take(x, argsort(primitives.BITS(key, shape=shape, dtype=np.dtype("uint32"))), axis)


@operation
def gamma(shape: Sequence[int], alpha: TensorLike, dtype: Any = None, seed: Seed = None) -> Tensor:
    """Draw from the gamma distribution of shape `alpha` and scale 1."""
    return _concentrated(Request("gamma", shape, dtype, alpha=alpha), primitives.GAMMA, seed)


@operation
def beta(
    shape: Sequence[int], alpha: TensorLike, beta: TensorLike, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """Draw from the beta distribution, whose mean is alpha / (alpha + beta)."""
    request = Request("beta", shape, dtype, alpha=alpha, beta=beta)
    return _concentrated(request, primitives.BETA, seed)


def _concentrated(request: Request, sampler: primitives.Sampler, seed: Seed) -> Tensor:
    request.require(_are_positive, "finite parameters above 0")
    return _drawn(sampler, request, seed, *request.parameters)


def _are_positive(first: Any, *others: Any) -> Any:
    holds = (first > 0) & (first < math.inf)
    return holds & _are_positive(*others) if others else holds


@operation
def binomial(
    shape: Sequence[int],
    counts: TensorLike,
    probabilities: TensorLike,
    dtype: Any = None,
    seed: Seed = None,
) -> Tensor:
    """Draw the number of successes in `counts` trials, each with these `probabilities`."""
    request = Request("binomial", shape, dtype, "iuf", counts=counts, probabilities=probabilities)
    request.require(lambda n, p: (n >= 0) & (n % 1 == 0), "whole counts of at least 0")
    request.require(lambda n, p: (p >= 0) & (p <= 1), "probabilities from 0 to 1")
    return _drawn(primitives.BINOMIAL, request, seed, *request.parameters)
