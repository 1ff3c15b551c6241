"""The op that adds the gradients of many reads into one array. See `graph.pieces`."""

from collections.abc import Iterator, Sequence
from typing import Any

from dnn.graph.pieces import Piece
from dnn.graph.tensor import Tensor
from dnn.ir.keys import decode
from dnn.ops.primitive import JointPrimitive
from dnn.xumo import Array

# For each piece, its route and the number of its indices.
_Layout = tuple[tuple[Any, int], ...]


def sum_of_pieces(pieces: Sequence[Piece], shape: tuple[int, ...]) -> Any:
    """Return zeros of this shape, with each piece added where it was read."""
    inputs = [x for piece in pieces for x in (piece.dy, *piece.indices)]
    layout = tuple((piece.route, len(piece.indices)) for piece in pieces)
    return _ADD_PIECES(*inputs, layout=layout, shape=shape)


def _split(inputs: Sequence[Any], layout: _Layout) -> Iterator[tuple[Any, int, Sequence[Any]]]:
    """Yield the route of each piece, the position of its gradient, and its indices."""
    start = 0
    for route, count in layout:
        yield route, start, inputs[start + 1 : start + 1 + count]
        start += 1 + count


def _add_pieces(xp: Any, *arrays: Array, layout: _Layout, shape: tuple[int, ...]) -> Array:
    dtype = arrays[0].dtype
    total = xp.zeros(shape, dtype if dtype.itemsize >= 4 else "float32")
    for (*views, (read, options)), position, indices in _split(arrays, layout):
        part, dy = total, arrays[position].astype(total.dtype, copy=False)
        for view, settings in views:
            part = view.forward(xp, part, **dict(settings))
        if read.name == "dynamic_slice":
            window = zip(indices[0].tolist(), dy.shape, strict=True)
            part[tuple(slice(start, start + size) for start, size in window)] += dy
            continue
        key = (
            tuple(indices) if read.name == "gather_rows" else decode(dict(options)["key"], indices)
        )
        if any(index.size > 1 and index.dtype.kind != "b" for index in indices):
            xp.add.at(part, key, dy)  # An index may repeat.
        else:
            part[key] += dy
    return total.astype(dtype, copy=False)


def _read_again(dys: Any, ys: Any, xs: Any, needs: Any, layout: _Layout, shape: Any) -> list[Any]:
    dxs: list[Tensor | None] = [None] * len(xs)
    for (*views, (read, options)), position, indices in _split(xs, layout):
        if needs[position]:
            part = dys[0]
            for view, settings in views:
                part = view(part, **dict(settings))
            dxs[position] = read(part, *indices, **dict(options))
    return dxs


_ADD_PIECES = JointPrimitive(
    "add_pieces",
    _add_pieces,
    _read_again,
    infer=lambda dy, *others, layout, shape: dy.with_shape(shape),
    label="get_item",
)
