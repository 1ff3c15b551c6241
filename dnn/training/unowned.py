"""Refusing to train a model that computes with trainable weights which it does not own.

Only the layers' own computations count. A loss may use another network, and a user's step may too.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from dnn.callbacks import LambdaCallback
from dnn.core import revision, tree
from dnn.core.errors import DNNValueError
from dnn.core.members import is_dnns, members
from dnn.graph import Param, Tensor
from dnn.graph.context import context
from dnn.graph.link import edge
from dnn.graph.skipping import can_skip
from dnn.layers import Layer
from dnn.layers.base import audit
from dnn.layers.base.owner import HOW_TO_OWN, collect_losses
from dnn.optimizers import Optimizer

# The plain Variables that a callback of the running `fit` has yet to assign.
_awaited: ContextVar[list[Param] | None] = ContextVar("awaited", default=None)


class Records:
    """The lengths of the built-in steps that are checked. A user's branch gives another one."""

    _unrelated = frozenset({"_excused"})

    def __init__(self) -> None:
        # The weights that need not be trained; None if the step runs no user's code.
        self._excused: set[Param] | None = None
        self._lengths: set[int] = set()
        self._length = self._serial = 0

    def is_new(self, loss: Tensor) -> bool:
        if loss._tape is not None:
            length = loss._tape.step.end
        else:  # Each op has run at once, and has a Link.
            serial = loss.link._serial if loss.link else 0
            length, self._serial = serial - self._serial, serial
        self._length = length
        return length not in self._lengths

    def check(self, model: Any, y_pred: Any, loss: Tensor) -> None:
        """Raise if this step would leave out a weight that it could train."""
        runs_functions = any(type(layer)._unaudited for layer in model._family())
        built_in = not runs_functions and can_skip(model._take_census())
        if not (built_in or model._overrides("train_step")):
            owned = set(model.weights)
            self._label, self._excused = model.label, (self._excused or set()) | owned
            if strays := [weight for weight in _weights_behind(loss) if weight not in owned]:
                computed = set(_weights_behind([y_pred, collect_losses(model._family(), ())]))
                # A network in a loss measures the predictions, and is not meant to learn.
                _refuse(model.label, [w for w in strays if w in computed or w._owner is None])
                self._excused.update(strays)
        self._lengths.add(self._length)

    def check_again(self, loss: Tensor) -> None:
        """For a new record that is as long as a checked one, but may read other weights."""
        if self._excused is not None:
            _refuse(self._label, [w for w in _weights_behind(loss) if w not in self._excused])


class FirstStepChecked:
    """A user's `train_step`. It may update unowned weights itself, so the outcome decides."""

    def __init__(self, model: Any, step: Callable[[Any], Any]) -> None:
        self._model, self._step = model, step
        self._versions: dict[Param, int] = {}

    def __call__(self, data: Any) -> Any:
        model = self._model
        if model._compiled.step_is_checked:
            return self._step(data)
        for layer in model._family():
            if type(layer)._unaudited:
                layer._unaudited = audit.EVERY_MODE
        token = audit.listener.set(self._note)
        try:
            logs = self._step(data)
        finally:
            audit.listener.reset(token)
        known = {w for each in members(model, Optimizer) for w in each._built_for}
        known.update(model.weights)
        versions, self._versions = self._versions, {}
        _refuse(
            model.label, [w for w, then in versions.items() if w not in known and w.version == then]
        )
        model._compiled.step_is_checked = True
        return logs

    def _note(self, layer: Layer, arguments: Any, outputs: Any) -> None:
        if context.recording and layer in self._model._family():
            for weight in _weights_behind([outputs, collect_losses([layer], ())], arguments):
                self._versions.setdefault(weight, weight._version)


def _weights_behind(outputs: Any, inputs: Any = ()) -> list[Param]:
    """Return the weights to which a gradient would flow from `outputs`, not through `inputs`."""
    seen = set(map(edge, _tensors(inputs)))
    found, pending = [], _tensors(outputs)
    while pending:
        x = pending.pop()
        if x._requires_grad and (place := edge(x)) not in seen:
            seen.add(place)
            if isinstance(x, Param):
                found.append(x)
            elif x.link is not None:
                pending += x.link.inputs
    return found


def _tensors(structure: Any) -> list[Tensor]:
    return [x for x in tree.flatten(structure) if isinstance(x, Tensor)]


@contextmanager
def awaiting(model: Any, callbacks: Sequence[Any]) -> Iterator[None]:
    """Surround a `fit`, by whose end a user's callback may show that it anneals a Variable."""
    awaited: list[Param] = []
    may_assign = any(not is_dnns(x) or isinstance(x, LambdaCallback) for x in callbacks)
    token = _awaited.set(awaited if may_assign else None)
    try:
        yield
    finally:
        _awaited.reset(token)
        if unassigned := [weight for weight in awaited if not _is_annealed(weight)]:
            model._compiled.step_is_checked = False  # So that the next `fit` asks again.
            revision.advance()
    _refuse(model.label, set(unassigned))


def _refuse(label: str, weights: Iterable[Param]) -> None:
    strays = [weight for weight in weights if not _is_annealed(weight)]
    if (awaited := _awaited.get()) is not None:
        awaited += [weight for weight in strays if weight._owner is None]
        strays = [weight for weight in strays if weight._owner is not None]
    if paths := sorted(weight.path for weight in strays):
        listed = ", ".join(map(repr, paths[:4])) + ", ..." * (len(paths) > 4)
        raise DNNValueError(
            f"{label} computes with trainable weights that it does not own, so they would "
            f"never learn: {listed}. {HOW_TO_OWN} If they should not learn, set their "
            "`trainable` to False."
        )


def _is_annealed(weight: Param) -> bool:
    """Tell whether this is a plain `Variable` that is assigned, and so is not meant to learn."""
    return weight._owner is None and weight._version != weight._first_version
