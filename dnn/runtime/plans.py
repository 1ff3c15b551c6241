"""`Plan`: how to run one record, given which of its tensors are alive."""

from functools import cached_property

from dnn.ir import liveness
from dnn.ir.op import ATOMIC, EFFECTS, WRITE
from dnn.ir.steps import Step, by_slot
from dnn.runtime.cpu.program import Program


class Plan:
    """A program for the extension, unless the kernels are off, and the steps for the interpreter.

    Args:
        commits: Whether the record's writes are made.
        lean: Whether the `repeatable` values are left out.

    Attributes:
        spare_inputs: Those to let go of once it has run; None for all, if no Link is left.
        saved: The other slots that a later backward pass may ask for.
        repeatable, repeatable_bytes: Those of them that can be computed again, and what they take.
        picks: For each slot that is alive, its position among the program's results.
        saved_picks: Likewise for the saved slots that the program returns.
    """

    def __init__(
        self, last: Step, alive: tuple[int, ...], native: bool, commits: bool, lean: bool = False
    ) -> None:
        steps = last.record()
        makers = by_slot(steps)
        required, optional = saved = liveness.saved_for_backward(steps, makers, alive)
        self.repeatable = liveness.repeatable(steps, saved) if optional or required else frozenset()
        if lean:
            required, optional = ([s for s in slots if s not in self.repeatable] for slots in saved)
        self._last, self._alive, self._commits = last, alive, commits
        spent = liveness.all_freed(steps, makers, alive)
        self.spare_inputs = None if spent else liveness.spare_inputs(steps, makers, alive)
        self.saved = required + optional
        self.program = Program(steps, [*alive, *required], optional, commits) if native else None
        results = self.program.results if self.program else {}
        self.picks = [results[slot] for slot in alive if slot in results]
        self.saved_picks = [(slot, results[slot]) for slot in self.saved if slot in results]
        returned = self.repeatable.intersection(results) if native else self.repeatable
        makers = by_slot(steps) if returned else []
        self.repeatable_bytes = sum(makers[s].types[s - makers[s].slot].nbytes for s in returned)

    @cached_property
    def interpreted(self) -> tuple[list[Step], set[int]]:
        """The steps that have to run, and the slots whose values are wanted afterwards."""
        steps = self._last.record()
        effects = [step for step in steps if step.op in EFFECTS or step.op is ATOMIC]
        wanted = {*self._alive, *self.saved}
        wanted.update(step.slot for step in effects if self._commits or step.op is not WRITE)
        return liveness.needed(steps, wanted), wanted
