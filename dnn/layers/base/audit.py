"""Watching the first calls of a user's layer, for weights that it makes and does not keep.

A layer is watched once for each value of `training`, and then for as long as it makes weights.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from dnn.core import journal, tree
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.graph import Param, Tensor
from dnn.graph.context import context
from dnn.graph.operand import Operand
from dnn.layers.base.holdings import Cache, in_attributes
from dnn.ops.random import repeats

if TYPE_CHECKING:
    from dnn.layers.base.layer import Layer

EVERY_MODE = frozenset({None, False, True})

listener: ContextVar[Callable[["Layer", Any, Any], None] | None] = ContextVar(
    "listener", default=None
)
"""Is told the layer, the arguments and the outputs of each call that is watched."""

_running: ContextVar["_Audit | None"] = ContextVar("audit", default=None)
_MOST_CALLS_THAT_MAKE = 2


class _Audit:
    """One watched call.

    Attributes:
        born: The layers that this very call has made.
        dropped: The weights that calls inside it have made and not kept, each with its maker.
    """

    def __init__(self, layer: "Layer") -> None:
        self.layer = layer
        self.born: list[Layer] = []
        self.dropped: dict[Param, Layer] = {}


class Made(Cache):
    """The weights that a layer's last call made, and how many like calls in a row made some."""

    __slots__ = ("calls", "options", "weights")

    def __init__(self, weights: list[Param], options: str, last: "Made | None") -> None:
        self.weights, self.options = weights, options
        self.calls: int = 1 + (last.calls if last and last.options == options else 0)


def note_birth(layer: "Layer") -> None:
    if (running := _running.get()) is not None and running.layer is context.caller:
        running.born.append(layer)


def call(layer: "Layer", training: bool | None, /, *args: Any, **kwargs: Any) -> Any:
    """Return `layer.call(...)`, or raise if that has made weights which will not last."""
    outer, audit, start = _running.get(), _Audit(layer), journal.clock.now
    layer._survey()  # So that a weight that is put out of its place is missed afterwards.
    weights = {name: x for name, x in vars(layer).items() if isinstance(x, Param)}
    token = _running.set(audit)
    try:
        with repeats.Given(layer, (args, kwargs)):
            outputs = layer.call(*args, **kwargs)
    finally:
        _running.reset(token)
    layer._survey()
    _refuse_stand_ins(layer, weights)
    candidates = [*layer._own_weights(), *(w for each in audit.born for w in each.weights)]
    made = [w for w in dict.fromkeys(candidates) if w._first_version > start and _matters(w)]
    if made or audit.dropped:
        _refuse_dropped(layer, dict.fromkeys(made, layer) | audit.dropped, outer)
    if made:
        _refuse_repeated(layer, made, (training, args, kwargs))
    elif not context.dry_run:
        layer._unaudited, layer._made_in_call = layer._unaudited - {training}, None
    if audit.born:
        layer._hand_down(set(layer._sublayers()).intersection(audit.born))
    if (listen := listener.get()) is not None:
        listen(layer, (args, kwargs), outputs)
    return outputs


def _matters(weight: Param) -> bool:
    """A frozen weight with fixed values, such as a blur's kernel, is the same each time."""
    return weight._requires_grad or hasattr(weight.initializer, "seed")


def _refuse_stand_ins(layer: "Layer", before: dict[str, Param]) -> None:
    """A tensor may take a weight's place during a call, but not leave it out of reach."""
    for name, weight in before.items():
        replaced = type(vars(layer).get(name)) is Tensor and weight._owner in (None, layer._name)
        if replaced and weight not in in_attributes(layer):
            setattr(layer, name, weight)
            raise DNNTypeError(
                f"`{name}` of {layer.label} is a weight, which its call has replaced with a "
                f"tensor. Use `{name}.assign(value)`, or give the tensor another name."
            )


def _refuse_dropped(layer: "Layer", made: dict[Param, "Layer"], outer: _Audit | None) -> None:
    # A `Lambda` may run a method of the layer that keeps what it makes.
    keepers = [layer, getattr(vars(layer).get("function"), "__self__", None)]
    kept = {w for each in keepers if hasattr(each, "_survey") for w in each.weights}  # type: ignore[union-attr]
    dropped = {weight: maker for weight, maker in made.items() if weight not in kept}
    if outer is not None:
        outer.dropped |= dropped
    elif dropped:
        weight, maker = next(iter(dropped.items()))
        raise _error(maker, weight, "and does not keep it, so it would not be trained or saved")


def _refuse_repeated(layer: "Layer", made: list[Param], arguments: Any) -> None:
    options = repr([x for x in tree.flatten(arguments) if not isinstance(x, Operand)])
    last = layer._made_in_call
    now = layer._made_in_call = Made(made, options, last)
    if last and (now.calls > _MOST_CALLS_THAT_MAKE or not _are_attributes(layer, last.weights)):
        raise _error(layer, made[0], "anew at every call, so what it learns would be lost")


def _are_attributes(layer: "Layer", weights: Iterable[Param]) -> bool:
    beneath = {weight for each in layer._sublayers() for weight in each.weights}
    return beneath.union(in_attributes(layer)).issuperset(weights)


def _error(layer: "Layer", weight: Param, consequence: str) -> DNNValueError:
    return DNNValueError(
        f"{layer.label} makes the weight {weight.path!r} during its call {consequence}. Make "
        "layers and weights in the `__init__` or `build` of a `Layer`, and keep them in attributes."
    )
