"""Loads the extension, and chooses what runs: an instruction set, or the CUDA kernels."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dnn.core import revision
from dnn.core.errors import DNNError, DNNValueError
from dnn.runtime.kernels.threads import choose_thread_count

__all__ = [
    "backends",
    "cpu",
    "fits",
    "instruction_sets",
    "missing_reason",
    "num_threads",
    "recorder",
    "selected",
    "use",
]

_LEVELS = ("portable", "baseline", "avx2", "avx512")
_FLOAT32 = np.dtype(np.float32)


class _MissingExtension:
    """Stands in for the extension, so that a stray call explains itself."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise DNNError(f"The kernel {name} needs dnn's C++ extension: {_missing_reason}")


_missing_reason: str | None = None
try:
    import dnn.runtime.cpu._cpu as cpu
except ImportError as error:
    _missing_reason = str(error)
    if not TYPE_CHECKING:
        cpu = _MissingExtension()

_thread_count = choose_thread_count()
_selected = "portable"
# The extension, for the inner steps of recording, unless the kernels are off.
recorder: Any = None
# Not implied by `_selected`, which is also "portable" when the extension is missing.
_cuda_allowed = True


class _Backends(dict[type, Any]):
    """The module of kernels for each type of array. The extension rejects what is no array."""

    def __missing__(self, kind: type) -> Any:
        # There can be no CuPy array before someone has imported CuPy.
        on_gpu = issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ()))
        self[kind] = importlib.import_module("dnn.runtime.cuda") if on_gpu else cpu
        return self[kind]


backends = _Backends()


def fits(x: Any) -> bool:
    """Whether the kernels are on and can take `x`: a float32 NumPy or CuPy array."""
    if isinstance(x, np.ndarray):
        return _selected != "portable" and x.dtype == _FLOAT32
    return _cuda_allowed and backends[type(x)] is not cpu and x.dtype == _FLOAT32


def instruction_sets() -> tuple[str, ...]:
    """The variants that this machine can run, narrowest first; none without the extension."""
    return cpu.instruction_sets() if _missing_reason is None else ()


def selected() -> str:
    """The instruction set in use, or "portable" if the kernels are off."""
    return _selected


def missing_reason() -> str | None:
    """Why the extension could not be imported, or None if it was."""
    return _missing_reason


def num_threads() -> int:
    """The most threads that a kernel uses, the caller's included."""
    return _thread_count


def set_num_threads(count: int) -> None:
    global _thread_count
    _thread_count = count
    if _missing_reason is None:
        cpu.set_threads(count)


@contextmanager
def use(name: str) -> Iterator[None]:
    """Switch the whole process to an instruction set, or to "portable", within a block."""
    choices = ("portable", *instruction_sets())
    if name not in choices:
        raise DNNValueError(f"The kernels here can be one of {choices}; got {name!r}.")
    previous = _selected, _cuda_allowed
    _select(name, name != "portable")
    try:
        yield
    finally:
        _select(*previous)


def _select(name: str, cuda_allowed: bool) -> None:
    global _selected, _cuda_allowed, recorder
    if name != "portable":
        cpu.select(name)
    _selected, _cuda_allowed = name, cuda_allowed
    recorder = None if name == "portable" else cpu
    revision.advance()


def _cap() -> str:
    value = os.environ.get("DNN_KERNELS", "")
    cap = value.strip().lower() or _LEVELS[-1]
    if cap not in _LEVELS:
        raise DNNValueError(f"DNN_KERNELS must be one of {', '.join(_LEVELS)}; got {value!r}.")
    return cap


def _widest_allowed() -> str:
    return ("portable", *instruction_sets())[: _LEVELS.index(_cap()) + 1][-1]


_select(_widest_allowed(), _cap() != "portable")
set_num_threads(_thread_count)
