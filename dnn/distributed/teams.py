"""`Ranks`: the team of all the ranks of a job, in one `fit`, `evaluate` or `predict`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Any

import numpy as np

from dnn import xumo
from dnn.callbacks.callback import plain_logs
from dnn.core import revision, tree
from dnn.core.errors import DNNValueError
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.data.batches import ArrayBatches, Batches, Drawn
from dnn.data.division import Division, Part, row_count
from dnn.data.staging import moved
from dnn.data.streams import DatasetBatches, NumberedBatches
from dnn.distributed import agreeing, merging, separability
from dnn.distributed.shard import RowShard, WholeShard
from dnn.graph.context import context, overriding
from dnn.layers.base.snapshots import Snapshot
from dnn.losses import Loss
from dnn.metrics import get as get_metric
from dnn.training.team import Team

_TRAINING = ("fit", "train_on_batch")
# All ranks must come to these, and take the model of rank 0.
_REQUIRED = (*_TRAINING, "validation")


def form(world: Any, model: Any, batches: Batches, mode: str) -> "Ranks | None":
    """Divide the batches among the ranks, or return None if each is to run all of its own.

    Args:
        mode: The name of the model's method, or "validation".
    """
    if context.shard is not None:  # A loop inside a step has only that rank's rows.
        return None
    layers = model._take_census().sublayers
    stateful = [layer for layer in layers if getattr(layer, "stateful", False)]
    if mode in _TRAINING:
        if stateful:
            raise DNNValueError(
                f"{stateful[0].label} is stateful, so it carries each row of a batch on to the "
                "next, and ranks cannot share them. Train it in one process."
            )
    elif stateful or not (model.built or mode in _REQUIRED):
        return None
    required = mode in _REQUIRED
    if isinstance(batches, DatasetBatches | NumberedBatches):
        # One process need not look at the first batch, so that must use up no random numbers.
        snapshot = Snapshot((), drawing=[batches])
        batches.first()
        snapshot.restore()
    data = batches._layout(), agreeing.data_digest(batches, sample=required)
    if not required:
        digest = agreeing.model_digest(model)
        if not world.all_come(f"`{mode}` of {model.label} ({digest:x}) on {data}"):
            return None
    elif not agreeing.have_same_data(world, f"`{mode}`", batches, data):
        raise DNNValueError(
            f"The ranks have different {'validation ' * (mode == 'validation')}data, or cut it "
            "into different batches. Give each of them all of it, since dnn divides it, and give "
            "a seed to whatever shuffles or augments it."
        )
    return Ranks(world, model, mode)


class Ranks(Team):
    """Runs each step on all ranks, and leaves them in the same state after it.

    If dnn's own step runs a model that treats each row alone, a rank sees only its own rows.
    Otherwise every rank runs the step on the whole batch, and they divide what they can within it.
    """

    defers_checks = False
    _shard: RowShard | WholeShard
    _tried: tuple[list[Any], list[Any]]
    _whole_batch: Callable[[], Any]

    def __init__(self, world: Any, model: Any, mode: str) -> None:
        self._world, self._model, self._mode = world, model, mode
        self._training, self._required = mode in _TRAINING, mode in _REQUIRED

    def together(self) -> AbstractContextManager[None]:
        return self._world.together()  # type: ignore[no-any-return]

    def epoch(self, batches: Batches, device: xumo.Device, first: int = 0) -> Drawn:
        world, model = self._world, self._model
        if self._required:
            agreeing.follow_first(world, model, self._training)
        if self._mode == "fit":
            separability.forget()
        divided = all(world.gather("the start of an epoch", self._can_divide(batches, device)))
        division = Division(world.rank, world.size) if divided else Division(0, 1)
        batches.divide(division)
        own = [layer for layer in model._family() if divided and not layer._is_dnns]
        self._tried = own, separability.switches(own)
        may_build = self._required and not divided
        with closing(batches.epoch(device, first)) as drawn:
            for part, data in drawn:
                digest = None if isinstance(batches, ArrayBatches) else agreeing.digest(part.batch)
                notes = world.gather("the start of a step", (part.rows, digest))
                counts, digests = zip(*notes, strict=True)
                if len(set(digests)) > 1:  # The loaders draw at random, each in its own way.
                    part, data = self._from_first_rank(part, division, device)
                    counts = tuple(world.gather("the rows of a step", part.rows))
                self._whole_batch = partial(_whole_batch, batches, part, device)
                self._shard = RowShard(world, list(counts)) if divided else WholeShard(world)
                yield part.origin, data
                if may_build:  # The first step may have made weights.
                    agreeing.follow_first(world, model, self._training)
                    may_build = False
        if self._training and not divided:
            agreeing.follow_first(world, model, training=True)

    def sharing(self, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def shared(data: Any) -> Any:
            data = self._widened(data)
            shard, model = self._shard, self._model
            if isinstance(shard, WholeShard):
                logs = plain_logs(self._run(step, data))
                return self._world.broadcast("the end of a step", logs)
            before = merging.counts_of(model)
            self._run(step, data)
            merging.merge(self._world, model, before, shard.rows > 0)
            return model._results()

        return shared

    def outputs(self, predict: Callable[[Any], Any], data: Any) -> list[Any]:
        own = self._run(predict, self._widened(data))
        if isinstance(self._shard, WholeShard):
            return [self._world.broadcast("the predictions", own)]
        parts = self._world.gather("the predictions", [own] if self._shard.rows else [])
        return [outputs for part in parts for outputs in part]

    def stops(self, model: Any, flag: str) -> Any:
        if stop := any(self._world.gather(f"`{flag}`", bool(getattr(model, flag)))):
            setattr(model, flag, True)
        return stop

    def _widened(self, data: Any) -> Any:
        """Return the whole batch instead, if a callback has switched a layer since its trial."""
        layers, switches = self._tried
        if separability.switches(layers) == switches:
            return data
        self._shard = WholeShard(self._world)
        return self._whole_batch()

    def _run(self, step: Callable[[Any], Any], data: Any) -> Any:
        with overriding(shard=self._shard, first_row=self._shard.first_row):
            return step(data)

    def _from_first_rank(self, part: Part, division: Division, device: xumo.Device) -> Any:
        batch = agreeing.of_first_rank(self._world, "a batch", part.batch)
        part, data = division.of_batch(batch, batch)
        return part, moved(data, device)

    def _can_divide(self, batches: Batches, device: xumo.Device) -> bool:
        """Tell whether no code in a step needs to see the rows of the other ranks."""
        model, predicts = self._model, self._mode == "predict"
        scoring = "compute_loss", "losses", "compute_metrics", "get_metrics_result"
        step = "train_step" if self._training else "test_step"
        if model._overrides(*(["predict_step"] if predicts else [step, *scoring])):
            return False
        batch = batches.first()
        x = moved(unpack_x_y_sample_weight(batch)[0], device)
        ranks = separability.output_ranks(model, ((x,), {}), row_count(batch), self._training)
        return bool(ranks) and (predicts or _scores_rows_alone(model._compiled, ranks))


def _whole_batch(batches: Batches, part: Part, device: xumo.Device) -> Any:
    if isinstance(batches, ArrayBatches):
        return moved(batches.samples.take(part.origin), device)
    return moved(part.batch, device)


def _scores_rows_alone(compiled: Any, ranks: list[int]) -> bool:
    """Tell whether all losses and metrics are built in, and none works along the batch's axis."""
    given = tree.flatten([compiled.arguments["metrics"], compiled.arguments["weighted_metrics"]])
    metrics = [get_metric(each) for each in given if str(each).lower() not in ("accuracy", "acc")]
    scores = [*tree.flatten(compiled.loss._losses), *metrics]
    if min(ranks) < 2 or not revision.built_in_throughout(*scores):
        return False
    if any(isinstance(getattr(metric, "_fn", metric), Loss) for metric in metrics):
        return False
    axes = [getattr(s, "_fn_kwargs", {}).get("axis", getattr(s, "axis", -1)) for s in scores]
    return {0, *(-rank for rank in ranks)}.isdisjoint(np.hstack([-1, *axes]).tolist())
