"""The kernels of SimpleRNN, LSTM and GRU.

`settings` is (one of `CELLS`, an activation outside `KEEP_INPUT`, whether to start at the last
step, one of `OUTPUTS`). Gates are sigmoids, and the weights are laid out as in the layers.

`mask` is (batch, steps), and zero where a step leaves the states as they are. `noise` and
`recurrent_noise` are dropout's factors, as (1 or gates, batch, features or units). Each of these
may be None, and so may a bias, a state or a gradient that is zero. Only an LSTM has the state `c`.
"""

# mypy: warn-return-any=False

from collections.abc import Sequence
from typing import Any

from dnn.runtime.kernels.dispatch import backends, cpu
from dnn.runtime.kernels.types import Array, Recurrence


def recurrent(
    settings: Recurrence,
    kernel: Array,
    recurrent_kernel: Array,
    mask: Array | None,
    noise: Array | None,
    recurrent_noise: Array | None,
    x: Array,
    bias: Array | None,
    h: Array | None,
    c: Array | None,
    need_history: bool,
) -> tuple[Any, ...]:
    """`(y, h, c, history)` for x of (batch, steps, features). `y` is in running order."""
    return backends[type(x)].recurrent(
        settings,
        kernel,
        recurrent_kernel,
        mask,
        noise,
        recurrent_noise,
        x,
        bias,
        h,
        c,
        need_history,
    )


def history_size(
    cell: str, shape: tuple[int, ...], units: int, noises: int, recurrent_noises: int
) -> int:
    """The floats in a history on the CPU, given the shape of x and how many noises there are."""
    batch, steps, features = shape
    kept = {"simple": 1, "gru_before": 4}.get(cell, 5)
    states = max(recurrent_noises, 2 if cell == "gru_before" else 1)
    return batch * steps * ((kept + states) * units + max(noises, 1) * features) + 16


def recurrent_backward(
    settings: Recurrence,
    kernel: Array,
    recurrent_kernel: Array,
    mask: Array | None,
    noise: Array | None,
    recurrent_noise: Array | None,
    shape: tuple[int, ...],
    history: Any,
    dy: Array | None,
    dh: Array | None,
    dc: Array | None,
    needs: Sequence[bool],
) -> tuple[Any, ...]:
    """The gradients of x, which had `shape`, of the three weights, and of h and c.

    Each is None unless `needs`, which has one flag for both states, asks for it.
    """
    common = settings, kernel, recurrent_kernel, mask, noise, recurrent_noise
    return backends[type(kernel)].recurrent_backward(*common, shape, history, dy, dh, dc, needs)


def packed_recurrent(
    settings: Recurrence, kernel: Array, recurrent_kernel: Array, bias: Array | None, x: Array
) -> Array:
    """The outputs from zero states, given both kernels as results of `pack`. CPU only."""
    return cpu.packed_recurrent(settings, kernel, recurrent_kernel, bias, x)
