"""Turning what a layer is given, and what its `call` returns, into Tensors."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.graph import SymbolicTensor, Tensor
from dnn.graph.strings import as_strings
from dnn.graph.tensor import as_tensor, gather_numbers, not_numbers, owned, wrap
from dnn.layers.base.columns import arranged
from dnn.layers.base.forms import is_built_in
from dnn.layers.base.masks import is_mask
from dnn.ops.conversion import to_tensor

if TYPE_CHECKING:
    from dnn.layers.base.layer import Layer

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def is_plain(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Tell whether this is the usual call: one Tensor, and at most `training`."""
    return (
        len(args) == 1
        and type(args[0]) is Tensor
        and (not kwargs or (len(kwargs) == 1 and "training" in kwargs))
    )


def are_ready(values: Iterable[Any], dtype: np.dtype[Any], options: bool = False) -> bool:
    """Tell quickly whether these are Tensors of `dtype`, lists of them, or plain `options`."""
    for value in values:
        kind = type(value)
        if kind is Tensor:
            if (value._type[1] if value._array is None else value._array.dtype) is not dtype:
                return False
        elif kind is list or kind is tuple:
            if not are_ready(value, dtype):
                return False
        elif not (options and (value is None or kind is bool)):
            return False
    return True


def convert_arguments(layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Arguments:
    """Make Tensors of everything in the first argument, and of the arrays in the others."""

    def convert(value: Any) -> Any:
        if value is None:
            return value
        x = value if isinstance(value, (Tensor, SymbolicTensor)) else _as_input(layer, value)
        if x.dtype.hasobject and not _takes_strings(layer):
            raise not_numbers(value, x.dtype)
        if isinstance(x, SymbolicTensor):
            return x
        wanted = layer.autocast if x.dtype.kind == "f" else layer._casts_integers
        return cast(x, layer._dtype) if wanted else x

    def convert_option(value: Any) -> Any:
        if not _is_numeric(value):
            return value
        return owned(as_tensor(value)) if value.dtype.kind in "biu" else convert(value)

    def convert_arrays(value: Any) -> Any:
        if not any(map(_is_numeric, tree.flatten(value))):
            return value
        return tree.map_structure(convert_option, value)

    first = args[0]
    if type(first) is not Tensor and type(first) is not np.ndarray:
        shapes = layer._first_shapes
        shapes = shapes[0] if len(args) > 1 and type(shapes) is list else shapes
        first = arranged(layer, gather_numbers(first), shapes)
    first = tree.map_structure(convert, first)
    others = {
        name: convert_arrays(gather_numbers(value) if is_mask(name) else value)
        for name, value in kwargs.items()
    }
    return (first, *map(convert_arrays, args[1:])), others


def _as_input(layer: "Layer", value: Any) -> Tensor:
    strings = as_strings(value) if _takes_strings(layer) else None
    return from_array(value) if strings is None else wrap(strings)


def from_array(value: Any) -> Tensor:
    """Return a copy, which a layer may keep or return. A move to a GPU makes one anyway."""
    x = as_tensor(value)
    moves = type(x._array) is np.ndarray and xumo.current_module() is not np
    return x if moves else owned(x)


def _takes_strings(layer: "Layer") -> bool:
    """Models and users' layers may hand strings on; a built-in layer has to ask for them."""
    by_default = not (layer._casts_integers or is_built_in(type(layer)))
    return getattr(layer, "_takes_strings", by_default)


def cast(x: Any, dtype: Any) -> Any:
    """Cast a tensor, and keep its mask."""
    if x.dtype == dtype:
        return x
    if not isinstance(x, Tensor):
        return x.astype(dtype)
    y = to_tensor(x, dtype)
    y.mask = x.mask
    return y


def output_dtype(layer: "Layer", inputs: Any) -> np.dtype[Any]:
    """Predict the type of the outputs of a layer that states only their shapes."""
    dtypes = [x.dtype for x in tree.flatten(inputs) if x is not None]
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    if not floats:
        return np.result_type(*dtypes) if layer._keeps_integers else layer._dtype
    if layer.autocast:
        return layer._dtype
    return np.result_type(*floats, *(w.dtype for w in layer.weights if w.dtype.kind == "f"))


def convert_outputs(outputs: Any) -> Any:
    if _holds_only_tensors(outputs):
        return outputs
    return tree.map_structure(lambda y: owned(as_tensor(y)) if xumo.is_array(y) else y, outputs)


def _holds_only_tensors(items: Any) -> bool:
    if type(items) is not tuple and type(items) is not list:
        return False
    for item in items:  # noqa: SIM110  (A generator would cost more than the loop.)
        if type(item) is not Tensor and not _holds_only_tensors(item):
            return False
    return True


def _is_numeric(value: Any) -> bool:
    return isinstance(value, Tensor) or xumo.is_array(value)
