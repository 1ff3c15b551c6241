"""Warning of a user's loss or metric that cannot be put together from the parts of a batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from dnn import ops
from dnn.core import communicator, journal, tree
from dnn.core.errors import warn
from dnn.core.members import is_dnns
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.data.division import row_count
from dnn.data.staging import moved
from dnn.graph.context import context, overriding
from dnn.layers.base.placement import device_of
from dnn.losses.options import built_in
from dnn.metrics import Metric
from dnn.training.runner import run_step
from dnn.xumo import Array

_ROWS = 4


class _Twin:
    """The `Shard` of one of two ranks that have the same rows."""

    share, scale = 0.5, 2.0

    def mean(self, array: Array) -> Array:
        return array


def check(model: Any, batch: Any) -> None:
    """Compare the loss of some rows, given twice over, with what two ranks would make of them."""
    if model._overrides("train_step") or not _has_users_code(model):
        return
    rows = np.arange(min(row_count(batch), _ROWS))
    try:
        whole = _loss(model, batch, np.tile(rows, 2), shard=None)
        halves = [_loss(model, batch, rows, shard=_Twin(), first_row=n) for n in (0, len(rows))]
    except Exception:  # The real step says what is wrong, and where.
        return
    parts = sum(halves) / 2
    if abs(whole - parts) > 1e-3 * abs(whole) + 1e-6 and communicator.is_first():
        warn(
            f"The loss of {model.label} is not a mean over samples, so several ranks will not "
            f"train as one process does: some rows gave {whole:.5g} together, but {parts:.5g} "
            "in two parts. Where a loss or `add_loss` sums over the batch, take the mean, or "
            "pass the sum through `dnn.distributed.total`."
        )


def _has_users_code(model: Any) -> bool:
    losses = tree.flatten(model._compiled.loss._losses)
    parts = [model, *model._take_census().sublayers, *losses]
    parts += [loss.fn for loss in losses if hasattr(loss, "fn")]
    return not all(is_dnns(part) for part in parts if part is not None)


def _loss(model: Any, batch: Any, rows: Any, **settings: Any) -> float:
    def step(data: Any) -> float:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        told = {"training": False} if model._compute_loss_takes_training else {}
        y_pred = model(x, training=False)
        loss = model.compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, **told)
        return float(ops.mean(loss))

    with device_of(model) as device, overriding(**settings), journal.Transaction(keep=False):
        data = moved(tree.map_structure(lambda x: x if x is None else x[rows], batch), device)
        loss: float = run_step(model, step, data, recording=False)
    return loss


@contextmanager
def trying_out(metrics: list[Metric]) -> Iterator[None]:
    """Surround a step, and check the first update that it gives each metric of a user's class."""
    watched = [m for m in metrics if communicator.is_first() and not built_in(m.update_state)]
    for metric in watched:
        vars(metric).setdefault("update_state", partial(_first_update, metric))
    try:
        yield
    finally:
        for metric in watched:
            if getattr(metric.update_state, "func", None) is _first_update:
                del vars(metric)["update_state"]


def _first_update(metric: Metric, *arguments: Any, **options: Any) -> Any:
    del vars(metric)["update_state"]
    update = partial(metric.update_state, *arguments, **options)
    # Without a shard, the metric is being given the whole batch.
    if context.shard is not None and not _adds_up(metric, update):
        warn(
            f"{metric.label} keeps more than sums in its variables, so its result over several "
            "ranks will be wrong. Give it to `compile`, which shows it the whole batch."
        )
    return update()


def _adds_up(metric: Metric, update: Any) -> bool:
    """Tell whether an update, made twice, changes the variables by as much each time."""
    states = [{variable: variable.numpy() for variable in metric.variables}]
    with overriding(shard=None), journal.Transaction(keep=False):
        for _ in range(2):
            update()
            states.append({variable: variable.numpy() for variable in metric.variables})
    before, once, twice = states
    return bool(once) and all(
        np.allclose(1.0 * twice[v] + before.get(v, 0), 2.0 * once[v], 1e-3, equal_nan=True)
        for v in once
    )
