"""Finding out which of a layer's two forms uses a helper method that a subclass has overridden.

Both forms are tried on copies of the layer, and their changes to state are undone.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.core.errors import DNNTypeError
from dnn.graph.context import dry_run
from dnn.graph.read_only import copy_of
from dnn.graph.tensor import as_array
from dnn.layers.base import pair
from dnn.layers.base.forms import Forms

if TYPE_CHECKING:
    from dnn.layers.base.layer import Layer


def usable_forms(
    layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any], training: bool | None, mask: Any
) -> Forms:
    """Return a layer's forms, without one that would bypass an override which the other runs."""
    forms, verdicts = layer._forms, pair.inventory(layer).verdicts
    assert forms.call is not None
    assert forms.pair is not None
    key = forms.helpers, training
    if key in verdicts:
        return forms.keeping(*verdicts[key])
    call, node = _Trial(layer), _Trial(layer)
    call.run_call(args, forms.call.options(kwargs, training, mask))
    forward = node.run_pair(args, forms.pair.options(kwargs, training, mask))
    only_call, only_pair = call.used - node.used, node.used - call.used
    if only_call and only_pair and not only_pair & forward:
        raise _undecided(layer, only_call | only_pair, "Neither form runs all of that")
    verdict = bool(only_call) or not only_pair, bool(only_pair) or not only_call
    if not (unseen := forms.helpers - call.used - node.used):
        verdicts[key] = verdict
    elif all(verdict) and not call.agrees_with(node):
        raise _undecided(layer, unseen, "Its two forms now give different results")
    return forms.keeping(*verdict)


def _undecided(layer: "Layer", names: Any, problem: str) -> DNNTypeError:
    base = layer._forms.pair_owner.__name__
    return DNNTypeError(
        f"{layer.label} overrides {sorted(names)}, and inherits both `call` and `forward_node`. "
        f"{problem}. Choose one in the class: write `call = {base}.call`, or "
        f"`forward_node = {base}.forward_node`."
    )


class _Trial:
    """A copy of a layer that notes which of the overridden helpers are called.

    Attributes:
        outputs: NumPy arrays; None if the form raised, which is for the real call to report.
    """

    def __init__(self, layer: "Layer") -> None:
        self._layer, self._twin = layer, layer._copy()
        self.used: set[str] = set()
        self.outputs: list[Any] | None = None
        for name in layer._forms.helpers:
            if not isinstance(getattr(type(layer), name, None), property):
                vars(self._twin)[name] = self._noting(name, getattr(self._twin, name))

    def _noting(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def noting(*args: Any, **kwargs: Any) -> Any:
            self.used.add(name)
            return method(*args, **kwargs)

        return noting

    def run_call(self, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        with suppress(Exception), dry_run(observer=None):
            self._keep(self._twin.call(*args, **options))

    def run_pair(self, args: tuple[Any, ...], options: dict[str, Any]) -> set[str]:
        """Run both methods, and return what the forward one has used."""
        twin, forward = self._twin, None
        with suppress(Exception), dry_run(observer=None):
            inputs, options = pair.separate(twin, args, options)
            arrays = [copy_of(x._data) for x in inputs + self._layer._pair_weights()]
            vars(twin).update(_per_call=True, needs_grad=tuple(x.dtype.kind == "f" for x in arrays))
            ys = tree.flatten(twin.forward_node(*arrays, **options))
            forward = self.used.copy()
            self._keep(ys)
            twin.backward_node(*[xumo.get_array_module(y).ones_like(y) for y in ys])
        return self.used if forward is None else forward

    def _keep(self, outputs: Any) -> None:
        self.outputs = [xumo.to_cpu(as_array(y)) for y in tree.flatten(outputs) if y is not None]

    def agrees_with(self, other: "_Trial") -> bool:
        if self.outputs is None or other.outputs is None:
            return True
        return len(self.outputs) == len(other.outputs) and all(
            a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-4, equal_nan=True)
            for a, b in zip(self.outputs, other.outputs, strict=True)
        )
