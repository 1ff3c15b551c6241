"""Fitting the data that a model is given to the inputs that it declares."""

import functools
from collections.abc import Sequence
from typing import Any

from dnn import ops
from dnn.core import arguments, tree
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError
from dnn.graph import SymbolicTensor, Tensor, checks
from dnn.layers import InputSpec
from dnn.layers.base.conversion import cast


class DeclaredInputs:
    """A model's symbolic inputs: one, or a list or dict of them. `names` are their layers'."""

    def __init__(self, structure: Any, names: Sequence[str]) -> None:
        self.structure = structure
        self.tensors: list[SymbolicTensor] = tree.flatten(structure)
        self.names = list(names)
        # Those of a dict of inputs, in the order of `tensors`.
        self.keys = sorted(structure) if isinstance(structure, dict) else self.names
        self._specs = [InputSpec(shape=(None, *x.shape[1:])) for x in self.tensors]

    def accept(self, given: Any) -> list[Any]:
        """Return the tensors in `given`, in the order, the shapes and the types of the inputs."""
        if type(given) is Tensor and len(self.tensors) == 1:
            spec, shape = self.tensors[0]._spec, given.shape
            exact = shape[1:] == spec.shape[1:] and given.dtype == spec.dtype and shape
            return [given if exact else self._adjust(0, given)]
        flat = self._by_name(given) if isinstance(given, dict) else tree.flatten(given)
        count = len(self.tensors)
        if isinstance(self.structure, dict) and count > 1 and not isinstance(given, dict):
            raise DNNValueError(
                f"Expected a dict with the keys {sorted(self.structure)}, "
                f"but got {type(given).__name__}."
            )
        if len(flat) != count or any(x is None for x in flat):
            hint = " Join a list of samples into one array with `np.stack`." * (count == 1)
            if count == 1 and isinstance(given, tuple) and len(flat) == 2:
                hint = " If these are inputs and targets, pass them as two arguments."
            present = sum(x is not None for x in flat)
            raise DNNShapeError(f"Expected {count} inputs {self.names}, but got {present}.{hint}")
        return [self._adjust(position, x) for position, x in enumerate(flat)]

    def _by_name(self, given: dict[str, Any]) -> list[Any]:
        keys = self.keys
        if given.keys() != set(keys):
            extra = [key for key in given if key not in keys]
            raise DNNValueError(
                f"Expected inputs with the keys {keys}, but got {list(given)}."
                + (arguments.suggest(str(extra[0]), keys) if extra else "")
            )
        return tree.flatten([given[key] for key in keys])

    def _adjust(self, position: int, x: Any) -> Any:
        declared, shape = self.tensors[position]._spec, x.shape
        if x.dtype.hasobject != declared.dtype.hasobject:
            raise _other_kind(self.names[position], declared.dtype, x.dtype)
        rank = len(declared.shape)
        if len(shape) == rank - 1 and declared.shape[-1] == 1 and shape:
            x = _keeping_mask(x, ops.expand_dims(x, -1))
        elif len(shape) == rank + 1 and shape[-1] == 1:
            x = _keeping_mask(x, ops.squeeze(x, -1))
        if self._specs[position]._unmet(x.shape):
            single = len(shape) == rank - 1 and not self._specs[position]._unmet((1, *shape))
            hint = " For one sample, add a batch axis or use `predict1`." * single
            raise DNNShapeError(
                f"Input {self.names[position]!r} expects shape {declared.shape}, "
                f"but got {shape}.{hint}"
            )
        if x.dtype == declared.dtype:
            return x
        y = cast(x, declared.dtype)
        if declared.dtype.kind != "f" and isinstance(x, Tensor):
            explain = functools.partial(_does_not_fit, self.names[position], declared.dtype)
            # Back in the type of `x`, a wrapped integer could look whole again.
            checks.reject((y.astype(x.dtype) != x) | ((y < 0) != (x < 0)), x, explain)
        return y


def _other_kind(name: str, declared: Any, given: Any) -> DNNTypeError:
    if declared.hasobject:
        return DNNTypeError(f"Input {name!r} expects strings, but got {given} numbers.")
    return DNNTypeError(
        f"Input {name!r} expects {declared} numbers, but got strings. Convert them, or declare "
        '`Input(..., dtype="string")` and follow it with StringLookup or TextVectorization.'
    )


def _does_not_fit(name: str, dtype: Any, value: float) -> DNNValueError:
    return DNNValueError(
        f"Input {name!r} expects {dtype} values, but got {value}, which that type cannot hold."
    )


def _keeping_mask(old: Any, new: Any) -> Any:
    if isinstance(old, Tensor) and getattr(old.mask, "ndim", 0) <= new.ndim:
        new.mask = old.mask
    return new
