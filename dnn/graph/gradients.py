"""The two ways to ask for gradients: `grad` and `Tensor.backward`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import journal, tree
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError, GraphError
from dnn.core.revision import Tracked
from dnn.graph.backward import backpropagate, between
from dnn.graph.context import context, overriding
from dnn.graph.link import edge
from dnn.graph.segments import backpropagate_by_segments
from dnn.graph.skipping import skip
from dnn.graph.tape import flush, runs_op_by_op
from dnn.graph.tensor import Tensor, TensorLike, borrow, owned, wrap
from dnn.graph.transfer import move

_Seeds = Sequence[tuple[Tensor, Tensor | None]]


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: TensorLike = None,
    *,
    grad_inputs: TensorLike = None,
    set_grad: bool = False,
    retain_grad: bool = False,
    create_graph: bool = False,
) -> list[Tensor | None]:
    """Return the gradient of `outputs` with respect to each of `inputs`; None if unreachable.

    `inputs` may be leaves, weights or intermediate values. Only the paths between the two are
    visited, and the graph is kept, so it can be asked again.

    Args:
        grad_outputs: The gradient with respect to each output; ones by default.
        grad_inputs: For each input, a gradient to start its sum from, or None.
        set_grad: Also store the results in each input's `grad`.
        retain_grad: Do so for the intermediate values and the outputs too.
        create_graph: Record the pass, so that the results can be differentiated.
    """
    ys, xs = float_tensors("grad", "outputs", outputs), float_tensors("grad", "inputs", inputs)
    if not context.recording and not any(y.requires_grad for y in ys):
        raise GraphError(
            "grad: the outputs have no graph, and none is being recorded, as under `no_grad`, "
            "`predict` and `evaluate`. Compute them inside `with dnn.enable_grad():`."
        )
    seeds: list[tuple[Tensor, Tensor | None]] = [(y, None) for y in ys]
    if grad_outputs is not None or grad_inputs is not None:
        dys = zip(ys, _one_each("grad_outputs", grad_outputs, outputs), strict=True)
        starts = zip(xs, _one_each("grad_inputs", grad_inputs, inputs), strict=True)
        with overriding(recording=create_graph):
            seeds = [(y, None if dy is None else seed_for(y, dy)) for y, dy in dys]
            seeds += [(x, seed_for(x, start)) for x, start in starts if start is not None]
    stored = [*xs, *between(ys, xs), *ys] if retain_grad else xs
    grads = gradients(seeds, xs, stored if retain_grad else None, create_graph)
    if set_grad or retain_grad:
        for tensor, gradient in zip(stored, grads, strict=True):
            tensor.grad = gradient
    return grads[: len(xs)]


class _BackwardPass(Tracked):
    """Owns the traces of the backward passes. The steps on a tape determine the whole of one."""

    _follows_links = _serves_any_weights = True

    def run(
        self, seeds: _Seeds, wanted: Any, retained: Any, create_graph: bool, free: bool
    ) -> list[Any]:
        given = [(y, seed_for(y, None) if dy is None else dy) for y, dy in seeds]
        grads = None
        if not create_graph and retained is None and _crosses_a_flush(given):
            grads = backpropagate_by_segments(given, wanted, free)
        if grads is None:
            grads = backpropagate(
                given, wanted, create_graph=create_graph, free=free, retained=retained
            )
        elif wanted is not None:
            return list(map(grads.get, wanted))
        if wanted is None:
            return [(leaf, total) for leaf, total in grads.items() if isinstance(leaf, Tensor)]
        return [grads.get(edge(x)) for x in retained or wanted]


_BACKWARD_PASS = _BackwardPass()


def _crosses_a_flush(seeds: _Seeds) -> bool:
    """Tell whether the graph may have tapes in it other than the open one."""
    if xumo.gpu_in_use() or runs_op_by_op():
        return False
    tape = context.tape()
    return tape is None or tape.step.has_history or any(y._tape is not tape for y, _ in seeds)


def gradients(
    seeds: _Seeds,
    wanted: Sequence[Tensor] | None,
    retained: Sequence[Tensor] | None = None,
    create_graph: bool = False,
    free: bool = False,
) -> list[Any]:
    """Return the gradients of `retained`, or else of `wanted`, or else each leaf with its own.

    A seed is an output and the gradient with respect to it, or None for ones.
    """
    context.backward_passes += 1
    arguments = seeds, wanted, retained, create_graph, free
    if seeds and follows_from_record(seeds[0][0]):
        found = skip(_BACKWARD_PASS, _BackwardPass.run, *arguments)
    else:
        found = _BACKWARD_PASS.run(*arguments)
    if context.shard is None:
        return found
    return _of_all_ranks(found, retained or wanted, create_graph)


def _of_all_ranks(
    found: list[Any], asked: Sequence[Tensor] | None, create_graph: bool
) -> list[Any]:
    """Make the gradients of weights those of the global batch, before anybody looks at them."""
    assert context.shard is not None
    pairs = found if asked is None else list(zip(asked, found, strict=True))
    shared = context.shard.gradients({x: dx for x, dx in pairs if x._is_weight}, create_graph)
    pairs = [(x, shared.get(x, dx)) for x, dx in pairs]
    return pairs if asked is None else [dx for _, dx in pairs]


def follows_from_record(output: Tensor) -> bool:
    """Tell whether the steps on the open tape determine the backward pass from `output`."""
    tape = context.tape()
    if tape is None or output._tape is not tape:
        return False
    if tape.time != journal.clock.now:
        tape.refresh()
    return bool(tape.regular)


def accumulate_into_leaves(
    output: Tensor, gradient: TensorLike, *, retain_graph: bool, create_graph: bool
) -> None:
    float_tensors("backward", "self", output)
    if not output.requires_grad:
        raise GraphError(
            "This tensor has no graph to go back through. It must be computed from a trainable "
            "weight or a `Tensor(..., requires_grad=True)`, outside `no_grad`."
        )
    with overriding(recording=create_graph):
        seeds = [(output, None if gradient is None else seed_for(output, gradient))]
        free = not (retain_graph or create_graph)
        for leaf, total in gradients(seeds, None, None, create_graph, free):
            # Never `total` itself, which other leaves or the caller may hold too.
            leaf.grad = total + (0 if leaf.grad is None else leaf.grad)
    if free:
        flush()  # Until then the tape would hold on to what the pass has read.


def float_tensors(owner: str, name: str, tensors: Any) -> list[Tensor]:
    """Return the argument `name` as a flat list, or raise if it holds what has no gradient."""
    flat = [tensors] if type(tensors) is Tensor else tree.flatten(tensors)
    for tensor in flat:
        if not isinstance(tensor, Tensor):
            raise DNNTypeError(
                f"{owner}: `{name}` must be Tensors, but got {type(tensor).__name__}. Wrap an "
                "array as `dnn.Tensor(array, requires_grad=True)` before computing with it."
            )
        if not tensor._requires_grad and tensor.dtype.kind != "f":
            source = getattr(tensor, "path", tensor._maker)
            raise DNNTypeError(
                f"{owner}: only floats have gradients, but `{name}` holds a tensor of type "
                f"{tensor.dtype}{source and f', from {source}'}."
            )
    return flat


def _one_each(name: str, values: Any, tensors: Any) -> list[Any]:
    count = len(tree.flatten(tensors))
    if values is None:
        return [None] * count
    listed = isinstance(values, (list, tuple))
    if isinstance(tensors, Tensor) and not (listed and _holds_one_array(values)):
        return [values]
    result = list(values) if listed else tree.flatten(values)
    if len(result) != count:
        raise DNNValueError(f"grad: `{name}` must have {count} entries, but got {len(result)}.")
    return result


def _holds_one_array(values: Sequence[Any]) -> bool:
    return len(values) == 1 and (values[0] is None or hasattr(values[0], "shape"))


def seed_for(output: Tensor, gradient: TensorLike) -> Tensor:
    """Return a user's gradient for `output` as a Tensor like it; ones for None."""
    if gradient is None and not xumo.gpu_in_use():
        return wrap(np.ones(output.shape, output.dtype))
    with xumo.Device.of(output) as device:
        if gradient is None:
            return wrap(device.xm.ones(output.shape, output.dtype))
    if not isinstance(gradient, Tensor):
        gradient = owned(borrow(gradient, output.dtype))
    elif not context.recording:
        gradient = gradient.detach()
    seed: Tensor = move(gradient, device).astype(output.dtype)
    if seed.shape != output.shape:
        raise DNNShapeError(
            f"The gradient given for a tensor of shape {output.shape} has shape {seed.shape}."
        )
    return seed
