"""Giving `backward_node` the containers and buffers of a node as its own forward pass left them.

Each call runs on a shallow copy of the node. But the copies share a dict, a list or an array that
is filled in place, and a second call would overwrite what the first has cached there.
"""

import copy
import sys
from collections import UserDict, UserList, deque
from operator import is_
from types import SimpleNamespace
from typing import Any

from dnn import xumo
from dnn.core.members import contents, entries, fields, is_container
from dnn.core.weak import WeakKeyDictionary
from dnn.graph.lending import Writes

# Arrays and long containers are costly to copy. So they are followed only for the first few calls,
# and from then on in the attributes where one of those has changed them.
_TRIAL_CALLS, _LONG, _MOST_DEPTH = 4, 256, 4
_ITEMS = (list, dict, deque, UserList, UserDict)


class _Holders(dict[type, bool]):
    """For each type, whether a node could cache something in one of its instances."""

    def __missing__(self, cls: type) -> bool:
        if len(self) > 1000:
            self.clear()
        bases = {base.__module__.partition(".")[0] for base in cls.__mro__}
        is_array = hasattr(cls, "__array_function__") and hasattr(cls, "__setitem__")
        is_plain = cls.__new__ is object.__new__  # type: ignore[comparison-overlap]
        is_plain = is_plain and cls.__module__.partition(".")[0] not in sys.stdlib_module_names
        is_users = "dnn" not in bases and not issubclass(cls, frozenset)
        self[cls] = is_users and (is_array or is_container(cls) or is_plain)
        return self[cls]


_holders = _Holders()


class _Snapshot:
    """What an array, a container or a plain object holds at one moment."""

    def __init__(self, value: Any, thorough: bool, depth: int = 0) -> None:
        self._value = value
        self._copy: Any = None
        self._inner: dict[Any, _Snapshot] = {}
        if xumo.is_array(value):
            if thorough or xumo.on_gpu(value):
                self._copy = value.copy()
        elif thorough or len(contents(value)) <= _LONG:
            self._items = list(contents(value))
            self._copy = value if isinstance(value, tuple) else _shallow_copy(value)
            if depth < _MOST_DEPTH and any(map(_holders.__getitem__, set(map(type, self._items)))):
                holders = ((key, x) for key, x in entries(value) if _holders[type(x)])
                self._inner = {key: _Snapshot(x, thorough, depth + 1) for key, x in holders}

    def has_changed(self, *, on_gpu_too: bool, costly_only: bool = False) -> bool:
        value, before = self._value, self._copy
        if before is None:
            return False
        if xumo.on_gpu(value):
            return on_gpu_too and not xumo.get_array_module(value).array_equal(value, before)
        if xumo.is_array(value):
            return bool(value.shape != before.shape or value.tobytes() != before.tobytes())
        now = contents(value)
        if (len(now) > _LONG or not costly_only) and not _same(now, self._items):
            return True
        inner = self._inner.values()
        return any(x.has_changed(on_gpu_too=on_gpu_too, costly_only=costly_only) for x in inner)

    def restored(self, on_gpu_too: bool) -> Any:
        """Return the object itself if it is unchanged, and otherwise one that is as it was."""
        if not self.has_changed(on_gpu_too=on_gpu_too):
            return self._value
        if xumo.is_array(self._copy):
            return self._copy.copy()
        inner = {key: snapshot.restored(on_gpu_too) for key, snapshot in self._inner.items()}
        if isinstance(self._copy, tuple):
            items = [inner.get(place, item) for place, item in enumerate(self._copy)]
            return getattr(type(self._copy), "_make", tuple)(items)
        result = _shallow_copy(self._copy)
        for key, item in inner.items():
            if isinstance(result, _ITEMS):
                result[key] = item
            elif not isinstance(result, set):
                object.__setattr__(result, key, item)
        return result

    def holds_memory_of(self, array: Any) -> bool:
        if not xumo.is_array(self._value):
            return any(inner.holds_memory_of(array) for inner in self._inner.values())
        alike = self._copy is not None and type(array) is type(self._value)
        return alike and xumo.get_array_module(array).may_share_memory(array, self._value)


def _same(now: Any, before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(is_, now, before))


def _shallow_copy(value: Any) -> Any:
    if isinstance(value, (*_ITEMS, set, SimpleNamespace)):
        return copy.copy(value)
    twin = object.__new__(type(value))  # Its own `__copy__` or `__reduce__` may refuse.
    for name, item in fields(value).items():
        object.__setattr__(twin, name, item)
    return twin


class _Habits:
    """How often a node has been called, and in which attributes it refills something costly."""

    def __init__(self) -> None:
        self.calls = 0
        self.refilled: set[str] = set()
        self.writes = Writes()


_habits: WeakKeyDictionary[Any, _Habits] = WeakKeyDictionary()


class Caches:
    """Those of one call, which is about to run on `node`, a copy of `original`."""

    def __init__(self, original: Any, node: Any) -> None:
        self._habits = habits = _habits.get(original) or _habits.setdefault(original, _Habits())
        habits.calls = self._number = habits.calls + 1
        self.loan = habits.writes.loan(True in node.needs_grad)
        self._on_trial = habits.calls <= _TRIAL_CALLS
        self._shared = {name: value for name, value in _attributes(node) if _holders[type(value)]}
        self._snapshots = self._take() if self._on_trial else {}

    def _take(self) -> dict[str, _Snapshot]:
        refilled, shared = self._habits.refilled, self._shared.items()
        return {name: _Snapshot(x, self._on_trial or name in refilled) for name, x in shared}

    def end_forward(self, node: Any, outputs: list[Any]) -> list[Any]:
        """Note what the forward pass has left. Return its outputs, none of which is a buffer."""
        for name, snapshot in self._snapshots.items():
            if snapshot.has_changed(on_gpu_too=False, costly_only=True):
                self._habits.refilled.add(name)
        self._shared = {name: x for name, x in self._shared.items() if getattr(node, name, 0) is x}
        self._snapshots = self._take()
        return [y.copy() if self.hold(y) else y for y in outputs]

    def hold(self, array: Any) -> bool:
        """Tell whether an array that the node has returned lies in one that it may refill."""
        for name, snapshot in self._snapshots.items():
            if snapshot.holds_memory_of(array):
                self._habits.refilled.add(name)
                return True
        return False

    def restore(self, node: Any) -> None:
        # Comparing on a GPU waits for it, and only a later call is likely to have written there.
        called_again = self._habits.calls != self._number
        for name, snapshot in self._snapshots.items():
            vars(node)[name] = snapshot.restored(called_again)


def _attributes(node: Any) -> list[tuple[str, Any]]:
    """Return those that a user has given the node or its classes."""
    found: dict[str, Any] = {}
    for base in reversed(type(node).__mro__):
        if not base.__module__.startswith(("dnn.", "builtins")):
            found.update(vars(base))
    found.update(vars(node))
    del found["needs_grad"]
    own = node._bookkeeping
    return [(name, x) for name, x in found.items() if name not in own and name[:2] != "__"]
