"""Rearranging, joining and cutting tensors."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph.symbolic import Spec, SymbolicTensor, link_call
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ir.types import ArrayType
from dnn.ops.axes import Axes, along, many_axes, one_axis
from dnn.ops.conversion import STACK, UNSTACK, plain_number, promote, shape, to_tensor
from dnn.ops.primitive import BROADCAST_TO, RESHAPE, JointPrimitive, View, operation, or_zeros


@operation
def reshape(x: TensorLike, newshape: int | Sequence[int]) -> Tensor:
    """Return the elements in the same order in `newshape`, where one size may be -1."""
    return RESHAPE(to_tensor(x), shape=known_sizes("reshape", newshape))


@operation
def broadcast_to(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    """Return `x` repeated along its new leading axes and those of size 1, to fill `shape`."""
    return BROADCAST_TO(to_tensor(x), shape=known_sizes("broadcast_to", shape))


def known_sizes(name: str, shape: Any) -> tuple[int, ...]:
    several = isinstance(shape, (tuple, list)) or getattr(shape, "ndim", 0) > 0
    sizes = tuple(shape) if several else (shape,)
    if None in sizes:
        raise DNNShapeError(
            f"ops.{name} needs known sizes, but got {sizes}. Write -1 for the batch in a reshape, "
            "or move the code into the `call` of a layer, where shapes are known."
        )
    # A tensor among them would be part of the key of a plan.
    return tuple([int(size) if isinstance(size, Tensor) else size for size in sizes])


@operation
def ravel(x: TensorLike) -> Tensor:
    """Return the elements as one vector, the last axis varying fastest."""
    return RESHAPE(to_tensor(x), shape=(-1,))


def ravel_or_axis(name: str, x: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """Return `x` and `axis` counted from the front, where None is the axis of `x` flattened."""
    x = to_tensor(x)
    return (ravel(x), 0) if axis is None else (x, one_axis(f"ops.{name}", axis, x.ndim))


@operation
def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    """Insert an axis of size 1 at each `axis`, which counts the axes of the result."""
    x = to_tensor(x)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    added, sizes = many_axes("ops.expand_dims", axis, rank), iter(x.shape)
    return RESHAPE(x, shape=tuple(1 if i in added else next(sizes) for i in range(rank)))


@operation
def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    """Remove `axis`, which must have size 1; by default all axes of size 1."""
    x = to_tensor(x)
    axes = many_axes("ops.squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise DNNShapeError(f"ops.squeeze needs size 1 on axis {axis}, but got shape {x.shape}.")
    return RESHAPE(x, shape=tuple(n for i, n in enumerate(x.shape) if n != 1 or i not in axes))


_TRANSPOSE: View = View(
    "transpose",
    lambda xp, x, axes: x.transpose(axes),
    lambda dy, y, x, axes: _TRANSPOSE(dy, axes=tuple(map(axes.index, range(len(axes))))),
)


@operation
def transpose(x: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """Return `x` with axis `axes[i]` as axis i; by default with all axes reversed."""
    x = to_tensor(x)
    order = range(x.ndim)[::-1] if axes is None else axes
    return _TRANSPOSE(x, axes=many_axes("ops.transpose", order, x.ndim))


@operation
def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    """Return `x` with two axes exchanged."""
    x = to_tensor(x)
    first, second = (one_axis("ops.swapaxes", axis, x.ndim) for axis in (axis1, axis2))
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return _TRANSPOSE(x, axes=tuple(order))


@operation
def moveaxis(x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Any:
    """Move the axes `source` to the places `destination`. The others keep their order."""
    x = to_tensor(x)
    sources, places = (many_axes("ops.moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        raise DNNShapeError(f"ops.moveaxis cannot move axes {source} to {destination}.")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    order = tuple(moved[i] if i in moved else next(others) for i in range(x.ndim))
    return x if order == tuple(range(x.ndim)) else _TRANSPOSE(x, axes=order)


def _cut_like(dys: Any, ys: Any, xs: Sequence[Tensor], needs: Any, axis: int) -> Any:
    return split(dys[0], list(itertools.accumulate(x.shape[axis] for x in xs[:-1])), axis)


def _joined(*types: ArrayType, axis: int) -> ArrayType | None:
    rests = {(x.shape[:axis], x.shape[axis + 1 :], x.dtype) for x in types}
    ((before, after, dtype),) = rests
    return ArrayType((*before, sum(x.shape[axis] for x in types), *after), dtype)


_CONCATENATE = JointPrimitive(
    "concatenate", lambda xp, *xs, axis: xp.concatenate(xs, axis), _cut_like, infer=_joined
)


@operation
def concatenate(xs: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors along an existing axis. Their other sizes must agree."""
    tensors = _at_least_one("concatenate", xs)
    y: Tensor = _CONCATENATE(*tensors, axis=one_axis("ops.concatenate", axis, tensors[0].ndim))
    return y


