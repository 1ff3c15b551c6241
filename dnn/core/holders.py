"""Taking apart the objects in which users keep data, and putting other data into them."""

import collections
import copy
import enum
import functools
import importlib
import pathlib
import random
import site
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from dnn.core.members import MAPPINGS, SEQUENCES, SETS, fields, is_dnns

SCALARS = frozenset({type(None), bool, int, float, str, bytes, range, slice, type(...)})
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator)
_LIBRARIES = (*site.getsitepackages(), site.getusersitepackages())
_FACTORIES = (list, dict, set, int, float)

EMPTY: dict[str, Callable[[], Any]] = {
    "complex": complex,
    "frozenset": frozenset,
    "Counter": collections.Counter,
    "OrderedDict": collections.OrderedDict,
    "SimpleNamespace": SimpleNamespace,
    "deque": collections.deque,
    "Series": lambda: importlib.import_module("pandas").Series(),
    "DataFrame": lambda: importlib.import_module("pandas").DataFrame(),
    "matrix": lambda: np.zeros((0, 0)).view(np.matrix),
    "MaskedArray": lambda: np.ma.array([]),
    "ndarray": lambda: np.empty(0, object),
    "Random": random.Random,
    "RandomState": lambda: np.random.RandomState(0),
    "Generator": lambda: np.random.default_rng(0),
    **{
        f"defaultdict({x.__name__})": functools.partial(collections.defaultdict, x)
        for x in _FACTORIES
    },
}
"""What makes each kind of holder that Python, NumPy and pandas define."""


def is_scalar(value: Any) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "biufU"
    return type(value) in SCALARS or isinstance(value, pathlib.PurePath | np.dtype)


def is_plain(value: Any) -> bool:
    """Tell whether this is a scalar, an array of numbers, or a list, tuple or dict of such."""
    if type(value) in (list, tuple, dict):
        return all(map(is_plain, value.items() if type(value) is dict else value))
    return value.dtype.kind in "biuf" if type(value) is np.ndarray else is_scalar(value)


def is_collection(value: Any) -> bool:
    """Tell whether only the contents of a holder matter, and not which object it is."""
    plain = isinstance(value, SEQUENCES + MAPPINGS + SETS)
    return plain or _is_complex(value) or _is_table(value) or _is_other_array(value)


def is_users(thing: Any, package: str) -> bool:
    """Tell whether a class, a function or a module is from `package`, or is not installed."""
    if isinstance(thing, FunctionType):  # `functools.wraps` copies `__module__`.
        name = str(thing.__globals__.get("__name__"))
    else:
        name = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
    top, path = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None) or ""
    return top != "dnn" and (
        top == package or not (top in sys.stdlib_module_names or path.startswith(_LIBRARIES))
    )


def kind(value: Any) -> str:
    """Return the key of a holder in `EMPTY`, or the name of its class."""
    if type(value) is collections.defaultdict:
        return f"defaultdict({getattr(value.default_factory, '__name__', '')})"
    return "complex" if _is_complex(value) else type(value).__name__


def take_apart(value: Any, package: str) -> Any:
    """Return a list or a dict of what an object holds; None if it is not taken apart.

    A library's object is taken apart only if it has arrays, as a sparse matrix or a fitted
    estimator does, and a logger or a progress bar does not.
    """
    if isinstance(value, collections.deque):
        return [value.maxlen, list(value)]
    if isinstance(value, SEQUENCES + SETS):
        return list(value)
    if isinstance(value, MAPPINGS):
        return dict(value) if all(map(_is_key, value)) else [list(x) for x in value.items()]
    if _is_complex(value):
        return [np.array(value.real), np.array(value.imag)]
    if _is_table(value):
        frame = value.to_frame() if value.ndim == 1 else value
        return [frame.index.to_numpy(), [[name, x.to_numpy()] for name, x in frame.items()]]
    if _is_other_array(value):
        if type(value) is np.ndarray:
            return [value.shape, list(value.flat)]
        return [np.asarray(value), np.ma.getmaskarray(value)]
    if isinstance(value, enum.Enum):
        return [value.name]
    if isinstance(value, FunctionType):
        local = is_users(value, package) and "<" in value.__qualname__
        return {"cells": variables(value), "defaults": value.__defaults__} if local else None
    if type(value) is MethodType:
        return None if any(map(is_dnns, type(value.__self__).__mro__)) else [value.__self__]
    if type(value) is functools.partial:
        return [value.args, value.keywords]
    if type(value) is random.Random:
        return list(value.getstate())
    if type(value) is np.random.RandomState:
        return value.get_state(legacy=False)
    if isinstance(bits := _bits(value), np.random.BitGenerator):
        return dict(bits.state)
    if isinstance(value, type | ModuleType | np.ndarray) or is_dnns(value):
        return None
    hidden = "_" if hasattr(type(value), "_watched") else "__"  # A user's loss has dnn's parts.
    found = {name: x for name, x in fields(value).items() if not name.startswith(hidden)}
    has_arrays = any(type(x) is np.ndarray for x in found.values())
    record = type(value).__name__ in ("SimpleNamespace", "Namespace")
    return found if record or has_arrays or is_users(type(value), package) else None


