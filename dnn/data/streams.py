"""Batches that come ready made: from a `Dataset`, a `PyDataset`, a generator or a loader."""

import functools
import inspect
import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import frames, tree
from dnn.core.errors import DNNError, DNNShapeError, DNNTypeError, DNNValueError, warn
from dnn.core.seeds import new_seed
from dnn.data import background
from dnn.data.arrays import Samples, find_non_finite, unpack_x_y_sample_weight
from dnn.data.batches import Batches, Drawn
from dnn.data.class_weights import ClassWeights
from dnn.data.dataset import Dataset
from dnn.data.elements import converted, labelled
from dnn.data.py_dataset import PyDataset
from dnn.graph.tensor import gather_numbers, wrap
from dnn.layers.base.columns import in_key_order


def open_stream(source: Any) -> "Stream":
    if isinstance(source, type):
        raise DNNTypeError(f"Expected data, but got the class {source.__name__}. Call it first.")
    if isinstance(source, Dataset):
        return DatasetBatches(source)
    # Keras's own PyDataset is as good as dnn's.
    if isinstance(source, PyDataset) or hasattr(type(source), "num_batches"):
        return NumberedBatches(source)
    if isinstance(source, Iterable) and not isinstance(source, list):
        return IteratedBatches(source)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__"):
        return NumberedBatches(source)
    if callable(source):
        return IteratedBatches(source)
    raise DNNTypeError(
        "Expected arrays, a data frame, a Dataset, a PyDataset, a generator or an iterable of "
        f"batches, but got {type(source).__name__}."
    )


class Stream(Batches):
    """Checks and converts each batch that a subclass loads.

    Attributes:
        free_form: Whether a user's own step reads the batches, which may then hold anything.
        learns: Whether these are training batches, whose columns the model is to remember.
    """

    free_form = learns = False
    _weights: ClassWeights | None = None

    def first(self) -> Any:
        return self._convert(self._peeked, 0)

    def learn_columns(self) -> None:
        """Note the columns of the first batch, so that other data can be aligned with them."""
        self._aligned(self._peeked)

    def blame(self, origin: Any) -> str:
        return origin if isinstance(origin, str) else find_non_finite(origin)

    def weigh(self, weights: ClassWeights) -> None:
        self._weights = weights
        self.first()

    def expect_rows(self, name: str, size: int) -> None:
        """Warn if a batch size was asked for that the batches do not have."""
        rows = tree.flatten(self.first())[0].shape[:1]
        if rows > (size,) or (rows < (size,) and self.steps != 1):
            warn(f"`{name}={size}` has no effect on data that comes in batches. Leave it out.")

    @functools.cached_property
    def _peeked(self) -> Any:
        for item in self._peek():
            return item
        raise self._empty()

    def _peek(self) -> list[Any]:
        """Return a list of the first batch, if there is one."""
        raise NotImplementedError

    def _load(self, start: int, stop: Any) -> background.Items:
        raise NotImplementedError

    def _draw(self, start: int, stop: Any, device: xumo.Device) -> Drawn:
        with closing(self._load(start, stop)) as items:
            for number, item in enumerate(items, start):
                vars(self).setdefault("_peeked", item)  # A later look must not take a batch.
                data = self._convert(item, number)
                # A GPU reports a failure when the batch is long gone, so look at it now.
                origin = _host_fault(data) if device.is_gpu else data
                if self._division is None:
                    yield origin, data
                else:
                    yield self._division.of_batch(origin, data)

    def _end_pass(self) -> None:
        if not self._served:
            raise self._empty()
        super()._end_pass()

    def _empty(self) -> DNNError:
        return DNNValueError("The data must have at least one batch, but it is empty.")

    def _aligned(self, item: Any) -> Any:
        """Align the frames in a batch of any form. Its first parts count as `x` and `y`."""
        several = isinstance(item, (list, tuple))
        parts = [*item] if several else [item]
        if not any(isinstance(x, tree.CONTAINERS) or frames.has_frames(x) for x in parts):
            return item
        parts = [gather_numbers(part) for part in parts]
        if not frames.has_frames(parts):
            return item
        frames.require_same_row_order({"batch": parts})
        parts[:2] = self.alignment.of(*[*parts, None][:2], self.learns)[: len(parts)]
        return tuple(parts) if several else parts[0]

    def _convert(self, item: Any, number: int) -> Any:
        try:
            if self.free_form and not self._weights:
                return in_key_order(converted(self._aligned(item), wrap))
            samples = Samples(*unpack_x_y_sample_weight(item), self.alignment, self.learns)
        except DNNError as error:
            single = isinstance(error, DNNShapeError) and "ragged" not in str(error)
            hint = " Each item must be a whole batch: for a Dataset, call `batch`." * single
            error.args = (f"In batch {number + 1} of the data: {error}{hint}",)
            raise
        if self._weights:
            x, y, sample_weight = samples.parts
            samples.hold(x, y, self._weights.of(y, sample_weight))
        return samples.take(slice(None))


