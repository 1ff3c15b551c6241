"""Turning the counter-based bits of a draw into samples of distributions, on flat arrays.

Each element depends only on the draw's key, its own index and its own parameters, however many
attempts its neighbours need. So any part of a draw can be made alone.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dnn.core.seeds import key_for, random_bits
from dnn.xumo import Array

# A binomial of at most this many trials is drawn trial by trial.
_FEW_TRIALS = 16


class Draw(NamedTuple):
    """Elements `first` to `first + size` of the draw `key`, or those of them that are `chosen`.

    Attributes:
        fine: Whether a fraction has 52 random bits, for float64, rather than 32.
    """

    xp: Any
    key: int
    first: int
    size: int
    fine: bool = False
    chosen: Array = None

    def branch(self, number: int) -> "Draw":
        """Return an independent draw for the same elements."""
        return self._replace(key=key_for(self.key, number))

    def only(self, places: Array) -> "Draw":
        return self._replace(chosen=places if self.chosen is None else self.chosen[places])

    def bits(self) -> Array:
        bits = random_bits(self.xp, self.key, self.first, self.size)
        return bits if self.chosen is None else bits[self.chosen]

    def long_bits(self) -> Array:
        return self.bits().astype("uint64") << np.uint64(32) | self.branch(-1).bits()

    def fractions(self) -> Array:
        """Return uniform float64 numbers that are strictly between 0 and 1."""
        if self.fine:
            return ((self.long_bits() >> np.uint64(12)) + 0.5) * 2.0**-52
        return (self.bits() + 0.5) * 2.0**-32


def normal(draw: Draw) -> Array:
    """By the Box-Muller transform."""
    xp = draw.xp
    radius = xp.sqrt(-2 * xp.log(draw.branch(0).fractions()))
    return radius * xp.cos(2 * math.pi * draw.branch(1).fractions())


def truncated_normal(draw: Draw) -> Array:
    def attempt(draw: Draw) -> tuple[Array, Array]:
        values = normal(draw)
        return values, draw.xp.abs(values) < 2

    return _by_rejection(draw, attempt)


def below(draw: Draw, limits: Array) -> Array:
    """Return uint64 integers, each as likely as any other below its limit."""

    def attempt(draw: Draw, limits: Array) -> tuple[Array, Array]:
        # Without the first 2**64 % limit patterns, every remainder has equally many.
        bits = draw.long_bits()
        return bits % limits, bits >= (~limits + np.uint64(1)) % limits

    return _by_rejection(draw, attempt, limits)


def log_gamma(draw: Draw, alpha: Array) -> Array:
    """Return logarithms of gamma variables, which themselves underflow for a small `alpha`.

    Marsaglia and Tsang's method draws for alpha + 1, and a power of a fraction takes off the 1.
    """
    xp = draw.xp

    def attempt(draw: Draw, d: Array) -> tuple[Array, Array]:
        x = normal(draw.branch(0))
        root = 1 + x / xp.sqrt(9 * d)
        log_v = 3 * xp.log(xp.where(root > 0, root, 1.0))
        bound = x * x / 2 + d * (log_v - xp.expm1(log_v))
        # NaN is accepted, or it would be drawn again for ever.
        rejected = (root <= 0) | (xp.log(draw.branch(1).fractions()) >= bound)
        return xp.log(d) + log_v, ~rejected

    raised = _by_rejection(draw.branch(0), attempt, alpha + 2 / 3)
    return raised + xp.log(draw.branch(1).fractions()) / alpha


def gamma(draw: Draw, alpha: Array) -> Array:
    return draw.xp.exp(log_gamma(draw, alpha))


def beta(draw: Draw, a: Array, b: Array) -> Array:
    """The first of two gamma variables, as a share of their sum."""
    first, second = log_gamma(draw.branch(0), a), log_gamma(draw.branch(1), b)
    return draw.xp.exp(first - draw.xp.logaddexp(first, second))


def binomial(draw: Draw, trials: Array, p: Array) -> Array:
    """Count how many of `trials` uniform fractions are below `p`.

    The median of the fractions is a beta variable. Drawing it settles half of them at once.
    """
    xp, p = draw.xp, p.copy()
    # The check that refuses an infinite count may come later, and halving it would never end.
    trials = xp.where(xp.isfinite(trials), trials, 0.0)
    successes = xp.zeros_like(trials)
    for step in itertools.count(_FEW_TRIALS):
        many = xp.flatnonzero(trials > _FEW_TRIALS)
        if not many.size:
            break
        n, q = trials[many], p[many]
        rank = n // 2 + 1
        median = beta(draw.branch(step).only(many), rank, n + 1 - rank)
        hit = median < q
        successes[many] += xp.where(hit, rank, 0.0)
        trials[many] = xp.where(hit, n - rank, rank - 1)
        p[many] = xp.where(hit, (q - median) / (1 - median), q / median)
    for trial in range(int(trials.max()) if trials.size else 0):
        successes += (trial < trials) & (draw.branch(trial).fractions() < p)
    return successes


def categorical(draw: Draw, logits: Array, samples: int) -> Array:
    """Return (rows, samples) classes, by a binary search of each row's cumulative distribution."""
    xp, (rows, classes) = draw.xp, logits.shape
    totals = xp.cumsum(xp.exp(logits - logits.max(axis=1, keepdims=True)), axis=1)
    cumulative = totals / totals[:, -1:]
    fractions = draw.fractions().reshape(rows, samples)
    passed = xp.zeros((rows, samples), "int64")
    for power in reversed(range((classes - 1).bit_length())):
        further = xp.minimum(passed + 2**power, classes)
        ahead = xp.take_along_axis(cumulative, further - 1, 1) <= fractions
        passed = xp.where(ahead, further, passed)
    return passed


def _by_rejection(
    draw: Draw, attempt: Callable[..., tuple[Array, Array]], *parameters: Array
) -> Array:
    """Repeat `attempt`, which returns values and which of them stand, for those that do not."""
    values, accepted = attempt(draw.branch(0), *parameters)
    pending = draw.xp.flatnonzero(~accepted)
    for number in itertools.count(1):
        if not pending.size:
            break
        again = draw.branch(number).only(pending)
        values[pending], accepted = attempt(again, *[x[pending] for x in parameters])
        pending = pending[~accepted]
    return values
