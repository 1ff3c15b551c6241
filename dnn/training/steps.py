"""The built-in training and test steps."""

from typing import Any

from dnn import ops, xumo
from dnn.callbacks.callback import Logs
from dnn.core import checks, journal
from dnn.core.errors import DNNTypeError, DNNValueError, NonFiniteError, warn
from dnn.core.members import members
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.graph import Param, Tensor
from dnn.graph.backward import backpropagate
from dnn.graph.context import Guard, context
from dnn.graph.tensor import wrap
from dnn.layers.base.placement import device_of
from dnn.metrics import Metric
from dnn.training.compiled import count_batch
from dnn.training.direct import DirectStep

_IN_COMPUTE_LOSS = Guard("`compute_loss`")


class Census:
    """A model's parts, found once instead of at every step."""

    def __init__(self, model: Any) -> None:
        self.revision = Param._revision
        self.sublayers = model._family()[1:]
        self.trainable = model.trainable_weights
        self.regularized = [weight for weight in self.trainable if weight.regularizer is not None]
        self.own_results: bool = model._overrides("get_metrics_result")
        self.planned = False
        self.direct: DirectStep | None = None
        owners = [model, *self.sublayers]
        self.metrics = list(dict.fromkeys(m for owner in owners for m in members(owner, Metric)))


def checked_logs(model: Any, step: str, logs: Any) -> Logs:
    if not isinstance(logs, dict):
        raise DNNTypeError(
            f"`{step}` of {model.label} must return a dict of metrics, but returned {logs!r}."
        )
    return logs


def call(model: Any, x: Any, *, training: bool) -> Any:
    """Run the model for a built-in step."""
    fusing, context.fusing = context.fusing, not context.debugging
    try:
        return model(x, training=training)
    finally:
        context.fusing = fusing


def forward(model: Any, data: Any, *, training: bool) -> tuple[Tensor, Logs]:
    """Return a batch's loss, and the metrics with that batch counted."""
    x, y, sample_weight = unpack_x_y_sample_weight(data)
    y_pred = call(model, x, training=training)
    told = {"training": training} if model._compute_loss_takes_training else {}
    caller, context.caller = context.caller, _IN_COMPUTE_LOSS
    try:
        loss = model.compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, **told)
    finally:
        context.caller = caller
    if type(loss) is not Tensor or loss.ndim:
        loss = ops.mean(loss)
    return loss, count_batch(model, loss.data, x, y, y_pred, sample_weight)


def train(model: Any, data: Any) -> Logs:
    """The built-in training step. The update comes last, since it alone cannot be undone."""
    census: Census = model._take_census()
    # One step through the graph has to come first, to build the optimizer and match the loss.
    if not census.planned and model.optimizer.built and model._compiled.loss.names:
        census.planned = True
        if not census.regularized and not device_of(model).is_gpu:
            census.direct = DirectStep.plan(model, census.trainable)
    direct = census.direct
    if direct and (logs := direct.run(model, data)) is not None:
        return logs
    with journal.Transaction():
        return _train_through_graph(model, data)


def _train_through_graph(model: Any, data: Any) -> Logs:
    loss, logs = forward(model, data, training=True)
    weights = model._take_census().trainable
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
    xp = xumo.get_array_module(loss.data)
    checks.reject(~xp.isfinite(loss.data), loss.data, _loss_not_finite)
    one = wrap(xp.ones((), loss.data.dtype))
    grads = backpropagate([(loss, one)], weights, free=True)
    model.optimizer.apply([grads.get(weight) for weight in weights], weights)
    return logs


def _loss_not_finite(value: float) -> NonFiniteError:
    return NonFiniteError(f"The loss is {value}.")