class IteratedBatches(Stream):
    """An iterator, or something that makes one for each pass. It cannot seek."""

    can_shuffle = False
    _current: Iterator[Any] | None = None

    def __init__(self, source: Any) -> None:
        self._source = source
        self._waiting: list[Any] = []
        # That is how a PyTorch DataLoader shuffles.
        self.reorders = "Random" in type(getattr(source, "sampler", None)).__name__
        try:
            self.steps = len(source) or None
        except (TypeError, NotImplementedError):
            self.steps = None

    def expect_passes(self, count: int) -> None:
        if count > 1 and self._limit == math.inf and inspect.isgenerator(self._source):
            raise DNNValueError(f"A generator is spent after one of the {count} passes. {_RESTART}")

    def position(self) -> Any:
        # Between two passes there is no place to remember.
        return None if self._begun or isinstance(self._source, Iterator) else super().position()

    def close(self) -> None:
        self._waiting.clear()
        super().close()

    def rewind(self) -> None:
        super().rewind()
        if not self._waiting:  # A pass that has only been looked at is as good as new.
            current, self._current = self._current, None
            if current is not self._source and inspect.isgenerator(current):
                current.close()

    def _peek(self) -> list[Any]:
        self._waiting = list(itertools.islice(self._iterator(), 1))
        return self._waiting

    def _load(self, start: int, stop: Any) -> background.Items:
        iterator = self._iterator()
        if self._waiting:
            start += 1
            yield self._waiting.pop()
        yield from itertools.islice(iterator, None if stop == math.inf else stop - start)

    def _iterator(self) -> Iterator[Any]:
        if self._current is None:
            made = self._source if isinstance(self._source, Iterable) else self._source()
            if not isinstance(made, Iterable) or isinstance(made, tuple):
                raise DNNTypeError(
                    f"A function must yield batches, but this one returned {type(made).__name__}."
                )
            self._current = iter(made)
        return self._current

    def _empty(self) -> DNNError:
        return DNNValueError(f"The data gave no batch: it is empty, or spent. {_RESTART}")


_RESTART = (
    "Pass a function that makes the generator, as in `fit(lambda: batches(...))`, so that it can "
    "start again; for one that has no end, give the number of steps."
)


