"""`custom_gradient`: a function in `dnn.ops` whose gradient its author supplies."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.core.errors import DNNShapeError, DNNTypeError, GraphError
from dnn.core.journal import clock
from dnn.graph.context import Guard, context, overriding
from dnn.graph.link import Link, edge, next_serial, record
from dnn.graph.node import Gradients, LayerNode
from dnn.graph.tensor import Tensor, owned
from dnn.graph.watching import Watch
from dnn.ir.steps import Step
from dnn.ops.conversion import to_tensor
from dnn.ops.numpy.creation import zeros_like
from dnn.ops.primitive import operation

_STEPS = frozenset(
    "sign floor ceil round trunc floor_divide less less_equal greater greater_equal".split()  # noqa: SIM905
)


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that returns `(output, grad)`; the result returns only `output`.

    `grad(upstream)`, or `grad(*args, upstream)`, is given the gradient of `output`, arranged like
    it, and returns a gradient or None for each of the flattened positional arguments. If it is
    written in `dnn.ops`, it can be differentiated again.
    """
    label = f"custom_gradient {getattr(f, '__name__', type(f).__name__)!r}"

    @operation
    @functools.wraps(f)
    def function(*args: Any, **kwargs: Any) -> Any:
        args = tree.map_structure(lambda x: owned(to_tensor(x)) if xumo.is_array(x) else x, args)
        kwargs = {name: x.copy() if xumo.is_array(x) else x for name, x in kwargs.items()}
        floor = next_serial()
        # Recorded as usual, so that the values that `grad` closes over have a history.
        with overriding(lenient=True), (cuts := _Cuts()).running():
            result = f(*args, **kwargs)
        if not (isinstance(result, (tuple, list)) and len(result) == 2 and callable(result[1])):
            raise DNNTypeError(
                f"{label} must return (output, grad), but returned {type(result).__name__}."
            )
        outputs = [owned(to_tensor(y)) for y in tree.flatten(result[0])]
        given = [x for x in tree.flatten(args) if isinstance(x, Tensor)]
        inputs = given + _captured([*outputs, *cuts.tensors], given, floor)
        arrays = [y._data for y in outputs]
        if (tape := context.tape()) is not None and tape.written:
            tape.flush()  # These writes are part of what `grad` may rely on.
        layout = tree.map_structure(lambda _: None, result[0])
        node = _CustomGradient(label, result[1], args, layout)
        results = record(node, inputs, arrays, {})
        for y, output in zip(results, outputs, strict=True):
            y.mask = output.mask
        return tree.pack_as(result[0], results)

    return function


def _captured(outputs: Sequence[Tensor], given: Sequence[Tensor], floor: int) -> list[Tensor]:
    """Return the differentiable tensors that went into `outputs` without being arguments."""
    seen = set(map(edge, given))
    found, stack = [], list(outputs)
    while stack:
        x = stack.pop()
        if x.requires_grad and edge(x) not in seen:
            seen.add(edge(x))
            if x.link is None or x.link._serial < floor:
                found.append(x)
            else:
                stack += x.link.inputs
    return found


def _is_step(op: Any, options: dict[str, Any]) -> bool:
    return op.name in _STEPS or (op.name == "cast" and options["dtype"].kind != "f")


class _Cuts(Watch):
    """Collects the tensors whose gradients a function cuts by a step or by leaving `dnn.ops`."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []

    def recorded(self, tape: Any, steps: list[Step]) -> None:
        if not tape.is_symbolic:
            cutting = [step for step in steps if _is_step(step.op, step.options)]
            self.tensors += [tape.tensor_at(slot) for step in cutting for slot in step.inputs]

    def ran(self, op: Any, inputs: Sequence[Tensor], options: dict[str, Any]) -> None:
        if _is_step(op, options):
            self.tensors += inputs

    def converted(self, x: Tensor) -> None:
        self.tensors.append(x)


class _StaleReads(Watch):
    """Collects the weights that a function reads, and that have been assigned after `time`."""

    def __init__(self, time: int) -> None:
        self._time = time
        self.weights: list[Any] = []

    def recorded(self, tape: Any, steps: list[Step]) -> None:
        if clock.now != self._time or tape.written:
            read = {slot for step in steps for slot in step.inputs}
            self.weights += [
                x
                for x in tape.sources
                if x._is_weight
                and (x._version > self._time or id(x) in tape.written)
                and tape.slots.get(id(x)) in read
            ]

    def read_weight(self, weight: Any) -> None:
        if weight._version > self._time:
            self.weights.append(weight)

    def assigned(self, weight: Any) -> None:
        weight._follows_gradients = True


class _CustomGradient(LayerNode):
    """One call. Its Link has the Tensors among `args`, then those that the function captured."""

    def __init__(self, name: str, rule: Callable[..., Any], args: Any, layout: Any) -> None:
        self.name = name
        self.rule = rule
        self.args = args
        self.layout = layout
        self.time = clock.now

    @property
    def label(self) -> str:
        return self.name

    def _pull_back(self, link: Link, dys: Gradients, needs: tuple[bool, ...]) -> Gradients:
        leaves = tree.flatten(self.args)
        places = [place for place, x in enumerate(leaves) if isinstance(x, Tensor)]
        if any(needs[len(places) :]):
            raise GraphError(
                f"{self.label} uses a weight or a tensor that needs a gradient but is not one of "
                "its positional arguments. Pass it as one, or wrap it in `ops.stop_gradient`."
            )
        filled = [
            zeros_like(y) if dy is None else dy for dy, y in zip(dys, link.outputs, strict=True)
        ]
        guard = Guard(f"The `grad` of {self.label}")
        with overriding(caller=guard, lenient=False), (reads := _StaleReads(self.time)).running():
            dxs = tree.flatten(self._run_rule(tree.pack_as(self.layout, filled)))
        for weight in reads.weights:
            if not weight._follows_gradients:
                raise GraphError(
                    f"Weight {weight.path!r} has changed since {self.label} ran, and its `grad` "
                    "reads it, so this gradient would be wrong. Compute all gradients before "
                    "updating weights, or let `grad` use a `weight.detach()` from the function."
                )
        if context.recording and any(xumo.is_array(dx) or isinstance(dx, np.generic) for dx in dxs):
            raise GraphError(
                f"The `grad` of {self.label} returns raw arrays, so it cannot be differentiated. "
                "Write it with `dnn.ops`."
            )
        if len(dxs) == len(leaves):
            dxs = [dxs[place] for place in places]
        elif len(dxs) != len(places):
            raise GraphError(
                f"The `grad` of {self.label} must return one gradient or None for each of its "
                f"{len(leaves)} arguments, but returned {len(dxs)}."
            )
        gradients = [
            self._checked(place, dx, leaves[place]) if needed and dx is not None else None
            for place, dx, needed in zip(places, dxs, needs, strict=False)
        ]
        return gradients + [None] * (len(needs) - len(places))

    def _run_rule(self, upstream: Any) -> Any:
        parameters = inspect.signature(self.rule).parameters
        if "upstream" not in parameters:
            return self.rule(upstream)
        if next(iter(parameters)) != "upstream":
            return self.rule(*self.args, upstream=upstream)
        return self.rule(upstream=upstream)

    def _checked(self, place: int, dx: Any, x: Tensor) -> Tensor:
        gradient = owned(to_tensor(dx, x.dtype))
        if gradient.shape != x.shape:
            raise DNNShapeError(
                f"The `grad` of {self.label} must return a gradient of shape {x.shape} for "
                f"argument {place}, but returned shape {gradient.shape}."
            )
        return gradient
