"""The backward pass: one iterative sweep over the Links, latest first."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter

from dnn import xumo
from dnn.core import journal
from dnn.core.errors import NonFiniteError
from dnn.graph import debugging
from dnn.graph.context import context, overriding
from dnn.graph.link import Link, RecordedLink, edge
from dnn.graph.pieces import Pieces
from dnn.graph.tensor import Tensor

_Step = tuple[Link, tuple[bool, ...]]


def backpropagate(
    seeds: Iterable[tuple[Tensor, Tensor]],
    wanted: Sequence[Tensor] | None = None,
    *,
    create_graph: bool = False,
    free: bool = False,
    floor: int = -1,
    retained: Sequence[Tensor] | None = None,
    within: object = None,
) -> dict[Hashable, Tensor]:
    """Return gradients by `edge`, for the `wanted` tensors or else for all leaves.

    Args:
        seeds: Pairs of an output and the gradient with respect to it.
        create_graph: Record the pass itself.
        free: Free each Link once it has been passed.
        floor: Treat the outputs of Links with a serial up to this as leaves.
        retained: The tensors whose gradients to return, if they are more than those wanted.
        within: A tape whose inputs to treat as leaves.
    """
    seeds = list(seeds)
    targets = None if wanted is None else set(map(edge, wanted))
    kept = (targets or set()) if retained is None else set(map(edge, retained))
    links = _reachable([y for y, _ in seeds], max(floor, _floor(wanted)), within)
    # The gradients of a tape's inputs are only handed on, so a shortcut may go round them.
    steps = _plan(links, targets, lambda x: within is None and edge(x) in kept)
    del links  # So that each can be freed once it is passed.
    tapes = {link._tape for link, _ in steps if free and isinstance(link, RecordedLink)}
    grads: dict[Hashable, Tensor] = {}
    pieces = Pieces(
        functools.partial(add_gradient, grads),
        lambda x: edge(x) not in kept and x.link._serial > floor,  # type: ignore[union-attr]
    )
    outer = context.recording, context.differentiating
    context.recording, context.differentiating = create_graph, True
    try:
        for y, dy in seeds:
            add_gradient(grads, edge(y), dy)
        while steps:
            link, needs = steps.pop()
            _pass_through(link, needs, grads, kept, pieces)
            if free:
                link._free()
        pieces.finish_all()
    finally:
        context.recording, context.differentiating = outer
    for tape in tapes:
        tape.release_if_freed()
    return grads


def between(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the tensors on the paths from `inputs` to `outputs`, the outputs aside."""
    steps = _plan(_reachable(outputs, _floor(inputs)), set(map(edge, inputs)), lambda x: True)
    return [x for link, needs in steps for x in itertools.compress(link.inputs, needs)]


def _floor(wanted: Sequence[Tensor] | None) -> int:
    """Return a serial at and below which no Link can lead to what is wanted."""
    if not wanted or wanted[0].link is None:
        return -1
    return min(x.link._serial if x.link else -1 for x in wanted)


def _reachable(outputs: Iterable[Tensor], floor: int, within: object = None) -> list[Link]:
    """Return the Links behind `outputs`, earliest first."""
    found: set[Link] = set()
    stack = list(outputs)
    tape = context.tape()
    while stack:
        x = stack.pop()
        if within is not None and x._tape is not within:
            continue
        link = x.link
        if link is not None and within is None and (tape is None or x._tape is not tape):
            journal.disturb()  # The steps on the tape do not show what lies behind this one.
        if link is not None and link not in found and link._serial > floor:
            link._check_not_freed()
            found.add(link)
            stack += link.inputs
    return sorted(found, key=attrgetter("_serial"))


def _plan(
    links: list[Link], wanted: set[Hashable] | None, watched: Callable[[Tensor], bool]
) -> list[_Step]:
    """Keep the Links that lead to something wanted, each with the inputs that do."""
    steps = []
    useful: set[Link] = set()
    for link in links:
        needs = link._differentiable(watched)
        if wanted is not None:
            needs = [
                flows and (x in wanted or x.link in useful or edge(x) in wanted)
                for x, flows in zip(link.inputs, needs, strict=True)
            ]
        if True in needs:
            link._check_versions()
            useful.add(link)
            steps.append((link, tuple(needs)))
    return steps


def _pass_through(
    link: Link,
    needs: tuple[bool, ...],
    grads: dict[Hashable, Tensor],
    kept: set[Hashable],
    pieces: Pieces,
) -> None:
    """Turn the gradients of a Link's outputs into contributions to those of its inputs."""
    dys = []
    reached = False
    for index in range(link.num_outputs):
        key = (link, index)
        if pieces.waiting:
            pieces.finish(key)
        dy = grads.get(key) if key in kept else grads.pop(key, None)
        reached = reached or dy is not None
        dys.append(dy)
    if not reached or (link.layer_node._sum_of_pieces and pieces.take(link, dys[0])):  # type: ignore[arg-type, union-attr]
        return
    dxs = pull_back(link, dys, needs)
    for x, dx, needed in zip(link.inputs, dxs, needs, strict=True):
        if needed and dx is not None:
            add_gradient(grads, edge(x), dx)


def pull_back(
    link: Link, dys: Sequence[Tensor | None], needs: tuple[bool, ...]
) -> Sequence[Tensor | None]:
    """Return the gradients of a Link's inputs, given those of its outputs."""
    if not xumo.gpu_in_use():
        return _pull_back(link, dys, needs)
    with link._device:
        return _pull_back(link, dys, needs)


def _pull_back(
    link: Link, dys: Sequence[Tensor | None], needs: tuple[bool, ...]
) -> Sequence[Tensor | None]:
    assert link.layer_node is not None
    if context.plan_observer is not None:
        return context.plan_observer.pull_back(link, dys, needs)  # type: ignore[no-any-return]
    if not context.debugging:
        return link.layer_node._pull_back(link, dys, needs)
    with overriding(debugging=False):  # The fault is the node's, not that of an op in its rule.
        dxs = link.layer_node._pull_back(link, dys, needs)
    given, results = ([g._data if g is not None else None for g in side] for side in (dys, dxs))
    given = [array for array in given if array is not None]
    what = f"The backward pass of {link.label}"
    debugging.check(what, given, results, {}, lambda: debugging.lines_of(link))
    return dxs


def add_gradient(grads: dict[Hashable, Tensor], key: Hashable, gradient: Tensor) -> None:
    earlier = grads.get(key)
    try:
        grads[key] = gradient if earlier is None else earlier + gradient
    except NonFiniteError:  # In debug mode.
        source = key[0].label if isinstance(key, tuple) else getattr(key, "path", "a leaf")
        lines = debugging.lines_of(key[0]) if isinstance(key, tuple) else ""
        message = f"The sum of the gradients for {source} is not finite.{lines}"
        raise NonFiniteError(message) from None
