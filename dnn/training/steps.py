"""The built-in training and test steps."""

import weakref
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from dnn import ops
from dnn.callbacks.callback import Logs
from dnn.core import communicator, journal, revision, tree
from dnn.core.errors import DNNTypeError, DNNValueError, NonFiniteError, warn
from dnn.core.members import members
from dnn.core.revision import Tracked
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.graph import Param, Tensor, checks
from dnn.graph.context import Guard, context
from dnn.graph.gradients import follows_from_record, gradients
from dnn.graph.skipping import skip
from dnn.graph.tensor import as_tensor, traces
from dnn.metrics import Metric
from dnn.training import unowned
from dnn.training.compiled import count_batch

_IN_COMPUTE_LOSS = Guard("`compute_loss`")


class _Learner(Tracked):
    """Takes a step from its loss on, which can be skipped even if the model is a user's own."""

    _follows_links = True

    def __init__(self, optimizer: Any, checked: unowned.Records) -> None:
        self.optimizer, self._checked = optimizer, checked

    def learn(self, loss: Tensor, weights: list[Param]) -> None:
        if traces:
            self._checked.check_again(loss)
        skip(self, _Learner._check, loss)
        grads: Iterable[Any] = gradients([(loss, None)], weights, free=True)
        if self.optimizer._has_own_apply_gradients:
            self.optimizer.apply_gradients(list(zip(grads, weights, strict=True)))
            return
        if not self.optimizer._has_own_apply:
            grads = iter(grads)  # A plan returns what is alive, and an iterator lets go.
        self.optimizer.apply(grads, weights)

    def _check(self, loss: Tensor) -> None:
        checks.reject(~ops.isfinite(loss), loss, _loss_not_finite)


class Census(Tracked):
    """A model's parts, found once instead of at every step. It owns the traces of the steps."""

    def __init__(self, model: Any) -> None:
        self.revision = revision.current
        self.model = weakref.ref(model)
        self.compiled, self.optimizer = model._compiled, model.optimizer
        self.checked = unowned.Records()
        self.learner = _Learner(self.optimizer, self.checked)
        self.sublayers = model._family()[1:]
        self.trainable = list(model.trainable_weights)
        self.regularized = [weight for weight in self.trainable if weight.regularizer is not None]
        self.own_results: bool = model._overrides("get_metrics_result")
        owners = [model, *self.sublayers]
        self.metrics = list(dict.fromkeys(m for owner in owners for m in members(owner, Metric)))

    def is_current(self, model: Any) -> bool:
        same = self.optimizer is model.optimizer and self.model() is model
        return same and self.revision == revision.current

    def lists_same(self, other: "Census") -> bool:
        mine, theirs = ([*c.sublayers, *c.trainable, *c.metrics] for c in (self, other))
        return self.own_results == other.own_results and [*map(id, mine)] == [*map(id, theirs)]


def checked_logs(model: Any, step: str, logs: Any) -> Logs:
    if not isinstance(logs, dict):
        raise DNNTypeError(
            f"`{step}` of {model.label} must return a dict of metrics, but returned {logs!r}."
        )
    return logs


def forward(
    model: Any, data: Any, *, training: bool, checked: unowned.Records | None = None
) -> tuple[Tensor, Logs]:
    """Return a batch's loss, and the metrics with that batch counted."""
    x, y, sample_weight = unpack_x_y_sample_weight(data)
    y_pred = model(x, training=training)
    told = {"training": training} if model._compute_loss_takes_training else {}
    caller, context.caller = context.caller, _IN_COMPUTE_LOSS
    try:
        loss = model.compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, **told)
    finally:
        context.caller = caller
    if type(loss) is not Tensor or loss.ndim:
        loss = ops.mean(loss)
    if checked is not None and checked.is_new(loss):
        checked.check(model, y_pred, loss)
    return loss, count_batch(model, loss, x, y, y_pred, sample_weight)


def train(model: Any, data: Any) -> Logs:
    """The built-in training step. The update comes last, since it alone cannot be undone."""
    return _step(model, "train_step", _train, data)


def test(model: Any, data: Any) -> Logs:
    return _step(model, "test_step", _test, data)


def _step(model: Any, name: str, function: Callable[[Census, Any], Logs], data: Any) -> Logs:
    # `fit` has opened a transaction. A user's call needs its own, since it may catch the errors.
    direct = journal.is_open() and not model._overrides(name)
    if not (direct or journal.is_open()) and function is _train and communicator.local.world:
        batch = [as_tensor(x) for x in tree.flatten(data) if x is not None]
        communicator.local.world.in_own_loop(model.weights, batch)
    with nullcontext() if direct else journal.Transaction():
        if model._compiled is not None:
            model._compiled.loss_tracker.begin_counting()
        return skip(model._take_census(), function, data)


def _test(census: Census, data: Any) -> Logs:
    return forward(census.model(), data, training=False)[1]


def _train(census: Census, data: Any) -> Logs:
    model: Any = census.model()
    loss, logs = forward(model, data, training=True, checked=census.checked)
    census = model._take_census()
    weights = census.trainable
    if not weights and not any(weight._created_trainable for weight in model.weights):
        warn(f"{model.label} has no weights to learn, so training only measures its loss.")
        return logs
    if not weights:
        raise DNNValueError(
            f"{model.label} has no trainable weight, so training would change nothing. "
            "`trainable` takes effect at once, also after `compile`: unfreeze a layer before "
            "each step in which it should learn."
            + " The model's own `trainable` is False, too."
            * (not model.trainable)
        )
    if follows_from_record(loss):
        skip(census.learner, _Learner.learn, loss, weights)
    else:
        census.learner.learn(loss, weights)
    return logs


def _loss_not_finite(value: float) -> NonFiniteError:
    return NonFiniteError(f"The loss is {value}.")
