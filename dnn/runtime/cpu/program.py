"""`Program`: a record, planned and written as instructions that the extension replays."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from dnn.ir.dataflow import Dataflow, Node, Value
from dnn.ir.passes.batch_norm import fuse_norm_gradients, fuse_norms
from dnn.ir.passes.commit import split_off_commit
from dnn.ir.passes.conv_gradients import merge_conv_gradients
from dnn.ir.passes.dead_code import merge_duplicates, remove_dead_code
from dnn.ir.passes.epilogues import fold_epilogues
from dnn.ir.passes.row_scales import fold_row_scales
from dnn.ir.steps import Step
from dnn.runtime.cpu import convolutions, normalization  # noqa: F401  (they add their rules)
from dnn.runtime.cpu.builder import Builder
from dnn.runtime.cpu.fusion import is_fusable
from dnn.runtime.cpu.lowering import lower
from dnn.runtime.cpu.packing import pack_shared_matrices, pack_weights
from dnn.runtime.cpu.recurrence import pack_recurrences
from dnn.runtime.cpu.updates import fold_into_updates
from dnn.runtime.kernels.dispatch import cpu


class Program:
    """The instructions for a record.

    Args:
        required: The slots to return.
        optional: More slots to return, unless fusion has done away with them.
        commits: Whether the record's writes are made. They are made in place, after all checks.

    Attributes:
        code: What `run_program` takes, with the record's inputs and then those of `derived`.
        results: For each slot that is returned, its position among the results.
        advice: For each step that may warn, its slot and the position of its flag.
        written: The positions of the inputs that are overwritten.
        instructions: If the steps have origins: each instruction, with the nodes that it does.
    """

    def __init__(
        self, steps: list[Step], required: Sequence[int], optional: Sequence[int], commits: bool
    ) -> None:
        flow = Dataflow(steps)
        _rewrite(flow)
        if not commits:
            flow.writes = {}
        for slot in required:
            flow.values[slot].kept = True
        live = remove_dead_code(flow)
        slots = [*required, *(slot for slot in optional if flow.values[slot] in live)]
        kept = dict.fromkeys(flow.values[slot] for slot in slots)
        for value in kept:
            value.kept = True

        pack_weights(flow)
        builder = _emit(flow, list(kept))
        flags = [node.outputs[0] for _, node in flow.advice]
        results = _own_buffers(builder, [*kept, *flags])
        positions = {value: position for position, value in enumerate([*kept, *flags])}
        self.code = cpu.make_program(
            builder.sizes, builder.input_count, builder.instructions, results
        )
        self.results = {slot: positions[flow.values[slot]] for slot in slots}
        self.advice = [(slot, positions[node.outputs[0]]) for slot, node in flow.advice]
        self.written = [weight.position for weight in flow.writes]
        self.derived = flow.derived
        explained = any(step.origin for step in steps)
        pairs = zip(builder.instructions, builder.nodes, strict=True)
        self.instructions = list(pairs) if explained else []
        if not explained:
            _release(flow)


def _rewrite(flow: Dataflow) -> None:
    """Apply the passes that change rounding. None of them knows which values are kept."""
    merge_duplicates(flow)
    fold_row_scales(flow)
    pack_recurrences(flow)
    fuse_norm_gradients(flow)
    fold_epilogues(flow)
    fuse_norms(flow)
    merge_conv_gradients(flow)
    fold_into_updates(flow)
    pack_shared_matrices(flow)


def _emit(flow: Dataflow, kept: list[Value]) -> Builder:
    builder = Builder(flow)
    fusable = set(filter(is_fusable, flow.nodes))
    safe = {node for node in flow.nodes if node.op.kind == "view" or node.op.updates}
    early, late = split_off_commit(flow, fusable | safe)
    for nodes in (early, late):
        if nodes is late:
            _open_commit(builder, flow, late, kept)
        for node in nodes:
            if node in fusable:
                builder.fuse(node)
            else:
                lower(builder, node)
        builder.close_groups()
    _finish_commit(builder, flow, kept)
    return builder


def _open_commit(builder: Builder, flow: Dataflow, late: list[Node], kept: list[Value]) -> None:
    """Count who still needs the old values of the weights."""
    reads = [x for node in late if node.op.kind != "view" for x in node.inputs]
    sources = map(_viewed, [*reads, *kept, *flow.writes.values()])
    builder.old_readers = Counter(value.position for value in sources if value.node is None)


def _viewed(value: Value) -> Value:
    while value.node is not None and value.node.op.kind == "view":
        value = value.node.inputs[0]
    return value


def _finish_commit(builder: Builder, flow: Dataflow, kept: list[Value]) -> None:
    """Copy the new values that could not be computed in place."""
    homes = {weight: weight.place for weight in flow.writes}
    sources = {weight: value.place for weight, value in flow.writes.items()}
    strays = [weight for weight in homes if sources[weight] != homes[weight]]
    overwritten = {weight.position for weight in strays}
    for value in {*kept, *(flow.writes[weight] for weight in strays)}:
        if value.place.buffer in overwritten:
            value.place = builder.copy_of(value)
    for weight in strays:
        builder.copy(flow.writes[weight].place, homes[weight])


def _own_buffers(builder: Builder, values: list[Value]) -> list[Any]:
    """Return a view for each value that shares its memory with no other, and with no input."""
    views = []
    taken = set()
    for value in values:
        alone = builder.is_whole(value) and value.place.buffer not in taken
        view = value.place if alone else builder.copy_of(value)
        taken.add(view.buffer)
        views.append(view.reshaped(view.shape))
    return views


def _release(flow: Dataflow) -> None:
    """Break the cycles between nodes and values, so that they need no garbage collection."""
    for value in flow.values:
        if value is not None:
            value.node = None
