"""Softmax, layer normalisation and embeddings."""

import math
from typing import Any

from dnn.runtime.cuda.columns import sum_columns
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import expect_rank, expect_shape, read, read_optional
from dnn.runtime.cuda.program import BLOCK
from dnn.xumo import Array


def launch_on_rows(card: Card, name: str, shape: tuple[int, ...], *arguments: Any) -> None:
    """Launch a kernel whose last arguments are the rows, their size and the threads for each."""
    rows, size = math.prod(shape[:-1]), shape[-1]
    width = min(BLOCK, 1 << max(size - 1, 0).bit_length())
    card.launch(name, rows * width if size else 0, *arguments, rows, size, width)


def softmax(x: Array) -> Array:
    with Card("softmax", x) as card:
        x, y = _read_rows(card, x), card.empty(x.shape)
        launch_on_rows(card, "softmax", x.shape, x, y)
        return y


def layer_norm(
    gamma: Array | None, beta: Array | None, epsilon: float, centered: bool, x: Array
) -> Array:
    with Card("layer_norm", x) as card:
        x, scales, gamma = _scaled(card, x, gamma, epsilon, centered)
        beta, y = read_optional(card, "beta", beta, x.shape[-1:]), card.empty(x.shape)
        card.launch("layer_norm", y.size, x, scales, gamma, beta, y, y.size, x.shape[-1])
        return y


def layer_norm_backward(
    gamma: Array | None, epsilon: float, centered: bool, x: Array, dy: Array, need_dx: bool
) -> tuple[Array | None, Array, Array]:
    with Card("layer_norm_backward", x) as card:
        x, scales, gamma = _scaled(card, x, gamma, epsilon, centered)
        dy, dx = read(card, "dy", dy, x.shape), card.empty(x.shape) if need_dx else None
        if need_dx:
            launch_on_rows(card, "layer_norm_backward", x.shape, x, scales, gamma, dy, dx, centered)
        dgamma, dbeta = card.empty(x.shape[-1:]), card.empty(x.shape[-1:])
        sum_columns(card, "layer_norm", x[None], (scales, dy), (dgamma, dbeta))
        return dx, dgamma, dbeta


def gather_rows(table: Array, indices: Array) -> Array:
    with Card("gather_rows", table) as card:
        table, indices = read(card, "table", table), _read_indices(card, indices)
        expect_rank(card, "table", table.shape, 2)
        y = card.empty((indices.size, table.shape[1]))
        card.launch("gather_rows", y.size, table, indices, y, y.size, *table.shape)
        return y


def scatter_rows(dy: Array, indices: Array, count: int) -> Array:
    with Card("scatter_rows", dy) as card:
        dy, indices = read(card, "dy", dy), _read_indices(card, indices)
        expect_rank(card, "dy", dy.shape, 2)
        expect_shape(card, "indices", indices, dy.shape[:1])
        table, order = card.empty((count, dy.shape[1])), card.cupy.argsort(indices)
        card.launch("scatter_rows", table.size, dy, indices, order, table, table.size, *dy.shape)
        return table


def _read_rows(card: Card, x: Array) -> Array:
    x = read(card, "x", x)
    expect_rank(card, "x", x.shape, max(x.ndim, 1))
    return x


def _read_indices(card: Card, indices: Array) -> Array:
    card.check("indices", indices, "Index*")
    expect_rank(card, "indices", indices.shape, 1)
    return card.cupy.ascontiguousarray(indices)


def _scaled(
    card: Card, x: Array, gamma: Array | None, epsilon: float, centered: bool
) -> tuple[Array, Array, Array | None]:
    """Return `x`, the mean and the inverse deviation of each of its rows, and `gamma`."""
    x, scales = _read_rows(card, x), card.empty((*x.shape[:-1], 2))
    launch_on_rows(card, "row_scales", x.shape, x, scales, epsilon, centered)
    return x, scales, read_optional(card, "gamma", gamma, x.shape[-1:])
