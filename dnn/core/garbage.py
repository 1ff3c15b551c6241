"""Keeping Python's cycle collector out of dnn's own bursts of small objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Put off garbage collection to the end of a block that runs no user's code.

    Tracing and planning make thousands of objects, most of which are freed by the end. Collections
    in between would take them for long-lived, and soon walk the whole heap for their sake.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
