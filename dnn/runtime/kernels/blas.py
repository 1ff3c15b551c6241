"""Holds the BLAS to one thread while the kernels' pool is at work.

Idle BLAS workers spin, and so take the cores from the kernel that follows a NumPy matmul.

threadpoolctl only finds the libraries. Its limits are made for one thread at a time: depending on
its version, holders that overlap either restore each other's limit or are silently ignored.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from dnn.runtime.kernels.dispatch import selected

# Each library's getter and process-wide setter. Wheels add affixes to OpenBLAS's names.
_SYMBOLS = (
    *(
        (f"{prefix}_get_num_threads{suffix}", f"{prefix}_set_num_threads{suffix}")
        for prefix in ("scipy_openblas", "openblas")
        for suffix in ("64_", "_64", "")
    ),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
    ("bli_thread_get_num_threads", "bli_thread_set_num_threads"),
    ("flexiblas_get_num_threads", "flexiblas_set_num_threads"),
)


class _Library(NamedTuple):
    get_threads: Callable[[], int]
    set_threads: Callable[[int], object]
    per_thread: bool


def _controls_of(controller: Any) -> _Library | None:
    if controller.internal_api == "openblas" and controller.threading_layer == "openmp":
        # This build obeys OpenMP, where each calling thread has a count of its own.
        symbols, per_thread = [("omp_get_max_threads", "omp_set_num_threads")], True
    else:
        symbols, per_thread = list(_SYMBOLS), False
    library = controller.dynlib
    for getter, setter in symbols:
        if hasattr(library, getter) and hasattr(library, setter):
            return _Library(getattr(library, getter), getattr(library, setter), per_thread)
    return None


@cache
def _libraries() -> list[_Library]:
    from threadpoolctl import ThreadpoolController

    controllers = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in map(_controls_of, controllers) if library]


class _Guard:
    """The first holder saves the BLAS's thread count, and the last one restores it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._depths: dict[int, int] = {}
        # By the thread that a count belongs to, or by None if it is the whole process's.
        self._saved: dict[int | None, list[tuple[_Library, int]]] = {}

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._lock:
            depth = self._depths.get(thread, 0)
            if not depth:
                self._limit(thread)
            self._depths[thread] = depth + 1

    def __exit__(self, *exception: object) -> None:
        thread = threading.get_ident()
        with self._lock:
            if depth := self._depths.pop(thread) - 1:
                self._depths[thread] = depth
                return
            self._restore(thread)
            if not self._depths:
                self._restore(None)

    def forget_other_threads(self) -> None:
        """Drop, in a forked child, the holds of threads that do not exist there."""
        thread = threading.get_ident()
        self._lock = threading.RLock()
        self._depths = {key: depth for key, depth in self._depths.items() if key == thread}
        self._saved = {key: saved for key, saved in self._saved.items() if key in (thread, None)}
        if not self._depths:
            self._restore(None)

    def _limit(self, thread: int) -> None:
        for library in _libraries():
            if (count := library.get_threads()) > 1:
                owner = thread if library.per_thread else None
                self._saved.setdefault(owner, []).append((library, count))
                library.set_threads(1)

    def _restore(self, owner: int | None) -> None:
        for library, count in self._saved.pop(owner, ()):
            library.set_threads(count)


_GUARD = _Guard()
_NO_GUARD = nullcontext()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_GUARD.forget_other_threads)


def cap_threads(count: int) -> None:
    """Leave the BLAS at most so many threads for good, in a process that shares its cores."""
    for library in _libraries():
        if library.get_threads() > count:
            library.set_threads(count)


def one_blas_thread() -> AbstractContextManager[None]:
    """A re-entrant, thread-safe block within which the BLAS uses one thread.

    It does nothing on the portable path, where the BLAS's threads are the only ones.
    """
    return _NO_GUARD if selected() == "portable" else _GUARD
