"""Ctrl-C, which is never lost, and is held back so that it lands between two steps."""

# `signal` wraps these functions in conversions to enums, which cost a short `predict` a fifth more.
import _signal as signal  # type: ignore[import-not-found]
import threading
from types import FrameType

from dnn.data.batches import Batches


class Interrupt:
    """The handler of SIGINT for all the blocks that are open.

    Attributes:
        pending: Whether Ctrl-C has been pressed. A loop looks at it after each step.
    """

    pending = False
    holds = 0

    def __call__(self, _: int, frame: FrameType | None) -> None:
        repeated, self.pending, running = self.pending, True, set()
        while frame is not None:
            running.add(frame.f_code)
            frame = frame.f_back
        if running & _EDGES:  # An error from there would leave this handler in place.
            return
        waits_for_data = self.holds == 1 and Batches.epoch.__code__ in running
        if repeated or waits_for_data or not self.holds:
            raise KeyboardInterrupt


class WatchedInterrupt:
    """A block that ends with KeyboardInterrupt after Ctrl-C, even if the first one was dropped.

    Python drops an error that is raised in a finalizer or in a weak reference's callback, and a
    library may catch it. A program's own handler stays.
    """

    _holds = 0

    def __enter__(self) -> Interrupt:
        on_main = threading.current_thread() is threading.main_thread()
        handler = signal.getsignal(signal.SIGINT) if on_main else None
        self._installs = handler is signal.default_int_handler
        self._interrupt = handler if type(handler) is Interrupt else Interrupt()
        self._interrupt.holds += self._holds
        if self._installs:
            signal.signal(signal.SIGINT, self._interrupt)
        return self._interrupt

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        interrupt = self._interrupt
        interrupt.holds -= self._holds
        if self._installs and signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupt.pending and not interrupt.holds and error_type is not KeyboardInterrupt:
            raise KeyboardInterrupt


class HeldInterrupt(WatchedInterrupt):
    """A block in which the first Ctrl-C only sets `pending`, and is raised when the block ends.

    Python would raise it as soon as a kernel returns, with the weights written and the step not yet
    counted. A second Ctrl-C raises at once, for a step that hangs, and so does the first while a
    loop is waiting for a batch.
    """

    _holds = 1


_EDGES = {WatchedInterrupt.__enter__.__code__, WatchedInterrupt.__exit__.__code__}
