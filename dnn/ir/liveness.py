"""Which steps of a record have to run, and which values a later backward pass may ask for.

`makers` gives the step behind each slot of the record.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from dnn.ir.op import FREE, INPUT, WRITE
from dnn.ir.steps import Step


class Saved(NamedTuple):
    """The slots to keep for a backward pass that comes after the record has run.

    Attributes:
        required: Constants of that pass. They may come from weights that have changed by then.
        optional: Values that can be computed again, if a plan has fused them away.
    """

    required: list[int]
    optional: list[int]


def needed(steps: list[Step], slots: Iterable[int]) -> list[Step]:
    """Return the steps that these slots depend on, with their own, in order."""
    wanted, found = set(slots), []
    for step in reversed(steps):
        if not wanted.isdisjoint(range(step.slot, step.end)):
            found.append(step)
            wanted.update(step.inputs)
    return found[::-1]


def saved_for_backward(steps: list[Step], makers: list[Step], alive: Collection[int]) -> Saved:
    """Return what the gradients of the tensors in the slots `alive` could still need."""
    if not any(makers[slot].tracked for slot in alive):
        return Saved([], [])
    passable = _passable(steps, makers, set(alive))
    reached = {makers[slot] for slot in alive}
    required: dict[int, None] = {}
    optional: dict[int, None] = {}
    for step in reversed(steps):
        if step in reached and step in passable:
            reached.update(makers[slot] for slot in step.inputs)
            for slot in (*step.inputs, *range(step.slot, step.end)):
                maker = makers[slot]
                if maker.op is not INPUT and not (maker in passable and maker.op.kind == "view"):
                    (optional if maker in passable else required)[slot] = None
    return Saved(list(required), list(optional))


def repeatable(steps: list[Step], saved: Saved) -> frozenset[int]:
    """Return the saved slots that can be computed again for as long as the gradient is valid."""
    optional = set(saved.optional)
    fragile: set[int] = set()
    for step in steps:
        if step.op is INPUT:
            moves_on = step.options["weight"]
        else:
            checked = step.slot in optional and not step.op.outlives_writes
            moves_on = not (checked or fragile.isdisjoint(step.inputs))
        if moves_on:
            fragile.update(range(step.slot, step.end))
    return frozenset({*saved.required, *optional} - fragile)


class Inputs(NamedTuple):
    """The positions of the inputs that a record need not keep whole once it has run.

    Attributes:
        unused: Nothing that has a Link depends on them.
        constant: Their values may be needed, but no Link leads to their own.
        weights: Their arrays are the weights' to keep or to overwrite.
    """

    unused: list[int]
    constant: list[int]
    weights: list[int]


def spare_inputs(steps: list[Step], makers: list[Step], alive: Collection[int]) -> Inputs:
    """Return the inputs to let go of. Otherwise a loop's records could form one growing chain."""
    read = {makers[slot] for slot in alive if makers[slot].tracked}
    linked, spare = set(read), Inputs([], [], [])
    for step in reversed(steps):
        if step.op is not INPUT:
            sources = [makers[slot] for slot in step.inputs] if step in read else []
            read.update(sources)
            if step.tracked and step in linked:
                linked.update(sources)
        elif step not in read:
            spare.unused.append(step.input_count - 1)
        elif step.options["weight"]:
            spare.weights.append(step.input_count - 1)
        elif step.tracked and step not in linked:
            spare.constant.append(step.input_count - 1)
    return spare


def all_freed(steps: list[Step], makers: list[Step], alive: Collection[int]) -> bool:
    """Tell whether a backward pass has freed the Link of each of these slots that has one."""
    freed = {step.inputs[0] for step in steps if step.op is FREE}
    return freed.issuperset(makers[slot].slot for slot in alive if makers[slot].tracked)


def _passable(steps: list[Step], makers: list[Step], alive: set[int]) -> set[Step]:
    """Return the steps through which a gradient could reach a leaf or a tensor that is alive."""
    written = {step.inputs[0] for step in steps if step.op is WRITE}
    freed = {step.inputs[0] for step in steps if step.op is FREE}
    passable: set[Step] = set()
    for step in steps:
        stale = not (written.isdisjoint(step.inputs) or step.op.outlives_writes)
        if not step.tracked or step.slot in freed or stale:
            continue
        for slot in step.inputs:
            maker = makers[slot]
            if maker.tracked and (maker.op is INPUT or maker in passable or slot in alive):
                passable.add(step)
    return passable
