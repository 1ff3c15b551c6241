"""The loops of `fit`, `evaluate` and `predict`."""

import functools
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np

from dnn import xumo
from dnn.callbacks import CallbackList, History
from dnn.callbacks.callback import Logs, plain_logs
from dnn.core import arguments, communicator, tree
from dnn.core.errors import NonFiniteError, warn
from dnn.data.batches import Batches
from dnn.graph.binding import run_bound
from dnn.graph.tensor import Tensor, as_array
from dnn.layers.base.placement import device_of
from dnn.ops.random import repeats
from dnn.optimizers.optimizer import revocable_updates
from dnn.runtime import kernels
from dnn.training import scoring, steps, unowned
from dnn.training.interrupts import HeldInterrupt, Interrupt
from dnn.training.predictions import Predictions
from dnn.training.run import Run
from dnn.training.runner import Runner, run_step
from dnn.training.tallies import Tally
from dnn.training.team import team_for

_NOBODY = CallbackList()


@contextmanager
def session(
    model: Any,
    mode: str,
    batches: Batches,
    callbacks: Any,
    verbose: Any,
    history: History | None = None,
    epochs: int = 1,
) -> Iterator[CallbackList]:
    """Set up the callbacks of one `fit`, `evaluate` or `predict`, and clean up after it."""
    verbose = arguments.choice(model.label, "verbose", verbose, ("auto", 0, 1, 2))
    verbose = 1 if verbose == "auto" else int(verbose)
    verbose *= communicator.is_first()
    hooks = CallbackList(callbacks, add_progbar=bool(verbose))
    if history is not None:  # After the others, to record what they add to the logs.
        hooks.callbacks.insert(sum(not other._goes_last for other in hooks.callbacks), history)
    with team_for(model, batches, mode).together():
        try:
            hooks.set_model(model)
            hooks.set_params({"verbose": verbose, "epochs": epochs, "steps": batches.steps})
            with kernels.one_blas_thread():
                yield hooks
        finally:
            hooks._close()


def fit(run: Run) -> None:
    with unowned.awaiting(run.model, run.hooks.callbacks):
        _fit(run)


def _fit(run: Run) -> None:
    model, hooks, team = run.model, run.hooks, run.batches.team
    if run.validation is not None:
        team_for(model, run.validation, "validation")
    if not device_of(model).is_gpu:
        _announce_slow_path()
    model.stop_training = False
    logs: Logs = {}
    hooks._join(run)
    hooks.on_train_begin()
    try:
        while run.epoch < run.epochs and not team.stops(model, "stop_training"):
            logs = _fit_epoch(run)
            run.epoch += 1
    except NonFiniteError as error:
        error.args = (f"Epoch {run.epoch + 1}: {error}",)
        if not hooks._absorbs(error):
            raise
    finally:
        hooks._settle()
        if getattr(model.optimizer, "use_ema", False) and model.optimizer.built:
            model.optimizer.finalize_variable_values(model.trainable_weights)
    hooks._send("train_end", logs)


def _fit_epoch(run: Run) -> Logs:
    run.hooks.on_epoch_begin(run.epoch)
    with Tally(run.model) as run.tally:
        logs = _run_batches(run.tally, run.hooks, run.batches, "train", run.take_up())
    if run.validation is not None and run.validates(run.epoch):
        try:
            scores = evaluate(run.model, run.hooks, run.validation)
        except NonFiniteError as error:
            error.args = (f"In the validation data: {error}",)
            raise
        logs = plain_logs(logs | {f"val_{name}": value for name, value in scores.items()})
    run.hooks._send("epoch_end", run.epoch, logs)
    return logs


def evaluate(model: Any, hooks: CallbackList, batches: Batches) -> Logs:
    model.stop_evaluating = False
    batches.rewind()
    hooks.on_test_begin()
    with Tally(model) as tally:
        logs = _run_batches(tally, hooks, batches, "test")
    hooks._send("test_end", logs)
    return logs


