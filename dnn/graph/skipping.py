"""Skipping dnn's own Python, when it would only record the same steps as last time.

The first call is traced. If it did nothing but record ops, the next one with arguments in the same
slots jumps along the trie to where that one ended. A user's code is never skipped.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter, itemgetter
from typing import Any, TypeVar
from weakref import ref

import numpy as np

from dnn import xumo
from dnn.core import journal, revision
from dnn.core.journal import clock
from dnn.graph.context import context, no_tape
from dnn.graph.tape import UNRECORDABLE, Tape
from dnn.graph.tensor import Tensor, traces, wrap
from dnn.ir.steps import Step, by_slot, cache

_T = TypeVar("_T")
_Maker = Callable[[Tape, list[Tensor]], Any]
_SETTINGS = frozenset({type(None), bool, int, float, str})
_OTHERS = _SETTINGS | {tuple, list, dict}
_MOST_JUMPS, _MOST_VARIANTS = 4096, 8
# The fields of the context that choose between ops, and those under which all Python has to run.
_modes = itemgetter("recording", "training", "stream")
watchers = itemgetter("shard", "dry_run", "debugging", "observer", "plan_observer")
UNWATCHED = None, False, False, None, None
_array_of, _version_of = attrgetter("_array"), attrgetter("_version")


class _UnskippableError(Exception):
    """An argument or a result is something that a jump cannot follow."""


class Memo:
    """What is known of one object's calls, for as long as the revision stays the same."""

    # For a layer: its own weights and its sublayers.
    holdings: Any = None

    def __init__(self, owner: Any) -> None:
        self.owner = ref(owner)
        self.built_in = revision.built_in_throughout(owner)
        self.revision = revision.current
        self.jumps: dict[Hashable, list[_Jump]] = {}
        self.bindings: dict[Hashable, Any] = {}
        cache.holders[id(self)] = self

    def is_current(self, owner: Any) -> bool:
        return self.revision == revision.current and self.owner() is owner

    def clear(self) -> None:
        self.jumps, self.bindings = {}, {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy of the owner starts afresh.


def can_skip(owner: Any) -> bool:
    """Tell whether `owner`, and all that it holds, is dnn's own."""
    memo = owner._memo
    if memo is None or memo.revision != revision.current or memo.owner() is not owner:
        memo = owner.__dict__["_memo"] = Memo(owner)
    built_in: bool = memo.built_in
    return built_in


def skip(owner: Any, function: Callable[..., _T], *args: Any) -> _T:
    """Return `function(owner, *args)`, without running it if it has been traced.

    Its ops may depend only on the public attributes of `owner` and of what that holds, on the
    types and masks of the Tensors in `args`, on the numbers and strings there, on `training`, and
    on what it asks through `feed` and `decide`. It is run every time if it reads a value, warns,
    or writes to the journal. Any other effect that it has on Python objects is not repeated.
    """
    state = context.__dict__
    tape: Tape | None = state["tape"]()
    if (
        (tape is not None and tape.trace is not None)
        or watchers(state) != UNWATCHED
        or not can_skip(owner)
        or xumo.current_module() is not np
    ):
        if context.exporter is not None:
            return context.exporter.inside(owner, function, owner, *args)  # type: ignore[no-any-return]
        return function(owner, *args)
    if tape is None:
        tape = Tape()
    elif tape.time != clock.now:
        tape.refresh()
    given: list[Tensor] = []
    try:
        signature = _signatures(args, tape, given)
    except _UnskippableError:
        return function(owner, *args)
    key = tape.step, function, _modes(state), signature
    for jump in owner._memo.jumps.get(key, ()):
        if jump.applies(tape):
            if jump.end is None:
                return function(owner, *args)
            result: _T = jump.take(tape, given)
            break
    else:
        result = _traced(key, Trace(tape, given, owner), owner, function, args)
    if tape.is_open and tape.step.effects > tape.settled:
        tape.settle()
    if tape.step.full and tape.is_open:
        tape.flush()
    return result


def _traced(key: Hashable, trace: "Trace", owner: Any, function: Any, args: Any) -> Any:
    jumps = owner._memo.jumps
    with trace.running():
        result = function(owner, *args)
    if len(jumps) >= _MOST_JUMPS:
        jumps.clear()
    jump, earlier = _Jump(trace, result), jumps.get(key)
    # What disturbs a first call, such as a warning, may happen only once.
    variants = [] if earlier is None and jump.end is None else [*(earlier or ()), jump]
    jumps[key] = variants[-_MOST_VARIANTS:]
    return result


def feed(compute: Callable[[], Any]) -> Tensor:
    """Return a small host array, such as a random key, that a skipped call must compute afresh.

    `compute` must not refer strongly to the object whose call is skipped.
    """
    tape = context.tape()
    x = wrap(_aside(compute))
    if tape is not None and tape.trace is not None:
        tape.trace.feeds[len(tape.sources)] = compute
        tape.enter(x)
    return x


def decide(ask: Callable[[], _T]) -> _T:
    """Return a host value that chooses which ops to record. `ask` has no side effects."""
    tape = context.tape()
    answer = _aside(ask)
    if tape is not None and tape.trace is not None:
        tape.trace.decisions.append((ask, answer))
    return answer


def _aside(compute: Callable[[], _T]) -> _T:
    """Run host code, whose ops and effects are no part of the thread's tape."""
    tape, context.tape = context.tape, no_tape
    disturbances = journal.disturbances()
    try:
        return compute()
    finally:
        context.tape = tape
        journal.overlook(disturbances)


def _signatures(values: Iterable[Any], tape: Tape, given: list[Tensor]) -> Hashable:
    """Return what identifies arguments on `tape`, and list their Tensors in `given`."""
    found: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is Tensor or (kind not in _OTHERS and isinstance(value, Tensor)):
            slot = value._slot if value._tape is tape else tape.enter(value)
            if slot == UNRECORDABLE:
                raise _UnskippableError
            given.append(value)
            if value.mask is None and value._logits is None:
                found.append(slot)
            else:
                found.append((slot, _signatures((value.mask, value._logits), tape, given)))
        elif kind in _SETTINGS:
            found.append((kind, value))
        elif kind is tuple or kind is list:
            found.append((kind, _signatures(value, tape, given)))
        elif kind is dict:
            found.append((kind, tuple(value), _signatures(value.values(), tape, given)))
        else:
            raise _UnskippableError
    return tuple(found)


class Trace:
    """What one call does to a tape.

    Attributes:
        feeds: By the position of their inputs.
        known: The sources that it reads and that were on the tape before, with their slots.
    """

    def __init__(self, tape: Tape, given: list[Tensor], owner: Any) -> None:
        self.tape, self.given, self.start = tape, given, tape.step
        self.feeds: dict[int, Callable[[], Any]] = {}
        self.decisions: list[tuple[Callable[[], Any], Any]] = []
        self.known: dict[Tensor, int] = {}
        self.slots = tape.slots.copy()
        self.pure = True
        # The backward pass reaches tensors through the record, whichever those are this time.
        self._by_identity = not getattr(owner, "_follows_links", False)
        self._arguments = set(map(id, given))
        if self._by_identity:  # An optimizer has state for one particular weight.
            self.known = {x: tape.slots[id(x)] for x in given if x._is_weight}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before = revision.current, journal.disturbances()
        self.tape.trace = self
        traces.add(self)
        try:
            yield
        except BaseException:
            if self.tape.is_open and self.tape.step.effects > self.start.effects:
                self.tape.trace = None
                self.tape.settle()
            raise
        finally:
            self.tape.trace = None
            traces.discard(self)
        unchanged = before == (revision.current, journal.disturbances())
        self.pure = self.pure and unchanged and self.tape.is_open

    def entered(self, x: Tensor, position: int) -> None:
        if x._is_weight:
            self.pure = self.pure and self._by_identity
        elif x._requires_grad or x._tape is not None:
            self.pure = False
        elif x._borrowed or x._shares_memory:
            self.feeds.setdefault(position, x._array.copy)

    def reread(self, x: Tensor, slot: int) -> None:
        if self._by_identity and id(x) in self.slots and id(x) not in self._arguments:
            self.known.setdefault(x, self.slots[id(x)])
            self.pure = self.pure and not x._shares_memory

    def saw_values(self, x: Tensor) -> None:
        """Hear that Python has been given the array of a Tensor."""
        if x._is_weight or x._tape is not None or id(x) in self.tape.slots:
            self.pure = False


class _Jump:
    """The effect of a traced call on a tape. If `end` is None, the call has to run."""

    def __init__(self, trace: Trace, result: Any) -> None:
        tape, start = trace.tape, trace.start
        self._decisions = trace.decisions
        self._known = {id(x): slot for x, slot in trace.known.items()}
        self._fresh: set[int] = set()
        self.end: Step | None = None
        changed = {key: slot for key, slot in tape.slots.items() if trace.slots.get(key) != slot}
        try:
            if not trace.pure:
                raise _UnskippableError
            self._make = _Results(trace).maker(result)
        except _UnskippableError:
            self._known = {}
            return
        self.end = tape.step
        self._first = start.input_count
        self._sources = tape.sources[self._first :]
        self._feeds = list(trace.feeds.items())
        # Constants are made anew by each call, and so are never found on a tape.
        self._fresh = {id(x) for x in self._sources if x._is_weight}
        self._held = list(trace.known)  # So that no other tensor can take their `id`.
        self._slots = {
            k: slot for k, slot in changed.items() if k in self._fresh or k in self._known
        }
        self._written = {k: slot for k, slot in tape.written.items() if k in changed}
        self._checks = {slot: check for slot, check in tape.checks.items() if slot >= start.end}

    def applies(self, tape: Tape) -> bool:
        slots = tape.slots
        if not (self._known.items() <= slots.items() and slots.keys().isdisjoint(self._fresh)):
            return False
        return not self._decisions or _aside(self._decides_alike)

    def _decides_alike(self) -> bool:
        return all(ask() == answer for ask, answer in self._decisions)

    def take(self, tape: Tape, given: list[Tensor]) -> Any:
        if sources := self._sources:
            fed = _aside(self._fed) if self._feeds else ()
            tape.sources += sources
            tape.arrays += map(_array_of, sources)
            tape.versions += map(_version_of, sources)
            for position, array in fed:
                tape.sources[position], tape.arrays[position] = wrap(array), array
        if self._slots:
            tape.slots.update(self._slots)
        if self._written:
            tape.written.update(self._written)
        if self._checks:
            tape.checks.update(self._checks)
        tape.step = self.end  # type: ignore[assignment]
        return self._make(tape, given)

    def _fed(self) -> list[tuple[int, Any]]:
        return [(position, compute()) for position, compute in self._feeds]


class _Results:
    """Turns what a traced call has returned into a function that makes its like on another tape."""

    def __init__(self, trace: Trace) -> None:
        self._tape, self._start = trace.tape, trace.start.end
        self._steps = by_slot(trace.tape.step.record(self._start))
        self._given = {id(x): position for position, x in enumerate(trace.given)}

    @functools.cached_property
    def _positions(self) -> dict[int, int]:
        return {id(x): position for position, x in enumerate(self._tape.sources)}

    def maker(self, value: Any) -> _Maker:
        kind = type(value)
        if isinstance(value, Tensor):
            return self._tensor(value)
        if kind is tuple or kind is list:
            items = list(map(self.maker, value))
            return lambda tape, given: kind([make(tape, given) for make in items])
        if kind is dict:
            named = [(key, self.maker(item)) for key, item in value.items()]
            return lambda tape, given: {key: make(tape, given) for key, make in named}
        if kind in _SETTINGS:
            return lambda tape, given: value
        raise _UnskippableError

    def _tensor(self, x: Tensor) -> _Maker:
        if (place := self._given.get(id(x))) is not None:
            return lambda tape, given: given[place]
        if x._tape is not self._tape:
            return self._source(x)
        if x._slot < self._start:
            slot = x._slot
            return lambda tape, given: tape.tensor_at(slot)
        step = self._steps[x._slot - self._start]
        index = x._slot - step.slot
        if x.mask is None and x._logits is None:
            return lambda tape, given: tape.result(step, index)
        mask, logits = self.maker(x.mask), self.maker(x._logits)

        def make(tape: Tape, given: list[Tensor]) -> Tensor:
            tensor = tape.result(step, index)
            tensor.mask, tensor._logits = mask(tape, given), logits(tape, given)
            return tensor

        return make

    def _source(self, x: Tensor) -> _Maker:
        if x._requires_grad or x._is_weight:
            if (position := self._positions.get(id(x))) is None:
                raise _UnskippableError
            return lambda tape, given: tape.sources[position]
        fixed = x._tape is None and x.mask is None and not (x._borrowed or x._shares_memory)
        if not fixed or id(x) in self._tape.slots:
            raise _UnskippableError
        array = x._array
        return lambda tape, given: wrap(array.copy())
