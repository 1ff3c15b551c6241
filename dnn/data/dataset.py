"""`Dataset`: a lazy sequence with the methods that scripts call on a `tf.data.Dataset`.

A pass is a function of its number, the "turn", and never of the passes before it. That is what
lets `fit` look at the first batch for free, and resume in the middle of an epoch.
"""

import builtins
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from dnn.core import arguments, frames, tree
from dnn.core.errors import DNNTypeError
from dnn.data import background, combining, elements
from dnn.data.background import AUTOTUNE, Draws, Items, worker_count
from dnn.data.columns import as_count, take_rows
from dnn.data.elements import as_element, call_on, copied
from dnn.data.orders import Order, Part, inner_turn
from dnn.graph.tensor import Tensor, wrap

INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2

# After so many stages, each of which calls the one before, a chain goes on in a new thread.
_MOST_NESTED = 64

Read = Callable[[Any], Any]


class Dataset:
    """Elements that are made as they are needed. Each is a Tensor, or a tuple or dict of them.

    Start from `from_tensor_slices`, `from_function` or `from_generator`. Each method returns a
    new dataset, and leaves this one as it is.
    """

    class_names: list[str] | None = None
    # How many elements there are: infinity, or None if only a pass can tell.
    _length: Any = None
    # Returns, for a turn, a function from an index to its element; None without random access.
    _reader: Callable[[int], Read] | None = None
    # Whether that function also takes an array of indices, and then returns a batch.
    _reads_batches = False
    # Without random access: yields the elements of a turn from an index on.
    _stream: Callable[[int, int], Items]
    _workers = _depth = 0
    _repeatable, _reshuffles = True, False
    _batch_size: int | None = None
    _unbatched: "Dataset | None" = None
    # The order of a `shuffle` that changes it for each pass.
    _order: Order | None = None
    _concatenation: combining.Concatenation | None = None
    # The index of the frames, while the elements are still their rows in order.
    _rows: frames.Rows | None = None

    def __init__(self, *sources: "Dataset") -> None:
        if not all(isinstance(source, Dataset) for source in sources):
            raise DNNTypeError(
                f"Expected Datasets, but got {[type(source).__name__ for source in sources]}. "
                "Make one of arrays with `Dataset.from_tensor_slices`."
            )
        self._turns: Iterator[int] = sources[0]._turns if sources else itertools.count()
        # Returns the columns of the frames that the elements came from, as far as they are known.
        self._headings: Callable[[], frames.Headings] = sources[0]._headings if sources else dict
        # Returns for a position each source, the position in that, and whether it is exact.
        self._upstream: Any = lambda position: [(source, position, True) for source in sources]
        self._nesting: int = max((s._nesting + (not s._concatenation) for s in sources), default=0)
        self._orders: dict[Any, Order] = {}
        if sources:
            self.class_names, self._batch_size = sources[0].class_names, sources[0]._batch_size
            self._workers = max(source._workers for source in sources)
            self._depth = max(source._depth for source in sources)
            self._repeatable = all(source._repeatable for source in sources)
            self._reshuffles = any(source._reshuffles for source in sources)

    @staticmethod
    def from_tensor_slices(tensors: Any) -> "Dataset":
        """Return the rows of an array, or of a tuple or dict of arrays."""
        tables = elements.without_lists(tensors)
        frames.require_same_row_order({"tensors": tables})
        columns, result = elements.as_columns(tensors), Dataset()
        result._headings, result._rows = frames.headings_of(tables).copy, frames.rows_of(tables)

        def read(rows: Any) -> Any:
            if isinstance(rows, np.ndarray):
                return tree.map_structure(lambda column: take_rows(column, rows), columns)
            return elements.row_of(read(np.array([rows])), 0)  # A copy, unlike a slice.

        count = elements.row_count("from_tensor_slices", columns)
        return result._indexed(count, lambda _: read, reads_batches=True)

    @staticmethod
    def from_function(
        length: int, function: Callable[[int], Any], num_parallel_calls: int | None = None
    ) -> "Dataset":
        """Return `function(0)` to `function(length - 1)`, each called when it is needed."""
        result, headings = Dataset(), frames.Headings()
        result._workers = worker_count("from_function", num_parallel_calls)
        result._headings = headings.copy
        length = arguments.integer("from_function", "length", length, 0)
        return result._indexed(
            length, lambda _: lambda i: elements.loaded(function(int(i)), headings)
        )

    @staticmethod
    def from_generator(generator: Callable[..., Any], *, args: Any = None) -> "Dataset":
        """Return what `generator(*args)` yields. It is called anew for each pass."""
        if not callable(generator):
            expected = "a function that makes a generator, so that it can start again"
            raise arguments.invalid("from_generator", "generator", expected, generator)

        def stream(turn: int, start: int) -> Items:
            for item in itertools.islice(generator(*(args or ())), start, None):
                yield elements.loaded(item, headings)

        result, headings = Dataset()._streamed(None, stream), frames.Headings()
        result._repeatable, result._headings = False, headings.copy
        return result

    @staticmethod
    def from_tensors(tensors: Any) -> "Dataset":
        """Return a dataset of one element."""
        return Dataset.from_function(1, lambda _: tensors)

    @staticmethod
    def range(*bounds: int) -> "Dataset":
        """Return the integers of `range(*bounds)`, one an element."""
        return Dataset.from_tensor_slices(np.arange(*map(operator.index, bounds)))

    @staticmethod
    def zip(*datasets: Any) -> "Dataset":
        """Return the elements of several datasets side by side, until the shortest ends."""
        layout = datasets[0] if len(datasets) == 1 else datasets
        layout = tuple(layout) if isinstance(layout, list) else layout
        return combining.zipped(Dataset(*tree.flatten(layout)), layout)

    def map(
        self, map_func: Any, num_parallel_calls: int | None = None, deterministic: Any = None
    ) -> "Dataset":
        """Apply a function or a layer to each element, whose order is always kept."""
        if not callable(map_func):
            raise arguments.invalid("map", "map_func", "a function or a layer", map_func)
        draws, workers = Draws(), worker_count("map", num_parallel_calls)
        headings: list[frames.Headings] = []  # The first element shows them.

        def apply(turn: int, numbered: tuple[int, Any]) -> Any:
            with draws.of(turn, int(numbered[0])):
                value = call_on(map_func, numbered[1])
                if not headings:
                    known = self._headings()
                    headings.append(known and elements.headings_after(numbered[1], value, known))
                return as_element(value)

        def stream(turn: int, start: int) -> Items:
            function = functools.partial(apply, turn)
            yield from background.mapped_stream(function, self._open(turn, start), start, workers)

        if self._reader:
            result = self._through(self._length, lambda read, t: lambda i: apply(t, (i, read(i))))
            result._workers = max(self._workers, workers)
        else:
            result = Dataset(self)._streamed(self._length, stream)
        result._headings, result._rows = lambda: dict(*headings[:1]), self._rows
        return result

    def filter(self, predicate: Any) -> "Dataset":
        """Keep the elements for which `predicate` is true."""
        length = math.inf if self._length == math.inf else None
        return self._piped(length, lambda items, _: (e for e in items if call_on(predicate, e)))

    def shuffle(
        self, buffer_size: int, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> "Dataset":
        """Mix the elements: all of them, or through a buffer if they can only be read in order."""
        size = as_count("shuffle", "buffer_size", buffer_size, 1)
        seed = None if seed is None else arguments.integer("shuffle", "seed", seed)
        anew = arguments.flag("shuffle", "reshuffle_each_iteration", reshuffle_each_iteration)
        order = Order(seed, anew)
        if seed is not None:  # Two such shuffles give the same passes, so they are split alike.
            order = self._orders.setdefault((seed, size, anew), order)

        def reorder(read: Read, turn: int) -> Read:
            permutation = order.permutation(self._length, turn)
            return lambda index: read(permutation[index])

        if self._reader and size > 1:
            result = self._through(self._length, reorder, self._reads_batches)
        else:
            result = self._piped(self._length, lambda items, t: order.buffered(items, size, t))
        result._upstream = lambda position: [(self, position, False)]
        if anew and size > 1:
            result._reshuffles, result._order = True, order
        return result

    def batch(
        self, batch_size: int, drop_remainder: bool = False, num_parallel_calls: int | None = None
    ) -> "Dataset":
        """Stack each `batch_size` elements into one."""
        size, length = as_count("batch", "batch_size", batch_size, 1), self._length
        drop = arguments.flag("batch", "drop_remainder", drop_remainder)
        if length not in (None, math.inf):
            length = length // size if drop else -(-length // size)

        def gather(read: Read, index: int) -> Any:
            rows = np.arange(index * size, min((index + 1) * size, self._length))
            return read(rows) if self._reads_batches else elements.stack([read(i) for i in rows])

        def stream(turn: int, start: int) -> Items:
            with closing(self._open(turn, start * size)) as source:
                yield from elements.batched(source, size, drop)

        if self._reader:
            result = self._through(length, lambda read, _: functools.partial(gather, read))
        else:
            result = Dataset(self)._streamed(length, stream)
        result._workers = max(self._workers, worker_count("batch", num_parallel_calls))
        result._batch_size, result._unbatched, result._rows = size, self, self._rows
        result._upstream = lambda position: [(self, position * size, True)]
        return result

    def unbatch(self) -> "Dataset":
        """Return the rows of each element."""
        length = math.inf if self._length == math.inf else None
        result = self._piped(length, lambda items, _: elements.unbatched(items))
        result._batch_size = None
        return result

    def repeat(self, count: int | None = None) -> "Dataset":
        """Go through the elements `count` times, or without end."""
        given = -1 if count is None else as_count("repeat", "count", count, -1)
        times: Any = math.inf if given < 0 else given
        known = self._length not in (None, 0, math.inf)

        def stream(turn: int, start: int) -> Items:
            number, start = divmod(start, self._length) if known else (0, start)
            while number < times:
                place = 0
                with closing(self._open(inner_turn(turn, number), start * known)) as source:
                    for place, element in enumerate(source, 1):
                        if known or place > start:
                            yield element
                if not place:
                    return
                number, start = number + 1, 0 if known else max(start - place, 0)

        result = Dataset(self)
        if times != 1:  # Its elements recur, so no cut could keep them apart.
            result._upstream = lambda _: []
        if self._length is None:
            return result._streamed(None if given > 0 else times, stream)
        return result._streamed(self._length * times if self._length and times else 0, stream)

    def take(self, count: int) -> "Dataset":
        """Keep the first `count` elements; -1 keeps all.

        Of a dataset that reshuffles, these are others in each pass, unless `skip` splits it there.
        """
        count = as_count("take", "count", count, -1)
        return self._sliced(0, math.inf if count < 0 else count)

    def skip(self, count: int) -> "Dataset":
        """Leave out the elements of `take(count)`, the same in each pass; -1 leaves out all."""
        count = as_count("skip", "count", count, -1)
        return Dataset.range(0) if count < 0 else self._sliced(count, math.inf)

    def concatenate(self, dataset: "Dataset") -> "Dataset":
        """Follow these elements with those of `dataset`."""
        result = Dataset(self, dataset)
        result._concatenation = both = combining.Concatenation(self, dataset)
        result._upstream, result._headings = both.upstream, both.headings.copy
        known = self._length is not None and dataset._length is not None
        length = self._length + dataset._length if known else None
        if self._reader and dataset._reader:
            return result._indexed(length, both.reader)
        return result._streamed(length, both.stream)

    def cache(self, filename: str = "") -> "Dataset":
        """Keep the elements in memory once they are made. Their order is then fixed."""
        arguments.reject_unsupported("cache", filename=filename or None)
        whole: list[list[Any]] = []

        def stream(turn: int, start: int) -> Items:
            if whole:
                yield from map(copied, whole[0][start:])
                return
            seen = []
            with closing(self._open(0)) as source:
                for element in source:
                    seen.append(element)
                    if len(seen) > start:
                        yield copied(element)
            whole.append(seen)

        if self._reader:
            read = functools.cache(self._reader(0))
            result = Dataset(self)._indexed(self._length, lambda _: lambda i: copied(read(int(i))))
        else:
            result = Dataset(self)._streamed(self._length, stream)
        result._reshuffles = False
        return result

    def prefetch(self, buffer_size: int) -> "Dataset":
        """Make the next `buffer_size` elements in the background."""
        size = as_count("prefetch", "buffer_size", buffer_size, AUTOTUNE)
        depth = 2 if size == AUTOTUNE else size

        def stream(turn: int, start: int) -> Items:
            source = self._open(turn, start)
            yield from background.prefetched(source, depth) if depth else source

        if not self._reader:
            return Dataset(self)._streamed(self._length, stream)
        result = self._through(self._length, lambda read, _: read, self._reads_batches)
        result._workers, result._depth = max(self._workers, min(depth, 1)), depth
        return result

    def cardinality(self) -> Tensor:
        """Return the number of elements, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        special = {None: UNKNOWN_CARDINALITY, math.inf: INFINITE_CARDINALITY}
        return wrap(np.array(special.get(self._length, self._length)))

    def as_numpy_iterator(self) -> Iterator[Any]:
        """Yield the elements of one pass, as NumPy arrays and scalars."""
        with closing(self._open(next(self._turns))) as source:
            for element in source:
                yield tree.map_structure(lambda a: a if a is None else a[()], element)

    def __iter__(self) -> Iterator[Any]:
        with closing(self._open(next(self._turns))) as source:
            yield from map(elements.as_tensors, source)

    def __len__(self) -> int:
        if self._length in (None, math.inf):
            raise DNNTypeError(f"{self!r} has no `len`. Use `cardinality()`.")
        return int(self._length)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        length = {None: "unknown", math.inf: "infinite"}.get(self._length, self._length)
        return f"<Dataset of length {length}>"

    def _open(self, turn: int, start: int = 0) -> Items:
        """Return the elements of a pass from `start` on, as arrays. The caller closes it."""
        if not self._reader:
            return self._stream(turn, start)
        indices = builtins.range(start, self._length)
        return background.mapped(self._reader(turn), indices, self._workers, self._depth)

    def _with_column_names(self) -> Items:
        """Yield the elements of one pass as arrays, or as tables where they came from frames."""
        with closing(self._open(next(self._turns))) as source:
            for element in source:
                yield elements.labelled(element, self._headings())

    def _indexed(self, length: Any, reader: Any, reads_batches: bool = False) -> "Dataset":
        self._length, self._reader, self._reads_batches = length, reader, reads_batches
        if self._begins_new_stack():
            apart = background.on_new_stack
            self._reader = lambda turn: functools.partial(apart, apart(reader, turn))
        return self

    def _streamed(self, length: Any, stream: Callable[[int, int], Items]) -> "Dataset":
        self._length, self._stream = length, stream
        if self._begins_new_stack():
            self._stream = lambda turn, start: background.prefetched(stream(turn, start), 0)
        return self

    def _begins_new_stack(self) -> bool:
        if self._nesting < _MOST_NESTED or self._concatenation:
            return False
        self._nesting = 0
        return True

    def _through(self, length: Any, change: Any, reads_batches: bool = False) -> "Dataset":
        """Return a dataset with random access that reads through `change(read, turn)`."""
        reader: Any = self._reader
        return Dataset(self)._indexed(length, lambda t: change(reader(t), t), reads_batches)

    def _piped(self, length: Any, change: Callable[[Any, int], Iterator[Any]]) -> "Dataset":
        """Return the dataset of `change(elements, turn)`, which can seek only by reading."""

        def stream(turn: int, start: int) -> Items:
            with closing(self._open(turn)) as source, closing(change(source, turn)) as changed:  # type: ignore[type-var]
                yield from itertools.islice(changed, start, None)

        result = Dataset(self)._streamed(length, stream)
        result._upstream = lambda position: [(self, position, False)]
        return result

    def _sliced(self, first: int, stop: Any) -> "Dataset":
        length = None if self._length is None else max(min(self._length, stop) - first, 0)
        part = Part(self, first, stop)
        result = Dataset(self)
        result._upstream = lambda position: [(self, first + position, True)]
        if self._reader:
            return result._indexed(length, part.reader, self._reads_batches)
        return result._streamed(length, part.stream)
