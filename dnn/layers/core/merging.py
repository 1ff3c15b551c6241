"""Layers with several inputs or several outputs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from dnn import ops
from dnn.core import arguments, hooks
from dnn.core.errors import DNNShapeError
from dnn.core.sizes import tried
from dnn.graph import Shape, Tensor
from dnn.graph.context import overriding
from dnn.graph.masking import CARRY, IGNORE
from dnn.graph.operand import Operand
from dnn.layers.base.axes import axes_argument, sample_axes, unpadded_along, zero_padding
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer
from dnn.ops.axes import one_axis
from dnn.ops.masks import spread


@hooks.refused("_merge_function", "Name it `call`.")
class _Merge(Layer):
    """A layer that takes a list of tensors."""

    supports_masking = True
    _keeps_integers = True
    _takes_two: ClassVar[bool] = False

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs = args[0]
        listed = isinstance(inputs, (list, tuple)) and len(inputs) > 0
        if not listed or not all(isinstance(x, Operand) for x in inputs):
            given = f"one tensor of shape {inputs.shape}" if isinstance(inputs, Operand) else inputs
            raise DNNShapeError(f"{self.label} expects a list of tensors, but got {given}.")
        if self._takes_two and len(inputs) != 2:
            raise DNNShapeError(f"{self.label} expects 2 tensors, but got {len(inputs)}.")
        self._merged_shape([tuple(map(tried, x.shape)) for x in inputs])
        super()._prepare(args, kwargs)

    def _merged_shape(self, shapes: Sequence[Shape]) -> Shape:
        """Return the shape of the output, or raise if these cannot be merged."""
        raise NotImplementedError

    def _joint(self, masks: list[Any]) -> Any:
        both = self._mask_rules and self._mask_rules.merges_by_and
        distinct = {id(mask): mask for mask in masks}.values()
        return functools.reduce(ops.logical_and if both else ops.logical_or, distinct)

    def _agreed(self, sizes: Sequence[int | None], shapes: Sequence[Shape], rule: str) -> Any:
        known = [size for size in sizes if size is not None]
        if any(size != known[0] for size in known[1:]):
            listing = ", ".join(str(tuple(shape)) for shape in shapes)
            raise DNNShapeError(f"{self.label} expects {rule}, but got shapes {listing}.")
        return known[0] if known else None


class _Elementwise(_Merge):
    """Axes of size 1 broadcast, and an input of lower rank gains them after its batch axis."""

    # Whether padding can only reach the result where the inputs have different masks.
    _sums: ClassVar[bool] = False

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return self._merged_shape(input_shape)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """A position is padding where it is padding in every input that has a mask."""
        if (pairs := self._masked(inputs, mask)) is None:
            return None
        shape: Any = self._merged_shape([x.shape for x in inputs])
        masks = [_lifted(part, part.ndim + len(shape) - x.ndim) for x, part in pairs]
        shape = shape[: max(part.ndim for part in masks)]
        return self._joint([part if part.shape == shape else spread(part, shape) for part in masks])

    def _masked(self, inputs: Any, mask: Any) -> list[tuple[Any, Any]] | None:
        """Return the inputs that decide the mask of the result, each with its own."""
        pairs = [(x, part) for x, part in zip(inputs, mask or (), strict=False) if part is not None]
        rules = self._mask_rules
        dropped = rules and not rules.merges_by_and and len(pairs) < len(inputs)
        return None if dropped or not pairs else pairs

    def call(self, inputs: Sequence[Tensor]) -> Any:
        rank, rules = max(x.ndim for x in inputs), self._mask_rules
        masks = [None if rules and rules.merges_by_and else x._keras_mask for x in inputs]
        masks = [
            None if mask is None else _lifted(spread(mask, x.shape), rank)
            for x, mask in zip(inputs, masks, strict=True)
        ]
        xs = [_lifted(x, rank) for x in inputs]
        if self._sums and (rules or len({id(x.mask) for x in inputs} - {id(None)}) < 2):
            masks = [None] * len(xs)
        return self._merge(xs, masks)

    def _merge(self, xs: list[Any], masks: list[Any]) -> Any:
        """Combine tensors of one rank. Each mask is None, or has its tensor's shape."""
        raise NotImplementedError

    def _merged_shape(self, shapes: Sequence[Shape]) -> Shape:
        if all(shape == shapes[0] for shape in shapes):
            return tuple(shapes[0])
        rank = max(map(len, shapes))
        columns = zip(*(_lift(shape, rank) for shape in shapes), strict=True)
        rule = "sizes that are equal or 1 on each axis"
        return tuple(
            self._agreed([size for size in sizes if size != 1] or [1], shapes, rule)
            for sizes in columns
        )


