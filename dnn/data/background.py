"""Loading ahead of the step, in workers that end when the loading does."""

import itertools
import os
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from dnn.core import seeds
from dnn.core.seeds import SeedGenerator, key_for
from dnn.core.weak import WeakKeyDictionary
from dnn.data.columns import as_count
from dnn.graph.context import overriding

Items = Generator[Any, None, None]
AUTOTUNE = -1
PATIENCE = 0.5
"""How many seconds a worker gets to finish what is no longer needed, before it is left behind."""
_END = object()


def worker_count(owner: str, calls: int | None) -> int:
    count = 0 if calls is None else as_count(owner, "num_parallel_calls", calls, AUTOTUNE)
    return min(os.cpu_count() or 1, 4) if count == AUTOTUNE else count


class Threads:
    """A pool whose threads hold up neither `close` nor the interpreter's exit, if they are stuck.

    Args:
        last: Each thread calls it as it ends.
    """

    def __init__(self, count: int, last: Callable[[], Any] = lambda: None) -> None:
        from concurrent.futures import Future

        self._future, self._closed = Future, False
        self._tasks = queue.SimpleQueue[Any]()
        self._threads = [
            threading.Thread(target=self._work, args=(last,), name="dnn-loader", daemon=True)
            for _ in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        future: Any = self._future()
        self._tasks.put((future, function, args))
        if self._closed:
            future.cancel()
        return future

    def close(self) -> None:
        self._closed = True
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + PATIENCE
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def _work(self, last: Callable[[], Any]) -> None:
        for future, function, args in iter(self._tasks.get, None):
            if self._closed:
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args))
                except BaseException as error:
                    future.set_exception(error)
        last()


def ahead(
    function: Callable[[Any], Any],
    items: Iterable[Any],
    workers: int,
    depth: int,
    last: Callable[[], Any] = lambda: None,
) -> Items:
    """Yield `function` of each item in order, while threads work on the next `depth`.

    A worker's error is raised in its turn. Closing the generator ends the workers.
    """
    pending: deque[Any] = deque()
    with closing(Threads(workers, last)) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def mapped(function: Callable[[Any], Any], items: Iterable[Any], workers: int, depth: int) -> Items:
    """`map` over items that are at hand, in so many threads if `workers` is not 0."""
    items = iter(items)
    # The first call builds any layers that the function has, which only one thread may do.
    for item in itertools.islice(items, 1 if workers else None):
        yield function(item)  # With `map`, its StopIteration would pass for the end of the data.
    if workers:
        yield from ahead(function, items, workers, max(depth, workers))


def mapped_stream(function: Callable[[Any], Any], items: Items, start: int, workers: int) -> Items:
    """`map` over a stream, numbered from `start`, which it closes. No result waits for more."""

    def submitted(pool: Threads) -> Items:
        with closing(items):
            for number, item in enumerate(items, start):
                future = pool.submit(function, (number, item))
                if number == start:
                    future.exception()  # It builds the layers, as in `mapped`.
                yield future

    if not workers:
        with closing(items):
            for numbered in enumerate(items, start):
                yield function(numbered)
        return
    with (
        closing(Threads(workers)) as pool,
        closing(prefetched(submitted(pool), workers)) as futures,
    ):
        for future in futures:
            yield future.result()


def prefetched(items: Items, depth: int) -> Items:
    """Yield the items, while a thread draws the next `depth`. That thread closes them too."""
    with closing(
        ahead(lambda _: next(items, _END), itertools.count(), 1, depth, items.close)
    ) as drawn:
        yield from itertools.takewhile(lambda item: item is not _END, drawn)


def on_new_stack(function: Callable[[Any], Any], argument: Any) -> Any:
    """Return `function(argument)`, from a thread in which the depth of calls begins anew."""
    with closing(Threads(1)) as pool:
        return pool.submit(function, argument).result()


class Draws:
    """Makes a loader's random layers depend on which item they work on, and not on when.

    So threads, a look at the first batch and a resumed run all leave the draws as they were.
    """

    _lock = threading.Lock()

    def __init__(self) -> None:
        self._unseeded = SeedGenerator()
        self._keys = WeakKeyDictionary[SeedGenerator, int]()

    @contextmanager
    def of(self, turn: int, index: int) -> Iterator[None]:
        """Surround the work on item `index` of pass `turn`."""
        counts = Counter[SeedGenerator]()

        def draw(generator: SeedGenerator) -> int:
            # One real draw each: a layer differs between loaders, and equal seeds still agree.
            with self._lock:
                if generator not in self._keys:
                    self._keys[generator] = key_for(generator.seed, generator.counter)
                    generator.counter += 1
            counts[generator] += 1
            return key_for(key_for(key_for(self._keys[generator], turn), index), counts[generator])

        with seeds.drawing_from(draw), overriding(recording=False, stream=self._unseeded):
            yield
