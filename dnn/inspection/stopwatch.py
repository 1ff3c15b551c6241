"""Timing each kernel of a step: in a program, in the interpreter, or as an op that runs at once."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from dnn import xumo
from dnn.graph import Link, Tensor
from dnn.graph.context import context
from dnn.graph.skipping import can_skip
from dnn.inspection.observing import Observer, has_own_pair
from dnn.inspection.origins import Flush, Origin, find_flush, find_origin, first_line
from dnn.ir.dataflow import Node
from dnn.ir.op import INPUT, WRITE, Op
from dnn.ir.steps import Step
from dnn.ops.primitive import Fused
from dnn.runtime import kernels
from dnn.runtime.cpu.lowering import Formula
from dnn.runtime.cpu.program import Program
from dnn.runtime.kernels.dispatch import cpu
from dnn.runtime.numpy.interpreter import Interpreter


class Kernel(NamedTuple):
    """One instruction of a plan, or one op that ran alone.

    Attributes:
        kind: "map", "matmul", "check", "copy" or "kernel" if it is dnn's own. Otherwise "NumPy",
            "CuPy", "pair" or "view".
        origins: One for each op that it does.
    """

    kind: str
    shape: tuple[int, ...] | None
    seconds: float
    origins: tuple[Origin, ...]

    @property
    def payers(self) -> tuple[Origin, ...]:
        """The ops that share its time. What is folded into a product costs next to nothing."""
        return self.origins if self.kind == "map" else self.origins[:1]


class Section(NamedTuple):
    """A plan; or, if it has no `flush`, a run of ops that were not recorded."""

    kernels: list[Kernel]
    peak_bytes: int = 0
    flush: Flush | None = None


class Stopwatch(Observer):
    """What `context.plan_observer` holds, for one run of a step.

    Args:
        roots: A private trie for each tape of the step, which later runs follow again. Tapes
            cannot share one, since the same ops may come from different lines.

    Attributes:
        python: The seconds that layers with a user's code spent outside of kernels.
        called: The layers that ran, in the order of their first calls.
    """

    def __init__(self, device: xumo.Device, roots: dict[int, Step]) -> None:
        self.sections: list[Section] = []
        self.python: dict[Origin, float] = defaultdict(float)
        self.called: dict[Any, None] = {}
        self._device, self._roots, self._tapes = device, roots, 0
        self._differentiated: Origin | None = None
        self._running = self.route
        self._since = time.perf_counter()

    def root(self) -> Step:
        self._tapes += 1
        return self._roots.setdefault(self._tapes, Step())

    def origin(self, node: Any) -> Origin:
        start, forward = time.perf_counter(), self._differentiated
        if context.differentiating and forward is not None:
            found = forward._replace(backward=True)
        else:
            found = find_origin(self.route)
        if isinstance(node, Op):
            found = found._replace(op=node.name)
        else:
            line = first_line(node.forward_node) if has_own_pair(node) else found.line
            found = found._replace(op="forward_node", line=line)
        self._since += time.perf_counter() - start
        return found

    def moved(self) -> None:
        seconds, route = self._lap(), self._running
        # A step skips the Python of the other layers, once it has seen it.
        if route and not context.differentiating and not can_skip(route[-1]):
            self.python[Origin(route, "model", None)] += seconds
        self._running = self.route
        self.called.update(dict.fromkeys(self.route[-1:]))
        self._lap()

    def ran(self, node: Any, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> None:
        seconds = self._lap()
        kind = _kind_at_once(node, inputs, outputs[0])
        self._add(Kernel(kind, outputs[0].shape, seconds, (self.origin(node),)))

    def pull_back(self, link: Link, *args: Any) -> Any:
        """Run a Link's rule. The sums that follow it are charged to it too."""
        node: Any = link.layer_node
        origin = link._origin if isinstance(link._origin, Origin) else self.origin(node)
        self._differentiated = origin
        self._lap()
        gradients = node._pull_back(link, *args)
        self._differentiated = origin
        if not isinstance(node, Op) and not context.recording:
            backward = origin._replace(backward=True, op="backward_node")
            self._add(Kernel("pair", None, self._lap(), (backward,)))
        return gradients

    def replay(self, program: Program, arrays: list[Any]) -> Any:
        self.moved()
        results, times, peak_bytes = cpu.time_program(program.code, arrays)
        if results is not None:  # Otherwise the interpreter runs next.
            pairs = zip(program.instructions, times, strict=True)
            self._add_plan([_describe(*pair, seconds) for pair, seconds in pairs], peak_bytes)
        return results

    def interpret(self, arrays: list[Any], steps: list[Step], keep: Collection[int]) -> Interpreter:
        self.moved()
        interpreter = _TimedInterpreter(arrays)
        interpreter.run(steps, keep)
        self._add_plan(interpreter.kernels, _peak_bytes(steps, keep))
        return interpreter

    def _add(self, kernel: Kernel) -> None:
        if not self.sections or self.sections[-1].flush:
            self.sections.append(Section([]))
        self.sections[-1].kernels.append(kernel)
        self._lap()

    def _add_plan(self, found: list[Kernel], peak_bytes: int) -> None:
        if found:
            self.sections.append(Section(_with_origins(found), peak_bytes, find_flush()))
        self._lap()

    def _lap(self) -> float:
        """Return the seconds since the last call, once the device has finished its work."""
        if self._device.is_gpu:
            self._device.xm.cuda.get_current_stream().synchronize()
        before, self._since = self._since, time.perf_counter()
        return self._since - before


