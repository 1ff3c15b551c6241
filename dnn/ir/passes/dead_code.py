"""Dropping the nodes whose results nobody reads, and those that repeat an earlier one."""

from collections.abc import Hashable

from dnn.ir.dataflow import Dataflow, Node, Value


def remove_dead_code(flow: Dataflow) -> set[Value]:
    """Keep the checks, and what they, the writes and the kept values need. Return those values."""
    live = set(flow.writes.values())
    nodes = []
    for node in reversed(flow.nodes):
        wanted = not node.outputs
        for value in node.outputs:
            wanted = wanted or value.kept or value in live
        if wanted:
            nodes.append(node)
            live.update(node.inputs)
            live.update(node.outputs)
    flow.nodes = nodes[::-1]
    flow.count_uses()
    return live


def merge_duplicates(flow: Dataflow) -> None:
    """Compute each op of the same values once. Higher derivatives repeat many."""
    first: dict[Hashable, Node] = {}
    replaced: dict[Value, Value] = {}
    nodes = []
    for node in flow.nodes:
        if replaced:
            node.inputs = [replaced.get(value, value) for value in node.inputs]
        earlier = first.setdefault((node.op, *node.inputs, *node.options.items()), node)
        if earlier is node or not node.outputs:
            nodes.append(node)
        else:
            replaced.update(zip(node.outputs, earlier.outputs, strict=True))
    if replaced:
        flow.nodes = nodes
        flow.values = [replaced.get(value, value) for value in flow.values]
        flow.writes = {weight: replaced.get(value, value) for weight, value in flow.writes.items()}
        flow.count_uses()
