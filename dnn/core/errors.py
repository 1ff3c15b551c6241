"""The errors and warnings that dnn raises.

Each error is also the built-in exception that a Keras program would catch in its place.
"""

import sys
import warnings
from types import FrameType

from dnn.core import journal
from dnn.xumo.errors import DeviceError as DeviceError
from dnn.xumo.errors import DNNError as DNNError


class DNNValueError(DNNError, ValueError):
    """An argument or a piece of data has a value that cannot work."""


class DNNShapeError(DNNValueError):
    """An array has the wrong shape."""


class DNNIndexError(DNNValueError, IndexError):
    """An index or a label is out of range."""


class DNNTypeError(DNNError, TypeError):
    """An argument or an array has the wrong type."""


class GraphError(DNNError, RuntimeError):
    """A gradient cannot be computed, or would be wrong."""


class NonFiniteError(DNNError, FloatingPointError):
    """A loss or a gradient is NaN or infinite."""


class DNNWarning(UserWarning):
    """Something works, but probably not as its author meant."""


def warn(message: str) -> None:
    """Issue a `DNNWarning` that points at the nearest line outside dnn."""
    journal.disturb()
    warnings.warn(message, DNNWarning, stacklevel=_users_frame()[1])


def users_line() -> str | None:
    """Return the file and the line outside dnn that is running, for a message."""
    frame = _users_frame()[0]
    return frame and f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _users_frame() -> tuple[FrameType | None, int]:
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("dnn", "contextlib"):
        frame = frame.f_back
        level += 1
    return frame, level


def sign(error: Exception, label: str) -> None:
    """Make an error say which layer it came from: the innermost one."""
    if getattr(error, "_signed", False):
        return
    error._signed = True  # type: ignore[attr-defined]
    if not isinstance(error, DNNError):
        error.add_note(f"Raised in {label}.")
    elif str(label) not in str(error):
        error.args = (f"{label}: {error}",)
