"""Skipping dnn's own Python, when it would only record the same steps as last time.

The first call is traced. If it did nothing but record ops, the next one with arguments in the same
slots jumps along the trie to where that one ended. A user's code is never skipped.
"""

from collections.abc import Callable, Hashable
from operator import is_, itemgetter
from typing import Any, TypeVar
from weakref import ref

import numpy as np

from dnn import xumo
from dnn.core import revision, tree
from dnn.core.garbage import uncollected
from dnn.core.journal import clock
from dnn.graph.context import context
from dnn.graph.jumps import Jump, Trace, UnskippableError, aside, signatures
from dnn.graph.tape import Tape
from dnn.graph.tensor import Tensor, traces, wrap
from dnn.ir.steps import Step, cache
from dnn.runtime.kernels import dispatch

_T = TypeVar("_T")
_MOST_JUMPS, _MOST_VARIANTS = 4096, 8
# The fields of the context that choose between ops, and those under which all Python has to run.
_modes = itemgetter("recording", "training", "stream")
watchers = itemgetter("shard", "dry_run", "debugging", "observer", "plan_observer")
UNWATCHED = None, False, False, None, None


class Memo:
    """What is known of one object's calls, for as long as the revision stays the same."""

    __slots__ = ("__weakref__", "bindings", "built_in", "jumps", "owner", "revision")

    def __init__(self, owner: Any) -> None:
        self.owner = ref(owner)
        self.renew(owner)
        cache.holders[self] = None

    def renew(self, owner: Any) -> None:
        current = revision.current
        self.jumps: dict[Hashable, tuple[Jump, ...]] = {}
        self.bindings: dict[Hashable, Any] = {}
        self.built_in = revision.built_in_throughout(owner)
        self.revision = current  # Last, so that no other thread trusts what is stale.

    def is_current(self, owner: Any) -> bool:
        return self.revision == revision.current and self.owner() is owner

    def clear(self) -> None:
        self.jumps, self.bindings = {}, {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy of the owner starts afresh.


def can_skip(owner: Any) -> bool:
    """Tell whether `owner`, and all that it holds, is dnn's own."""
    memo = owner._memo
    if memo is None or memo.owner() is not owner:
        memo = owner.__dict__["_memo"] = Memo(owner)
    elif memo.revision != revision.current:
        memo.renew(owner)
    built_in: bool = memo.built_in
    return built_in


def skip(owner: Any, function: Callable[..., _T], *args: Any) -> _T:
    """Return `function(owner, *args)`, without running it if it has been traced.

    Its ops may depend only on the public attributes of `owner` and of what that holds, on the
    types and masks of the Tensors in `args`, on the numbers and strings there, on `training`, and
    on what it asks through `feed` and `decide`. It is run every time if it reads a value, warns,
    or writes to the journal. Any other effect that it has on Python objects is not repeated.
    """
    if (recorder := dispatch.recorder) is not None:
        result: _T = recorder.jump_if_known(owner, function, args)
        if result is not NotImplemented:
            return result
    return _skip(owner, function, args)


def _skip(owner: Any, function: Callable[..., _T], args: tuple[Any, ...]) -> _T:
    state = context.__dict__
    tape: Tape | None = state["tape"]()
    if (
        (tape is not None and tape.trace is not None)
        or (watchers(state) != UNWATCHED and not _only_divided(state))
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
        signature = signatures(args, tape, given)
    except UnskippableError:
        return function(owner, *args)
    key = tape.step, function, *_modes(state), signature
    if (shard := state["shard"]) is not None:
        key += shard.share, state["first_row"]
    for jump in owner._memo.jumps.get(key, ()):
        if jump.applies(tape):
            if jump.outline.end is None:
                return function(owner, *args)
            result: _T = jump.take(tape, given)
            break
    else:
        result = _traced(key, Trace(tape, given, owner), owner, function, args)
    tape.wrap_up()
    return result


def _only_divided(state: dict[str, Any]) -> bool:
    """A rank's own rows may be skipped over too. A transfer reads values, and so never is."""
    shard, *others = watchers(state)
    return shard is not None and shard.divided and not any(others)


def _traced(key: Hashable, trace: Trace, owner: Any, function: Any, args: Any) -> Any:
    jumps = owner._memo.jumps
    with uncollected(), trace.running():
        result = function(owner, *args)
    if len(jumps) >= _MOST_JUMPS:
        jumps.clear()
    jump, earlier = Jump(trace, result), jumps.get(key)
    # What disturbs a first call, such as a warning, may happen only once.
    variants = () if earlier is None and jump.outline.end is None else (*(earlier or ()), jump)
    jumps[key] = variants[-_MOST_VARIANTS:]
    return result


def feed(compute: Callable[[], Any]) -> Tensor:
    """Return a small host array, such as a random key, that a skipped call must compute afresh.

    `compute` must not refer strongly to the object whose call is skipped.
    """
    tape = context.tape()
    x = wrap(aside(compute))
    if tape is not None and tape.trace is not None:
        tape.trace.feeds[len(tape.sources)] = compute
        tape.enter(x)
    return x


def decide(ask: Callable[[], _T]) -> _T:
    """Return a host value that chooses which ops to record. `ask` has no side effects."""
    tape = context.tape()
    answer = aside(ask)
    if tape is not None and tape.trace is not None:
        tape.trace.decisions.append((ask, answer))
    return answer


def follow(setting: Any) -> None:
    """Skip the running call only while a list or a dict that it reads has not been edited."""
    if traces and type(setting) in (list, dict):
        before = tree.flatten(setting)

        def is_unedited() -> bool:
            now = tree.flatten(setting)
            return len(now) == len(before) and all(map(is_, now, before))

        decide(is_unedited)


if dispatch.missing_reason() is None:
    dispatch.cpu.recorder_setup((Tensor, Tape, Step, Memo, Jump), context, clock, revision)
