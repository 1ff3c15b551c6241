import collections

import pytest

from dnn.graph import flushing, tape
from dnn.runtime import plans


@pytest.fixture
def work(monkeypatch):
    """Counts the ops that Python records, the flushes, and the plans that are made."""
    counts = collections.Counter()

    def counting(owner, name, key):
        function = getattr(owner, name)

        def counted(*args, **kwargs):
            counts[key] += 1
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, counted)

    counting(tape.Tape, "apply", "ops")
    counting(flushing, "run", "flushes")
    counting(plans.Plan, "__init__", "plans")
    return counts
