"""`Exporter`: records a model's inference, and notes each layer that a file cannot hold."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from dnn import ops
from dnn.core import journal, revision, seeds, tree
from dnn.core.errors import DNNShapeError
from dnn.core.members import is_dnns
from dnn.exporting.onnx import recurrent, repeats, tails, windows  # noqa: F401 (It adds rules.)
from dnn.exporting.onnx.guards import Guards
from dnn.exporting.onnx.operations import OPERATIONS
from dnn.exporting.onnx.recording import Recording, changes_a_weight
from dnn.exporting.onnx.values import (
    SAMPLES,
    Refusal,
    Size,
    Value,
    is_traced,
    placeholder,
    running,
    samples,
)
from dnn.graph import tape
from dnn.graph.context import context, no_tape, overriding
from dnn.graph.masking import IGNORE, current_mode
from dnn.graph.skipping import can_skip
from dnn.graph.tensor import Tensor, wrap
from dnn.layers import RNN, Layer

_serials = itertools.count()
_MOST_ELEMENTS = 2**26
# These run op by op on a tensor with a mask, which the rules that stand for them would drop.
_HAND_ON_MASKS = {
    inspect.unwrap(function)
    for function in (
        *(ops.batch_normalization, ops.layer_normalization, ops.gelu, ops.leaky_relu, ops.relu6),
        *(ops.matmul, ops.repeat, ops.slice, ops.tile),
    )
}


class UnfitSizesError(Exception):
    """The model cannot run at the sizes that are being tried. The cause says why."""


class Exporter:
    """One attempt at recording a model. It is the thread's `observer` and its `exporter`.

    Attributes:
        faults: For each layer that cannot be exported, what it does.
        guards: The checks on values that the file will make.
    """

    def __init__(self, opset: int) -> None:
        self.opset, self.serial = opset, next(_serials)
        self.faults: dict[Layer, str] = {}
        self.guards, self._depth = Guards(), 0

    def run(self, model: Any, inputs: Any) -> Any:
        """Return the outputs of inference. The model is left as it was."""
        tape.flush()
        with _restored(model), journal.Transaction(keep=False):
            outputs = self._record(model, inputs)
            if not (self.faults or can_skip(model)):
                self._repeat(model, inputs, outputs)
        tails.prefer_fast(_leaves(outputs))
        return outputs

    def _record(self, model: Any, inputs: Any) -> Any:
        roles = overriding(observer=self, exporter=self, tape=no_tape, by_definition=True)
        quiet = overriding(recording=False, debugging=False, added_losses={})
        with roles, quiet, seeds.drawing_from(_refuse_draw):
            _recording = Recording()  # The context refers to it weakly.
            # `call` may change the containers, and the masks of the Tensors in them.
            given = tree.map_structure(lambda x: wrap(x._data), inputs)
            outputs = self.inside(model, lambda: model(given, training=False))
            return tree.map_structure(self._checked, outputs)

    def _checked(self, y: Any) -> Any:
        return wrap(self.guards.before(y._data)) if isinstance(y, Tensor) else y

    def _repeat(self, model: Any, inputs: Any, outputs: Any) -> None:
        def record() -> list[Any]:
            return _leaves(self._record(model, inputs))

        family = model._family()
        held = [x for layer in family if not is_dnns(layer) for x in vars(layer).values()]
        if (name := repeats.varying_part(record, _leaves(outputs), held)) is not None:
            suspects = [layer for layer in family if layer.name == name and not can_skip(layer)]
            self.faults[suspects[0] if suspects else model] = (
                "gives other results each time it runs, as with draws from `np.random`, and a file "
                "would keep only one. Make what varies an input of the model"
            )

    @contextmanager
    def one_loop_deeper(self) -> Iterator[int]:
        self._depth += 1
        try:
            yield self._depth
        finally:
            self._depth -= 1

    def inside(self, owner: Any, function: Callable[..., Any], *args: Any) -> Any:
        """Run a part of a layer or a loss. It may compare sizes if it holds no user's code."""
        with running(users_code=not can_skip(owner)):
            return function(*args)

    def operation(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Run a public function of `ops`, or the rule that stands for it."""
        if function.__module__ == "dnn.ops.random.draws":
            _refuse_draw()
        given = tree.flatten((args, kwargs))
        functions = [x for x in given if callable(x) and not isinstance(x, type)]
        own = is_dnns(function) and revision.built_in_throughout(functions)
        # A rule has no derivatives, which a `call` that uses `grad` would need.
        tracked = context.recording and any(getattr(x, "requires_grad", False) for x in given)
        with running(users_code=not own):
            masked = any(getattr(x, "mask", None) is not None for x in given)
            follows = masked and function in _HAND_ON_MASKS and current_mode() != IGNORE
            if (
                function in OPERATIONS
                and not (tracked or follows)
                and is_traced(given, _leaves(given))
            ):
                y = OPERATIONS[function](*args, **kwargs)
                if y is not None:
                    return wrap(y)
            return function(*args, **kwargs)

    def around(self, layer: Layer, call: Any, args: Any, kwargs: Any, training: Any) -> Any:
        """Record a layer's call. After a fault, go on with outputs of the right shapes."""
        try:
            return self._recorded(layer, args, dict(kwargs), training)
        except UnfitSizesError:
            raise
        except Exception as error:
            given = _leaves(args, kwargs)
            outputs = _stand_ins(layer, call, (args, kwargs, training))
            if any(x.dtype.hasobject for x in given + _leaves(outputs)):
                reason = "works on strings. Export the model that follows it, as one of numbers"
            elif isinstance(error, Refusal):
                reason = str(error).removeprefix(f"{layer.label}: ")
            else:
                reason = f"cannot run without values: {type(error).__name__}: {error}"
            self.faults.setdefault(layer, reason.rstrip("."))
            return outputs

    def ran(self, node: Any, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> None:
        """An op has run at once, on constants."""

    def _recorded(self, layer: Layer, args: Any, kwargs: Any, training: Any) -> Any:
        if layer._forms.call is None:
            raise Refusal("has `forward_node` but no `call`. Add one that is written in `ops`")
        weights = layer._own_weights()
        versions = [weight.version for weight in weights]
        loops = isinstance(layer, RNN) and not context.recording
        exported = recurrent.with_exported_loop(layer) if loops else layer  # type: ignore[arg-type]
        outputs = self.inside(layer, exported._call_with_masks, args, kwargs, training)
        if versions != [weight.version for weight in weights]:
            raise changes_a_weight()
        return outputs


def _stand_ins(layer: Layer, call: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Run the layer on zeros. If that fails too, the fault lies with the sizes."""
    runs = []
    apart = overriding(observer=None, exporter=None, tape=no_tape, by_definition=False)
    try:
        with apart, np.errstate(all="ignore"), seeds.drawing_from(lambda _: 0):
            for index in range(SAMPLES):
                runs.append(call(*tree.map_structure(lambda x, i=index: _zeros(x, i), arguments)))  # type: ignore[misc]
                tape.flush()
    except Exception as error:
        layer._sign(error)
        raise UnfitSizesError from error
    if len({len(tree.flatten(run)) for run in runs}) > 1:
        runs = runs[:1]
    return tree.pack_as(runs[0], map(_stand_in, *map(tree.flatten, runs)))


def _refuse_draw(*_: Any) -> NoReturn:
    raise Refusal("draws random numbers in inference. Make them an input of the model")


def _leaves(*structures: Any) -> list[Any]:
    return [x._data for x in tree.flatten(structures) if isinstance(x, Tensor)]


@contextmanager
def _restored(model: Any) -> Iterator[None]:
    """Take back what users' layers keep in attributes, and in the lists and dicts there."""
    tables = [vars(layer) for layer in model._family() if not is_dnns(layer)]
    held = tables + [x for table in tables for x in table.values() if type(x) in (list, dict)]
    before = [(x, x.copy()) for x in held]
    try:
        yield
    finally:
        for x, contents in before:
            if isinstance(x, list):
                x[:] = contents
            else:
                x.update(contents)
                for key in x.keys() - contents.keys():
                    del x[key]


def _zeros(x: Any, index: int) -> Any:
    if isinstance(x, Size):
        return x.samples[index]
    if not (isinstance(x, Tensor) and isinstance(x._data, Value)):
        return x
    shape = [samples(n)[index] for n in x.shape]
    if math.prod(shape) > _MOST_ELEMENTS:
        raise DNNShapeError(f"A tensor of shape {shape} is too large to try.")
    y = wrap(np.full(shape, "" if x.dtype.hasobject else 0, x.dtype))
    y.mask = _zeros(x.mask, index)
    return y


def _stand_in(*runs: Any) -> Any:
    if not isinstance(runs[0], Tensor):
        return runs[0]
    y = wrap(placeholder(runs[0].shape, runs[0].dtype))
    columns = enumerate(zip(*(run.shape for run in runs), strict=True))
    y._data.shape = tuple(n[0] if len(set(n)) == 1 else Size.of(y._data, i, n) for i, n in columns)
    y.mask = _stand_in(*(run.mask for run in runs))
    return y
