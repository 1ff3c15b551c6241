"""A backward pass across flushes, taken one tape at a time so that each segment can be skipped.

A node pair, a `print` or `loss.item()` cuts the forward pass into several tapes, with plain Links
between them. The steps of one tape determine its segment of the pass, whatever the others hold.
"""

import heapq
from collections.abc import Hashable, Sequence
from typing import Any

from dnn.core import journal
from dnn.core.revision import Tracked
from dnn.graph.backward import add_gradient, backpropagate, pull_back
from dnn.graph.context import context
from dnn.graph.link import Link, edge
from dnn.graph.pieces import is_small_read
from dnn.graph.skipping import skip
from dnn.graph.tape import Tape
from dnn.graph.tensor import Tensor
from dnn.ir.op import INPUT
from dnn.ir.steps import Step, by_slot

_Seeds = Sequence[tuple[Tensor, Tensor]]
_Gradients = dict[Hashable, Tensor]
_FEW_READERS = 12


def backpropagate_by_segments(
    seeds: _Seeds, wanted: Sequence[Tensor] | None, free: bool
) -> _Gradients | None:
    """Return the gradients of the leaves, or None if the graph needs the sweep over every Link.

    That sweep also serves for inner values, and explains a graph that is freed or out of date.
    """
    leaves = None if wanted is None else set(wanted)
    if leaves and any(_place(x) is not x for x in leaves):
        return None
    segments = _find_segments([y for y, _ in seeds])
    if segments is None:
        return None
    if len(segments) > _FEW_READERS and sum(s.reads_little() for s in segments) > _FEW_READERS:
        return None  # A loop over `x[:, t]`, whose pieces only one sweep can add up together.
    useful: set[Hashable] = set()
    for segment in reversed(segments):
        if not segment.choose_inputs(leaves, useful):
            return None
    journal.disturb()  # The steps of the open tape do not show what lies behind it.
    grads: _Gradients = {}
    outer = context.recording, context.differentiating
    context.recording, context.differentiating = False, True
    try:
        for y, dy in seeds:
            add_gradient(grads, _place(y), dy)
        segments.reverse()
        while segments:  # Each is let go once it has been passed.
            segments.pop().pass_through(grads, free)
    finally:
        context.recording, context.differentiating = outer
    return grads


def _place(x: Tensor) -> Any:
    """Return what identifies a value: (tape, slot), (Link, output index), or the leaf itself."""
    if x._tape is not None and x._requires_grad:
        return x._tape, x._slot
    return x if x._link is None else (x._link, x.index)


def _find_segments(outputs: Sequence[Tensor]) -> list[Any] | None:
    """Return the segments behind `outputs`, latest first, or None if two depend on each other."""
    found: dict[Any, Any] = {}
    waiting: list[tuple[int, int, Any]] = []
    segments: list[Any] = []
    while True:
        for x in outputs:
            if (place := _place(x)) is x:
                continue
            maker, index = place
            if (segment := found.get(maker)) is None:
                segment = found[maker] = _OfTape(maker) if type(maker) is Tape else _OfLink(maker)
                heapq.heappush(waiting, (-segment.serial, len(found), segment))
            if segments and segment.serial >= segments[-1].serial:
                return None
            segment.outputs[index] = x
        if not waiting:
            return segments
        segments.append(heapq.heappop(waiting)[2])
        if not segments[-1].is_intact():
            return None
        outputs = segments[-1].find_inputs()


def _is_useful(x: Tensor, leaves: set[Tensor] | None, useful: set[Hashable]) -> bool:
    place = _place(x)
    return (leaves is None or x in leaves) if place is x else place in useful


