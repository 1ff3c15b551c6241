"""Running a model's step under a `Stopwatch`, and putting back all that it changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dnn.core import revision
from dnn.core.members import members
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.data.staging import moved
from dnn.graph.context import context, dry_run
from dnn.graph.tape import flush
from dnn.inspection.stopwatch import Stopwatch
from dnn.ir.steps import Step
from dnn.metrics import Metric
from dnn.optimizers.optimizer import Optimizer, revocable_updates
from dnn.training.runner import run_step


def train(model: Any, batch: Any) -> Any:
    if not model.built and not model._overrides("train_step"):
        with dry_run(recording=False):
            model(unpack_x_y_sample_weight(batch)[0], training=False)
    with revocable_updates():
        return run_step(model, model.train_step, batch, recording=True)


def rehearse(
    model: Any, step: Callable[[Any, Any], Any], batch: Any, repeats: int
) -> list[Stopwatch]:
    """Return `repeats` timed runs of `step(model, batch)`, on plans that have been run before."""
    flush()
    with model.device as device:
        batch = moved(batch, device)
    roots: dict[int, Step] = {}
    with _keeping_training_state(model):
        _run(model, step, batch, Stopwatch(device, {}))  # This builds what is lazy.
        runs = [_run(model, step, batch, Stopwatch(device, roots)) for _ in range(repeats + 1)]
    return runs[1:]


def _run(model: Any, step: Callable[[Any, Any], Any], batch: Any, watch: Stopwatch) -> Stopwatch:
    with watch.watching(model, plan_observer=watch, debugging=False):
        try:
            results = step(model, batch)
            flush()
            del results  # A plan computes only what is alive.
        finally:
            if (tape := context.tape()) is not None:
                tape.abandon()  # Later ops must not go on in the private trie.
    return watch


@contextmanager
def _keeping_training_state(model: Any) -> Iterator[None]:
    """Undo what a first step builds in optimizers and metrics, which no transaction does."""
    pending = [model._compiled]
    for layer in model._family():
        pending += [*members(layer, Optimizer), *members(layer, Metric)]
    contents: dict[int, tuple[Any, Any]] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, list | dict | set):
            if id(value) not in contents:
                contents[id(value)] = value, value.copy()
                pending += value.values() if isinstance(value, dict) else value
        elif _holds_training_state(value):
            pending.append(vars(value))
    try:
        yield
    finally:
        for container, items in contents.values():
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(items)
        revision.advance()


def _holds_training_state(value: Any) -> bool:
    if isinstance(value, Optimizer | Metric):
        return True
    homes = ("dnn.optimizers", "dnn.metrics", "dnn.training")
    return type(value).__module__.startswith(homes) and hasattr(value, "__dict__")
