"""What one thread's outermost layer call shares with the calls inside it."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from dnn.core import journal
from dnn.core.errors import DNNTypeError
from dnn.core.seeds import SeedGenerator
from dnn.core.weak import WeakKeyDictionary

if TYPE_CHECKING:
    from dnn.core.communicator import Shard
    from dnn.graph.tensor import Tensor


def no_tape() -> None:
    """Stands for a weak reference whose object is gone."""


class Context(threading.local):
    recording = True
    """Whether operations record Links."""

    tape: Callable[[], Any] = staticmethod(no_tape)
    """A weak reference to the `Tape` that this thread is recording on."""

    differentiating = False
    """Whether a backward pass is running."""

    updating = False
    """Whether an optimizer is writing to weights."""

    plan_observer: Any = None
    """The `Stopwatch` of `explain` and `profile`: it notes where ops come from, and runs plans."""

    training: bool | None = None
    """The `training` of the enclosing layer call."""

    caller: Any = None
    """The innermost layer or loss whose `call` is running."""

    constructing = False
    """Whether a constructor, a `build` or a `compile` is running, which loading would repeat."""

    lenient = False
    """Whether conversions to NumPy are harmless, because the gradient is given by hand."""

    isolating = True
    """Whether a node pair's calls are kept apart, which would hide faults from `check_layer`."""

    debugging = False
    """Whether each node's results are checked for NaN and infinity."""

    observer: Any = None
    """What is told of each layer call and of each node, for `summary`, `profile` and their like."""

    watch: Any = None
    """The `Watch` that hears what a `custom_gradient` reads."""

    exporter: Any = None
    """What runs each public function of `ops`, while a model is exported."""

    by_definition = False
    """Whether layers run their `call` where their pair fits, and heavy ops their definitions."""

    dry_run = False
    """Whether this is a shape probe or a replay, which must leave no trace."""

    stream: SeedGenerator | None = None
    """Where unseeded draws come from: the outermost running model's generator."""

    first_row = 0
    """The position of this batch's first row in the global batch, for random draws."""

    shard: "Shard | None" = None
    """This rank's part of the global batch, in a step that several ranks share."""

    outermost_calls = 0
    """How many outermost layer calls this thread has begun."""

    reads = 0
    """How many times a Tensor has handed its values to a user's code in this thread."""

    last_call_end = -1
    """The serial of the last Link of the latest such call whose ops ran at once."""

    backward_passes = 0
    """How many times this thread has asked for gradients."""

    mask_mode = "carry"
    """What ops do with masks outside any layer, as `masking` describes."""

    def __init__(self) -> None:
        # Hot paths read several fields from `__dict__`, for one look-up of the thread.
        vars(self).update({name: getattr(self, name) for name in vars(Context) if name[0] != "_"})
        self.outer_recording: list[bool] = []
        # For each layer, the number of the outermost call in which it added these losses.
        self.added_losses: WeakKeyDictionary[Any, tuple[int, list[Tensor]]] = WeakKeyDictionary()


context = Context()


@contextmanager
def overriding(**values: Any) -> Iterator[None]:
    """Set fields of this thread's context for the length of a block."""
    previous = {name: getattr(context, name) for name in values}
    vars(context).update(values)
    try:
        yield
    finally:
        vars(context).update(previous)


class _Recording(ContextDecorator):
    """A block that any thread may enter any number of times."""

    def __init__(self, on: bool) -> None:
        self._on = on

    def __call__(self, function: Any) -> Any:
        if inspect.isgeneratorfunction(function):
            raise DNNTypeError(
                f"`{function.__name__}` is a generator, whose body would run after the decorator's "
                "block has ended. Use `no_grad` or `enable_grad` in it, between the yields."
            )
        return super().__call__(function)

    def __enter__(self) -> None:
        context.outer_recording.append(context.recording)
        context.recording = self._on

    def __exit__(self, *_: object) -> None:
        context.recording = context.outer_recording.pop()


def no_grad(function: Any = None, /) -> Any:
    """Record no graph in this thread, inside a `with` block or a decorated function."""
    return _Recording(False) if function is None else _Recording(False)(function)


def enable_grad(function: Any = None, /) -> Any:
    """Record even under `no_grad`, `predict` or `evaluate`: for a `call` that uses `grad`."""
    return _Recording(True) if function is None else _Recording(True)(function)


class Guard(NamedTuple):
    """A `caller` for a user's function in which a conversion to NumPy would cut a gradient."""

    label: str


@contextmanager
def dry_run(**values: Any) -> Iterator[None]:
    """Run a block whose state updates are undone and whose added losses are dropped."""
    with overriding(dry_run=True, **values), journal.Transaction(keep=False):
        yield
