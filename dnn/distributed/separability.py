"""Finding out whether a call gives the same results when each rank runs some of its rows.

The call is tried op by op on five rows, and again on two parts of them. Each value of a
part's run must be those rows of the first run's, or equal to it. The one exception is a mean
over the rows, which may go to `add_loss` through linear ops. Any doubt means "no", which costs
only speed: every rank then runs all the rows.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.core.weak import WeakKeyDictionary
from dnn.distributed.side_effects import SideEffects
from dnn.graph import Param, Tensor
from dnn.graph.context import context
from dnn.graph.link import next_serial
from dnn.graph.skipping import can_skip
from dnn.graph.tensor import wrap
from dnn.inspection.observing import Observer
from dnn.ops.custom import _CustomGradient
from dnn.ops.masks import exact, mask_of
from dnn.xumo import Array

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_SAME, _ROWS, _MEAN, _SUM, _OTHER = "same", "rows", "mean", "sum", "other"
_LINEAR = {"add", "subtract", "negative", "mean", "sum", "reshape", "alias", "stack"}
_UNTRIED = "untried"
# Of unequal sizes, so that code which pairs neighbouring rows shows itself.
_WHOLE, _PARTS = range(5), (range(2), range(2, 5))
# For each model: what has been found for each way of calling it.
_verdicts: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()


def output_ranks(model: Any, given: Arguments, rows: int, training: bool | None) -> list[int]:
    """Return the `ndim` of each output, if ranks can divide this call of `rows` rows; else []."""
    layers, known = model._family(), _verdicts.setdefault(model, {})
    key = training, len(layers), *switches(layers), *(_kind(x, rows) for x in tree.flatten(given))
    if key not in known and not all(layer.built for layer in layers):
        known[key] = _UNTRIED  # A real call must come first, and make the weights.
        return []
    if known.get(key, _UNTRIED) is _UNTRIED:
        known[key] = _try(model, given, rows, training)
    return list(known[key])


def switches(layers: Sequence[Any]) -> list[Hashable]:
    """Return the attributes of a user's layers, as far as a branch is likely to depend on them."""
    own = (value for layer in layers if not layer._is_dnns for value in vars(layer).values())
    return [_kind(value, 0) for value in own if isinstance(value, int | float | str)]


def forget() -> None:
    """Have each model with a user's code tried again, since that may have changed its course."""
    for model in [model for model in _verdicts if not can_skip(model)]:
        _verdicts[model] = dict.fromkeys(_verdicts[model], _UNTRIED)


def has_rows(x: Any, rows: int) -> bool:
    return isinstance(x, Tensor) and not x._is_weight and x.shape[:1] == (rows,)


def _kind(value: Any, rows: int) -> Hashable:
    if isinstance(value, Tensor):
        return value.ndim, has_rows(value, rows), value.mask is None, value.requires_grad
    if isinstance(value, int | float):
        return bool(value)
    return value if isinstance(value, str) else type(value).__name__


class _Event(NamedTuple):
    name: str
    inputs: list[Array]
    outputs: list[Array]


class _Run(Observer):
    """Lists the ops of a user's code, and what goes into and comes out of built-in layers.

    It is the run's `Shard` too. On part of the rows, it gives the statistics of the `whole` run.
    """

    divided, share, scale = True, 1.0, 1.0

    def __init__(self, whole: "_Run | None", rows: range) -> None:
        self.events: list[_Event] = []
        self._whole, self._rows = whole, rows
        self._means: list[Array] = []
        self._given = iter(whole._means) if whole else None
        self._hidden, self._floor = False, next_serial()

    def mean(self, array: Array) -> Array:
        self._means.append(array)
        return (array if self._given is None else next(self._given)).copy()

    def gradients(self, grads: Sequence[Any], _: bool) -> Sequence[Any]:
        return grads

    def around(self, layer: Any, call: Callable[..., Any], *args: Any) -> Any:
        outer, hidden = self._hidden, layer._stream is None and can_skip(layer)
        self._hidden = hidden
        earlier = len(context.added_losses.get(layer, (0, ()))[1])
        inputs = self._arrays(args[:2])
        outputs = call(*args)
        self._hidden = outer
        added = context.added_losses.get(layer, (0, []))[1][earlier:]
        if not hidden:
            self.note("add_loss", added, ())
        elif not outer:
            self.events.append(_Event("layer", inputs, self._arrays(outputs)))
            self._go_on_from_whole(outputs)
        return outputs

    def _go_on_from_whole(self, outputs: Any) -> None:
        """In a deep model, rounding would otherwise grow from layer to layer."""
        if self._whole and len(self.events) <= len(self._whole.events):
            arrays = self._whole.events[len(self.events) - 1].outputs
            for y, whole in zip(tree.flatten(outputs), arrays, strict=False):
                if y is not None and (taken := _rows_of(whole, y._data, self._rows)) is not None:
                    y._array = taken

    def ran(self, node: Any, inputs: Sequence[Tensor], outputs: Sequence[Array]) -> None:
        if isinstance(node, _CustomGradient):  # It may clip or normalise the gradient.
            self.events.append(_Event(_OTHER, [], []))
        elif not self._hidden:
            self.note(getattr(node, "name", "") if hasattr(node, "infer") else "", inputs, outputs)

    def note(self, name: str, inputs: Any, outputs: Sequence[Array]) -> None:
        self.events.append(_Event(name, self._arrays(inputs), list(outputs)))

    def _arrays(self, values: Any) -> list[Array]:
        tensors = [x for x in tree.flatten(values) if isinstance(x, Tensor) and not x._is_weight]
        # A gradient for a tensor from outside would be that of one rank's rows.
        if any(x.requires_grad and (not x.link or x.link._serial < self._floor) for x in tensors):
            self.events.append(_Event(_OTHER, [], []))
        masks = [exact(x.mask, x) for x in tensors if x._keras_mask is not None]
        return [x._data for x in tensors + masks]


