"""How many activations the results of earlier calls may hold, outside a step.

A model keeps those of its latest call, and a few bytes more. Those of older calls are dropped,
and computed again if a gradient needs them. A loop that had to do so is allowed that much more
from then on, so only its first pass pays.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import ref

from dnn.graph.context import context

LEAST_ALLOWANCE = 4 << 20
_LEAST_SIZE = 4096  # So that the entries themselves stay few.
_LOCK = threading.RLock()


class _Entry(NamedTuple):
    holder: Callable[[], Any]
    drop: Callable[[Any], None]
    size: int
    # The backward pass that has computed them again, if any.
    restored_in: int | None


class Ledger:
    """The activations that one model's results hold, oldest first.

    Attributes:
        allowance: How many bytes may be held beside those of the latest call.
    """

    def __init__(self) -> None:
        self.allowance = LEAST_ALLOWANCE
        self._entries: deque[_Entry] = deque()
        self._total = 0
        # The first backward pass to miss something since the last call.
        self._first_pass: int | None = None

    def called(self, holder: Any, drop: Callable[[Any], None], size: int, latest: bool) -> None:
        """Note the activations of a call, which `drop(holder)` lets go of."""
        with _LOCK:
            self._first_pass = None
            self._add(_Entry(ref(holder), drop, max(size, _LEAST_SIZE), None), size * latest)

    def restored(self, holder: Any, drop: Callable[[Any], None], size: int) -> None:
        """Note activations that have been computed again."""
        with _LOCK:
            now = context.backward_passes
            if self._first_pass in (None, now):
                self._first_pass = now
                self.allowance += size
            self._add(_Entry(ref(holder), drop, max(size, _LEAST_SIZE), now), size)

    def _add(self, entry: _Entry, exempt: int) -> None:
        entries = self._entries
        entries.append(entry)
        self._total += entry.size
        while entries:
            oldest = entries[0]
            if (holder := oldest.holder()) is not None:
                in_use = entry.restored_in is not None and oldest.restored_in == entry.restored_in
                if in_use or self._total <= self.allowance + exempt:
                    return
                oldest.drop(holder)
            self._total -= entries.popleft().size