class _TimedInterpreter(Interpreter):
    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__(inputs)
        self.kernels: list[Kernel] = []

    def _run_step(self, step: Step, arrays: list[Any]) -> bool:
        start = time.perf_counter()
        passed = super()._run_step(step, arrays)
        seconds = time.perf_counter() - start
        if step.op.forward is not None and step.origin is not None:
            kind = "view" if _is_free(step, self.values, arrays) else "NumPy"
            self.kernels.append(Kernel(kind, step.types[0].shape, seconds, (step.origin,)))
        return passed


def _is_free(step: Step, values: dict[int, Any], arrays: list[Any]) -> bool:
    return step.op.kind == "view" or any(values[step.slot] is x for x in arrays)


def _peak_bytes(steps: list[Step], keep: Collection[int]) -> int:
    """Return the most that the interpreter holds between two ops, besides its inputs."""
    homes: dict[int, int] = {}
    sizes: dict[int, int] = {}
    ends: dict[int, int] = {}
    for position, step in enumerate(steps):
        ends.update((homes[slot], position) for slot in step.inputs if slot in homes)
        if step.op is WRITE or step.op.kind == "view":
            if step.inputs[-1] in homes:
                homes[step.slot] = homes[step.inputs[-1]]
        elif step.op is not INPUT:
            for slot, type in enumerate(step.types, step.slot):
                homes[slot], sizes[slot], ends[slot] = slot, type.nbytes, position
    ends.update((homes[slot], len(steps)) for slot in keep if slot in homes)
    freed: dict[int, int] = defaultdict(int)
    for slot, position in ends.items():
        freed[position] += sizes[slot]
    held = peak = 0
    for position, step in enumerate(steps):
        held += sum(sizes.get(slot, 0) for slot in range(step.slot, step.end))
        peak, held = max(peak, held), held - freed[position]
    return peak


def _describe(instruction: tuple[Any, ...], nodes: Sequence[Node], seconds: float) -> Kernel:
    kind = instruction[0]
    if all(node.op.kind == "view" for node in nodes):
        kind = "copy"
    elif kind == "call":
        on_numpy = isinstance(instruction[1], Formula) and not isinstance(nodes[0].op, Fused)
        kind = "NumPy" if on_numpy else "kernel"
    shape = nodes[0].outputs[0].type.shape if nodes and nodes[0].outputs else None
    if instruction[0] == "map":
        shape = tuple(instruction[1])
    return Kernel(kind, shape, seconds, tuple(x for node in nodes for x in node.origins))


def _with_origins(found: list[Kernel]) -> list[Kernel]:
    """Charge a copy to the kernel that it was made for: the next one, or else the last."""
    named = [kernel.origins[0] for kernel in found if kernel.origins]
    owner = named[-1] if named else Origin((), "loss", None)
    result = []
    for kernel in reversed(found):
        owner = kernel.origins[0] if kernel.origins else owner
        stand_in = owner._replace(op="")
        result.append(kernel if kernel.origins else kernel._replace(origins=(stand_in,)))
    return result[::-1]


def _kind_at_once(node: Any, inputs: Sequence[Tensor], y: Any) -> str:
    if not isinstance(node, Op):
        return "pair"
    if node.kind == "view" or any(y is x._array for x in inputs):
        return "view"
    if isinstance(node, Fused):
        return "kernel"
    if not xumo.on_gpu(y):
        return "NumPy"
    return "kernel" if (node.kernel or node.name == "matmul") and kernels.fits(y) else "CuPy"
