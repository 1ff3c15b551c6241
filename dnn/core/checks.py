"""Checks on values that do not make a GPU wait.

On the CPU a failed check raises at once. In a step on a GPU it only sets a sticky flag on the
device, and state changes only while that flag is clear. The error is raised when the flag is next
read, with the model as it was before the step that failed.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import journal
from dnn.core.errors import warn
from dnn.xumo import Array

Explain = Callable[[Any], Exception]


class _Local(threading.local):
    watch: "Watch | None" = None
    deferring: "Watch | None" = None


_local = _Local()


def reject(bad: Array, values: Array, explain: Explain) -> None:
    """Raise `explain(value)` for the first of `values` where `bad` holds, now or at the next read.

    `explain` may be kept for the rest of the epoch, so it must not hold arrays.
    """
    watch = _local.deferring
    if watch is not None and xumo.on_gpu(bad):
        watch.note(bad, values, explain)
    elif bad.any():
        raise explain(values.ravel()[bad.argmax()].item())


def advise(doubtful: Array, message: str) -> None:
    """Warn if any of `doubtful` holds, now or at the next read."""
    watch = _local.deferring
    if watch is not None and xumo.on_gpu(doubtful):
        key = message, xumo.Device.of(doubtful)
        watch.doubts[key] = doubtful.any() | watch.doubts.get(key, False)
    elif doubtful.any():
        warn(message)


def deferring() -> bool:
    """Tell whether a step on a GPU is running, whose checks include those of any loop inside it."""
    return _local.deferring is not None


def halted(beside: Array) -> Array:
    """Return the flag, if any, that a kernel must find zero before it writes to `beside`."""
    watch = _local.deferring
    return None if watch is None else xumo.move_beside(watch.flag, beside)


def commit() -> None:
    """Make the step's writes so far final, along with an update that was made in place."""
    if _local.deferring is None:
        journal.commit()
    else:
        _local.deferring.settle()


def read() -> None:
    """Raise for any check that has failed on the device. Call it before showing or saving state."""
    if _local.watch is not None and _local.deferring is None:
        _local.watch.read()


class Watch:
    """The deferred checks of one loop on a GPU.

    Attributes:
        flag: 0, or the number of the first check that failed, counted from 1.
        where: Says which step is running; a deferred error has it as its `where`.
    """

    def __init__(self, device: xumo.Device) -> None:
        self._device = device
        self.where: Any = None
        self._clear()

    def _clear(self) -> None:
        with self._device:
            self.flag = self._device.xm.zeros((), "int64")
            self._value = self._device.xm.zeros((), "float64")
        self.doubts: dict[tuple[str, xumo.Device], Array] = {}
        self._checks: list[tuple[Explain, bool, Any]] = []
        # The writes to state on the host, each with the number of checks that came before it stood.
        self._host_writes: list[tuple[int, journal.Entry]] = []

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let `read` find this watch, and read it when the block ends, however it ends."""
        read()  # A loop that a callback starts must not run on after its own loop has failed.
        outer, _local.watch = _local.watch, self
        try:
            yield
        finally:
            _local.watch = outer
            self.read()

    @contextmanager
    def step(self, where: Any) -> Iterator[None]:
        """Run a step whose checks are deferred."""
        self.where = where
        outer, _local.deferring = _local.deferring, self
        try:
            with self.conditional():
                yield
        finally:
            _local.deferring = outer

    @contextmanager
    def conditional(self) -> Iterator[None]:
        """Run a block whose writes stand only if no check has failed by its end."""
        with journal.Transaction():
            with journal.Transaction():  # Its end makes the writes that were only recorded.
                yield
            self.settle()

    def note(self, bad: Array, values: Array, explain: Explain) -> None:
        if not bad.size:
            return
        self._checks.append((explain, values.dtype.kind == "f", self.where))
        with xumo.Device.of(bad):
            failed = bad.any()
            culprit = values.ravel().take(bad.argmax().reshape(1)).reshape(()).astype("float64")
        with self._device as device:
            first = device.put(failed) & (self.flag == 0)
            self._value = device.xm.where(first, device.put(culprit), self._value)
            self.flag = device.xm.where(first, np.int64(len(self._checks)), self.flag)

    def settle(self) -> None:
        """Let the writes since the last call stand only if the flag is clear."""
        with self._device:
            clear = self.flag == 0
        for entry in journal.take_earliest():
            attributes, name, old = entry
            if xumo.on_gpu(old):
                with xumo.Device.of(attributes[name]) as device:
                    choices = attributes[name], device.put(old)
                    attributes[name] = device.xm.where(device.put(clear), *choices)
            elif name not in ("_version", "_exposed"):
                self._host_writes.append((len(self._checks), entry))

    def read(self) -> None:
        number = int(self.flag) if self._checks else 0
        doubts, self.doubts = self.doubts, {}
        if number:
            explain, fractional, where = self._checks[number - 1]
            error = explain(float(self._value) if fractional else int(self._value))
            error.where = where  # type: ignore[attr-defined]
            journal.undo([entry for count, entry in self._host_writes if count >= number])
            self._clear()
            raise error
        self._checks, self._host_writes = [], []
        for (message, _), doubtful in doubts.items():
            if doubtful:
                warn(message)
