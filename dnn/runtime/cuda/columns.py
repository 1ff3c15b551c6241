"""Sums over all axes but the last, and batch normalisation."""

import math
from typing import Any

import numpy as np

from dnn.core.errors import DNNShapeError
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import activation_code, read, read_optional
from dnn.runtime.cuda.program import BLOCK
from dnn.runtime.kernels.types import Activation
from dnn.xumo import Array

_TILE_WIDTH = 32  # as in columns.cu
_ROWS_PER_THREAD = 8
# Enough to fill a large card. A constant, so that the order of a sum is the same on every card.
_BLOCKS = 1024


def column_totals(card: Card, x: Array) -> Array:
    """The sum of a checked array over all axes but the last."""
    total = card.empty(x.shape[-1:])
    sum_columns(card, "total", x, (), (total,))
    return total


def moments(x: Array) -> tuple[Array, Array]:
    with Card("moments", x) as card:
        x, (rows, channels) = read(card, "x", x), _table(card, x)
        mean, variance = card.empty((channels,)), card.empty((channels,))
        sum_columns(card, "moments", x, (), (x, rows, mean, variance))
        return mean, variance


def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
    addend: Array | None,
    activation: Activation,
    dy: Array | None = None,
) -> Array:
    """Given `dy`, return the gradient before the activation instead."""
    with Card("batch_norm", x) as card:
        inputs = _read_inputs(card, x, mean, variance, gamma)
        beta, y = read_optional(card, "beta", beta, mean.shape), card.empty(x.shape)
        others = read_optional(card, "addend", addend, x.shape), dy, y
        scalars = y.size, mean.size, epsilon, *activation_code(card, activation)
        card.launch("batch_norm", y.size, *inputs, beta, *others, *scalars)
        return y


def batch_norm_backward(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
    addend: Array | None,
    activation: Activation,
    dy: Array,
    batch_statistics: bool,
    need_dx: bool,
) -> tuple[Array | None, Array, Array, Array | None]:
    with Card("batch_norm_backward", x) as card:
        x, mean, variance, gamma = inputs = _read_inputs(card, x, mean, variance, gamma)
        dy, (rows, channels) = read(card, "dy", dy, x.shape), _table(card, x)
        beta = read_optional(card, "beta", beta, mean.shape)
        addend = read_optional(card, "addend", addend, x.shape)
        if activation != "linear":
            dy = batch_norm(*inputs, beta, epsilon, addend, activation, dy)
        dgamma, dbeta = card.empty((channels,)), card.empty((channels,))
        sum_columns(card, "batch_norm", x, (mean, dy), (variance, epsilon, rows, dgamma, dbeta))
        dx = card.empty(x.shape) if need_dx else None
        if dx is not None:
            scalars = (dx.size, channels, epsilon, 1 / rows if batch_statistics and rows else 0.0)
            card.launch("batch_norm_backward", dx.size, *inputs, dy, dgamma, dbeta, dx, *scalars)
        return dx, dgamma, dbeta, None if addend is None else dy


def _table(card: Card, x: Array) -> tuple[int, int]:
    if x.ndim < 2:
        raise DNNShapeError(f"{card.owner}: x must have at least 2 axes; got shape {x.shape}.")
    return math.prod(x.shape[:-1]), x.shape[-1]


def _read_inputs(
    card: Card, x: Array, mean: Array, variance: Array, gamma: Array | None
) -> tuple[Array, Array, Array, Array | None]:
    vector = _table(card, x)[1:]
    return (
        read(card, "x", x),
        read(card, "mean", mean, vector),
        read(card, "variance", variance, vector),
        read_optional(card, "gamma", gamma, vector),
    )


def sum_columns(
    card: Card, name: str, x: Array, first: tuple[Any, ...], second: tuple[Any, ...]
) -> None:
    """Launch both stages of a sum, each with its own further arguments."""
    sum_rows(card, _table(card, x), (f"{name}_parts", x, *first), (f"{name}_finish", *second))


def sum_rows(
    card: Card, table: tuple[int, int], first: tuple[Any, ...], second: tuple[Any, ...]
) -> None:
    """The same for a table that need not be stored. Each stage begins with its kernel's name."""
    rows, channels = table
    if not channels:
        return
    width = min(channels, _TILE_WIDTH)
    tiles = -(-channels // width)
    parts = min(-(-rows // (BLOCK // width * _ROWS_PER_THREAD)), -(-_BLOCKS // tiles))
    partial = card.cupy.empty((parts, channels, 2), np.float64)
    card.launch(first[0], tiles * parts * BLOCK, partial, rows, channels, parts, *first[1:])
    card.launch(second[0], tiles * BLOCK, partial, channels, parts, *second[1:])
