"""Keeping Python's cycle collector out of dnn's own bursts of small objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected(*, lasting: bool = False) -> Iterator[None]:
    """Put off garbage collection to the end of a block that runs no user's code.

    Importing, tracing and planning make thousands of objects and no garbage. Collections in between
    would find nothing, and would soon walk the whole heap.

    Args:
        lasting: What the block makes is there to stay, so it joins the oldest generation unvisited.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled and lasting and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if enabled:
            gc.enable()