def refill(holder: Any, items: Any, *, in_place: bool) -> Any:
    """Return a holder with what `take_apart` gave. Unless `in_place`, a collection is copied."""
    if _is_complex(holder):
        return (items[0] + 1j * items[1])[()]
    if _is_table(holder):
        index, columns = items
        if holder.ndim == 1:
            return type(holder)(columns[0][1], index, name=holder.name)
        return type(holder)(dict(columns), index)
    if _is_other_array(holder):
        if type(holder) is np.ndarray:
            return np.fromiter(items[1], object).reshape(items[0])
        if type(holder) is np.matrix:
            return items[0].view(np.matrix)
        return np.ma.array(items[0], mask=items[1])
    if isinstance(holder, enum.Enum):
        return type(holder)[items[0]]
    if isinstance(holder, tuple | frozenset):
        return getattr(holder, "_make", type(holder))(items)
    if isinstance(holder, collections.deque):
        length, items = items
        holder = holder if holder.maxlen == length else collections.deque(maxlen=length)
    if is_collection(holder):
        holder = holder if in_place else copy.copy(holder)
        holder.clear()
        items = dict(items) if isinstance(holder, MAPPINGS) else items
        (getattr(holder, "extend", None) or holder.update)(items)
    elif isinstance(holder, FunctionType):
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            if name in items["cells"]:
                cell.cell_contents = items["cells"][name]
        holder.__defaults__ = items["defaults"]
    elif type(holder) is functools.partial:
        holder.__setstate__((holder.func, *items, vars(holder)))  # type: ignore[attr-defined]
    elif type(holder) is random.Random:
        holder.setstate(tuple(items))
    elif type(holder) is np.random.RandomState:
        holder.set_state(items)
    elif isinstance(bits := _bits(holder), np.random.BitGenerator):
        bits.state = items
    elif type(holder) is not MethodType:  # Its object has been changed in place.
        for name, value in items.items():
            if name in getattr(holder, "__dict__", ()) and name[:2] != "__":
                vars(holder)[name] = value  # A property may have the same name.
            elif name[:2] != "__":
                object.__setattr__(holder, name, value)
    return holder


def variables(function: FunctionType) -> dict[str, Any]:
    """Return the variables that a function closes over."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has not been assigned yet.
            found[name] = cell.cell_contents
    return found


def _bits(value: Any) -> Any:
    return value.bit_generator if isinstance(value, np.random.Generator) else value


def _is_key(key: Any) -> bool:
    return is_scalar(key) or (type(key) is tuple and all(map(_is_key, key)))


def _is_table(value: Any) -> bool:
    """Tell whether this is a Series or a DataFrame of pandas with numbers or text."""
    if type(value).__name__ not in ("Series", "DataFrame") or not hasattr(value, "iloc"):
        return False
    dtypes = [value.dtype] if value.ndim == 1 else list(value.dtypes)
    return all(dtype.kind in "biufO" for dtype in (*dtypes, value.index.dtype))


def _is_other_array(value: Any) -> bool:
    """Tell whether this is a matrix, a masked array, or an array of objects."""
    if type(value) is np.ndarray:
        return bool(value.dtype.kind == "O")
    named = isinstance(value, np.ndarray) and type(value).__name__ in ("matrix", "MaskedArray")
    return named and value.dtype.kind in "biuf"


def _is_complex(value: Any) -> bool:
    arrays = type(value) is np.ndarray or isinstance(value, np.generic)
    return value.dtype.kind == "c" if arrays else type(value) is complex
