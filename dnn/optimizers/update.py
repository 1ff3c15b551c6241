"""One step of any optimizer, in ops: checks, clipping, decay, the formula, constraints, averages.

What changes from step to step is worked out on the host, in float64. It reaches the ops through
`feed` and `decide`, so the Python here runs only until it has been traced.
"""

import itertools
import re
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dnn import xumo
from dnn.core import checks, journal, revision
from dnn.graph import Param, Tensor, no_grad
from dnn.graph.context import context, overriding
from dnn.graph.skipping import decide, feed
from dnn.graph.tape import tape_for
from dnn.ir.op import ATOMIC
from dnn.ops.conversion import UNSTACK
from dnn.ops.primitive import has_kernels
from dnn.optimizers import gradients
from dnn.optimizers.state import ACCUMULATOR, AVERAGE

if TYPE_CHECKING:
    from dnn.optimizers.optimizer import Optimizer

Number = Tensor | float
"""A scalar that is fed to a traced update, and is a plain float in any other."""


def is_traced() -> bool:
    tape = context.tape()
    return tape is not None and tape.trace is not None


def run(
    optimizer: "Optimizer", weights: list[Param], grads: list[Tensor], in_place: bool = False
) -> None:
    """Take a step. `in_place` lets a GPU's kernel overwrite state, if nothing can fail later."""
    owner: Any = weakref.ref(optimizer)
    due, _, large_rate, first, overwrites = decide(lambda: _branches(owner()))
    constraints = {w: w.constraint for w in weights if w.constraint is not None}
    in_place = in_place and not (constraints or large_rate)
    steps = optimizer.gradient_accumulation_steps
    limits = optimizer.clipnorm, optimizer.clipvalue, optimizer.global_clipnorm
    on_gpu = xumo.on_gpu(weights[0]._array)
    with no_grad(), overriding(updating=True):
        rates = _rates(optimizer, weights) if due else {}
        if steps:
            totals = [optimizer._state_of(weight)[ACCUMULATOR] for weight in weights]
            grads = [total + g for total, g in zip(totals, grads, strict=True)]
        gradients.check_finite(weights, grads, optimizer._squares_gradients and not any(limits))
        if (tape := tape_for(weights)) is not None:
            tape.note(ATOMIC, ())
        if steps:
            for total, g in zip(totals, grads, strict=True):
                _replace(total, g * 0 if due else g)
        if due:
            grads = gradients.clip([g / steps for g in grads] if steps else grads, *limits)
            _decay(optimizer, weights, rates)
            pairs = dict(zip(weights, grads, strict=True))
            in_place = _apply_formula(optimizer, pairs, rates, in_place)
            if large_rate:
                gradients.check_updated(weights, large_rate)
        if on_gpu:
            optimizer._iterations._adopt(np.array(optimizer._steps_taken() + 1, np.int64))
            if due and in_place:
                checks.commit()  # The old values are gone, so the step stands from here on.
        else:
            optimizer._iterations.assign_add(1)
        _rely_on(*constraints.values())
        for weight, constraint in constraints.items():
            weight.assign(constraint(weight.detach()))
        if optimizer.use_ema:
            _update_averages(optimizer, weights, first, overwrites)


def _branches(optimizer: "Optimizer") -> tuple[bool, bool, float, bool, bool]:
    """Return all that the step count and the rate decide about the ops of a step.

    That is: whether an update is due; whether the rate is 0; the rate if it is above 1, where a
    finite gradient can give an infinite step; whether the averages start; whether they are copied.
    """
    updates, gathered = divmod(optimizer._steps_taken(), optimizer.gradient_accumulation_steps or 1)
    due = gathered + 1 == (optimizer.gradient_accumulation_steps or 1)
    rate = optimizer._rate_of_step() if due else 0.0
    large_rate = rate if rate > 1 else 0.0
    if not optimizer.use_ema:
        return due, not rate, large_rate, False, False
    period = optimizer.ema_overwrite_frequency
    return due, not rate, large_rate, not updates, bool(period and (updates + 1) % period == 0)


