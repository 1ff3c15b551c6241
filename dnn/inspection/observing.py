"""Watching each layer and each node of a run that leaves no trace."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dnn.core import journal, names
from dnn.core.members import is_dnns
from dnn.core.weak import WeakKeyDictionary
from dnn.graph import Tensor
from dnn.graph.context import overriding
from dnn.layers import Layer
from dnn.layers.base.placement import device_of
from dnn.runtime import kernels
from dnn.xumo import Array

Route = tuple[Layer, ...]


class Observer:
    """What `context.observer` holds. A subclass overrides the events that it wants.

    Attributes:
        route: The layers whose calls are running, outermost first.
    """

    route: Route = ()

    def around(self, layer: Layer, call: Callable[..., Any], *args: Any) -> Any:
        outer = self.route
        self.route = (*outer, layer)
        try:
            self.moved()
            outputs = call(*args)
            self.returned(outputs)
            return outputs
        finally:
            self.route = outer
            self.moved()

    def moved(self) -> None:
        """`route` has changed."""

    def returned(self, outputs: Any) -> None:
        """The last layer of `route` has given these outputs."""

    def ran(self, node: Any, inputs: Sequence[Tensor], outputs: Sequence[Array]) -> None:
        """An operation or a node pair has run."""

    @contextmanager
    def watching(self, model: Any, **fields: Any) -> Iterator[None]:
        """Run a block layer by layer, with these fields of the context, and undo its changes."""
        apart = {"stream": model._stream, "added_losses": WeakKeyDictionary()}
        with (
            device_of(model),
            kernels.one_blas_thread(),
            overriding(observer=self, **apart, **fields),
            journal.Transaction(keep=False),
        ):
            yield


def paths(model: Any) -> dict[Layer, str]:
    """Name each layer beneath a model as "encoder/dense"; a shared one, by its shortest path."""
    found: dict[Layer, str] = {model: ""}
    taken, counts = set[str](), dict[str, int]()
    pending = [model]
    for parent in pending:
        for layer, label in labels(parent).items():
            if layer not in found:
                path = label if parent is model else f"{found[parent]}/{label}"
                found[layer] = names.unused(path, taken, counts)
                pending.append(layer)
    del found[model]
    return found


def labels(layer: Any) -> dict[Layer, str]:
    """Return the layers directly beneath this one, with their names there."""
    if hasattr(layer, "_labels"):
        return dict(layer._labels())
    return {inner: inner.name for inner in layer._sublayers()}


def has_own_pair(node: Any) -> bool:
    """Tell whether a node that ran did so on raw arrays, in a user's `forward_node`."""
    method = getattr(node, "forward_node", None)
    return method is not None and not is_dnns(method)