class _OfLink:
    """A call that has run at once, such as a node pair's."""

    def __init__(self, link: Link) -> None:
        self._link, self.serial = link, getattr(link, "_serial", 0)
        self.outputs: dict[int, Tensor] = {}
        self._needs: tuple[bool, ...] = ()

    def is_intact(self) -> bool:
        node = self._link.layer_node if type(self._link) is Link else None
        return node is not None and node._routes is None

    def find_inputs(self) -> Sequence[Tensor]:
        return self._link.inputs

    def reads_little(self) -> bool:
        return self._link.layer_node._sum_of_pieces is not None  # type: ignore[union-attr]

    def choose_inputs(self, leaves: set[Tensor] | None, useful: set[Hashable]) -> bool:
        link = self._link
        self._needs = tuple(
            [x._requires_grad and _is_useful(x, leaves, useful) for x in link.inputs]
        )
        if True in self._needs:
            link._check_versions()
            useful.update([(link, index) for index in self.outputs])
        return True

    def pass_through(self, grads: _Gradients, free: bool) -> None:
        link, needs = self._link, self._needs
        if True not in needs:
            return
        dys = [grads.pop((link, index), None) for index in range(link.num_outputs)]
        if any(dy is not None for dy in dys):
            for x, dx, needed in zip(link.inputs, pull_back(link, dys, needs), needs, strict=True):
                if needed and dx is not None:
                    add_gradient(grads, _place(x), dx)
        if free:
            link._free()


