"""Moving the nodes that compute new weights to the end, where they can work in place."""

from dnn.ir.dataflow import Dataflow, Node, Value


def split_off_commit(flow: Dataflow, cannot_fail: set[Node]) -> tuple[list[Node], list[Node]]:
    """Return the nodes that run first, with every check, and those that run once nothing can fail.

    Each written value learns its `target`, and so does what an update in place makes it from.
    """
    if not flow.writes:
        return flow.nodes, []
    for weight, value in flow.writes.items():
        value.target = weight
    late = _pulled_back(flow, _after_writes(flow, _before_failures(flow, cannot_fail)), cannot_fail)
    for node in late:
        for source, result in zip(node.inputs, node.outputs, strict=False):
            if node.op.updates and source.node in late and source.uses == 1:
                source.target = result.target
    return [n for n in flow.nodes if n not in late], [n for n in flow.nodes if n in late]


def _before_failures(flow: Dataflow, cannot_fail: set[Node]) -> set[Node | None]:
    """Return the nodes that can fail, and all that they need."""
    early: set[Node | None] = set()
    for node in reversed(flow.nodes):
        if node in early or node not in cannot_fail:
            early.add(node)
            early.update([value.node for value in node.inputs if value is not None])
    return early


def _after_writes(flow: Dataflow, early: set[Node | None]) -> set[Node]:
    """Return the other nodes that make a written value, or read what those make."""
    late: set[Node] = set()
    for node in flow.nodes:
        if node not in early and (
            any(value.target for value in node.outputs)
            or any(value.node in late for value in node.inputs)
        ):
            late.add(node)
    return late


def _pulled_back(flow: Dataflow, late: set[Node], cannot_fail: set[Node]) -> set[Node]:
    """Add the elementwise nodes that only `late` ones read, so that an update is one pass."""
    read_early: set[Value] = set()
    for node in reversed(flow.nodes):
        if node.op.kind == "elementwise" and node in cannot_fail:
            (result,) = node.outputs
            if result not in read_early and not result.kept:
                late.add(node)
        if node not in late:
            read_early.update(node.inputs)
    return late
