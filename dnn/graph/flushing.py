"""Running a tape: finding its plan, handing out its results, and committing its writes."""

import copy
import functools
import os
import threading
from collections.abc import Callable
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from dnn.core import journal
from dnn.core.errors import GraphError, warn
from dnn.core.garbage import uncollected
from dnn.core.journal import clock
from dnn.graph.context import context
from dnn.graph.tensor import Tensor, wrap
from dnn.ir import liveness
from dnn.ir.op import ATOMIC, EFFECTS, INPUT, WRITE
from dnn.ir.steps import Step
from dnn.runtime.cpu.program import Program
from dnn.runtime.kernels import dispatch
from dnn.runtime.numpy.interpreter import Interpreter
from dnn.runtime.plans import Plan

if TYPE_CHECKING:
    from dnn.graph.tape import Tape

UPDATING = threading.RLock()
"""Held while weights are overwritten, and by whoever takes a weight's array to read it."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=UPDATING.acquire, after_in_parent=UPDATING.release, after_in_child=UPDATING.release
    )

_NOTHING = wrap(None)
_FEW_CALLS = 2
_STATE = itemgetter("_array", "_version")

unfinished: dict[int, Callable[[], "Tape | None"]] = {}
"""The tapes of all threads that may yet read the arrays of their weights."""


def run(tape: "Tape", *, commits: bool, final: bool) -> None:
    """Compute the tensors that are alive. Only the tape's own thread `commits` its writes."""
    with UPDATING:  # An update that is under way does not know of this tape.
        step = tape.step
    if commits or not tape.is_open:
        alive = [x for weak in tape.tensors if (x := weak()) is not None]
    else:
        alive = [x for weak in tape.tensors.copy() if (x := weak()) is not None]
        alive = [x for x in alive if x._slot < step.end]
    plan = plan_for(step, tuple([x._slot for x in alive]), commits)
    if plan.repeatable_bytes and not journal.is_open():
        plan = _within_allowance(tape, plan, step, alive, commits)
    try:
        if plan.program is None or not _replay(tape, plan, alive, step.input_count, final):
            _interpret(tape, plan, alive, commits, final)
    finally:
        if not tape.is_open and (tape.has_run or tape.failure):
            _finish(tape, alive, plan)


def _within_allowance(
    tape: "Tape", plan: Plan, step: Step, alive: list[Tensor], commits: bool
) -> Plan:
    """Enter a model's activations in its ledger. Those of many calls may not be kept at all."""
    weight: Any = next((x for x in tape.sources if x._is_weight), None)
    if weight is None:
        return plan
    ledger = tape.ledger = weight._ledger
    size, many = plan.repeatable_bytes, context.outermost_calls - tape.first_call > _FEW_CALLS
    if many and size > ledger.allowance:
        plan, size = plan_for(step, tuple([x._slot for x in alive]), commits, lean=True), 0
        tape.dropped = plan.repeatable
    ledger.called(tape, functools.partial(_drop, plan.repeatable), size, latest=True)
    return plan


def _drop(slots: frozenset[int], tape: "Tape") -> None:
    tape.dropped |= slots
    tape.values = {slot: array for slot, array in tape.values.items() if slot not in slots}


def plan_for(step: Step, alive: tuple[int, ...], commits: bool, lean: bool = False) -> Plan:
    key = alive, dispatch.selected(), commits, lean
    plan: Plan | None = step.plans.get(key) if step.plans else None
    if plan is None:
        with uncollected():
            plan = Plan(step, alive, key[1] != "portable", commits, lean)
        step.remember(key, plan)
    return plan


def _finish(tape: "Tape", alive: list[Tensor], plan: Plan) -> None:
    """Let go of all that no gradient can need."""
    unfinished.pop(id(tape), None)
    tape.has_run = True
    for x in alive:
        if not x._requires_grad and x._array is not None:
            x._tape = None
    spare, sources, arrays = plan.spare_inputs, tape.sources, tape.arrays
    if spare is None:
        return tape.release()
    for position in spare.unused:
        sources[position], arrays[position] = _NOTHING, None
    for position in spare.constant:
        sources[position] = wrap(arrays[position])
    for position in spare.weights:
        arrays[position] = None


