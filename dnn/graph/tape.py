"""`Tape`: the ops that one thread has recorded and not yet run.

A tape lives as long as one of its tensors does, or as it has writes or checks to make. So work
whose results have all been dropped is never done.
"""

import bisect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from weakref import ref

import numpy as np

from dnn.core import journal
from dnn.core.journal import clock
from dnn.graph import flushing
from dnn.graph.context import context, no_tape
from dnn.graph.link import Link, RecordedLink, next_serial
from dnn.graph.tensor import Tensor, traces, wrap
from dnn.ir.op import FREE, INPUT, WRITE, Op
from dnn.ir.steps import Step, by_slot, cache
from dnn.ir.types import ArrayType
from dnn.runtime.kernels import dispatch

UNRECORDABLE = -1
"""In place of the slot of a tensor that is on a GPU, or holds strings."""

_FEW_CALLS, _FEW_SLOTS = 16, 2048
_INPUT_OPTIONS = {False: {"weight": False}, True: {"weight": True}}
_NO_OPTIONS: dict[str, Any] = {}
_WITH_HISTORY = {"weight": False, "history": True}


class Tape:
    """A position in the trie of records, and the values that this very record is about.

    Attributes:
        step: The last step.
        sources: The tensor behind each input.
        arrays, versions: What each held when it was recorded.
        slots: The slot of each source by its `id`; after a write to it, that of the new value.
        written: For the `id` of each weight with a pending write, the slot of its input.
        tensors: Weak references to the tensors whose values the tape owes.
        checks: For the slot of each check, what it has to say.
        settled: How many of the writes and checks need no more attention.
        trace: What is noting the steps of a call that may be skipped next time.
        is_symbolic: Whether it is an exporter's, which is offered every op and never runs.
        regular: False once one tensor has two inputs, which the steps do not show.
        values: Once it has run, those that were saved for a backward pass, by slot.
        dropped: The slots of the saved values that its `ledger` has had no room for.
        failure: The slot at which its run stopped, and the error.
    """

    # The extension finds these by their offsets.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "arrays",
        "checks",
        "settled",
        "slots",
        "sources",
        "step",
        "tensors",
        "time",
        "trace",
        "versions",
        "written",
    )

    regular = True
    is_open = True
    is_symbolic = False
    has_run = False
    unrelated_calls = 0
    dropped: frozenset[int] = frozenset()
    ledger: Any = None
    failure: tuple[int, BaseException] | None = None
    _index: "_Index | None" = None

    def __init__(self) -> None:
        self.step: Step = (context.plan_observer or cache).root()
        self.sources: list[Tensor] = []
        self.arrays: list[Any] = []
        self.versions: list[int] = []
        self.slots: dict[int, int] = {}
        self.written: dict[int, int] = {}
        self.tensors: list[Callable[[], Tensor | None]] = []
        self.checks: dict[int, Any] = {}
        self.values: dict[int, Any] = {}
        self.time, self.settled = clock.now, 0
        self.trace: Any = None
        self.first_call = context.outermost_calls
        # Pairs of a slot and a serial, which order its Links among those of other tapes.
        self.marks = [(0, next_serial())]
        forget = partial(flushing.unfinished.pop, id(self))  # Ctrl-C is dropped in a `__del__`.
        context.tape = flushing.unfinished[id(self)] = ref(self, forget)

    def apply(self, op: Op, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        """Record an op and return its results, or return None if it has to run at once."""
        if (recorder := dispatch.recorder) is not None:
            return recorder.record_op(self, op, inputs, options)
        key: list[Any] = [op, context.recording]
        for x in inputs:
            key.append(x._slot if x._tape is self else self.enter(x))
        if options:
            key += options.items()
        try:
            step = self.step.children[tuple(key)]
        except (KeyError, TypeError):  # An option may have no hash.
            step = self._first_time(tuple(key), op, inputs, options)  # type: ignore[assignment]
            if step is None:
                return None
        self.step = step
        results = tuple(map(self.result, step.results))
        if step.full and self.trace is None:
            self.flush()
        return results if step.several else results[0]

    def result(self, fields: tuple[Any, ...]) -> Tensor:
        """Return a new Tensor for one of the `results` of a step."""
        tensor = wrap(None)
        tensor._tape, tensor._slot, tensor._type = self, fields[0], fields[1]
        for name, value in fields[2:]:
            setattr(tensor, name, value)
        self.tensors.append(ref(tensor))
        return tensor

    def _first_time(
        self, key: tuple[Any, ...], op: Op, inputs: Sequence[Tensor], options: dict[str, Any]
    ) -> Step | None:
        slots = key[2 : 2 + len(inputs)]
        if UNRECORDABLE in slots or op.infer is None:
            return None
        tracked = False
        if op.differentiable and context.recording:
            for x in inputs:
                if x._requires_grad and id(x) in self.written:
                    return None  # Its Link needs the version that the write will give the weight.
                tracked = tracked or x._requires_grad
        try:
            hash(key)
            types = op.infer(*[x._array_type for x in inputs], **options)
        except (IndexError, OverflowError, TypeError, ValueError):
            return None
        if types is None:
            return None
        if tracked and type(types) is ArrayType:
            tracked = types.dtype.kind == "f"
        return self._located(self.step.extend(key, op, slots, options, types, tracked))

    def _located(self, step: Step) -> Step:
        if context.plan_observer is not None:
            step.origin = context.plan_observer.origin(step.op)
        return step

    def enter(self, x: Tensor) -> int:
        """Return the slot of a tensor that this tape has not computed."""
        slot = self.slots.get(id(x))
        if slot is not None and self.time != clock.now:
            self.refresh()
            slot = self.slots.get(id(x))
        if slot is not None:
            if self.trace is not None:
                self.trace.reread(x, slot)
            return slot
        array = x._array
        if array is None:
            array = x._data
        if type(array) is not np.ndarray and not isinstance(array, np.generic):
            return UNRECORDABLE
        key: tuple[Any, ...] = array.shape, array.dtype, x._requires_grad, x._is_weight
        options = _INPUT_OPTIONS[x._is_weight]
        if x._requires_grad and (x._tape is not None or x._link is not None):
            key += ("history",)  # A backward pass goes on beyond it, but stops at a leaf.
            options = _WITH_HISTORY
        step = self.step.children.get(key)
        if step is None:
            if array.dtype.kind not in "biuf" or not array.dtype.isnative:
                return UNRECORDABLE
            kind = ArrayType(array.shape, array.dtype)
            step = self.step.extend(key, INPUT, (), options, kind, x._requires_grad)
        if self.trace is not None:
            self.trace.entered(x, len(self.sources))
        if x._borrowed:
            array = array.copy()
            x._array, x._borrowed = array, False
        if x._requires_grad and not x._is_weight:
            next_serial()  # Its Link may be another thread's, and later than this tape's last mark.
        self.step = step
        self.sources.append(x)
        self.arrays.append(array)
        self.versions.append(x._version)
        self.slots[id(x)] = step.slot
        return step.slot

    def refresh(self) -> None:
        """Forget the slots of the weights that have been assigned since they were recorded."""
        self.time = clock.now
        for source, version in dict(zip(self.sources, self.versions, strict=True)).items():
            if source._version != version and id(source) not in self.written:
                self.slots.pop(id(source), None)
                self.regular = False

    def note(self, op: Op, slots: tuple[int, ...], types: Any = ()) -> int:
        """Record a step that computes nothing, and return its slot."""
        step = self.step.children.get(key := (op, slots))
        self.step = step or self._located(self.step.extend(key, op, slots, _NO_OPTIONS, types))
        return self.step.slot

    def write(self, weights: Sequence[Tensor], values: Sequence[Tensor]) -> None:
        """Record that each weight takes a value of its own type."""
        for weight, value in zip(weights, values, strict=True):
            source = self.written.setdefault(id(weight), self.enter(weight))
            slot = value._slot if value._tape is self else self.enter(value)
            self.slots[id(weight)] = self.note(WRITE, (source, slot), value._array_type)
        self.settle()

    def settle(self) -> None:
        """Leave new writes and checks to the open transaction. If there is none, make them."""
        if self.step.effects <= self.settled:
            return
        if self.trace is not None or journal.is_open():
            journal.defer(self)
        elif flushing.checks_pass_at_once(self):
            journal.release(self)
        else:
            self.flush()

    def wrap_up(self) -> None:
        """Do what is due after a jump, or after the call that was traced for one."""
        if self.is_open:
            self.settle()
        if self.is_open and self.step.full:
            self.flush()

    def flush(self, final: bool = False) -> None:
        """Run the record. If `final`, its writes and those before it can no longer be undone."""
        if traces and context.watch is not None:
            context.watch.before_flush(self)
        self.abandon()
        flushing.run(self, commits=True, final=final)

    def abandon(self) -> None:
        """End the record. Its writes are not made, and its tensors are computed when read."""
        self.is_open = False
        journal.release(self)
        if context.tape() is self:
            context.tape = no_tape

    def read(self, x: Tensor) -> Any:
        """Return the array of one of its tensors, which has none yet."""
        if context.tape() is self:
            self.flush()
        elif not self.has_run or self.is_open:
            flushing.run(self, commits=False, final=False)
        if x._array is None:
            x._array = flushing.compute_again(self, x._slot)
        return x._array

    def mark(self, serial: int) -> None:
        """Make the Links of later steps later than `serial`."""
        if self.marks[-1][0] == self.step.end:
            self.marks.pop()
        self.marks.append((self.step.end, serial))

    @property
    def index(self) -> "_Index":
        if self._index is None:
            self._index = _Index()
        return self._index.updated(self)

    def link_of(self, slot: int) -> Link:
        """Return the Link of a tracked step. Links are made only when somebody asks for them."""
        if self._index is not None and (link := self._index.links.get(slot, no_tape)()):
            return link
        index = self.index
        step = index.steps[slot]
        link = index.links.get(step.slot, no_tape)()
        if link is None:
            start, serial = self.marks[bisect.bisect(self.marks, (step.slot + 1,)) - 1]
            link = RecordedLink(self, index, step, serial + 1 + step.slot - start)
            index.links[step.slot] = ref(link)
        return link

    def tensor_at(self, slot: int) -> Tensor:
        return self.tensors_at((slot,), self.index)[0]

    def tensors_at(self, slots: Iterable[int], index: "_Index") -> list[Tensor]:
        """Return the very Tensor in each slot if it is alive, and otherwise a new one."""
        tensors = []
        for slot in slots:
            step = index.steps[slot]
            if step.op is INPUT:
                tensor = self.sources[step.input_count - 1]
            elif (tensor := index.tensors.get(slot, no_tape)()) is None:
                tensor = self.result(step.results[slot - step.slot])
                tensor._array = self.values.get(slot)
            tensors.append(tensor)
        return tensors

    def free(self, step: Step) -> None:
        """Note that a backward pass has freed the Link of `step`."""
        if context.tape() is self:
            self.note(FREE, (step.slot,))
        (self._index or self.index).freed.add(step.slot)
        for slot in range(step.slot, step.end):
            self.values.pop(slot, None)

    def free_all(self, slots: Iterable[int]) -> None:
        """Free the Links of the steps in these slots, on a tape that has run."""
        index = self.index
        for slot in slots:
            self.free(index.steps[slot])
            if (link := index.links.get(slot, no_tape)()) is not None:
                link._forget()
        self.release_if_freed()

    def release_if_freed(self) -> None:
        """Let go of the inputs if the tape has run, and no Link leads back to them any more."""
        if self.has_run and not self.is_open:
            index = self.index
            alive = [x for weak in self.tensors if (x := weak()) is not None and x._tape is self]
            if all(x._array is not None for x in alive) and index.freed.issuperset(
                index.steps[x._slot].slot for x in alive if x._requires_grad
            ):
                self.release()

    def release(self) -> None:
        self.sources, self.arrays, self.values = [], [], {}

    def cut(self, x: Tensor) -> None:
        """Make one of its tensors a leaf, also for the steps that have read it."""
        self.index.leaves.append(x)


class _Index:
    """The tables of a tape that only its Links need.

    Attributes:
        steps: By slot.
        freed: The slots of the steps whose Links are freed.
        leaves: The tensors that have been unchained, which must outlive their users.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.tensors: dict[int, Callable[[], Any]] = {}
        self.links: dict[int, Callable[[], RecordedLink | None]] = {}
        self.freed: set[int] = set()
        self.leaves: list[Tensor] = []
        self._tensors_seen = 0

    def updated(self, tape: Tape) -> "_Index":
        if (start := len(self.steps)) < tape.step.end:
            steps = tape.step.record(start)
            for step in steps:
                if step.op is FREE:
                    self.freed.add(step.inputs[0])
                elif step.op is INPUT and tape.is_open and not step.options["weight"]:
                    # A jump does not list its constants and keys. A backward pass that entered one
                    # again would be traced with this step's value for good.
                    tape.slots.setdefault(id(tape.sources[step.input_count - 1]), step.slot)
            self.steps[start:] = by_slot(steps)
        for position in range(self._tensors_seen, len(tape.tensors)):
            if (tensor := (weak := tape.tensors[position])()) is not None:
                self.tensors[tensor._slot] = weak
            self._tensors_seen = position + 1
        return self


def tape_for(inputs: Sequence[Tensor]) -> Tape | None:
    """Return the tape on which to record an op of these inputs, or None if it runs at once."""
    tape: Tape | None = context.tape()
    if tape is not None:
        for x in inputs:
            if x._tape is tape:
                return tape  # type: ignore[no-any-return]
        if tape.is_symbolic:
            return tape
    wanted = (
        context.caller is not None
        or context.differentiating
        or journal.is_open()
        or (tape is not None and tape.trace is not None)
        or (context.recording and any(x._requires_grad for x in inputs))
    )
    if not wanted or runs_op_by_op():
        return None
    for x in inputs:
        array = x._array
        if not (array is None or type(array) is np.ndarray or isinstance(array, np.generic)):
            return None
    return tape or Tape()


def runs_op_by_op() -> bool:
    """Tell whether somebody in this thread has to see each op's values as it is called."""
    observed = context.observer is not None and context.plan_observer is None
    return context.debugging or observed


def bound_unrelated_calls(first_input: Any) -> None:
    """Hear of an outermost call. A loop that never reads a value must not grow one tape forever."""
    tape = context.tape()
    if tape is not None and getattr(first_input, "_tape", None) is not tape:
        tape.unrelated_calls += 1
        long = tape.unrelated_calls > _FEW_CALLS and tape.step.end > _FEW_SLOTS
        if long and tape.trace is None and not (journal.is_open() or tape.is_symbolic):
            tape.flush()


def flush(*, final: bool = False) -> None:
    """Run whatever this thread has recorded."""
    if (tape := context.tape()) is not None:
        tape.flush(final)
