"""Fusing batch normalisation with an addition, an activation and max pooling, in both directions.

After `fuse_norm_gradients`, a "batch_norm" has the inputs (x, mean, variance, gamma, beta, addend),
of which the last three may be None, and the option `activation`. A "batch_norm_backward" has the
same and `dy`, and with an addend it also gives the gradient of that.
"""

from dnn.ir.dataflow import Dataflow, Node, Value
from dnn.ir.op import Op
from dnn.ir.passes.epilogues import KEEP_INPUT, activation_of

POOLED_NORM = Op("pooled_batch_norm")
"""Of (x, mean, variance, gamma, beta). Beside the result, it gives the maxima of `x`."""
POOLED_NORM_BACKWARD = Op("pooled_batch_norm_backward")
"""Of the same, those maxima and `dy`."""

_ADDEND, _DY = 5, 6


def fuse_norm_gradients(flow: Dataflow) -> None:
    """Let each backward kernel find the activation's slope from `x`.

    This comes before the forward passes are fused, since it changes which values they must store.
    """
    moved = set()
    for node in flow.nodes:
        name = node.op.name
        if name == "batch_norm" or name == "batch_norm_backward":
            _spell_out(node)
            if name == "batch_norm_backward" and _absorb_slope(node):
                moved.add(node)
    if moved:
        flow.nodes = [node for node in flow.nodes if node not in moved]


def _spell_out(node: Node) -> None:
    given, options = iter(node.inputs), node.options
    present = True, True, True, options["scale"], options["center"], False
    node.inputs = [*(next(given) if there else None for there in present), *given]
    node.options = options | {"activation": "linear"}


def _absorb_slope(backward: Node) -> bool:
    """Return whether the node that made `dy` has taken the place of this one."""
    dz = backward.inputs[_DY]
    if dz.op_name != "activate_backward":
        return False
    slope = dz.node
    (kept, dy), activation = slope.inputs, slope.options["activation"]
    z = kept
    if activation not in KEEP_INPUT:
        if kept.node is None or activation_of(kept.node) != activation:
            return False
        z = kept.node.inputs[0]
    operands = backward.inputs[:_ADDEND]
    if _is_normalized(z, backward) and dz.uses == 1:
        backward.inputs = [*operands, None, dy]
        backward.options = backward.options | {"activation": activation}
        backward.origins = slope.origins + backward.origins
        kept.uses -= 1
        return False
    terms = z.node.inputs if z.op_name == "add" else []
    for term, addend in zip(terms, reversed(terms), strict=True):
        if _is_normalized(term, backward) and addend.type == term.type:
            slope.take_over(backward, [*operands, addend, dy], activation=activation)
            slope.set_outputs([*backward.outputs, dz])
            kept.uses, dz.uses, addend.uses = kept.uses - 1, dz.uses - 1, addend.uses + 1
            return True
    return False


def _is_normalized(value: Value, backward: Node) -> bool:
    """Tell whether `value` is the result of the forward pass of a "batch_norm_backward"."""
    norm = value.node
    return (
        norm is not None
        and norm.op.name == "batch_norm"
        and norm.inputs == backward.inputs[:_DY]
        and all(norm.options[key] == backward.options[key] for key in ("epsilon", "activation"))
    )


def fuse_norms(flow: Dataflow) -> None:
    """Fuse the normalisations that no product has absorbed with what alone reads them."""
    if not any(node.op.name == "batch_norm" for node in flow.nodes):
        return
    for node in flow.nodes:
        name = node.op.name
        if name == "add":
            first, second = node.inputs
            if not _absorb_addition(node, second, first):
                _absorb_addition(node, first, second)
        elif name == "max_pool":
            if not node.tracked and node.inputs[0].uses == 1:
                _absorb_pooling(node)
        elif name == "batch_norm_backward":
            _absorb_pooling_gradient(node)
        elif (activation := activation_of(node)) and (norm := _open_norm(node.inputs[0])):
            node.take_over(norm, norm.inputs, activation=activation)


def _open_norm(value: Value) -> Node | None:
    norm = value.node
    if norm is None or value.uses != 1 or norm.op.name != "batch_norm":
        return None
    return norm if norm.options["activation"] == "linear" else None


def _absorb_addition(node: Node, value: Value, addend: Value) -> bool:
    norm = _open_norm(value)
    if norm is None or norm.inputs[_ADDEND] is not None or addend.type != value.type:
        return False
    node.take_over(norm, [*norm.inputs[:_ADDEND], addend])
    return True


def _absorb_pooling(pool: Node) -> bool:
    (image,), (y,), window = pool.inputs, pool.outputs, pool.options["window"]
    norm = image.node
    if image.op_name != "batch_norm" or norm.inputs[_ADDEND] is not None or y.type.ndim != 4:
        return False
    activation = norm.options["activation"]
    # Those of KEEP_INPUT do not rise everywhere. If a later backward pass computed the image
    # again, NumPy's tanh would round it otherwise, and no cell would equal its window's maximum.
    if activation in KEEP_INPUT or (pool.tracked and activation == "tanh"):
        return False
    pool.take_over(norm, norm.inputs[:_ADDEND], window=window)
    pool.op = POOLED_NORM
    pool.set_outputs([y, Value(y.type)])
    return True


def _absorb_pooling_gradient(backward: Node) -> None:
    gradient = backward.inputs[_DY]
    if gradient.op_name != "max_pool_backward" or gradient.uses != 1:
        return
    image, y, dy = gradient.node.inputs
    if image.uses != 2 or y.op_name != "max_pool" or not _is_normalized(image, backward):
        return
    pool = y.node
    if _absorb_pooling(pool):
        backward.op = POOLED_NORM_BACKWARD
        backward.inputs = [*backward.inputs[:_ADDEND], pool.outputs[1], dy]
        backward.options = backward.options | {"window": pool.options["window"]}
        backward.origins = gradient.node.origins + backward.origins
