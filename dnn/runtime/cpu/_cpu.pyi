# What is called by name. The other kernels come through `dispatch.backends`, and take the
# arguments of the Python functions of the same names.

from collections.abc import Sequence
from typing import Any

from dnn.runtime.kernels.types import Activation, Array, Pads, Pair, Recurrence

def instruction_sets() -> tuple[str, ...]: ...
def select(name: str, /) -> None: ...
def set_threads(count: int, /) -> None: ...
def cached_bytes() -> int: ...
def make_program(
    sizes: Sequence[int],
    input_count: int,
    instructions: Sequence[Sequence[Any]],
    results: Sequence[Sequence[Any]],
    /,
) -> object: ...
def run_program(program: object, inputs: Sequence[object], /) -> list[Array] | None: ...
def time_program(
    program: object, inputs: Sequence[object], /
) -> tuple[list[Array] | None, list[float], int]: ...
def map_operations() -> frozenset[tuple[str, str]]: ...
def dropout(x: Array, rate: float, key: int, first: int, /) -> Array: ...
def warp(
    images: Array, maps: Array, fill_mode: int, fill_value: float, nearest: bool, /
) -> Array: ...
def crc32(data: object, start: int, /) -> int | None: ...
def packed_conv2d_transpose(
    packed: Array,
    bias: Array,
    activation: Activation,
    sizes: Pair,
    strides: Pair,
    pads: Pads,
    dilation: Pair,
    addend: Array | None,
    x: Array,
    /,
) -> Array: ...
def pack(kernel: Array, /) -> Array: ...
def packed_dense(
    packed: Array, bias: Array, activation: Activation, addend: Array | None, x: Array, /
) -> Array: ...
def packed_conv2d(
    packed: Array,
    bias: Array,
    activation: Activation,
    strides: Pair,
    pads: Pads,
    dilation: Pair,
    addend: Array | None,
    x: Array,
    /,
) -> Array: ...
def packed_recurrent(
    settings: Recurrence, kernel: Array, recurrent_kernel: Array, bias: Array | None, x: Array, /
) -> Array: ...
def all_finite(arrays: Sequence[Array], squared: bool, /) -> bool: ...
def adam_update(
    weights: Sequence[Array],
    grads: Sequence[Array],
    ms: Sequence[Array],
    vs: Sequence[Array],
    v_hats: Sequence[Array] | None,
    alpha: float,
    beta_1: float,
    beta_2: float,
    epsilon: float,
    /,
) -> None: ...
def adam_update_flat(count: int, /, *operands: Array | float) -> None: ...
def sgd_update_flat(count: int, /, *operands: Array | float) -> None: ...
def sgd_update(
    weights: Sequence[Array],
    grads: Sequence[Array],
    velocities: Sequence[Array] | None,
    learning_rate: float,
    momentum: float,
    nesterov: bool,
    /,
) -> None: ...

# The kernels that a GPU has too. Their signatures are in `dnn.runtime.kernels`.
def __getattr__(name: str) -> Any: ...
