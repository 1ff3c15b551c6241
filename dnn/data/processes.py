"""Worker processes that load the batches of a `PyDataset`.

Each has a pipe of its own. So one that is killed is known by its exit code, and one that is stuck
can be ended at any moment, which `ProcessPoolExecutor` does not allow.
"""

import multiprocessing
import os
import pickle
import queue
import random
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from dnn.core import seeds
from dnn.core.errors import DNNError
from dnn.core.seeds import key_for
from dnn.data import background

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class WorkerError(DNNError, RuntimeError):
    """A worker process has died, or has raised an error that cannot leave it."""


def load(
    source: Any, turn: int, indices: Iterable[int], count: int, depth: int
) -> background.Items:
    """Yield `source[index]` for each index, while `count` processes load the next `depth`."""
    workers: list[_Worker] = []
    idle = queue.SimpleQueue[_Worker]()

    def fetch(index: int) -> Any:
        worker = idle.get()
        try:
            return worker.fetch(index)
        finally:
            idle.put(worker)

    try:
        for _ in range(count):  # Before the threads start, since a fork copies their locks.
            workers.append(_Worker(source, turn))
            idle.put(workers[-1])
        yield from background.ahead(fetch, indices, count, depth)
    finally:
        for worker in workers:
            worker.dismiss()
        deadline = time.monotonic() + background.PATIENCE
        for worker in workers:
            worker.join(max(deadline - time.monotonic(), 0))
            worker.process.kill()
            worker.join(None)


class _Worker:
    def __init__(self, source: Any, turn: int) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.Process(target=_serve, args=(theirs, source, turn))
        self._is_busy, self._joining = False, threading.Lock()
        with theirs:
            self.process.start()

    def fetch(self, index: int) -> Any:
        self._is_busy = True
        try:
            self._pipe.send(index)
            reply = self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._death(index) from None
        self._is_busy = False
        batch, failure = pickle.loads(reply)
        if failure is None:
            return batch
        error, trace = failure
        raise error from WorkerError(f"In the worker process, at batch {index}:\n{trace}")

    def dismiss(self) -> None:
        if self._is_busy:
            self.process.kill()
        else:
            with suppress(OSError):
                self._pipe.send(None)

    def join(self, timeout: float | None) -> None:
        # Of two threads that wait at once, one would come back with the process still listed.
        with self._joining:
            self.process.join(timeout)

    def _death(self, index: int) -> WorkerError:
        self.join(background.PATIENCE)
        code = self.process.exitcode or 0
        how = f"exited with code {code}"
        if code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        return WorkerError(
            f"The worker process for batch {index} {how}. If memory ran out, lower `workers` or "
            "`max_queue_size`. To debug the loader, pass `use_multiprocessing=False`."
        )


def _serve(pipe: Any, source: Any, turn: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends them.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with seeds.aside(turn):
        draws = background.Draws()
    reseed = _reseeder(source)
    while (index := pipe.recv()) is not None:
        # Each worker would repeat the parent's next random numbers, epoch after epoch.
        reseed(key := key_for(turn, index))
        try:
            with seeds.aside(key_for(key, 0)), draws.of(turn, index):
                reply = pickle.dumps((source[index], None), pickle.HIGHEST_PROTOCOL)
        except BaseException as error:
            reply = pickle.dumps((None, (_portable(error), traceback.format_exc())))
        pipe.send_bytes(reply)


def _end_with_parent() -> None:
    """The workers of a process that is killed would otherwise wait for it for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _reseeder(source: Any) -> Callable[[int], None]:
    """Return what seeds the global generators, and those of the dataset, its class and module."""
    scopes = [getattr(each, "__dict__", {}) for each in (source, *type(source).__mro__)]
    scopes.append(getattr(type(source).__getitem__, "__globals__", {}))
    held = {id(x): x for scope in scopes for x in scope.values() if isinstance(x, _GENERATORS)}
    # Generators that were in step stay so, as one for images and one for their masks must.
    salted: list[tuple[Any, int]] = [(x, int(x.random() * 2**53)) for x in held.values()]
    salted += [(random, 1), (np.random, 2)]

    def reseed(key: int) -> None:
        for generator, salt in salted:
            seed = key_for(key, salt)
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(seed).state
            elif generator is random or isinstance(generator, random.Random):
                generator.seed(seed)
            else:
                generator.seed(divmod(seed, 2**32))

    return reseed


def _portable(error: BaseException) -> Any:
    """Return something that unpickles as an error with the text of `error`, and its type too."""
    text = str(error)
    forms = [error, _Unconstructed(type(error), error.args, vars(error))]
    forms.append(_Unconstructed(type(error), (text,), {}))
    for form in forms:
        with suppress(Exception):
            if str(pickle.loads(pickle.dumps(form))) == text:
                return form
    return WorkerError(f"{type(error).__name__}: {text}")


class _Unconstructed:
    """Unpickles as an error whose constructor, which may take other arguments, has not run."""

    def __init__(self, kind: type, args: tuple[Any, ...], attributes: dict[str, Any]) -> None:
        self._parts = kind, args, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return _error_of, self._parts


def _error_of(kind: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error
