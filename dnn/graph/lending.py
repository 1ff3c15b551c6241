"""Giving a node pair copies of the arrays of Tensors, if it writes into what it is given."""

from collections.abc import Sequence
from typing import Any

from dnn import xumo
from dnn.core.errors import GraphError
from dnn.graph.read_only import copy_of
from dnn.graph.tensor import Tensor
from dnn.xumo import Array

# Copies are costly. So a node gets them in its first few calls, and later only if it has written.
_TRIALS = 4


class Writes:
    """Whether one node has written, and how many trials it has had without and with a Link."""

    def __init__(self) -> None:
        self.seen = False
        self.trials = [0, 0]

    def loan(self, linked: bool) -> "Loan | None":
        """Return the Loan of a call, or None if it can have the arrays themselves."""
        if self.seen or self.trials[linked] < _TRIALS:
            self.trials[linked] += 1
            return Loan(self)
        return None


class Loan:
    """The arrays that one call shares with Tensors, each beside its copy."""

    def __init__(self, writes: Writes) -> None:
        self._writes = writes
        self._pairs: list[tuple[Array, Array, Any]] = []

    def copies(self, arrays: Sequence[Array], tensors: Sequence[Tensor] = ()) -> list[Array]:
        """Return copies of `arrays`, which may be those of `tensors`."""
        copies = [copy_of(x) if xumo.is_array(x) else x for x in arrays]
        weights = [x if x._is_weight else None for x in tensors] or [None] * len(arrays)
        self._pairs += zip(arrays, copies, weights, strict=True)
        return copies

    def check(self, label: str) -> None:
        """Note a write. Once there has been one, the copies come anyway."""
        if self._writes.seen and self._writes.trials[True] > _TRIALS:
            self._pairs.clear()
        for array, copy, weight in self._pairs:
            if xumo.to_cpu(array).tobytes() != xumo.to_cpu(copy).tobytes():
                self._writes.seen = True
                if weight is not None:
                    self._writes.trials = [0, 0]
                    raise GraphError(
                        f"{label} writes into the array of weight {weight.path!r}. Return its "
                        "gradient for an optimizer, or change it with `assign`."
                    )