def _rates(optimizer: "Optimizer", weights: list[Param]) -> dict[float, Sequence[Number]]:
    """For each multiplier among the weights, return the rate, coefficients and kernel settings."""
    multipliers = list(dict.fromkeys(weight.learning_rate_multiplier for weight in weights))
    owner: Any = weakref.ref(optimizer)
    sizes: list[int] = []

    def compute() -> list[float]:
        optimizer = owner()
        numbers: list[float] = []
        rate, step = optimizer._rate_of_step(), optimizer._update_number
        optimizer.__dict__["_scheduled"] = None
        for multiplier in multipliers:
            own = *optimizer._coefficients(rate * multiplier, step), *optimizer._kernel_settings()
            numbers += rate * multiplier, *own
            if len(sizes) < len(multipliers):
                sizes.append(1 + len(own))
        return numbers

    fed = is_traced() and not optimizer._has_own_step
    flat = iter(
        UNSTACK(feed(lambda: np.array(compute(), np.float64)), axis=0) if fed else compute()
    )
    return {m: list(itertools.islice(flat, n)) for m, n in zip(multipliers, sizes, strict=True)}


def _decay(
    optimizer: "Optimizer", weights: list[Param], rates: dict[float, Sequence[Number]]
) -> None:
    names = "|".join(optimizer._undecayed_names)
    if names:
        _rely_on(*weights)
    shares: dict[Any, Number] = {}
    for weight in weights:
        decay, multiplier = optimizer._decay_of(weight), weight.learning_rate_multiplier
        if not decay or weight in optimizer._undecayed or (names and re.search(names, weight.name)):
            continue
        if (key := (decay, multiplier, weight.dtype)) not in shares:
            shares[key] = _in_type_of(weight, rates[multiplier][0] * -decay)
        # Not a product with 1 - share, which rounds away most of a small share.
        _replace(weight, weight * shares[key] + weight)


def _apply_formula(
    optimizer: "Optimizer",
    grads: dict[Param, Tensor],
    rates: dict[float, Sequence[Any]],
    in_place: bool,
) -> bool:
    """Update each weight and its slots, and tell whether that was done in place."""
    if optimizer._has_own_step:
        journal.disturb()
        for weight, gradient in grads.items():
            optimizer.update_step(gradient, weight, rates[weight.learning_rate_multiplier][0])
        return False
    owner: Any = weakref.ref(optimizer)
    kernel, launched = optimizer._kernel, False
    for multiplier, (_, *numbers) in rates.items():
        group = [w for w in grads if numbers and w.learning_rate_multiplier == multiplier]
        fused = dict.fromkeys(filter(has_kernels, group) if kernel else ())
        if others := [weight for weight in group if weight not in fused]:
            # A formula reads these settings from attributes, which the revision does not follow.
            settings = decide(lambda: owner()._kernel_settings())
            for weight in others:
                typed = [_in_type_of(weight, x) for x in numbers[: len(numbers) - len(settings)]]
                optimizer._apply_formula(grads[weight], weight, *typed)
        if kernel is not None and fused:
            params = [*fused, *itertools.chain(*zip(*map(optimizer.slots, fused), strict=True))]
            operands = params, [grads[w] for w in fused], numbers
            if xumo.on_gpu(params[0]._array):
                kernel.launch(*operands, in_place)
                launched = True
            else:
                kernel.record(*operands)
    return launched and in_place


def _update_averages(
    optimizer: "Optimizer", weights: list[Param], first: bool, overwrites: bool
) -> None:
    momentum = 0.0 if first else optimizer.ema_momentum
    for weight in weights:
        average = optimizer._state_of(weight)[AVERAGE]
        _replace(average, average * momentum + weight * (1 - momentum))
        if overwrites:
            weight.assign(average)


def _rely_on(*things: Any) -> None:
    """Keep a trace from outliving a change to these objects, or from skipping a user's code."""
    if things and is_traced() and not revision.built_in_throughout(*things):
        journal.disturb()


def _in_type_of(weight: Param, number: Number) -> Any:
    return number.astype(weight.dtype) if isinstance(number, Tensor) else number


def _replace(param: Param, value: Tensor) -> None:
    """Assign a value that has just been computed, and so needs no copy on a GPU."""
    if xumo.on_gpu(value._array) and value._array.flags.c_contiguous:
        param._adopt(value._array)
    else:
        param.assign(value)
