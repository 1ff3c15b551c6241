"""The kernel that counts scores against thresholds."""

import numpy as np
import pytest

from dnn import DNNError
from dnn.runtime.kernels.dispatch import cpu


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 2, 7, 200])
def test_running_counts(count, outputs):
    rng = np.random.default_rng(count)
    ascending = np.sort(rng.integers(0, 10, count)).astype("float32")
    scores = rng.choice([*range(-1, 11), 2.5, np.nan, np.inf], (50, outputs)).astype("float32")
    amounts = rng.integers(0, 9, (2, 50, outputs)).astype("float64")
    expected = [[(x * (scores <= t)).sum(0) for t in ascending] + [x.sum(0)] for x in amounts]
    np.testing.assert_array_equal(cpu.running_counts(ascending, scores, *amounts), expected)


@pytest.mark.parametrize("amounts", [np.ones(3), np.ones(4, "float32"), np.ones(8)[::2], None])
def test_amounts_that_do_not_fit_are_refused(amounts):
    with pytest.raises(DNNError, match="amounts"):
        cpu.running_counts(np.ones(2, "float32"), np.ones((4, 1), "float32"), amounts, amounts)
