"""The recurrent kernels, against the layers' definitions."""

import numpy as np
import pytest

from dnn.runtime import kernels
from tests.kernels.helpers import needs_extension, normal, on_every_instruction_set, output_of
from tests.kernels.recurrences import KINDS, check_recurrence

pytestmark = needs_extension
every_cell = pytest.mark.parametrize("kind", KINDS)


@every_cell
@on_every_instruction_set
def test_random_layers(kind):
    for seed in range(16):
        sizes = np.random.default_rng([seed, len(kind)]).integers(1, (15, 6, 21, 41))
        check_recurrence(kind, seed, *map(int, sizes))


# Several bands; several spans of steps; more than one block of depth; weights read in place.
@every_cell
@on_every_instruction_set
@pytest.mark.parametrize("sizes", [(200, 2, 3, 5), (20, 11, 2, 3), (8, 2, 270, 90), (2, 1, 5, 16)])
def test_each_way_of_cutting_the_work(kind, sizes):
    for seed in (20, 21):
        check_recurrence(kind, seed, *sizes)


@on_every_instruction_set
@pytest.mark.parametrize("kind", ["simple", "lstm", "gru"])
@pytest.mark.parametrize(("seed", "use_bias"), [(32, True), (33, True), (33, False)])
def test_each_thread_sums_the_weights_gradients_over_its_own_steps(kind, seed, use_bias):
    """That takes 512 unmasked steps for each thread, and gates that share one product."""
    options = {"use_bias": use_bias, "dropout": 0.0, "recurrent_dropout": 0.0}
    check_recurrence(kind, seed, 431 * kernels.num_threads(), 7, 9, 37, **options)


def operands(kind, batch, units):
    width = units * {"simple": 1, "lstm": 4}.get(kind, 3)
    bias = (2, width) if kind == "gru" else (width,)
    return [a / 4 for a in normal((3, width), (units, width), (batch, 4, 3), bias)]


@every_cell
@on_every_instruction_set
@pytest.mark.parametrize("outputs", ["last", "every"])
@pytest.mark.parametrize(("batch", "units"), [(1, 1), (1, 75), (7, 18)])
def test_packing_and_history_change_no_bit(kind, outputs, batch, units):
    *matrices, x, bias = operands(kind, batch, units)
    settings = kind, "tanh", True, outputs
    packed = kernels.packed_recurrent(settings, *map(kernels.pack, matrices), bias, x)
    for keep in (False, True):
        arguments = *matrices, None, None, None, x, bias, None, None, keep
        y, h, _, history = kernels.recurrent(settings, *arguments)
        assert (history is not None) == keep
        np.testing.assert_array_equal(packed, h if y is None else y)


@every_cell
@on_every_instruction_set
def test_nan_reaches_the_later_steps_of_its_own_row(kind):
    *matrices, x, bias = operands(kind, 3, 5)
    x[1, 2, 0] = np.nan
    y = kernels.packed_recurrent(
        (kind, "tanh", False, "every"), *map(kernels.pack, matrices), bias, x
    )
    expected = np.zeros(y.shape, bool)
    expected[1, 2:] = True
    np.testing.assert_array_equal(np.isnan(y), expected)


def test_threads_share_out_the_rows_or_the_weights():
    code = """
        from tests.kernels.recurrences import KINDS, check_recurrence
        for seed, kind in enumerate(2 * list(KINDS)):
            check_recurrence(kind, seed, 1 + seed % 3, 3, 40, 300 if kind == "simple" else 190)
            check_recurrence(kind, seed, 23, 3, 9, 33)
    """
    output_of(code, DNN_NUM_THREADS="3")
