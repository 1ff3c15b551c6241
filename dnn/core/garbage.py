"""Keeping Python's cycle collector out of dnn's own bursts of small objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Put off garbage collection to the end of a block that runs no user's code.

    Importing, tracing and planning make thousands of objects and no garbage. Collections in between
    would find nothing, and would soon walk the whole heap.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
