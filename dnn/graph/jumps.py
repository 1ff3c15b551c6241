"""Tracing what a call does to a tape, and doing the same to a later tape in one jump.

The extension has the usual case of `signatures`, `make` and a `Jump`'s methods too, in
bind_recorder.cpp. It reads an `Outline` and the forms of results by position.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from dnn.core import journal, revision
from dnn.graph.context import context, no_tape
from dnn.graph.tape import UNRECORDABLE, Tape
from dnn.graph.tensor import Tensor, traces, wrap
from dnn.ir.steps import Step, by_slot

_T = TypeVar("_T")
_SETTINGS = frozenset({type(None), bool, int, float, str})
_array_of, _version_of = attrgetter("_array"), attrgetter("_version")

Form = tuple[Any, ...]
"""How to make a result again: one of these kinds, and then its operands."""
_SETTING, _ARGUMENT, _RESULT, _COLLECTION, _OF_TAPE = range(5)


class UnskippableError(Exception):
    """An argument or a result is something that a jump cannot follow."""


def aside(compute: Callable[[], _T]) -> _T:
    """Run host code, whose ops and effects are no part of the thread's tape."""
    tape, context.tape = context.tape, no_tape
    disturbances = journal.disturbances()
    try:
        return compute()
    finally:
        context.tape = tape
        journal.overlook(disturbances)


def signatures(values: Iterable[Any], tape: Tape, given: list[Tensor]) -> Hashable:
    """Return what identifies arguments on `tape`, and list their Tensors in `given`."""
    found: list[Any] = []
    for value in values:
        kind = type(value)
        if isinstance(value, Tensor):
            slot = value._slot if value._tape is tape else tape.enter(value)
            if slot == UNRECORDABLE:
                raise UnskippableError
            given.append(value)
            if value.mask is None and value._logits is None:
                found.append(slot)
            else:
                found.append((slot, signatures((value.mask, value._logits), tape, given)))
        elif kind in _SETTINGS:
            found.append((kind, value))
        elif kind is tuple or kind is list:
            found.append((kind, signatures(value, tape, given)))
        elif kind is dict:
            found.append((kind, tuple(value), signatures(value.values(), tape, given)))
        else:
            raise UnskippableError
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
        # A backward pass reaches tensors through the record, whichever those are this time.
        self._follows_links = getattr(owner, "_follows_links", False)
        self._by_identity = not getattr(owner, "_serves_any_weights", False)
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
        elif x._borrowed:
            self.feeds.setdefault(position, x._array.copy)

    def reread(self, x: Tensor, slot: int) -> None:
        by_identity = self._by_identity and (x._is_weight or not self._follows_links)
        if by_identity and id(x) in self.slots and id(x) not in self._arguments:
            self.known.setdefault(x, self.slots[id(x)])

    def saw_values(self, x: Tensor) -> None:
        """Hear that Python has been given the array of a Tensor."""
        if x._is_weight or x._tape is not None or id(x) in self.tape.slots:
            self.pure = False


class Outline(NamedTuple):
    """The effect of a traced call. If `end` is None, the call has to run each time.

    Attributes:
        known: The `id` and the slot of each source that must be on the tape already.
        fresh: The `id` of each weight that must not be.
        decides, feeds: Whether the jump has to ask the host.
        sources: The tensors that join the tape.
        slots, written, checks: What joins the tape's tables of those names.
    """

    end: Step | None
    known: tuple[tuple[int, int], ...]
    fresh: tuple[int, ...]
    decides: bool
    sources: tuple[Tensor, ...]
    feeds: bool
    slots: dict[int, int]
    written: dict[int, int]
    checks: dict[int, Any]
    form: Form


