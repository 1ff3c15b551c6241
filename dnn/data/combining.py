"""Datasets that are made of several: side by side, or one after another."""

import bisect
import functools
import itertools
import math
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from dnn.core import frames, tree
from dnn.data import elements
from dnn.data.background import Items
from dnn.data.orders import inner_turn

if TYPE_CHECKING:
    from dnn.data.dataset import Dataset, Read


def zipped(result: "Dataset", layout: Any) -> "Dataset":
    """Make `result` give the elements of the datasets in `layout`, in that layout."""
    sources = tree.flatten(layout)
    frames.require_same_row_order({"datasets": tree.map_structure(lambda d: d._rows, layout)})
    lengths = [source._length for source in sources]
    length = None if None in lengths else min(lengths)
    paths: list[tuple[frames.Path, Any]] = []
    frames.map_with_paths(lambda path, source: paths.append((path, source._headings)), layout)
    result._headings = lambda: {
        (*outer, *path): names for outer, headings in paths for path, names in headings().items()
    }

    def reader(turn: int) -> "Read":
        reads = [source._reader(turn) for source in sources]
        return lambda index: tree.pack_as(layout, [read(index) for read in reads])

    def stream(turn: int, start: int) -> Items:
        with ExitStack() as stack:
            opened = [stack.enter_context(closing(each._open(turn, start))) for each in sources]
            yield from (tree.pack_as(layout, row) for row in zip(*opened, strict=False))

    if all(source._reader for source in sources):
        return result._indexed(length, reader, all(each._reads_batches for each in sources))
    return result._streamed(length, stream)


class Concatenation:
    """Two datasets, one after the other. A chain of these is read as one flat list of parts.

    Attributes:
        headings: The columns of the first part that has any. Those of the others are aligned.
    """

    def __init__(self, head: "Dataset", tail: "Dataset") -> None:
        self._halves = head, tail
        self.headings = tail._headings() | head._headings()

    @functools.cached_property
    def _parts(self) -> list["Dataset"]:
        parts, pending = [], list(self._halves[::-1])
        while pending:
            if (part := pending.pop())._concatenation is None:
                parts.append(part)
            else:
                pending += part._concatenation._halves[::-1]
        return parts

    def upstream(self, position: int) -> list[tuple["Dataset", int, bool]]:
        head, tail = self._halves
        if head._length is None:
            return [(head, position, True), (tail, position, False)]
        rest = [(tail, max(position - head._length, 0), True)] if head._length < math.inf else []
        return [(head, position, True), *rest]

    def reader(self, turn: int) -> "Read":
        parts: list[Any] = self._parts
        starts = [0, *itertools.accumulate(part._length for part in parts)]
        reads = [part._reader(_turn_of(turn, number)) for number, part in enumerate(parts)]

        def read(index: int) -> Any:
            number = bisect.bisect_right(starts, index) - 1
            return self._aligned(parts[number], reads[number](index - starts[number]))

        return read

    def stream(self, turn: int, start: int) -> Items:
        for number, part in enumerate(self._parts):
            if part._length is not None and part._length <= start:
                start -= part._length
                continue
            sought = 0 if part._length is None else start
            start -= sought
            with closing(part._open(_turn_of(turn, number), sought)) as source:
                for element in source:
                    if start:
                        start -= 1
                    else:
                        yield self._aligned(part, element)

    def _aligned(self, part: "Dataset", element: Any) -> Any:
        if not (own := part._headings()) or own == self.headings:
            return element
        return elements.as_element(elements.aligned(elements.labelled(element, own), self.headings))


def _turn_of(turn: int, number: int) -> int:
    return inner_turn(turn, number) if number else turn
