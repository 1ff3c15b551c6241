"""`Link`: the record of one application of a node."""

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from dnn import xumo
from dnn.core.errors import GraphError
from dnn.graph import debugging
from dnn.graph.context import context
from dnn.graph.read_only import copy_of
from dnn.graph.tensor import Tensor, own, wrap
from dnn.ir.op import INPUT
from dnn.ir.steps import Step
from dnn.xumo import Array

if TYPE_CHECKING:
    from dnn.graph.node import LayerNode

# Far enough apart for all the Links of a tape to fit between two.
_serials = itertools.count(step=2**32)


class Link:
    """What backward needs of one call. It refers to its inputs, never to its output Tensors.

    Attributes:
        layer_node: The node that ran, with what it saved; None once the Link is freed.
        inputs: The Tensors that it read.
        outputs: The arrays that it returned.
        options: The keywords that it was given.
    """

    __slots__ = (
        "__weakref__",
        "_label",
        "_origin",
        "_serial",
        "_versions",
        "inputs",
        "layer_node",
        "num_outputs",
        "options",
        "outputs",
    )

    def __init__(
        self,
        layer_node: "LayerNode",
        inputs: Sequence[Tensor],
        outputs: Sequence[Array],
        options: dict[str, Any],
    ) -> None:
        self.layer_node: LayerNode | None = layer_node
        self.inputs = inputs
        self.outputs = outputs
        self.options = options
        self.num_outputs = len(outputs)
        # Grows with every Link, so that sorting by it is a topological order.
        self._serial = next_serial()
        self._versions: list[tuple[Any, int]] = [(x, x._version) for x in inputs if x._is_weight]
        self._label = debugging.locate(layer_node.label) if context.debugging else ""
        self._origin = debugging.origin(layer_node)

    @property
    def prevs(self) -> list["Link | Tensor"]:
        """For each input, the Link that made it, or the input itself if it is a leaf."""
        return [x.link or x for x in self.inputs]

    @property
    def label(self) -> str:
        return self._label or getattr(self.layer_node, "label", "")

    @property
    def _device(self) -> xumo.Device:
        return xumo.Device.of(self.outputs[0])

    def _output(self, index: int = 0) -> Tensor:
        """Return an output as a Tensor that is attached to this Link."""
        tensor = wrap(self.outputs[index])
        if tensor.dtype.kind == "f":
            tensor._link = self
            tensor.index = index
            tensor._requires_grad = True
        else:
            tensor._maker = self.label
        return tensor

    def _differentiable(self, watched: Callable[[Tensor], bool]) -> list[bool]:
        """Tell for each input whether a gradient goes to it, given which tensors are watched."""
        flags = [x.requires_grad for x in self.inputs]
        routes = self.layer_node._routes if self.layer_node else None
        return flags if routes is None else list(map(operator.and_, flags, routes(self, watched)))

    def _check_not_freed(self) -> None:
        if self.layer_node is None:
            raise GraphError(
                f"An earlier backward pass has freed the graph at {self.label}. Pass "
                "`retain_graph=True` to that pass, or `.detach()` the value that is carried over "
                "from it."
            )

    def _check_versions(self) -> None:
        for x in self.inputs:
            if x._assigned_at > self._serial:
                raise GraphError(
                    f"The `data` of a tensor has been assigned since {self.label} read it, so this "
                    "gradient would be wrong. Compute the gradients first, or make a new Tensor."
                )
        if getattr(self.layer_node, "outlives_writes", False):
            return
        for weight, version in self._versions:
            if weight.version != version:
                raise GraphError(
                    f"Weight {weight.path!r} has changed since {self.label} read it, so this "
                    "gradient would be wrong. Compute all gradients before updating weights, "
                    "or run the forward pass again. Read a statistic that the same call goes on "
                    "to update through `.detach()`."
                )

    def _free(self) -> None:
        """Let go of the activations; another backward pass through here raises."""
        self._label = self.label
        self.layer_node = None
        self.inputs = self.outputs = ()
        self.options = {}

    def __repr__(self) -> str:
        return f"<Link of {self.label}>"


class RecordedLink(Link):
    """The Link of a step on a tape, which its Tensors refer to only weakly.

    Its arrays are computed only if `outputs` is read.
    """

    __slots__ = ("_results", "_step", "_tape")

    _device = xumo.Device("cpu")

    def __init__(self, tape: Any, index: Any, step: Step, serial: int) -> None:
        self._tape, self._step, self._serial = tape, step, serial
        self.num_outputs, self._label, self._versions = len(step.types), step.op.label, []  # type: ignore[attr-defined]
        self._origin = step.origin
        if step.slot in index.freed:
            self._forget()
            return
        self._results = tape.tensors_at(range(step.slot, step.end), index)
        self.layer_node, self.options = step.op, step.options  # type: ignore[assignment]
        self.inputs = tape.tensors_at(step.inputs, index)
        for x, slot in zip(self.inputs, step.inputs, strict=True):
            if x._is_weight and (maker := index.steps[slot]).op is INPUT:
                self._versions.append((x, tape.versions[maker.input_count - 1]))

    @property
    def outputs(self) -> Sequence[Array]:  # type: ignore[override]
        return [y._data for y in self._results]

    def _output(self, index: int = 0) -> Tensor:
        return self._results[index]  # type: ignore[no-any-return]

    def _forget(self) -> None:
        self.layer_node, self.inputs, self._results, self.options = None, (), [], {}

    def _free(self) -> None:
        self._forget()
        self._tape.free(self._step)


def record(
    node: "LayerNode", inputs: Sequence[Tensor], outputs: Sequence[Array], options: dict[str, Any]
) -> list[Tensor]:
    """Return `outputs` as Tensors, under a new Link if a gradient may be asked of them."""
    if context.debugging and not context.dry_run:
        what = f"The forward pass of {debugging.locate(node.label)}"
        debugging.check(what, [x._data for x in inputs], outputs, options, debugging.lines)
    if context.observer is not None:
        context.observer.ran(node, inputs, outputs)
    if context.recording:
        for x in inputs:
            if x.requires_grad:
                own(inputs)
                link = Link(node, inputs, outputs, options)
                if len(outputs) == 1:
                    return [link._output()]
                return [link._output(index) for index in range(len(outputs))]
    return without_link(inputs, outputs)


def without_link(inputs: Sequence[Tensor], outputs: Sequence[Array]) -> list[Tensor]:
    """Return `outputs` as constants. One that may be a view of a user's array is copied."""
    tensors = [wrap(y) for y in outputs]
    for x in inputs:
        if x._is_drawn and context.caller is None:
            for tensor in tensors:
                tensor._is_drawn = True
        if x._borrowed:
            for tensor, y in zip(tensors, outputs, strict=True):
                if tensor._array is y and (y.base is not None or y is x._array):
                    tensor._array = copy_of(y)
    return tensors


def edge(tensor: Tensor) -> Hashable:
    """Return what identifies a value in the graph: (Link, output index), or the leaf itself."""
    link = tensor.link
    return tensor if link is None else (link, tensor.index)


def next_serial() -> int:
    """Return a number above the serial of every existing Link, and below all later ones."""
    serial = next(_serials)
    if (tape := context.tape()) is not None:
        tape.mark(serial)
    return serial