class DatasetBatches(Stream):
    """The elements of a `Dataset`. In training, the turn is the model's count of passes."""

    can_shuffle = False
    _current: background.Items | None = None

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self._length, self.reorders = dataset, dataset._length, dataset._reshuffles
        self.steps = None if self._length == math.inf else self._length
        if self._length == 0:
            raise self._empty()

    def position(self) -> Any:
        return super().position() if self.dataset._repeatable or not self._begun else None

    def rewind(self) -> None:
        super().rewind()
        current, self._current = self._current, None
        if current is not None:
            current.close()

    def _next_key(self) -> int | None:
        if not self.shuffler:  # Ranks must agree on the pass, whatever each has read before.
            return None if self.repeats or self._division else next(self.dataset._turns)
        self.shuffler.next()
        return self.shuffler.counter - 1

    def _peek(self) -> list[Any]:
        with closing(self.dataset._open(0)) as items:
            return list(map(self._labelled, itertools.islice(items, 1)))

    def _load(self, start: int, stop: Any) -> background.Items:
        if self._current is None:
            self._current = self.dataset._open(self._key or 0, start)
        # Reading on to the end of a pass lets its caches fill and its workers go.
        count = None if stop in (math.inf, self._length) else stop - start
        yield from map(self._labelled, itertools.islice(self._current, count))

    def _labelled(self, element: Any) -> Any:
        return labelled(element, self.dataset._headings())


class NumberedBatches(Stream):
    """A `PyDataset`, or any other sequence of batches."""

    _order: Any = None
    _epochs = 0

    def __init__(self, source: Any) -> None:
        self._source, self._draws = source, background.Draws()
        self._measure()
        self.steps = None if self._length == math.inf else self._length

    def first_again(self) -> Any:
        """Load the batch of `first` once more."""
        return self._convert(self._peek()[0], 0)

    def epoch(self, device: xumo.Device, first: int = 0) -> Drawn:
        self._tell("on_epoch_begin")
        # In an old backup, a step may have taken a batch for each rank.
        yield from super().epoch(device, first and (self._taken or first))
        self._epochs += 1
        self._tell("on_epoch_end")

    def position(self) -> Any:
        return super().position() | {"epochs": self._epochs, "taken": self._taken}

    def seek(self, position: Any) -> bool:
        if position is None or position.get("layout") != self._layout():
            return False
        # The hooks are where a dataset reshuffles, so they bring it to the state that it had.
        self._epochs, self._taken = position["epochs"], position.get("taken", 0)
        for _ in range(self._epochs):
            self._tell("on_epoch_begin")
            self._tell("on_epoch_end")
        return super().seek(position)

    def _tell(self, hook: str) -> None:
        if hasattr(self._source, hook):
            getattr(self._source, hook)()

    def _measure(self) -> None:
        source = self._source
        count = source.num_batches if hasattr(type(source), "num_batches") else len(source)
        self._length = math.inf if count is None else count
        if not self._length:
            raise self._empty()

    def _begin_pass(self, key: int | None) -> None:
        super()._begin_pass(key)
        self._measure()
        if key is not None and self._length < math.inf:
            self._order = np.random.default_rng(key).permutation(self._length).tolist()

    def _peek(self) -> list[Any]:
        return [_fetch(self._source, self._draws, 0, 0)]

    def _load(self, start: int, stop: Any) -> background.Items:
        """This is the one place where the indices of the batches are chosen."""
        indices = self._order[start:stop] if self._order else range(start, stop)
        source, turn = self._source, (self._key or 0) + self._epochs
        workers, depth = getattr(source, "workers", 0), getattr(source, "max_queue_size", 10)
        if workers and getattr(source, "use_multiprocessing", False):
            from dnn.data import processes

            # A worker's draws end with it, so without a key each call would repeat the last one's.
            turn = new_seed() if self._key is None else turn
            return processes.load(source, turn, indices, workers, max(depth, workers))
        fetch = functools.partial(_fetch, source, self._draws, turn)
        return background.mapped(fetch, indices, workers if workers > 1 else 0, depth)


def _fetch(source: Any, draws: background.Draws, turn: int, index: int) -> Any:
    with draws.of(turn, index):
        return source[index]


def _host_fault(data: Any) -> str:
    on_host = tree.map_structure(lambda x: None if x is None or xumo.on_gpu(x._data) else x, data)
    return find_non_finite(on_host)