class Add(_Elementwise):
    """Sum a list of tensors.

    Here and in the other elementwise merges, axes of size 1 broadcast, and an input of lower rank
    gains them after its batch axis. An input's padding is left out where another input has data,
    and the result is masked where all the inputs that have masks are.
    """

    _sums = True

    def _merge(self, xs: list[Any], masks: list[Any]) -> Any:
        return functools.reduce(ops.add, _terms(xs, masks)[0])


class Subtract(_Elementwise):
    """The first of two tensors minus the second."""

    _takes_two = _sums = True

    def _merge(self, xs: list[Any], masks: list[Any]) -> Any:
        return ops.subtract(*_terms(xs, masks)[0])


class Average(_Elementwise):
    """The mean of a list of tensors."""

    _casts_integers, _keeps_integers = True, False
    _sums = True

    def _merge(self, xs: list[Any], masks: list[Any]) -> Any:
        terms, count = _terms(xs, masks)
        return functools.reduce(ops.add, terms) / count


class Multiply(_Elementwise):
    """The product of a list of tensors. Masked factors are left out; if all are, it is 0."""

    def _merge(self, xs: list[Any], masks: list[Any]) -> Any:
        pairs = zip(xs, masks, strict=True)
        factors = [x if mask is None else ops.where(mask, x, x.dtype.type(1)) for x, mask in pairs]
        y = functools.reduce(ops.multiply, factors)
        if any(mask is None for mask in masks):
            return y
        return ops.where(functools.reduce(ops.logical_or, masks), y, y.dtype.type(0))


class Maximum(_Elementwise):
    """The largest of a list of tensors, at each position. Masked ones are left out."""

    def _merge(self, xs: list[Any], masks: list[Any]) -> Any:
        return _extreme(ops.maximum, xs, masks)


class Minimum(_Elementwise):
    """The smallest of a list of tensors, at each position. Masked ones are left out."""

    def _merge(self, xs: list[Any], masks: list[Any]) -> Any:
        return _extreme(ops.minimum, xs, masks)


def _terms(xs: list[Any], masks: list[Any]) -> tuple[list[Any], Any]:
    """Return `xs` with zeros for padding that lies beside data, and how many terms remain."""
    known = [mask for mask in masks if mask is not None]
    if not known:
        return xs, len(xs)
    padding = ~functools.reduce(ops.logical_or, known)
    kept = [None if mask is None else mask | padding for mask in masks]
    pairs = list(zip(xs, kept, strict=True))
    terms = [x if mask is None else ops.where(mask, x, x.dtype.type(0)) for x, mask in pairs]
    return terms, sum(1 if mask is None else ops.cast(mask, x.dtype) for x, mask in pairs)


def _extreme(choose: Callable[..., Any], xs: list[Any], masks: list[Any]) -> Any:
    best, found = xs[0], masks[0]
    for x, mask in zip(xs[1:], masks[1:], strict=True):
        rival = x if mask is None else ops.where(mask, x, best)
        best = choose(best if found is None else ops.where(found, best, rival), rival)
        found = None if found is None or mask is None else found | mask
    return best


def _lifted(x: Tensor, rank: int) -> Any:
    return x if x.ndim == rank else ops.reshape(x, _lift(x.shape, rank))


def _lift(shape: Sequence[Any], rank: int) -> tuple[Any, ...]:
    return (*shape[:1], *(1,) * (rank - len(shape)), *shape[1:])


