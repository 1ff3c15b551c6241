"""How the values that JSON lacks, such as tuples and slices, are written in a config."""

import functools
import importlib
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dnn.core import allowance, tree
from dnn.core.errors import DNNTypeError, DNNValueError


class Codec(NamedTuple):
    """`pack` turns a value into simpler ones, and `unpack` takes those back."""

    tag: str
    kind: Any
    pack: Callable[[Any], Any]
    unpack: Callable[[Any], Any]
    shared: bool = False
    """Whether one value in two places must come back as one."""


def plain_dtype(name: str) -> np.dtype[Any]:
    """Return the type of this name, which must be one of single numbers or Python objects."""
    dtype = np.dtype(str(name))
    if dtype.kind not in "biufO":
        raise DNNValueError(f"Expected a float, integer or bool dtype, but got {name!r}.")
    return dtype


def _array(packed: dict[str, Any]) -> Any:
    kind = str if packed["dtype"] == "str" else plain_dtype(packed["dtype"])
    if kind is str:  # Each string takes as much room as the longest.
        texts = tree.flatten(packed["value"])
        allowance.claim((len(texts), max(map(len, texts), default=0)), "uint32")
    return np.array(packed["value"], kind).reshape(packed["shape"])


def _listing(array: Any) -> dict[str, Any]:
    if array.dtype.kind not in "biufOUTS":
        raise DNNTypeError(f"Expected an array of real numbers or strings, but got {array.dtype}.")
    dtype = {"U": "str", "T": "str", "S": "object"}.get(array.dtype.kind, array.dtype.name)
    return {"value": array.tolist(), "dtype": dtype, "shape": list(array.shape)}


def _bounds(span: Any) -> dict[str, Any]:
    return {"start": span.start, "stop": span.stop, "step": span.step}


def _range(bounds: dict[str, int]) -> range:
    span = range(bounds["start"], bounds["stop"], bounds["step"])
    allowance.claim((len(span), 5), "int64")  # A constructor may make a list of it.
    return span


def _items(values: Any) -> dict[str, Any]:
    return {"value": list(values)}


CODECS = [
    Codec("__tuple__", tuple, _items, lambda packed: tuple(packed["value"])),
    Codec("__set__", (set, frozenset), _items, lambda packed: set(packed["value"])),
    Codec("__dict__", dict, lambda d: [list(item) for item in d.items()], dict),
    Codec("__float__", float, repr, float),
    Codec("__bytes__", bytes, bytes.hex, bytes.fromhex),
    Codec("__range__", range, _bounds, _range),
    Codec("__slice__", slice, _bounds, lambda b: slice(b["start"], b["stop"], b["step"])),
    Codec("__ellipsis__", type(...), lambda _: {}, lambda _: ...),
    Codec("__path__", pathlib.PurePath, str, pathlib.Path),
    Codec("__dtype__", np.dtype, lambda dtype: dtype.name, plain_dtype),
    Codec("__numpy__", np.ndarray, _listing, _array),
    Codec("__scalar__", np.generic, _listing, lambda packed: _array(packed)[()]),
]
"""The packages that define other kinds of value add theirs. The first that fits is used."""

_ADDERS = ("dnn.models.wiring", "dnn.saving.checkpoint.references", "dnn.saving.checkpoint.tensors")


@functools.cache
def all_codecs() -> list[Codec]:
    """Return `CODECS`, with those of the modules that the program has not needed yet."""
    for module in _ADDERS:
        importlib.import_module(module)
    return CODECS
