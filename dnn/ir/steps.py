"""Every record that has been seen, as paths through one trie.

A record is identified by its last `Step`. Recording an op that has followed the same steps before
is one look-up in a dict, which yields the types of its results. Values are numbered by slots.
"""

from collections.abc import Hashable
from typing import Any

from dnn.core.weak import WeakKeyDictionary
from dnn.ir.op import EFFECTS, INPUT, Op
from dnn.ir.types import ArrayType

MOST_SLOTS = 2**19
"""A record with more values than this is run, whether or not anything is read."""

_MOST_INPUT_BYTES = 2**28
# How many steps and planned steps the trie may hold, unless a few long records need more.
_CAPACITY = 2**16
_TRACKED = "_requires_grad", True
_new = object.__new__


class Step:
    """One op of a record, and the record up to there.

    Attributes:
        inputs: The slots that it reads.
        slot, end: The range of the slots of its results. Every step has one at least.
        results: For each result: its slot, its type, and the other attributes of its Tensor.
        several: Whether the op returns a tuple.
        tracked: Whether its float results require a gradient.
        input_count: How many inputs the record has, this step included.
        effects: Likewise for writes and checks.
        full: Whether the record has reached the bound on pending work.
        has_history: Whether a backward pass can go on beyond one of the record's inputs.
        origin: Where in a user's program it was recorded, if anybody has asked.
        children: The steps that have followed it.
        plans: What has been worked out for the record that ends here.
    """

    __slots__ = (
        "children",
        "effects",
        "end",
        "full",
        "has_history",
        "input_bytes",
        "input_count",
        "inputs",
        "op",
        "options",
        "origin",
        "parent",
        "plans",
        "results",
        "several",
        "slot",
        "tracked",
        "types",
    )

    def __init__(self) -> None:
        """Make the empty record."""
        self.parent: Step | None = None
        self.op: Op = INPUT
        self.inputs: tuple[int, ...] = ()
        self.options: dict[str, Any] = {}
        self.types: tuple[ArrayType, ...] = ()
        self.slot = self.end = self.input_count = self.input_bytes = self.effects = 0
        self.several = self.tracked = self.full = self.has_history = False
        self.origin: Any = None
        self.results: tuple[tuple[Any, ...], ...] = ()
        self.children: dict[Hashable, Step] = {}
        self.plans: dict[Hashable, Any] | None = None

    def extend(
        self,
        key: Hashable,
        op: Op,
        inputs: tuple[int, ...],
        options: dict[str, Any],
        types: Any,
        tracked: bool = False,
    ) -> "Step":
        """Add the step that `key` will lead to. `types` is what a shape rule returns."""
        step = _new(Step)
        step.parent, step.op, step.inputs, step.options = self, op, inputs, options
        step.tracked, step.origin, step.children, step.plans = tracked, None, {}, None
        step.input_count, step.input_bytes = self.input_count, self.input_bytes
        step.effects, step.has_history, step.results = self.effects, self.has_history, ()
        step.slot = slot = self.end
        if type(types) is ArrayType:
            step.several, step.types, step.end = False, (types,), slot + 1
        else:
            step.several, step.types, step.end = True, tuple(types), slot + (len(types) or 1)
        if op is INPUT:
            step.input_count += 1
            if not options["weight"]:
                step.has_history |= "history" in options
                step.input_bytes += types.nbytes
        elif op in EFFECTS:
            step.effects += 1
        elif step.several or types[1].kind != "f":
            step.results = _results(step)
        else:
            step.results = ((slot, types, _TRACKED) if tracked else (slot, types),)
        step.full = step.end > MOST_SLOTS or step.input_bytes > _MOST_INPUT_BYTES
        cache.size += 1
        return self.children.setdefault(key, step)

    def record(self, start: int = 0) -> list["Step"]:
        """Return the steps up to this one, in order, from slot `start` on."""
        steps, step = [], self
        while step.parent is not None and step.slot >= start:
            steps.append(step)
            step = step.parent
        return steps[::-1]

    def remember(self, key: Hashable, plan: Any) -> None:
        if self.plans is None:
            self.plans = {}
        self.plans[key] = plan
        cache.size += self.end
        cache.longest = max(cache.longest, self.end)


def _results(step: Step) -> tuple[tuple[Any, ...], ...]:
    results = []
    for index, type in enumerate(step.types):
        fields: tuple[Any, ...] = step.slot + index, type
        if type[1].kind != "f":
            fields += (("_maker", f"ops.{step.op.name}"),)
        elif step.tracked:
            fields += (_TRACKED, ("index", index)) if index else (_TRACKED,)
        results.append(fields)
    return tuple(results)


def by_slot(steps: list[Step]) -> list[Step]:
    """Return the step behind each slot of a record."""
    makers: list[Step] = []
    for step in steps:
        if step.several:
            makers += [step] * (step.end - step.slot)
        else:
            makers.append(step)
    return makers


class Cache:
    """The trie, which starts afresh when it has grown too large.

    Attributes:
        holders: Whatever else refers to steps, as keys, to be cleared along with it.
    """

    def __init__(self) -> None:
        self._root = Step()
        self.size = self.longest = 0
        self.holders: WeakKeyDictionary[Any, None] = WeakKeyDictionary()

    def root(self) -> Step:
        """Return the step that a new record starts from."""
        if self.size > _CAPACITY and self.size > 8 * self.longest:
            self.clear()
        return self._root

    def clear(self) -> None:
        """Forget all records and plans. Those in use stay valid."""
        pending, self._root = [self._root], Step()
        self.size = self.longest = 0
        for holder in self.holders:
            holder.clear()
        while pending:  # Without its cycles, the trie is freed at once.
            step = pending.pop()
            children, step.children, step.plans = step.children, {}, None
            pending += children.values()


cache = Cache()
