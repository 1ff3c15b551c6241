"""Ctrl-C, which is never lost, and is held back so that it lands between two steps."""

# `signal` wraps these functions in conversions to enums, which cost a short `predict` a fifth more.
import _signal as signal  # type: ignore[import-not-found]
import threading
from typing import Any


class Interrupt:
    """The handler of SIGINT for all the blocks that are open.

    Attributes:
        pending: Whether Ctrl-C has been pressed. A loop looks at it after each step.
        batches: Those of the outermost loop that holds Ctrl-C back.
    """

    pending = False
    holds = 0
    batches: Any = None

    def __call__(self, *_: object) -> None:
        repeated, self.pending = self.pending, True
        if repeated:  # The error may land where no block is left to remove this handler.
            signal.signal(signal.SIGINT, signal.default_int_handler)
        waits_for_data = self.holds == 1 and self.batches is not None and self.batches.is_drawing
        if repeated or waits_for_data or not self.holds:
            raise KeyboardInterrupt


class HeldInterrupt:
    """A block in which the first Ctrl-C only sets `pending`, and is raised when the block ends.

    Python would raise it as soon as a kernel returns, with the weights written and the step not yet
    counted. A second Ctrl-C raises at once, for a step that hangs, and so does the first while a
    loop is waiting for a batch. A program's own handler stays.
    """

    def __enter__(self) -> Interrupt:
        on_main = threading.current_thread() is threading.main_thread()
        handler = signal.getsignal(signal.SIGINT) if on_main else None
        self._installs = handler is signal.default_int_handler
        interrupt = self._interrupt = handler if type(handler) is Interrupt else Interrupt()
        self._outer = interrupt.holds, interrupt.batches
        interrupt.holds += 1
        if self._installs:
            signal.signal(signal.SIGINT, interrupt)
        return interrupt

    def await_data(self, batches: Any) -> None:
        """Let Ctrl-C raise while these batches are drawn, unless an outer block holds it too."""
        if self._interrupt.holds == 1:
            self._interrupt.batches = batches

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        interrupt = self._interrupt
        if self._installs and signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt.holds, interrupt.batches = self._outer
        if interrupt.pending and not interrupt.holds and error_type is not KeyboardInterrupt:
            raise KeyboardInterrupt


class Released:
    """A block just inside a `HeldInterrupt`, in which Ctrl-C raises at once.

    The outer block raises again if that error is dropped, as Python drops one in a finalizer, and
    as a library may.
    """

    def __init__(self, interrupt: Interrupt) -> None:
        self._interrupt = interrupt

    def __enter__(self) -> None:
        self._interrupt.holds -= 1
        if self._interrupt.pending and not self._interrupt.holds:
            raise KeyboardInterrupt

    def __exit__(self, *_: object) -> None:
        self._interrupt.holds += 1
