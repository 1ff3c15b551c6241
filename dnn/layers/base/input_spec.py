"""`InputSpec`: what a layer requires of an input, checked at every call."""

from collections.abc import Mapping, Sequence
from typing import Any

from dnn.core import absent, tree
from dnn.core.dtypes import as_dtype
from dnn.core.errors import DNNShapeError, DNNTypeError
from dnn.graph.operand import Operand


@absent.members
class InputSpec:
    """Requirements on one input. Assign one, or a list of them, to `layer.input_spec`.

    Args:
        shape: The whole shape, with None for any size.
        axes: The required size of some axes, such as `{-1: 64}`.
    """

    def __init__(
        self,
        dtype: Any = None,
        shape: Sequence[int | None] | None = None,
        ndim: int | None = None,
        max_ndim: int | None = None,
        min_ndim: int | None = None,
        axes: Mapping[int, int | None] | None = None,
    ) -> None:
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.shape = None if shape is None else tuple(shape)
        self.ndim = ndim if self.shape is None else len(self.shape)
        self.max_ndim = max_ndim
        self.min_ndim = min_ndim
        sizes = {**dict(enumerate(self.shape or ())), **(axes or {})}
        self.axes = {axis: size for axis, size in sizes.items() if size is not None}

    def _unmet(self, shape: tuple[Any, ...]) -> str | None:
        """Return in words the requirement that `shape` fails, if there is one."""
        rank = len(shape)
        if self.ndim is not None and rank != self.ndim:
            return f"of {self.ndim} axes, the batch included"
        if self.min_ndim is not None and rank < self.min_ndim:
            return f"of at least {self.min_ndim} axes, the batch included"
        if self.max_ndim is not None and rank > self.max_ndim:
            return f"of at most {self.max_ndim} axes, the batch included"
        for axis, size in self.axes.items():
            if not -rank <= axis < rank or (shape[axis] != size and shape[axis] is not None):
                return f"of size {size} on axis {axis}"
        return None


def check_inputs(layer: Any, specs: Any, inputs: Any) -> None:
    """Raise unless `inputs` meet `specs`."""
    if type(specs) is InputSpec and isinstance(inputs, Operand):
        _check(layer, specs, inputs)
        return
    flat_specs, flat_inputs = tree.flatten(specs), tree.flatten(inputs)
    if len(flat_specs) != len(flat_inputs) or isinstance(specs, InputSpec):
        wanted = "one tensor" if isinstance(specs, InputSpec) else f"{len(flat_specs)} tensors"
        listed = isinstance(inputs, tree.CONTAINERS)
        given = f"a {type(inputs).__name__} of {len(flat_inputs)}" if listed else repr(inputs)
        raise DNNShapeError(f"{layer.label} expects {wanted}, but got {given}.")
    for spec, x in zip(flat_specs, flat_inputs, strict=True):
        if spec is not None:
            _check(layer, spec, x)


def check_shape(layer: Any, spec: InputSpec, shape: Any) -> None:
    """Raise unless `shape`, as given to `build`, is one shape that meets `spec`."""
    if not isinstance(shape, (tuple, list)) or any(isinstance(s, tree.CONTAINERS) for s in shape):
        raise DNNShapeError(f"{layer.label} expects a shape such as (None, 8), but got {shape!r}.")
    if requirement := spec._unmet(tuple(shape)):
        raise _refusal(layer, requirement, shape)


def _refusal(layer: Any, requirement: str, shape: Sequence[Any]) -> DNNShapeError:
    return DNNShapeError(f"{layer.label} expects an input {requirement}, but got {tuple(shape)}.")


def _check(layer: Any, spec: InputSpec, x: Operand) -> None:
    if requirement := spec._unmet(x.shape):
        raise _refusal(layer, requirement, x.shape)
    if spec.dtype is not None and x.dtype != spec.dtype:
        raise DNNTypeError(f"{layer.label} expects a {spec.dtype} input, but got {x.dtype}.")


def known_size(layer: Any, shape: Sequence[int | None], axis: int) -> int:
    """Return the size of the axis that a layer's weights depend on."""
    size = shape[axis]
    if not size:
        raise DNNShapeError(
            f"{layer.label} needs a known, non-zero size on axis {axis} to create its weights, "
            f"but got shape {tuple(shape)}."
        )
    return size
