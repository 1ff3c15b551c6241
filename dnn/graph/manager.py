"""`GradManager`: gradients on demand, with a cache and with hooks into the backward pass."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from dnn.core import tree
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError, GraphError
from dnn.graph.backward import pull_back
from dnn.graph.context import context, overriding
from dnn.graph.gradients import float_tensors, seed_for
from dnn.graph.link import Link, edge
from dnn.graph.node import Gradients
from dnn.graph.pieces import Pieces
from dnn.graph.tensor import Tensor

Transformer = Callable[[Tensor, Tensor, Tensor | None], Tensor | None]
Callback = Callable[[list[Tensor], list[Tensor], int, list[Tensor | None]], Tensor | None]


@dataclass(eq=False)
class _VirtualReceiver:
    inputs: list[Tensor]
    outputs: list[Tensor]
    callback: Callback


_Receiver = Link | _VirtualReceiver


@dataclass
class _Target:
    """What is known about one target. Tensors are keyed by `edge`."""

    tensor: Tensor
    grads: dict[Hashable, Tensor | None] = field(default_factory=dict)
    pulled: dict[tuple[Link, tuple[bool, ...]], Gradients] = field(default_factory=dict)
    # What has been asked for, and the inputs by which each Link is passed as a result.
    asked: set[Hashable] = field(default_factory=set)
    needs: dict[Link, tuple[bool, ...]] = field(default_factory=dict)
    # The tensors that contribute to the target, and what reads each; as of `version`.
    values: dict[Hashable, Tensor] = field(default_factory=dict)
    readers: dict[Hashable, list[tuple[_Receiver, int]]] = field(default_factory=dict)
    version: int = -1


class GradManager:
    """Computes each gradient of a target at most once, when it is first needed.

    The cache holds the graphs of its targets until `clean_cache`. Adding a hook does not change
    the gradients that are already in it.

    Args:
        create_graph: Whether the gradients can be differentiated in turn. Turn it off for a graph
            with a layer that has only `forward_node` and `backward_node`.
    """

    def __init__(self, *, create_graph: bool = True) -> None:
        self.create_graph = create_graph
        self._targets: dict[Hashable, _Target] = {}
        self._transformers: dict[Hashable, list[Transformer]] = defaultdict(list)
        self._extra_deps: dict[Hashable, list[Tensor]] = defaultdict(list)
        self._receivers: dict[Hashable, list[_VirtualReceiver]] = defaultdict(list)
        self._hooked: set[Hashable] = set()
        self._version = 0
        self._running: list[Tensor] = []
        self._unfinished: set[tuple[Hashable, Hashable]] = set()

    @property
    def current_target(self) -> Tensor | None:
        """The target of the innermost `grad` that is running, for hooks to read."""
        return self._running[-1] if self._running else None

    def grad(self, target: Tensor, wrt: Tensor | Sequence[Tensor]) -> Any:
        """Return the gradient of a scalar `target`, or None if it does not depend on `wrt`.

        Given a list of tensors, return a list.
        """
        float_tensors("GradManager.grad", "wrt", wrt)
        float_tensors("GradManager.grad", "target", target)
        if not isinstance(target, Tensor) or target.size != 1:
            given = tree.map_structure(lambda tensor: tensor.shape, target)
            raise DNNShapeError(
                f"GradManager.grad expects one scalar target, but got shape {given}."
            )
        state = self._targets.setdefault(edge(target), _Target(target))
        context.backward_passes += not self._running
        self._running.append(target)
        try:
            with overriding(recording=self.create_graph, differentiating=True):
                return tree.map_structure(lambda x: self._grad(state, x), wrt)
        finally:
            self._running.pop()

    def clean_cache(self) -> None:
        """Forget all gradients, and keep the hooks."""
        self._targets.clear()

    def add_grad_transformer(self, var: Tensor, transformer: Transformer) -> None:
        """Replace the gradient of `var` with `transformer(target, var, grad)`.

        Transformers run in the order of registration, on the sum of all contributions, even if
        that is None. What they return is cached and passed upstream. They may call `grad`.
        """
        for x in self._hook("add_grad_transformer", "var", var):
            self._transformers[edge(x)].append(transformer)

    def add_extra_dep(self, inp: Tensor, out: Tensor) -> None:
        """Count `inp` as contributing to any target that `out` contributes to.

        No gradient flows between them, but one that a transformer gives `inp` is passed upstream.
        """
        sources = self._hook("add_extra_dep", "inp", inp)
        for y in self._hook("add_extra_dep", "out", out, receives=True):
            self._extra_deps[edge(y)] += sources

    def add_virtual_receiver(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], callback: Callback
    ) -> None:
        """Add an operation from `inputs` to `outputs` that exists only in the backward pass.

        `callback(inputs, outputs, index, output_grads)` returns a contribution to the gradient of
        `inputs[index]`, or None. It is added to those of the real operations.
        """
        owner = "add_virtual_receiver"
        sources = self._hook(owner, "inputs", inputs)
        sides = sources, self._hook(owner, "outputs", outputs, receives=True)
        if not all(sides):
            raise DNNValueError(f"GradManager.{owner} expects at least one input and one output.")
        receiver = _VirtualReceiver(*sides, callback)
        for key in {edge(y) for y in receiver.outputs}:
            self._receivers[key].append(receiver)

    def _grad(self, state: _Target, wrt: Tensor) -> Tensor | None:
        if edge(wrt) not in state.grads:
            if wrt._logits is not None and edge(wrt) not in state.asked:
                state.asked.add(edge(wrt))
                state.version = -1  # A loss may have been going round it.
            self._map(state)
            self._begin(state, wrt)
            try:
                for x in _downstream_first(state, wrt):
                    if edge(x) not in state.grads:  # A hook may have asked for it meanwhile.
                        self._finish(state, x, claimed=x is wrt)
            finally:
                self._unfinished.discard((edge(state.tensor), edge(wrt)))
        return state.grads[edge(wrt)]

    def _begin(self, state: _Target, x: Tensor) -> None:
        key = edge(state.tensor), edge(x)
        if key in self._unfinished:
            raise GraphError(
                f"GradManager.grad was asked, from a hook, for the unfinished gradient of "
                f"{_describe(x)}, or for one that depends on it. A hook can ask only for "
                "gradients further downstream, on other branches, or of another target."
            )
        self._unfinished.add(key)

    def _finish(self, state: _Target, x: Tensor, *, claimed: bool) -> None:
        if not claimed:
            self._begin(state, x)
        try:
            total = seed_for(x, None) if edge(x) in {edge(state.tensor)} else None
            for part in _contributions(state, x):
                total = part if total is None else total if part is None else total + part
            if x._is_weight and context.shard is not None:
                total = context.shard.gradients({x: total}, self.create_graph)[x]
            for transformer in self._transformers.get(edge(x), ()):
                total = _checked("A gradient transformer", transformer(state.tensor, x, total), x)
            state.grads[edge(x)] = total
        finally:
            self._unfinished.discard((edge(state.tensor), edge(x)))

    def _map(self, state: _Target) -> None:
        """Find what contributes to the target, and what reads it."""
        if state.version == self._version:
            return
        values: dict[Hashable, Tensor] = {}
        readers: dict[Hashable, list[tuple[_Receiver, int]]] = defaultdict(list)
        seen: set[_Receiver] = set()
        pending = [state.tensor]
        while pending:
            y = pending.pop()
            if edge(y) in values:
                continue
            values[edge(y)] = y
            pending += self._extra_deps.get(edge(y), ())
            for receiver in (y.link, *self._receivers.get(edge(y), ())):
                if receiver is not None and receiver not in seen:
                    seen.add(receiver)
                    for position, x in self._differentiable_inputs(state, receiver):
                        readers[edge(x)].append((receiver, position))
                        pending.append(x)
        state.values, state.readers, state.version = values, readers, self._version

    def _differentiable_inputs(
        self, state: _Target, receiver: _Receiver
    ) -> Iterator[tuple[int, Tensor]]:
        if isinstance(receiver, _VirtualReceiver):
            return enumerate(receiver.inputs)
        receiver._check_not_freed()
        needs = receiver._differentiable(
            lambda x: edge(x) in state.asked or edge(x) in self._hooked
        )
        state.needs[receiver] = tuple(needs)
        return itertools.compress(enumerate(receiver.inputs), needs)

    def _hook(self, owner: str, name: str, tensors: Any, *, receives: bool = False) -> list[Tensor]:
        """Note the tensors of a new hook. One that `receives` gradients must be in the graph."""
        flat = float_tensors(f"GradManager.{owner}", name, tensors)
        if receives and not all(x.requires_grad for x in flat):
            raise GraphError(
                f"GradManager.{owner}: `{name}` requires no gradient, so what is computed from it "
                "is not recorded. Compute with `dnn.Tensor(value, requires_grad=True)` instead."
            )
        self._hooked.update(map(edge, flat))
        self._version += 1
        return flat


def _output_keys(receiver: _Receiver) -> list[Hashable]:
    if isinstance(receiver, _VirtualReceiver):
        return [edge(y) for y in receiver.outputs]
    return [(receiver, index) for index in range(receiver.num_outputs)]


def _downstream_first(state: _Target, wrt: Tensor) -> list[Tensor]:
    """Return the tensors whose gradients `wrt` needs, each before those that need it."""
    order: list[Tensor] = []
    left: dict[Hashable, bool] = {}
    pending = [(wrt, False)]
    while pending:
        x, leaving = pending.pop()
        key = edge(x)
        if leaving:
            left[key] = True
            order.append(x)
        elif left.get(key) is False:
            raise GraphError(f"A virtual receiver makes {_describe(x)} depend on itself.")
        elif key not in left and key not in state.grads:
            left[key] = False
            pending.append((x, True))
            keys = (k for reader, _ in state.readers.get(key, ()) for k in _output_keys(reader))
            pending += [(state.values[k], False) for k in keys if k in state.values]
    return order


def _contributions(state: _Target, x: Tensor) -> Iterator[Tensor | None]:
    sums: list[Tensor] = []
    pieces = Pieces(lambda key, gradient: sums.append(gradient), lambda view: False)
    for receiver, position in state.readers.get(edge(x), ()):
        if isinstance(receiver, Link) and getattr(receiver.layer_node, "_sum_of_pieces", None):
            receiver._check_versions()
            if (dy := state.grads.get((receiver, 0))) is not None and pieces.take(receiver, dy):
                continue
        yield _contribution(state, receiver, position)
    pieces.finish_all()
    yield from sums


def _contribution(state: _Target, receiver: _Receiver, position: int) -> Tensor | None:
    dys = [state.grads.get(key) for key in _output_keys(receiver)]
    if isinstance(receiver, _VirtualReceiver):
        part = receiver.callback(list(receiver.inputs), list(receiver.outputs), position, dys)
        return _checked("A virtual receiver", part, receiver.inputs[position])
    if all(dy is None for dy in dys):
        return None
    key = receiver, state.needs[receiver]
    if key not in state.pulled:
        receiver._check_not_freed()
        receiver._check_versions()
        state.pulled[key] = pull_back(receiver, dys, key[1])
    return state.pulled[key][position]


def _checked(source: str, gradient: Any, x: Tensor) -> Tensor | None:
    if gradient is None:
        return None
    expected = (
        f"{source} must return None or a {x.dtype} Tensor of shape {x.shape} for {_describe(x)}"
    )
    if not isinstance(gradient, Tensor) or gradient.dtype != x.dtype:
        kind = getattr(gradient, "dtype", "")
        raise DNNTypeError(f"{expected}, but returned a {kind} {type(gradient).__name__}.")
    if gradient.shape != x.shape:
        raise DNNShapeError(f"{expected}, but returned shape {gradient.shape}.")
    return gradient


def _describe(x: Tensor) -> str:
    if x.link is not None:
        return f"the output of {x.link.label}"
    return f"weight {x.path!r}" if hasattr(x, "path") else f"a leaf of shape {x.shape}"
