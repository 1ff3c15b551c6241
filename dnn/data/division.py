"""Which part of a step's batch falls to one rank of a job."""

from typing import Any, NamedTuple

from dnn import xumo
from dnn.core import tree
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import wrap


class Part(NamedTuple):
    """The origin of a divided batch.

    Attributes:
        origin: What `blame` takes.
        rows: How many are this rank's. With none, it borrows some, to keep step with the others.
        batch: All the rows, if the rank has loaded them.
    """

    origin: Any
    rows: int
    batch: Any = None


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
        if self.size == 1:
            return Part(origin, 1, data), data
        count = row_count(data)
        rows, own = self.cut(count)

        def cut(x: Any) -> Any:
            if x is None or x.shape[:1] != (count,):
                return x
            with xumo.Device.of(x._data):
                return wrap(x._data[rows])

        return Part(origin, own, data), tree.map_structure(cut, data)


def row_count(data: Any) -> int:
    for x in tree.flatten(data):
        if x is not None and x.ndim:
            return len(x)
    raise DNNShapeError("Ranks share a batch by its rows, but this one holds only scalars.")
