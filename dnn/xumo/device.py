"""`Device`, and which one is current."""

from __future__ import annotations

import os
import re
import sys
import threading
from typing import Any, TypeAlias

import numpy as np

from dnn.xumo.driver import cupy_for, gpu_available
from dnn.xumo.errors import DeviceError

DeviceLike: TypeAlias = "Device | str | int | None"

_NAME = re.compile(r"cpu|gpu(?::([0-9]+))?")


class Device:
    """The CPU, or one GPU.

    `spec` is "cpu", "gpu" (the first card, or a rank's own), "gpu:N", a card's number (negative
    for the CPU), a `Device`, or None for the current one. Naming a GPU needs none; using it raises
    a `DeviceError` if it is not there.

    New weights and constants are made on the current device. That is the default, which starts as
    DNN_DEVICE says, unless the thread has chosen another with `with device:` or `use`.
    """

    __slots__ = ("_index", "_module")

    def __init__(self, spec: DeviceLike = None) -> None:
        if spec is None:
            spec = Device.current()
        self._index: int = spec._index if isinstance(spec, Device) else _parse(spec)
        self._module: Any = None if self._index >= 0 else np

    @staticmethod
    def current() -> Device:
        """Return this thread's device."""
        if _thread.chosen is not None:
            return _thread.chosen
        default = Device.default()
        # CuPy keeps a current card for each thread, and starts each on the first.
        if _thread.followed is not default:
            default._switch_card()
            _thread.followed = default
        return default

    @staticmethod
    def default() -> Device:
        """Return the device of the threads that have chosen none."""
        global _default
        if _default is None:
            _default = _from_environment()
        return _default

    @staticmethod
    def change_default(spec: DeviceLike) -> None:
        """Change the default of every thread, and undo `use` in this one. Blocks still prevail."""
        global _default
        device = Device(spec)
        device._load()
        _default = device if device.is_gpu else _CPU
        if not _thread.blocks:
            _thread.chosen = None
            Device.current()

    @staticmethod
    def of(array: Any) -> Device:
        """Return the device that holds an array or a tensor. Other values are on the CPU."""
        if type(array) is np.ndarray:
            return _CPU
        if not on_gpu(array):
            # A Tensor that has no array yet is on the CPU, and asking for `data` would compute it.
            array = getattr(array, "_array", None)
            if not on_gpu(array):
                return _CPU
        card = array.device.id
        return _cards.get(card) or _cards.setdefault(card, Device(card))

    @property
    def index(self) -> int:
        """The card's number, or -1 for the CPU."""
        return self._index

    @property
    def is_gpu(self) -> bool:
        return self._index >= 0

    @property
    def xm(self) -> Any:
        """NumPy or CuPy. CuPy computes on the current card, so call it inside `with device:`."""
        return self._module or self._load()

    def use(self) -> None:
        """Make this the thread's device, up to the end of the enclosing block if there is one."""
        self._switch_card()
        _thread.chosen = self

    def put(self, array: Any) -> Any:
        """Return `array` on this device, without a copy if it is already there."""
        if self._index < 0:
            return array.get() if on_gpu(array) else np.asarray(array)
        cupy = self.xm
        if not on_gpu(array):
            with self:
                return cupy.asarray(array)
        if array.device.id == self._index:
            return array
        # Nothing orders the work of two cards, before the copy or after it.
        if not array.flags.c_contiguous:
            with Device.of(array):
                array = array.copy()
        array.device.synchronize()
        with self:
            moved = array.copy()
            moved.device.synchronize()
        return moved

    def __enter__(self) -> Device:
        card = self._switch_card() if self._index >= 0 else None
        _thread.blocks.append((_thread.chosen, card))
        _thread.chosen = self
        return self

    def __exit__(self, *error: object) -> None:
        inside = _thread.chosen
        _thread.chosen, card = _thread.blocks.pop()
        if card is not None:
            self.xm.cuda.runtime.setDevice(card)
        elif inside is not self:
            # `use` was called in a block of the CPU, which saved no card to go back to.
            Device.current()._switch_card()

    def __eq__(self, other: object) -> bool:
        return self._index == other._index if isinstance(other, Device) else NotImplemented

    def __hash__(self) -> int:
        return hash((Device, self._index))

    def __str__(self) -> str:
        return f"gpu:{self._index}" if self.is_gpu else "cpu"

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"

    def __reduce__(self) -> tuple[type[Device], tuple[str]]:
        return Device, (str(self),)

    def _load(self) -> Any:
        if self._module is None:
            self._module = cupy_for(self._index)
        return self._module

    def _switch_card(self) -> int | None:
        """Make this card CuPy's current one, and return the one that was."""
        global _gpu_was_current
        if self._index < 0:
            return None
        runtime = self.xm.cuda.runtime
        _gpu_was_current = True
        earlier: int = runtime.getDevice()
        if earlier != self._index:
            runtime.setDevice(self._index)
        return earlier


def on_gpu(value: Any) -> bool:
    """Tell whether `value` is a CuPy array. None can exist before CuPy has been imported."""
    return "cupy" in sys.modules and isinstance(value, getattr(sys.modules["cupy"], "ndarray", ()))


def current_module() -> Any:
    """Return the module on which new weights and constants are made."""
    if _default is _CPU and not _gpu_was_current:
        return np
    return Device.current().xm


def gpu_in_use() -> bool:
    """Tell, at little cost, whether any array of this process might be on a GPU."""
    surely_on_cpu = _default is _CPU and not _gpu_was_current
    return "cupy" in sys.modules or not (surely_on_cpu or current_module() is np)


def prefer_card(number: int) -> None:
    """Let plain "gpu" stand for this card, counted round those that the process sees."""
    global _preferred_card
    _preferred_card = number
    if _default is not None and _default.is_gpu and ":" not in os.environ.get("DNN_DEVICE", ""):
        Device.change_default("gpu")


def _parse(spec: object) -> int:
    if isinstance(spec, (int, np.integer)) and not isinstance(spec, bool):
        return max(int(spec), -1)
    if isinstance(spec, str) and (match := _NAME.fullmatch(spec.strip().lower())):
        if match[0] == "gpu" and _preferred_card and gpu_available():
            return _preferred_card % int(cupy_for(0).cuda.runtime.getDeviceCount())
        return -1 if match[0] == "cpu" else int(match[1] or 0)
    raise DeviceError(
        'A device is "cpu", "gpu", "gpu:N", a card\'s number (negative for the CPU) or a Device; '
        f"got {spec!r}."
    )


def _from_environment() -> Device:
    value = os.environ.get("DNN_DEVICE", "")
    name = value.strip().lower() or "cpu"
    if name == "auto":
        name = "gpu" if gpu_available() else "cpu"
    if not _NAME.fullmatch(name):
        raise DeviceError(f"DNN_DEVICE must be cpu, gpu, gpu:N or auto; got {value!r}.")
    device = _CPU if name == "cpu" else Device(name)
    try:
        device._load()
    except DeviceError as error:
        raise DeviceError(f"DNN_DEVICE={value} cannot be used. {error}") from error.__cause__
    return device


class _Thread(threading.local):
    def __init__(self) -> None:
        self.chosen: Device | None = None
        # The default whose card this thread has made current.
        self.followed: Device | None = None
        # For each open block, the choice and the card to go back to.
        self.blocks: list[tuple[Device | None, int | None]] = []


_CPU = Device("cpu")
_cards: dict[int, Device] = {}
_default: Device | None = None
_preferred_card = 0
_thread = _Thread()
# Until then, `current_module` need not look at the thread.
_gpu_was_current = False
