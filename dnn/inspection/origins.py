"""Where an op comes from, and why a record was run, in words. Both are read off the stack."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from dnn.inspection.observing import Route, has_own_pair

END_OF_STEP = "the step ends"

_LIBRARIES = ("dnn", "numpy", "contextlib")
# The parts of a step that are no layers, by the start of the names of their modules.
_PARTS = {
    "dnn.optimizers": "optimizer",
    "dnn.metrics": "metrics",
    "dnn.training.compiled_metrics": "metrics",
}
_CAUSES = {
    "Operation._at_once": "`{}` cannot be recorded, so it runs at once",
    "LayerNode._apply": "`forward_node` of {} takes raw arrays",
    "LayerNode._pull_back": "`backward_node` of {} takes raw arrays",
    "Tape.apply": "the record has reached its largest size",
    "Optimizer.apply": "the optimizer updates the weights",
    "Transaction.__exit__": END_OF_STEP,
    "predict_batch": END_OF_STEP,
}
_PAIR = {"LayerNode._apply": "forward_node", "LayerNode._pull_back": "backward_node"}
_READERS = {
    "__array__": "a conversion to NumPy",
    "__bool__": "a branch or `bool()`",
    "__float__": "`float()`",
    "__format__": "formatting",
    "__index__": "use as an index",
    "__int__": "`int()`",
    "__repr__": "printing",
    "data": "`.data`",
    "item": "`.item()`",
    "numpy": "`.numpy()`",
}


class Origin(NamedTuple):
    """Where an op was called. A backward op has the place of the op that it differentiates.

    Attributes:
        part: "model", "loss", "metrics" or "optimizer".
        line: The user's line that called it; failing that, the one that made its layer.
    """

    route: Route
    part: str
    line: str | None
    backward: bool = False
    op: str = ""


class Flush(NamedTuple):
    """Why a record was run, and at which of the user's lines if at any."""

    reason: str
    line: str | None


def find_origin(route: Route) -> Origin:
    part, line = "model" if route else "loss", None
    for frame in _frames():
        module = _module(frame)
        if line is None and _is_users(frame):
            line = _line(frame)
        part = next((name for start, name in _PARTS.items() if module.startswith(start)), part)
    return Origin(route, part, line or (route[-1]._made_at if route else None))


def find_flush() -> Flush:
    frames = list(_frames())
    depth = next((i for i, frame in enumerate(frames) if _is_users(frame)), len(frames))
    line = _line(frames[depth]) if depth < len(frames) else None
    names = [frame.f_code.co_qualname for frame in frames[:depth]]
    for frame, name in zip(frames, names, strict=False):
        if name == "Layer.__call__":  # What surrounds a layer is no cause of a flush inside it.
            break
        if name in _CAUSES:
            node = frame.f_locals.get("self")
            if name in _PAIR:
                line = first_line(getattr(node, _PAIR[name])) if has_own_pair(node) else line
            return Flush(_CAUSES[name].format(getattr(node, "label", "")), line)
    reads = [i for i, name in enumerate(names) if name.startswith(("Tensor.", "Param."))]
    if not reads:
        return Flush(f"`{names[-1]}` needs the results so far" if line else END_OF_STEP, line)
    for frame in frames[reads[-1] + 1 : depth]:
        if _module(frame).startswith("dnn."):
            return Flush(f"dnn reads a value in `{frame.f_code.co_qualname}`", line)
    method = names[reads[-1]].rpartition(".")[2]
    return Flush(f"{_READERS.get(method, f'`{method}`')} reads a value", line)


def first_line(function: Any) -> str | None:
    code = getattr(function, "__code__", None)
    return code and f"{code.co_filename}:{code.co_firstlineno}"


def _frames() -> Iterator[FrameType]:
    """Yield the frames of the step that is being watched, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _module(frame) != "dnn.inspection.rehearsal":
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_users(frame: FrameType) -> bool:
    return _module(frame).partition(".")[0] not in _LIBRARIES


def _line(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