def _try(model: Any, given: Arguments, rows: int, training: bool | None) -> list[int]:
    runs: list[_Run] = []
    for part in (_WHOLE, *_PARTS):
        run = _Run(runs[0] if runs else None, part)
        runs.append(run)
        args, kwargs = _sample(given, rows, np.array(part) % rows)
        fields = {"outermost_calls": context.outermost_calls, "recording": bool(training)}
        with run.watching(model, shard=run, first_row=part[0], **fields):
            versions = {weight: weight.version for weight in model.weights}
            with SideEffects(model) as effects, np.errstate(all="ignore"):
                try:
                    outputs = tree.flatten(model(*args, **kwargs | {"training": training}))
                    written: list[Param] = [w for w, v in versions.items() if w.version != v]
                except Exception:  # If it is a fault, the real step says where.
                    return []
            if effects.found:
                return []
            run.note("state", [wrap(weight._data) for weight in written], ())
            run.note("outputs", outputs, ())
    ranks = [y.ndim for y in outputs if y is not None]
    whole, *others = (run.events for run in runs)
    return ranks if all(map(_are_alike, [whole] * len(others), others, _PARTS)) else []


def _sample(given: Arguments, rows: int, chosen: Any) -> Any:
    def taken(x: Any) -> Any:
        if not has_rows(x, rows):
            return x
        with xumo.Device.of(x._data):
            y = wrap(x._data[chosen])
        y.mask = x.mask if x._keras_mask is None else taken(exact(mask_of(x), x))
        return y

    return tree.map_structure(taken, given)


def _are_alike(whole: list[_Event], part: list[_Event], rows: range) -> bool:
    if [_outline(event) for event in whole] != [_outline(event) for event in part]:
        return False
    # By the `id` of the array: the means and sums over rows, and those that nothing has read.
    pooled: dict[int, str] = {}
    unread: set[int] = set()
    for (name, inputs, outputs), other in zip(whole, part, strict=True):
        pairs = zip(inputs, other.inputs, strict=True)
        given = [pooled.get(id(x)) or _relation(x, y, rows) for x, y in pairs]
        unread -= set(map(id, inputs))
        if name == "outputs":
            shapes = {y.shape[:1] for y in other.inputs}
            return set(given) == {_ROWS} and shapes == {(len(rows),)} and not unread
        results = zip(outputs, other.outputs, strict=True)
        result = _result(name, given, [_relation(x, y, rows) for x, y in results])
        if result == _OTHER:
            return False
        if result in (_MEAN, _SUM):
            pooled |= dict.fromkeys(map(id, outputs), result)
            unread |= set(map(id, outputs))
    return False


def _outline(event: _Event) -> Any:
    return event.name, [x.ndim for x in event.inputs], [y.ndim for y in event.outputs]


def _result(name: str, inputs: list[str], outputs: list[str]) -> str:
    """Return what an event's outputs are, given what its inputs are and how its outputs look."""
    kinds = set(inputs) - {_SAME}
    if _OTHER in (name, *kinds) or len(kinds) > 1:
        return _OTHER
    if name in ("add_loss", "state"):
        return _SAME if kinds <= ({_MEAN} if name == "add_loss" else set()) else _OTHER
    if not kinds:
        return _OTHER if _OTHER in outputs else _SAME
    (kind,) = kinds
    if kind == _ROWS:
        if set(outputs) == {_ROWS}:
            return _ROWS
        return name if name in (_MEAN, _SUM) else _OTHER
    if name == "mean_over_ranks":
        return _SAME
    scales = inputs.count(kind) == 1 and (
        name == "multiply" or (name == "divide" and inputs[0] == kind)
    )
    # A constant that is added to each rank's sum would count once for each.
    return (
        kind if scales or (name in _LINEAR and (kind == _MEAN or _SAME not in inputs)) else _OTHER
    )


def _relation(whole: Array, part: Array, rows: range) -> str:
    """Tell whether `part` equals `whole`, or is these `rows` of it along one axis."""
    if whole.shape == part.shape:
        is_key = whole.dtype == np.uint64 and whole.shape == (2,)
        return _SAME if _close(whole, part) else _ROWS if is_key else _OTHER
    taken = _rows_of(whole, part, rows)
    return _ROWS if taken is not None and _close(taken, part) else _OTHER


def _rows_of(whole: Array, part: Array, rows: range) -> Array | None:
    """Return what `part` should be, if its shape is that of some rows of `whole`."""
    axes = [i for i, (m, n) in enumerate(zip(whole.shape, part.shape, strict=False)) if m != n]
    if len(axes) != 1 or (whole.ndim, whole.dtype) != (part.ndim, part.dtype):
        return None
    each, rest = divmod(whole.shape[axes[0]], len(_WHOLE))
    if rest or part.shape[axes[0]] != each * len(rows):
        return None
    with xumo.Device.of(whole):
        return whole[(*[slice(None)] * axes[0], slice(each * rows.start, each * rows.stop))].copy()


def _close(first: Array, second: Array) -> bool:
    if first is second:
        return True
    first, second = _on_host(first), _on_host(second)
    if first.dtype.kind != "f":
        return bool(np.array_equal(first, second))
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=0, atol=1e-4 * scale))


def _on_host(array: Array) -> Any:
    with xumo.Device.of(array):
        return xumo.to_cpu(array)
