"""Learning which tensors a user's function reads, whether its ops are recorded or run at once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dnn.graph.context import context
from dnn.graph.tensor import Tensor, traces
from dnn.ir.steps import Step


class Watch:
    """Hears of the reads in this thread while it is `running`. A subclass says which matter."""

    _outer: "Watch | None" = None
    # The tape that was open at the start, and its length then.
    _start: tuple[Any, int] = None, 0

    @contextmanager
    def running(self) -> Iterator[None]:
        if (tape := context.tape()) is not None:
            self._start = tape, tape.step.end
        self._outer, context.watch = context.watch, self
        traces.add(self)
        try:
            yield
        finally:
            context.watch = self._outer
            traces.discard(self)
        if (tape := context.tape()) is not None:
            self._look_at(tape)
        self._start = None, 0

    def before_flush(self, tape: Any) -> None:
        self._look_at(tape)
        if self._outer is not None:
            self._outer.before_flush(tape)

    def _look_at(self, tape: Any) -> None:
        start = self._start[1] if tape is self._start[0] else 0
        if start < tape.step.end:
            self.recorded(tape, tape.step.record(start))

    def recorded(self, tape: Any, steps: list[Step]) -> None:
        """Hear of the steps that the function has added to a tape, which has not run yet."""

    def ran(self, op: Any, inputs: Sequence[Tensor], options: dict[str, Any]) -> None:
        """Hear of an op that runs at once."""

    def converted(self, x: Tensor) -> None:
        """Hear that the function has been given the values of a tensor."""

    def read_weight(self, weight: Any) -> None:
        """Hear that a weight's array is read at once, for whatever purpose."""

    def assigned(self, weight: Any) -> None:
        """Hear that the function makes a weight, or assigns to one."""