def _replay(tape: "Tape", plan: Plan, alive: list[Tensor], count: int, final: bool) -> bool:
    """Run the plan's program. If that fails, nothing has changed."""
    program = plan.program
    assert program is not None
    arrays = tape.arrays[:count]
    if program.derived:
        add_derived(program, tape.sources, tape.versions, arrays)
    if program.written:
        with UPDATING:
            results = _replay_and_commit(tape, program, arrays, final)
    else:
        results = _try(program, arrays)
    if results is None:
        return False
    for x, position in zip(alive, plan.picks, strict=True):
        x._array = results[position]
    for slot, position in plan.saved_picks:
        tape.values[slot] = results[position]
    tape.has_run = True
    if program.advice:
        _advise(tape, [slot for slot, position in program.advice if results[position]])
    return True


def _try(program: Program, arrays: list[Any]) -> Any:
    try:
        if context.plan_observer is not None:
            return context.plan_observer.replay(program, arrays)
        return dispatch.cpu.run_program(program.code, arrays)
    except MemoryError:
        raise
    except Exception:  # The interpreter will meet it too, and knows at which step.
        return None


def _replay_and_commit(tape: "Tape", program: Program, arrays: list[Any], final: bool) -> Any:
    """Overwrite each weight's array if it is the weight's alone, and otherwise a copy of it."""
    revocable = journal.is_open() and not final
    sources, written = tape.sources, program.written
    if revocable:
        for position in written:
            arrays[position] = arrays[position].copy()
    else:
        _take_arrays(tape, written, arrays)
    results = None
    try:
        results = _try(program, arrays)
    except BaseException as error:
        # An interrupt that arrives as the program returns finds the weights overwritten.
        tape.failure = 0, error.with_traceback(None)
        for position in written:
            sources[position].__dict__["_version"] = clock.tick()
        raise
    if results is not None:
        _commit(sources, written, arrays, revocable)
    return results


def _take_arrays(tape: "Tape", positions: list[int], arrays: list[Any]) -> None:
    """Replace each of these weights' arrays with a copy, if anybody else may hold it."""
    held = _held_by_other_tapes(tape) if len(unfinished) > 1 else ()
    sources = tape.sources
    for position in positions:
        attributes, array = sources[position].__dict__, arrays[position]
        if array is not attributes["_array"] or (held and id(array) in held):
            arrays[position] = array.copy()
        elif attributes.get("_exposed", True):
            # The copy can stand for it already, so that both need not be kept.
            attributes["_array"] = arrays[position] = tape.arrays[position] = array.copy()
            attributes["_exposed"] = False


def _commit(sources: list[Tensor], positions: Any, arrays: Any, revocable: bool) -> None:
    weights = [sources[position].__dict__ for position in positions]
    before = list(map(_STATE, weights)) if revocable else ()
    versions = clock.ticks(len(weights))
    for attributes, position, version in zip(weights, positions, versions, strict=True):
        attributes["_array"], attributes["_version"] = arrays[position], version
        attributes["_exposed"] = False
    if revocable:
        journal.on_undo(functools.partial(_restore, weights, before))
    else:
        journal.commit()


def _restore(weights: list[dict[str, Any]], before: Any) -> None:
    for attributes, (array, version) in zip(weights, before, strict=True):
        attributes.update(_array=array, _version=version, _exposed=True)


def _held_by_other_tapes(own: "Tape") -> set[int]:
    tapes = [weak() for weak in list(unfinished.values())]
    return {id(array) for tape in tapes if tape and tape is not own for array in tape.arrays.copy()}


def add_derived(
    program: Program, sources: list[Tensor], versions: list[int], arrays: list[Any]
) -> None:
    """Append the inputs that a program has had computed from weights alone."""
    for function, positions, key in program.derived:
        known = sources[positions[0]]._derived  # type: ignore[attr-defined]
        current = [versions[position] for position in positions]
        found = known.get(key)
        if found is None or found[0] != current:
            with np.errstate(all="ignore"):
                found = known[key] = current, function(*[arrays[i] for i in positions])
            for position in positions:  # Nothing would learn of a write into these arrays.
                arrays[position].flags.writeable = False
                vars(sources[position])["_exposed"] = True
        arrays += found[1]