class Jump:
    __slots__ = ("_decisions", "_feeds", "_held", "outline")

    def __init__(self, trace: Trace, result: Any) -> None:
        self._decisions, self._feeds = trace.decisions, list(trace.feeds.items())
        self._held = list(trace.known)  # So that no other tensor can take their `id`.
        self.outline = Outline(None, (), (), bool(self._decisions), (), False, {}, {}, {}, ())
        if trace.pure:
            with contextlib.suppress(UnskippableError):
                self.outline = self._outline(trace, _Forms(trace).of(result))

    def _outline(self, trace: Trace, form: Form) -> Outline:
        tape, start = trace.tape, trace.start
        known = {id(x): slot for x, slot in trace.known.items()}
        sources = tuple(tape.sources[start.input_count :])
        # Constants are made anew by each call, and so are never looked up on a tape.
        fresh = dict.fromkeys(id(x) for x in sources if x._is_weight)
        now = {key: tape.slots[key] for key in (*fresh, *known) if key in tape.slots}
        slots = {key: slot for key, slot in now.items() if known.get(key) != slot}
        return self.outline._replace(
            end=tape.step,
            known=tuple(known.items()),
            fresh=tuple(fresh),
            sources=sources,
            feeds=bool(self._feeds),
            slots=slots,
            written={key: slot for key, slot in tape.written.items() if key in slots},
            checks={slot: check for slot, check in tape.checks.items() if slot >= start.end},
            form=form,
        )

    def applies(self, tape: Tape) -> bool:
        slots, outline = tape.slots, self.outline
        found = all(slots.get(key) == slot for key, slot in outline.known)
        return found and slots.keys().isdisjoint(outline.fresh) and self.decides_alike()

    def decides_alike(self) -> bool:
        return not self._decisions or aside(self._answers_alike)

    def _answers_alike(self) -> bool:
        for ask, answer in self._decisions:  # noqa: SIM110  (A generator would cost as much again.)
            if ask() != answer:
                return False
        return True

    def take(self, tape: Tape, given: list[Tensor]) -> Any:
        outline = self.outline
        assert outline.end is not None
        self.feed(tape)
        tape.slots.update(outline.slots)
        tape.written.update(outline.written)
        tape.checks.update(outline.checks)
        tape.step = outline.end
        return make(outline.form, tape, given)

    def feed(self, tape: Tape) -> None:
        """Add the sources to `tape`, with new values for those that the host computes."""
        fed, sources = aside(self._fed), self.outline.sources
        tape.sources += sources
        tape.arrays += map(_array_of, sources)
        tape.versions += map(_version_of, sources)
        for position, array in fed:
            tape.sources[position], tape.arrays[position] = wrap(array), array

    def _fed(self) -> list[tuple[int, Any]]:
        return [(position, compute()) for position, compute in self._feeds]


def make(form: Form, tape: Tape, given: list[Tensor]) -> Any:
    """Return the results of a jump that `tape` has just taken."""
    kind, first, *others = form
    parts = [make(other, tape, given) for other in others]
    if kind == _RESULT:
        tensor = tape.result(first)
        if parts:
            tensor.mask, tensor._logits = parts
        return tensor
    if kind == _COLLECTION:
        return first(parts)
    return first if kind == _SETTING else given[first] if kind == _ARGUMENT else first(tape)


class _Forms:
    """Describes what a traced call has returned, so that `make` can give its like."""

    def __init__(self, trace: Trace) -> None:
        self._tape, self._start = trace.tape, trace.start.end
        self._steps = by_slot(trace.tape.step.record(self._start))
        self._given = {id(x): position for position, x in enumerate(trace.given)}

    @functools.cached_property
    def _positions(self) -> dict[int, int]:
        return {id(x): position for position, x in enumerate(self._tape.sources)}

    def of(self, value: Any) -> Form:
        kind = type(value)
        if isinstance(value, Tensor):
            return self._tensor(value)
        if kind is tuple or kind is list:
            return _COLLECTION, kind, *map(self.of, value)
        if kind is dict:
            keys = tuple(value)
            return (
                _COLLECTION,
                lambda items: dict(zip(keys, items, strict=True)),
                *map(self.of, value.values()),
            )
        if kind in _SETTINGS:
            return _SETTING, value
        raise UnskippableError

    def _tensor(self, x: Tensor) -> Form:
        if (place := self._given.get(id(x))) is not None:
            return _ARGUMENT, place
        if x._tape is not self._tape:
            return self._source(x)
        if (slot := x._slot) < self._start:
            return _OF_TAPE, lambda tape: tape.tensor_at(slot)
        step = self._steps[slot - self._start]
        plain = x.mask is None and x._logits is None
        companions = () if plain else (self.of(x.mask), self.of(x._logits))
        return _RESULT, step.results[slot - step.slot], *companions

    def _source(self, x: Tensor) -> Form:
        if x._requires_grad or x._is_weight:
            if (position := self._positions.get(id(x))) is None:
                raise UnskippableError
            return _OF_TAPE, lambda tape: tape.sources[position]
        fixed = x._tape is None and x.mask is None and not x._borrowed
        if not fixed or id(x) in self._tape.slots:
            raise UnskippableError
        array = x._array
        return _OF_TAPE, lambda tape: wrap(array.copy())
