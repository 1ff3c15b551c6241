"""Which part of a step's batch falls to one rank of a job."""

import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.core.errors import DNNShapeError
from dnn.core.seeds import key_for
from dnn.graph.tensor import wrap

_passes = itertools.count()


class Part(NamedTuple):
    """The origin of a divided batch.

    Attributes:
        origin: What `blame` takes.
        rows: How many are this rank's. With none, it borrows some, to keep step with the others.
    """

    origin: Any
    rows: int


class Division(NamedTuple):
    """One rank's place among `size`."""

    rank: int
    size: int

    def cut(self, count: int) -> tuple[slice, int]:
        """Return which of so many rows to run, and how many of those are the rank's own."""
        least, spare = divmod(count, self.size)
        start, own = self.rank * least + min(self.rank, spare), least + (self.rank < spare)
        return slice(start, start + own) if own else slice(0, 1), own

    def of_batch(self, origin: Any, data: Any) -> tuple[Part, Any]:
        """Keep the rank's rows of a batch. Arrays of another length are not cut."""
        count = row_count(data)
        rows, own = self.cut(count)

        def cut(x: Any) -> Any:
            if x is None or x.shape[:1] != (count,):
                return x
            with xumo.Device.of(x._data):
                return wrap(x._data[rows])

        return Part(origin, own), tree.map_structure(cut, data)

    @contextmanager
    def own_draws(self) -> Iterator[None]:
        """Give `random` and `np.random` this rank's own numbers, and then put them back.

        So ranks augment and sample their batches differently, but reshuffle alike afterwards.
        """
        plain, numpy = random.getstate(), np.random.get_state()
        seed = key_for(key_for(int(np.random.randint(2**31)), next(_passes)), self.rank) % 2**32
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(plain)
            np.random.set_state(numpy)


def row_count(data: Any) -> int:
    for x in tree.flatten(data):
        if x is not None and x.ndim:
            return len(x)
    raise DNNShapeError("Ranks share a batch by its rows, but this one holds only scalars.")
