"""The interpreter of records. It is the portable path, and it explains a plan that has failed."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from dnn.ir.op import ADVISE, ATOMIC, FREE, INPUT, REJECT, WRITE
from dnn.ir.steps import Step


class Interpreter:
    """One run of some steps, each of which has its inputs among them or in `values`.

    Attributes:
        values: By slot. Those that are not to be kept go after their last use.
        advice: The slots of the steps that warn.
        failed: The step that stopped the run: a check, or an op that raised `error`.
    """

    def __init__(self, inputs: Sequence[Any], values: dict[int, Any] | None = None) -> None:
        self._inputs = inputs
        self.values = {} if values is None else values
        self.advice: list[int] = []
        self.failed: Step | None = None
        self.error: Exception | None = None

    def run(self, steps: list[Step], keep: Collection[int]) -> "Interpreter":
        last_readers = {slot: step for step in steps for slot in step.inputs if slot not in keep}
        values = self.values
        with np.errstate(all="ignore"):
            for step in steps:
                try:
                    passed = self._run_step(step, [values[slot] for slot in step.inputs])
                except MemoryError:
                    raise
                except Exception as error:
                    passed, self.error = False, error
                if not passed:
                    self.failed = step
                    break
                for slot in step.inputs:
                    if last_readers.get(slot) is step:
                        values.pop(slot, None)
        return self

    def _run_step(self, step: Step, arrays: list[Any]) -> bool:
        op, values = step.op, self.values
        if op is INPUT:
            values[step.slot] = self._inputs[step.input_count - 1]
        elif op is WRITE:
            values[step.slot] = arrays[1]
        elif op is REJECT:
            return not arrays[0].any()
        elif op is ADVISE:
            self.advice += [step.slot] * bool(arrays[0].any())
        elif op is not ATOMIC and op is not FREE:
            results = op.forward(np, *arrays, **step.options)
            values.update(enumerate(checked(op.name, results, step.types), step.slot))
        return True


def checked(name: str, results: Any, types: Sequence[Any]) -> list[Any]:
    """Return an op's results as arrays. What was recorded after it has relied on their types."""
    arrays = list(map(np.asarray, results if isinstance(results, tuple | list) else [results]))
    found = [(array.shape, array.dtype) for array in arrays]
    if found != list(types):
        raise AssertionError(f"The op {name} gave {found}, but its shape rule says {list(types)}.")
    return arrays