def _run_batches(
    tally: Tally, hooks: CallbackList, batches: Batches, mode: str, first: int = 0
) -> Logs:
    """Run an epoch of "train" or "test" steps from `first` on, and return the last one's logs."""
    model, turn = tally.model, tally.turn
    begin, end = (hooks._batch_hook(f"{mode}_batch_{edge}") for edge in ("begin", "end"))
    step, training = getattr(model, f"{mode}_step"), mode == "train"
    stop = "stop_training" if training else "stop_evaluating"
    logs: Logs = {}
    if training and getattr(model.optimizer, "use_ema", False):
        model.optimizer._averages.prepare_to_train()
    # Only the built-in step is known to end with its one update.
    custom = model._overrides(f"{mode}_step")
    if custom:
        step = functools.partial(_custom_step, model, f"{mode}_step")
        if training and not model._compiled.step_is_checked:
            step = unowned.FirstStepChecked(model, step)
    team = team_for(model, batches, f"{mode}_on_batch")
    runner = Runner(model, step, team, recording=training)
    updates = revocable_updates() if custom else nullcontext()
    epoch, number = closing(team.epoch(batches, runner.device, first)), None
    held, explaining = HeldInterrupt(), runner.explaining(batches)
    with team.together(), held as interrupt, updates, explaining, epoch as drawn:
        held.await_data(batches)
        for number, (origin, data) in enumerate(drawn, first):
            if begin:
                runner.announce(begin, number)
            with turn:
                logs = runner.run(data, number, origin)
            if end:
                end(number, logs)
            if interrupt.pending:
                raise KeyboardInterrupt
            if team.stops(model, stop):
                break
    with turn:  # Data of unknown length may have been backed up after its last batch.
        logs = plain_logs(model.get_metrics_result() if number is None else logs)
    if not training:
        scoring.require_loss(logs, batches)
    return logs


def _custom_step(model: Any, name: str, data: Any) -> Logs:
    with repeats.Given(None, data):
        return steps.checked_logs(model, name, getattr(model, name)(data))


def single_batch(model: Any, batch: Batches, mode: str) -> Logs:
    """Run one "train" or "test" step, and return its own logs."""
    with Tally(model) as tally, kernels.one_blas_thread():
        return _run_batches(tally, _NOBODY, batch, mode)


def predict(model: Any, hooks: CallbackList, batches: Batches, interrupt: Interrupt) -> Any:
    begin, end = (hooks._batch_hook(f"predict_batch_{edge}") for edge in ("begin", "end"))
    model.stop_predicting = False
    hooks.on_predict_begin()
    team, run = batches.team, functools.partial(predict_batch, model)
    results = Predictions(model.label, batches._length and batches.steps)
    with closing(team.epoch(batches, device_of(model))) as drawn:
        for number, (_, data) in enumerate(drawn):
            if begin:
                begin(number, {})
            parts = team.outputs(run, data)
            if end:
                end(number, {"outputs": parts[0] if len(parts) == 1 else _joined(model, parts)})
            for part in parts:
                results.add(part)
            if interrupt.pending:
                raise KeyboardInterrupt
            if team.stops(model, "stop_predicting"):
                break
    hooks.on_predict_end()
    return results.joined()


def _joined(model: Any, parts: list[Any]) -> Any:
    results = Predictions(model.label, len(parts))
    for part in parts:
        results.add(part)
    return results.joined()


def predict_bound(model: Any, x: Any) -> Any:
    """Return the outputs for one NumPy array as new arrays, or None if that takes a whole step."""
    return run_bound(model, _predict_step, x) if model.built else None


def _predict_step(model: Any, x: Tensor) -> Any:
    return model.predict_step(x)


def predict_batch(model: Any, data: Any) -> Any:
    """Return the outputs as NumPy arrays, which may be views of the data."""
    plain = type(data) is Tensor and type(data._array) is np.ndarray and data.mask is None
    if plain and (outputs := predict_bound(model, data._array)) is not None:
        return outputs
    with device_of(model):
        outputs = run_step(model, model.predict_step, data, recording=False)
    return tree.map_structure(lambda y: y if y is None else xumo.to_cpu(as_array(y)), outputs)


@functools.cache
def _announce_slow_path() -> None:
    if reason := kernels.missing_reason():
        warn(
            f"dnn is on its slow NumPy path, because its compiled kernels are missing ({reason}). "
            "Reinstall dnn with GCC or Clang, on Linux or macOS."
        )
