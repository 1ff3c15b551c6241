"""What surrounds any step, built in or not: its device, its transaction, its errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from dnn import xumo
from dnn.core import checks, journal
from dnn.core.errors import NonFiniteError
from dnn.data.batches import Batches
from dnn.graph.context import context
from dnn.layers.base.placement import device_of
from dnn.training.team import Team

_DIVERGED = (
    "The batch itself is finite, so training has diverged, or the model divides by zero or "
    "takes a logarithm of it. Try a lower learning rate, scaled inputs or `clipnorm`. "
    "Inside `with dnn.debug_nans():`, the operation that first gives NaN raises."
)


class Runner:
    """Runs the steps of one epoch. On a GPU their checks are deferred, so that none waits."""

    def __init__(
        self, model: Any, step: Callable[[Any], Any], team: Team, *, recording: bool
    ) -> None:
        self.device: xumo.Device = device_of(model)
        self._model, self._step, self._recording = model, team.sharing(step), recording
        deferred = self.device.is_gpu and not context.debugging and not checks.deferring()
        self._watch = checks.Watch(self.device) if deferred and team.defers_checks else None

    def announce(self, hook: Callable[[int, Any], None], number: int) -> None:
        """Call a hook before a step. What it changes after a failed step is undone."""
        with self._watch.conditional() if self._watch else nullcontext():
            hook(number, {})

    def run(self, data: Any, number: int, origin: Any) -> Any:
        try:
            with self.device:
                if self._watch is None:
                    return run_step(self._model, self._step, data, recording=self._recording)
                with self._watch.step((number, origin)):
                    return run_step(self._model, self._step, data, recording=self._recording)
        except NonFiniteError as error:
            vars(error)["where"] = number, origin
            raise

    @contextmanager
    def explaining(self, batches: Batches) -> Iterator[None]:
        """Surround the epoch: raise what was deferred, and say which batch was not finite."""
        try:
            with self._watch.active() if self._watch else nullcontext():
                yield
        except NonFiniteError as error:
            # An error that comes from another rank was explained there.
            if (where := vars(error).pop("where", None)) and "_failed_rank" not in vars(error):
                number, origin = where
                cause = batches.blame(origin) or _DIVERGED
                error.args = (f"Batch {number + 1} was not applied. {error} {cause}",)
            raise


def run_step(model: Any, step: Callable[[Any], Any], data: Any, *, recording: bool) -> Any:
    """Run one of a model's steps. If it raises, its changes to state are undone."""
    outer = context.recording, context.stream
    context.recording, context.stream = recording, model._stream
    try:
        with journal.Transaction():
            return step(data)
    finally:
        context.recording, context.stream = outer