class Concatenate(_Merge):
    """Join a list of tensors along `axis`."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = arguments.integer(self, "axis", axis)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return self._merged_shape(input_shape)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if all(part is None for part in mask or ()):
            return None
        rank = max(part.ndim for part in mask if part is not None)
        masks = [
            ops.ones_like(x[(slice(None),) * rank + (0,) * (x.ndim - rank)], "bool")
            if part is None
            else (part if part.ndim == rank else spread(part, x.shape[:rank]))
            for x, part in zip(inputs, mask, strict=True)
        ]
        axis = self.axis % inputs[0].ndim
        if axis < rank:
            return ops.concatenate(masks, axis)
        pairs = zip(masks, mask, strict=True)
        return self._joint([each for each, own in pairs if own is not None or self._mask_rules])

    def call(self, inputs: Sequence[Tensor]) -> Any:
        return ops.concatenate(inputs, self.axis)

    def _merged_shape(self, shapes: Sequence[Shape]) -> Shape:
        rule = f"shapes that differ only on axis {self.axis}"
        axis = one_axis(self.label, self.axis, self._agreed(list(map(len, shapes)), shapes, rule))
        columns: list[Any] = list(zip(*shapes, strict=True))
        total = None if None in columns[axis] else sum(columns[axis])
        return tuple(
            total if i == axis else self._agreed(sizes, shapes, rule)
            for i, sizes in enumerate(columns)
        )


class Dot(_Merge):
    """For each sample, multiply two tensors and sum over one axis of each, less its padding.

    The result has the batch axis, the first's other axes and the second's; or else (batch, 1).

    Args:
        axes: The axis of both, or a pair of them.
        normalize: Whether to scale both to length 1 along it first, which gives cosines.
    """

    _takes_two = True
    _casts_integers, _keeps_integers = True, False

    def __init__(self, axes: int | Sequence[int], normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axes = axes_argument(self, "axes", axes)
        if not isinstance(self.axes, int) and len(self.axes) != 2:
            raise arguments.invalid(self, "axes", "an integer, or 2 of them", axes)
        self.normalize = arguments.flag(self, "normalize", normalize)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return self._merged_shape(input_shape)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None

    @property
    def _mask_mode(self) -> str:
        return IGNORE if self._mask_rules else CARRY

    def _under_mask(self, xs: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        """The steps that are not summed over keep their masks, as they do in a product of ops."""
        with overriding(mask_mode=CARRY):
            return self._compute((xs,), kwargs, training, None)

    def call(self, inputs: Sequence[Tensor]) -> Any:
        shapes = [x.shape for x in inputs]
        left, right = map(self._vectors, inputs, self._summed_axes(shapes))
        y = ops.matmul(left, ops.swapaxes(right, 1, 2))
        return y.reshape(self._merged_shape(shapes))

    def _vectors(self, x: Any, axis: int) -> Any:
        """Return (batch, vectors, the summed axis)."""
        x = ops.moveaxis(zero_padding(x, unpadded_along(x, [axis])), axis, -1)
        x = ops.reshape(x, (x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1]))
        return ops.normalize(x) if self.normalize else x

    def _summed_axes(self, shapes: Sequence[Shape]) -> list[int]:
        axes = [self.axes] * 2 if isinstance(self.axes, int) else self.axes
        return [sample_axes(self, a, len(shape))[0] for a, shape in zip(axes, shapes, strict=True)]

    def _merged_shape(self, shapes: Sequence[Shape]) -> Shape:
        (a, b), (i, j) = shapes, self._summed_axes(shapes)
        self._agreed([a[i], b[j]], shapes, f"equal sizes on axes {self.axes}")
        batch = self._agreed([a[0], b[0]], shapes, "equal batch sizes")
        others = (*a[1:i], *a[i + 1 :], *b[1:j], *b[j + 1 :])
        return (batch, *(others or (1,)))


class Split(Layer):
    """Cut a tensor along `axis` into its first `dim` entries and the rest, and return both."""

    supports_masking = True
    _keeps_integers = True

    def __init__(self, dim: int, axis: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim = arguments.integer(self, "dim", dim, 1)
        self.axis = arguments.integer(self, "axis", axis)
        self.input_spec = InputSpec()

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        axis = self._checked_axis(input_shape)
        before, size, after = input_shape[:axis], input_shape[axis], input_shape[axis + 1 :]
        rest = None if size is None else size - self.dim
        return (*before, self.dim, *after), (*before, rest, *after)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None:
            return None
        axis = self.axis % inputs.ndim
        return ops.split(mask, [self.dim], axis) if axis < mask.ndim else (mask, mask)

    def call(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(ops.split(inputs, [self.dim], self._checked_axis(inputs.shape)))

    def _checked_axis(self, shape: Shape) -> int:
        axis = one_axis(self.label, self.axis, len(shape))
        size = shape[axis]
        if size is not None and tried(size) <= self.dim:
            raise DNNShapeError(
                f"{self.label} expects more than dim={self.dim} entries on axis {self.axis}, "
                f"but got shape {tuple(shape)}."
            )
        return axis