class _OfTape:
    """The steps of one tape that lie behind some of its tensors."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self.serial = tape, tape.marks[-1][1] + 1
        self.outputs: dict[int, Tensor] = {}

    def is_intact(self) -> bool:
        tape = self._tape
        if tape.is_open and tape.time != journal.clock.now:
            tape.refresh()
        usable = tape is context.tape() if tape.is_open else tape.has_run and not tape.failure
        if not (usable and tape.regular and tape.sources):
            return False
        self._record = _record_of(tape.step)
        self._behind = [self._record.behind(slot) for slot in self.outputs]
        index = tape._index
        return index is None or not (
            index.leaves or any(index.freed.intersection(b.steps) for b in self._behind)
        )

    def find_inputs(self) -> Sequence[Tensor]:
        sources = self._tape.sources
        self._inputs = {p: sources[p] for behind in self._behind for p in behind.positions}
        return list(self._inputs.values())

    def reads_little(self) -> bool:
        return any(behind.reads_little for behind in self._behind)

    def choose_inputs(self, leaves: set[Tensor] | None, useful: set[Hashable]) -> bool:
        tape, found = self._tape, self._inputs
        self._inputs = inputs = {
            position: x
            for position, x in found.items()
            if x._requires_grad and _is_useful(x, leaves, useful)
        }
        for slot, behind in zip(self.outputs, self._behind, strict=True):
            if not inputs.keys().isdisjoint(behind.positions):
                useful.add((tape, slot))
                if not (tape.is_open or _is_up_to_date(tape, behind.read)):
                    return False
        return len(set(map(_place, inputs.values()))) == len(inputs)

    def pass_through(self, grads: _Gradients, free: bool) -> None:
        tape, xs = self._tape, list(self._inputs.values())
        dys = {slot: grads.pop((tape, slot)) for slot in self.outputs if (tape, slot) in grads}
        if not (xs and dys):
            return
        tape_pass = self._record.pass_for(tuple(dys), tuple(self._inputs), free)
        places = list(map(_place, xs))
        ys, totals = [self.outputs[slot] for slot in dys], list(map(grads.get, places))
        found = tape_pass.take(tape, ys, list(dys.values()), xs, totals)
        grads.update([(p, dx) for p, dx in zip(places, found, strict=True) if dx is not None])


def _is_up_to_date(tape: Tape, positions: Sequence[int]) -> bool:
    """Tell whether these inputs of a tape that has run still hold what they did."""
    for position in positions:
        x: Any = tape.sources[position]
        if x.version != tape.versions[position] if x._is_weight else x._assigned_at >= 0:
            return False
    return True


class _Behind:
    """The tracked steps that lead to one slot.

    Attributes:
        steps: Their slots.
        values: The slots of what they read and give.
        read, positions: Those of the inputs that they read, and of the tracked ones among them.
    """

    def __init__(self, makers: list[Step], slot: int) -> None:
        steps: set[int] = set()
        values: set[int] = set()
        pending = [makers[slot]]
        self.reads_little = False
        while pending:
            step = pending.pop()
            if step.tracked and step.op is not INPUT and step.slot not in steps:
                steps.add(step.slot)
                values.update(step.inputs, range(step.slot, step.end))
                pending += [makers[operand] for operand in step.inputs]
                source = makers[step.inputs[0]]
                self.reads_little |= is_small_read(step, source.types[step.inputs[0] - source.slot])
        inputs = [makers[value] for value in sorted(values) if makers[value].op is INPUT]
        self.steps, self.values = steps, values
        self.read = [step.input_count - 1 for step in inputs]
        self.positions = [step.input_count - 1 for step in inputs if step.tracked]


class _Record:
    """What has been worked out for the backward passes through one record."""

    def __init__(self, last: Step) -> None:
        self._makers = by_slot(last.record())
        self._behind: dict[int, _Behind] = {}
        self._passes: dict[Hashable, _TapePass] = {}

    def behind(self, slot: int) -> _Behind:
        if slot not in self._behind:
            self._behind[slot] = _Behind(self._makers, slot)
        return self._behind[slot]

    def pass_for(
        self, slots: tuple[int, ...], positions: tuple[int, ...], free: bool
    ) -> "_TapePass":
        """Return the pass from the outputs in `slots` to the inputs at `positions`."""
        key = slots, positions, free
        if key not in self._passes:
            values = {value for slot in slots for value in self.behind(slot).values}
            self._passes[key] = _TapePass(sorted(values), free)
        return self._passes[key]


def _record_of(last: Step) -> _Record:
    record: _Record | None = last.plans.get(_Record) if last.plans else None
    if record is None:
        last.remember(_Record, record := _Record(last))
    return record


class _TapePass(Tracked):
    """Owns the traces of one pass through one record.

    A jump takes the arrays of a call's own tape from its arguments alone. So if the forward tape
    has run, every value that the pass might read from it is an argument.
    """

    _follows_links = _serves_any_weights = True

    def __init__(self, values: list[int], free: bool) -> None:
        self._values, self._free = values, free
        # The values that the run did not keep and the pass does read, and the steps that it frees.
        self._recomputed: frozenset[int] = frozenset()
        self._freed: frozenset[int] = frozenset()

    def take(self, tape: Tape, *arguments: list[Any]) -> list[Tensor | None]:
        """Return the gradients of `xs`, given `ys, dys, xs` and the totals of `xs` so far."""
        if tape.is_open:
            return skip(self, _TapePass._run, *arguments, None)
        tensors = tape.tensors_at(self._values, tape.index)
        operands = [  # Leaving out one whose `data` is new makes the pass run, and explain that.
            x if (x._array is not None or slot in self._recomputed) and x._assigned_at < 0 else None
            for slot, x in zip(self._values, tensors, strict=True)
        ]
        found = skip(self, _TapePass._run, *arguments, operands)
        if self._free:
            tape.free_all(self._freed)
        return found

    def _run(self, ys: Any, dys: Any, xs: Any, totals: Any, operands: Any) -> list[Any]:
        tape = ys[0]._tape
        starts = [pair for pair in zip(xs, totals, strict=True) if pair[1] is not None]
        seeds, freed = [*zip(ys, dys, strict=True), *starts], set(tape.index.freed)
        grads = backpropagate(seeds, xs, free=self._free, within=tape)
        self._freed |= tape.index.freed - freed
        if operands is not None and (current := context.tape()) is not None:
            self._recomputed |= {x._slot for x in current.sources if x._tape is tape}
        return [grads.get(edge(x)) for x in xs]
