"""`Recording`: a tape that never runs. Each step is translated to ONNX as it is recorded."""

from collections.abc import Sequence
from typing import Any

from dnn.exporting.onnx.rules import translate
from dnn.exporting.onnx.values import Refusal, is_traced, running
from dnn.graph.context import context
from dnn.graph.link import next_serial
from dnn.graph.tape import Tape
from dnn.graph.tensor import Tensor
from dnn.ir.op import INPUT, REJECT, Op
from dnn.ir.steps import Step
from dnn.ir.types import ArrayType


class Recording(Tape):
    """The record of a model's inference, whose types and options may hold Sizes.

    It is in no cache. An op that does not depend on the model's inputs runs at once, and its
    result is a constant of the file.
    """

    is_symbolic = True

    def __init__(self) -> None:
        super().__init__()
        self.step = Step()
        self._translations: dict[int, Any] = {}

    def apply(self, op: Op, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        arrays = [x._data for x in inputs]
        if not is_traced(arrays, options):
            return None
        with running(users_code=False):
            found = translate(op, arrays, options)
        several = isinstance(found, tuple | list)
        ys = found if several else [found]
        types = [ArrayType(y.shape, y.dtype) for y in ys]
        slots = tuple([x._slot if x._tape is self else self.enter(x) for x in inputs])
        tracked = op.differentiable and context.recording and any(x._requires_grad for x in inputs)
        step = self.step.extend(None, op, slots, options, types if several else types[0], tracked)
        self.step = step
        self._translations.update(enumerate(ys, step.slot))
        results = tuple(map(self.result, step.results))
        return results if several else results[0]

    def enter(self, x: Tensor) -> int:
        if x._requires_grad:
            next_serial()  # Its Link, if it has one, comes before those of later steps.
        self.step = self.step.extend(None, INPUT, (), {"weight": True}, x._array_type)
        self.sources.append(x)
        self.versions.append(x._version)
        return self.step.slot

    def note(self, op: Op, slots: tuple[int, ...], types: Any = ()) -> int:
        if op is REJECT and slots[0] in self._translations:
            context.exporter.guards.add(self._translations[slots[0]])
        return super().note(op, slots, types)

    def read(self, x: Tensor) -> Any:
        """Return what stands for the array in the file. It refuses to yield any number."""
        x._array = self._translations[x._slot]
        return x._array

    def write(self, weights: Sequence[Tensor], values: Sequence[Tensor]) -> None:
        raise changes_a_weight()

    def settle(self) -> None:
        """The checks are made when the file runs."""

    def flush(self, final: bool = False) -> None:
        """There is nothing to run."""


def changes_a_weight() -> Refusal:
    return Refusal("changes a weight, and an ONNX file keeps nothing between calls")
