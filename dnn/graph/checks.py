"""Checks on the values of Tensors, which are recorded along with the ops that compute those.

Outside a step a failed check raises at once. Within one it raises at the next read or update.
"""

from typing import Any, NamedTuple

from dnn import xumo
from dnn.core import checks
from dnn.core.errors import sign, users_line
from dnn.graph.context import context
from dnn.graph.tape import UNRECORDABLE, tape_for
from dnn.graph.tensor import Tensor
from dnn.ir.op import ADVISE, REJECT, Op


class _Rejection(NamedTuple):
    explain: checks.Explain
    caller: str | None
    line: str | None

    def error(self, bad: Any, values: Any) -> Exception:
        error = self.explain(values.ravel()[bad.argmax()].item())
        if self.caller is not None:
            sign(error, self.caller)
        if self.line is not None:
            error.add_note(f"The check was recorded at {self.line}.")
        return error


def reject(bad: Tensor, values: Tensor, explain: checks.Explain) -> None:
    """Raise `explain(value)` for the first of `values` where the booleans `bad` hold.

    Both have one shape. `explain` may be kept for long, so it must hold no arrays and no layer.
    """
    caller = getattr(context.caller, "_error_label", None)
    if not _recorded(REJECT, (bad, values), lambda: _Rejection(explain, caller, users_line())):
        with xumo.Device.of(bad):
            checks.reject(bad._data, values._data, explain)


def advise(doubtful: Tensor, message: str) -> None:
    """Warn if any of the booleans `doubtful` holds."""
    if not _recorded(ADVISE, (doubtful,), lambda: message):
        with xumo.Device.of(doubtful):
            checks.advise(doubtful._data, message)


def _recorded(op: Op, inputs: tuple[Tensor, ...], describe: Any) -> bool:
    tape = tape_for(inputs)
    if tape is None or (tape.trace is None and inputs[0]._tape is not tape):
        return False
    slots = tuple([x._slot if x._tape is tape else tape.enter(x) for x in inputs])
    if UNRECORDABLE in slots:
        return False
    tape.checks[tape.note(op, slots)] = describe()
    tape.settle()
    return True
