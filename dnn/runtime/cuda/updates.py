"""Passes over all of a model's weights, `SLOTS` of them to a launch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn.core.errors import DNNValueError
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import expect_shape, read
from dnn.runtime.cuda.program import SLOTS
from dnn.xumo import Array

_SLOT_WORDS = 7


def all_finite(arrays: Sequence[Array], squared: bool) -> Array:
    with Card("all_finite", arrays[0]) as card:
        finite = card.cupy.ones(len(arrays), np.bool_)
        for start in range(0, len(arrays), SLOTS):
            part = slice(start, start + SLOTS)
            _launch_slots(card, "all_finite", arrays[part], {}, finite[part], squared)
        return finite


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
    halted: Array | None = None,
    out: Sequence[Array] | None = None,
) -> None:
    written = {"weights": weights, "out": weights if out is None else out, "ms": ms, "vs": vs}
    if v_hats is not None:
        written["v_hats"] = v_hats
    _update("adam_update", grads, written, halted, alpha, 1 - beta_1, 1 - beta_2, epsilon)


def sgd_update(
    weights: Sequence[Array],
    grads: Sequence[Array],
    velocities: Sequence[Array] | None,
    learning_rate: float,
    momentum: float,
    nesterov: bool,
    halted: Array | None = None,
    out: Sequence[Array] | None = None,
) -> None:
    written = {"weights": weights, "out": weights if out is None else out}
    if velocities is not None:
        written["velocities"] = velocities
    _update("sgd_update", grads, written, halted, learning_rate, momentum, bool(nesterov))


def _update(
    name: str,
    grads: Sequence[Array],
    written: dict[str, Sequence[Array]],
    halted: Array | None,
    *settings: float,
) -> None:
    with Card(name, written["weights"][0]) as card:
        if halted is not None:
            card.check("halted", halted, "Index*")
            expect_shape(card, "halted", halted, ())
        _launch_slots(card, name, grads, written, halted, *settings)


def _launch_slots(
    card: Card, name: str, grads: Sequence[Array], written: dict[str, Sequence[Array]], *rest: Any
) -> None:
    """Check every array, so that a bad one changes nothing, and only then launch."""
    grads = [read(card, "grads" if written else "arrays", grad) for grad in grads]
    for label, arrays in written.items():
        if len(arrays) != len(grads):
            raise DNNValueError(f"{name}: {label} must have {len(grads)} items; got {len(arrays)}.")
        for array, grad in zip(arrays, grads, strict=True):
            card.check_pointer(label, array)
            expect_shape(card, label, array, grad.shape)
    slots = list(zip(grads, *written.values(), strict=True))
    nulls = [0] * (_SLOT_WORDS - 2 - len(written))
    for start in range(0, len(slots), SLOTS):
        words, size = [], 0
        for slot in slots[start : start + SLOTS]:
            size += slot[0].size
            words += [size, *[array.data.ptr for array in slot], *nulls]
        words += [0] * (_SLOT_WORDS * SLOTS - len(words))
        card.launch(name, size, words, size, *rest)