@operation
def stack(x: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    y: Tensor = STACK(*_at_least_one("stack", x), axis=axis)
    return y


@operation
def hstack(xs: Sequence[TensorLike]) -> Any:
    """Join tensors along axis 1, or end to end if they are vectors or scalars."""
    tensors = _with_rank(1, _at_least_one("hstack", xs))
    return concatenate(tensors, 0 if tensors[0].ndim == 1 else 1)


@operation
def vstack(xs: Sequence[TensorLike]) -> Any:
    """Join tensors along axis 0, where a vector counts as one row."""
    return concatenate(_with_rank(2, _at_least_one("vstack", xs)))


def _with_rank(rank: int, xs: list[Tensor]) -> list[Tensor]:
    return [x if x.ndim >= rank else expand_dims(x, range(rank - x.ndim)) for x in xs]


@operation
def append(x1: TensorLike, x2: TensorLike, axis: int | None = None) -> Any:
    """Join `x2` to the end of `x1` along `axis`. None flattens both first."""
    tensors = promote(x1, x2)
    return concatenate(list(map(ravel, tensors)) if axis is None else tensors, axis or 0)


def _at_least_one(name: str, xs: Sequence[TensorLike]) -> list[Tensor]:
    if len(xs) == 0:
        raise arguments.invalid(f"ops.{name}", "xs", "one tensor or more", xs)
    return promote(*xs)


def _rejoined(dys: Any, ys: Any, xs: Any, needs: Any, axis: int, edges: Any) -> Any:
    return [_CONCATENATE(*or_zeros(dys, ys), axis=axis)]


def _parts(x: ArrayType, axis: int, edges: tuple[int, ...]) -> list[ArrayType]:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return [x.with_shape((*before, b - a, *after)) for a, b in itertools.pairwise(edges)]


_SPLIT = JointPrimitive(
    "split",
    lambda xp, x, axis, edges: [x[along(axis, *bounds)] for bounds in itertools.pairwise(edges)],
    _rejoined,
    infer=_parts,
)


@operation
def split(x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut `x` into that many equal parts, or before each of those indices."""
    x = to_tensor(x)
    axis = one_axis("ops.split", axis, x.ndim)
    size = x.shape[axis]
    cuts: Any = indices_or_sections
    if not isinstance(cuts, Iterable) or getattr(cuts, "ndim", 1) == 0:
        cuts = arguments.integer("ops.split", "indices_or_sections", plain_number(cuts))
        if cuts < 1 or size % cuts:
            raise DNNShapeError(
                f"ops.split cannot cut axis {axis} of shape {x.shape} into {cuts} equal parts."
            )
        cuts = [part * size // cuts for part in range(1, cuts)]
    edges = (0, *map(plain_number, cuts), size)
    if all(type(edge) is int for edge in edges) and list(edges) == sorted(edges):
        return list(_SPLIT(x, axis=axis, edges=edges))
    return [x[along(axis, *bounds)] for bounds in itertools.pairwise(edges)]


def unstack(x: TensorLike, num: int | None = None, axis: int = 0) -> list[Any]:
    """Return the tensors along an axis. A symbolic axis of unknown size needs `num`."""
    sizes = shape(x)
    axis = one_axis("ops.unstack", axis, len(sizes))
    count = sizes[axis] if num is None else num
    if count is None or sizes[axis] not in (None, count):
        expected = f"the size of axis {axis} in shape {sizes}"
        raise arguments.invalid("ops.unstack", "num", expected, num)
    if isinstance(x, SymbolicTensor):
        specs = [Spec(sizes[:axis] + sizes[axis + 1 :], x.dtype) for _ in range(count)]
        return list(link_call(unstack, (x, count, axis), {}, specs).outputs())
    return list(UNSTACK(to_tensor(x), axis=axis)) if count else []
