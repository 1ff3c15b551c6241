"""For layers that work along some axes: checks of those axes, and the padding along them."""

from collections.abc import Sequence
from typing import Any

from dnn import ops
from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph import Tensor
from dnn.graph.context import context
from dnn.graph.masking import is_lost, lost_mask_error
from dnn.layers.base.layer import Layer
from dnn.ops.axes import many_axes
from dnn.ops.masks import spread


def axes_argument(layer: Layer, name: str, value: Any) -> int | list[int]:
    """Accept one axis, or a list of them."""
    if arguments.is_integer(value):
        return int(value)
    if not (isinstance(value, Sequence) and value and all(map(arguments.is_integer, value))):
        raise arguments.invalid(layer, name, "an integer or a list of them", value)
    return [int(axis) for axis in value]


def optional_axes(layer: Layer, name: str, value: Any) -> list[int] | None:
    """Accept those, as a list, or None."""
    if value is None or (isinstance(value, (list, tuple)) and not value):
        return None
    axes = axes_argument(layer, name, value)
    return [axes] if isinstance(axes, int) else axes


def sample_axes(layer: Layer, axis: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """Return the axes counted from the front. None of them may be the batch's."""
    axes = many_axes(layer.label, axis, rank)
    if 0 in axes:
        raise DNNShapeError(
            f"{layer.label} cannot work along the batch axis, but got axis {axis} for an input of "
            f"{rank} axes."
        )
    return axes


def unpadded_along(x: Tensor, axes: Sequence[int]) -> Any:
    """Return the mask of `x` in its whole shape; None unless it varies along one of `axes`."""
    rules = getattr(context.caller, "_mask_rules", None)
    if x.mask is None or (rules and rules.is_keras):
        return None
    if is_lost(x.mask):
        if 1 in axes and x.ndim > 2 and not rules:
            raise lost_mask_error(context.caller.label, x.mask)
        return None
    return None if min(axes) >= x.mask.ndim else spread(x.mask, x.shape)


def zero_padding(x: Tensor, mask: Any) -> Any:
    """Return `x` with zeros where `mask`, of its leading axes, is false. NaN goes too."""
    return x if mask is None else ops.where(spread(mask, x.shape), x, x.dtype.type(0))
