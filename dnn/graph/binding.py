"""A built-in call on one array, bound to its plan, so that repeating it needs no tape at all.

For a small model and a single row, opening and flushing a tape would be most of `predict`.
"""

from collections.abc import Callable
from typing import Any

from dnn import xumo
from dnn.core import journal, tree
from dnn.core.journal import clock
from dnn.graph import flushing
from dnn.graph.context import context, overriding
from dnn.graph.jumps import Trace
from dnn.graph.skipping import UNWATCHED, can_skip, watchers
from dnn.graph.tape import UNRECORDABLE, Tape, flush
from dnn.graph.tensor import Tensor, wrap
from dnn.runtime.cpu.program import Program
from dnn.runtime.kernels import dispatch

_MOST_BINDINGS = 64


class Binding:
    """A program, and the tensors behind all its inputs but the first."""

    def __init__(self, program: Program, picks: Any, sources: list[Tensor]) -> None:
        self._program, self._picks = program, picks
        self._sources = [wrap(None), *sources[1:]]
        self.unload()

    def unload(self) -> None:
        # The clock and the versions as of which the arrays hold.
        self._loaded: tuple[int, list[int], list[Any]] = -1, [], []

    def _load(self, others: "dict[Any, Binding | None]") -> list[Any]:
        with flushing.UPDATING:
            now, versions = clock.now, [x._version for x in self._sources]
            _, known, arrays = self._loaded
            if versions != known:
                for other in filter(None, list(others.values()) if known else ()):
                    other.unload()  # Or they would keep old weights alive.
                arrays = [x._array for x in self._sources]
                for x in self._sources:  # So that an update leaves these arrays as they are.
                    x.__dict__["_exposed"] = True
                flushing.add_derived(self._program, self._sources, versions, arrays)
                del arrays[0]
            self._loaded = now, versions, arrays
        return arrays

    def run(self, x: Any, others: "dict[Any, Binding | None]") -> Any:
        time, _, arrays = self._loaded
        if time != clock.now:
            arrays = self._load(others)
        try:
            results = dispatch.cpu.run_program(self._program.code, [x, *arrays])
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return None
        if results is None or type(self._picks) is int:
            return results and results[self._picks]
        return tree.map_structure(results.__getitem__, self._picks)


def run_bound(owner: Any, function: Callable[[Any, Tensor], Any], x: Any) -> Any:
    """Return the results of `function(owner, x)` without gradients, as new arrays.

    Return None if the call has to take a tape: it does more than compute, or a check fails.
    """
    memo = owner._memo
    current = memo is not None and memo.is_current(owner)
    if not (memo.built_in if current else can_skip(owner)):
        return None
    if journal.is_open() or watchers(context.__dict__) != UNWATCHED:
        return None
    bindings, key = owner._memo.bindings, (function, x.shape, x.dtype)
    try:
        binding = bindings[key]
    except KeyError:
        if len(bindings) >= _MOST_BINDINGS:
            bindings.clear()
        binding = bindings[key] = _bind(owner, function, x)
    return binding and binding.run(x, bindings)


def _bind(owner: Any, function: Callable[[Any, Tensor], Any], array: Any) -> Binding | None:
    if dispatch.selected() == "portable" or xumo.use_cupy() or not (array.ndim and array.size):
        return None
    flush()
    tape, x = Tape(), wrap(array)
    if tape.enter(x) == UNRECORDABLE:
        return None
    trace = Trace(tape, [x], owner)
    with journal.Transaction(keep=False), overriding(recording=False), trace.running():
        outputs = function(owner, x)
        leaves = tree.flatten(outputs)
        recorded = tape.is_open and all(getattr(y, "_tape", None) is tape for y in leaves)
        plain = recorded and not (trace.feeds or trace.decisions or tape.written)
        if plain:
            plan = flushing.plan_for(tape.step, tuple(y._slot for y in leaves), commits=False)
    if not (plain and trace.pure) or plan.program is None or plan.program.advice:
        return None
    return Binding(plan.program, tree.pack_as(outputs, plan.picks), tape.sources)
