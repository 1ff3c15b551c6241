"""Attention, softmax and embeddings."""

# mypy: warn-return-any=False

from collections.abc import Sequence

from dnn.runtime.kernels.dispatch import backends
from dnn.runtime.kernels.types import Array, Draw, Reach


def attention(
    q: Array, k: Array, v: Array, scale: float, masks: Sequence[Array], reach: Reach, dropout: Draw
) -> tuple[Array, Array]:
    """`dropout(softmax(q . k * scale)) . v`, and the statistics that its gradient needs.

    Arrays are (batch, positions, heads, depth). Runs of the heads of `q` share one of `k` and `v`.
    Each mask has four axes of booleans, and broadcasts to (batch, heads, targets, sources). A
    target that sees no source gives zeros.
    """
    return backends[type(q)].attention(q, k, v, scale, masks, reach, dropout)


def attention_backward(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    masks: Sequence[Array],
    reach: Reach,
    dropout: Draw,
    y: Array,
    statistics: Array,
    dy: Array,
) -> tuple[Array, Array, Array]:
    """`(dq, dk, dv)`."""
    return backends[type(q)].attention_backward(
        q, k, v, scale, masks, reach, dropout, y, statistics, dy
    )


def softmax(x: Array) -> Array:
    """The softmax along the last axis."""
    return backends[type(x)].softmax(x)


def gather_rows(table: Array, indices: Array) -> Array:
    """`table[indices]`, for one axis of int64; on the CPU also of int32 or whole float32.

    A bad index raises IndexError. On a GPU it gives a row of NaN instead.
    """
    return backends[type(table)].gather_rows(table, indices)


def scatter_rows(dy: Array, indices: Array, count: int) -> Array:
    """The gradient of `gather_rows` for a table of `count` rows, summed in the order of `dy`."""
    return backends[type(dy)].scatter_rows(dy, indices, count)