def _interpret(tape: "Tape", plan: Plan, alive: list[Tensor], commits: bool, final: bool) -> None:
    """Run op by op. What was recorded before a step that fails takes effect, as if it had run."""
    steps, wanted = plan.interpreted
    for source in tape.sources:  # A result may be a view of it.
        if source._is_weight:
            vars(source)["_exposed"] = True
    if context.plan_observer is None:
        result = Interpreter(tape.arrays).run(steps, wanted)
    else:
        result = context.plan_observer.interpret(tape.arrays, steps, wanted)
    values, failed = result.values, result.failed
    for x in alive:
        if x._slot in values:
            x._array = values[x._slot]
    tape.values.update((slot, values[slot]) for slot in plan.saved if slot in values)
    error = failed and _explain(tape, result)
    tape.has_run = True
    if failed and error:
        tape.failure = failed.slot, copy.copy(error)
    if commits:
        new = _new_weights(steps, values, failed)
        if new:
            with UPDATING:
                _commit(tape.sources, new, new, journal.is_open() and not (final and not failed))
    _advise(tape, result.advice)
    if error:
        try:
            raise error
        finally:
            del error, result  # The traceback refers to this frame.


def _new_weights(steps: list[Step], values: dict[int, Any], failed: Step | None) -> dict[int, Any]:
    end = failed.slot if failed else steps[-1].end if steps else 0
    if failed:
        end = min([end, *(step.slot for step in steps if step.op is ATOMIC)])
    positions = {step.slot: step.input_count - 1 for step in steps if step.op is INPUT}
    last = {s.inputs[0]: s.slot for s in steps if s.op is WRITE and s.slot < end}
    return {positions[weight]: np.array(values[slot], order="C") for weight, slot in last.items()}


def _explain(tape: "Tape", result: Interpreter) -> Exception:
    step = result.failed
    assert step is not None
    operands = [result.values[slot] for slot in step.inputs]
    if result.error is None:
        error: Exception = tape.checks[step.slot].error(*operands)
        return error
    explain = getattr(step.op, "explain", None)
    return explain(result.error, operands) if explain else result.error


def _advise(tape: "Tape", slots: list[int]) -> None:
    for slot in slots:
        if (message := tape.checks.pop(slot, None)) is not None:
            warn(message)


def checks_pass_at_once(tape: "Tape") -> bool:
    """Make the new checks alone, if they read only data, such as labels, and nothing is written.

    A bad label then raises where it is given, while the rest of a user's own step stays pending.
    """
    last, key = tape.step, ("checks", tape.settled)
    steps = last.plans.get(key) if last.plans else None
    if steps is None:
        record = last.record()
        effects = [step for step in record if step.op in EFFECTS and step.effects > tape.settled]
        steps = liveness.needed(record, [step.slot for step in effects])
        if any(s.op is WRITE or s.tracked or s.options.get("weight") for s in steps):
            steps = []
        last.remember(key, steps)
    if not steps or (result := Interpreter(tape.arrays).run(steps, ())).failed:
        return False
    tape.settled = last.effects
    _advise(tape, result.advice)
    return True


def compute_again(tape: "Tape", slot: int) -> Any:
    """Return a value that the tape's run did not keep, from those that it did."""
    if tape.failure and slot >= tape.failure[0]:
        raise GraphError(
            f"This tensor has no value, because an earlier step failed: {tape.failure[1]!r}"
        )
    makers, known = tape.index.steps, tape.values
    values, steps, pending = {}, set(), [slot]
    while pending:
        current = pending.pop()
        step = makers[current]
        if current in known:
            values[current] = known[current]
        elif step.op is INPUT:
            values[current] = _input_as_recorded(tape, step.input_count - 1)
        elif step.op is WRITE:
            steps.add(step)
            values.setdefault(step.inputs[0], None)
            pending.append(step.inputs[1])
        elif step not in steps:
            steps.add(step)
            pending += step.inputs
    # The backward pass that asks for this one will go on to ask for those before it.
    missed = tape.dropped.intersection(s for step in steps for s in range(step.slot, step.end))
    result = Interpreter((), values).run(sorted(steps, key=lambda step: step.slot), missed | {slot})
    if result.failed:
        raise _explain(tape, result)
    if missed:
        size = sum(values[each].nbytes for each in missed)
        tape.ledger.restored(tape, functools.partial(_drop, missed), size)
        known = tape.values
        known.update((each, values[each]) for each in missed)
    known[slot] = values[slot]
    return values[slot]


def _input_as_recorded(tape: "Tape", position: int) -> Any:
    source: Any = tape.sources[position]
    if not source._is_weight:
        return tape.arrays[position]
    if source.version != tape.versions[position]:
        raise GraphError(
            f"Weight {source.path!r} has changed since this value was computed from it, and the "
            "value was not kept. Compute all gradients before updating weights, or run the "
            "forward pass again."
        )
    return source._expose()  # Not `data`, which would flush the tape that is asking for this.
