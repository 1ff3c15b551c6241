"""`Tracer`: runs a model's own code on Values, and notes each layer that this cannot serve."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from dnn.core import journal, seeds, tree
from dnn.core.errors import DNNShapeError
from dnn.core.members import is_dnns
from dnn.export.onnx import recurrent, shapes, windows  # noqa: F401 (It adds rules.)
from dnn.export.onnx.formulas import Module
from dnn.export.onnx.operations import OPERATIONS, PRIMITIVES
from dnn.export.onnx.values import (
    SAMPLES,
    Refusal,
    Size,
    Value,
    is_traced,
    lacking,
    placeholder,
    samples,
)
from dnn.graph.context import context, overriding
from dnn.graph.link import record
from dnn.graph.tensor import Tensor, wrap
from dnn.layers import RNN, Layer
from dnn.layers.base.conversion import convert_outputs
from dnn.ops.primitive import Primitive
from dnn.xumo.tracing import tracers

_MOST_ELEMENTS = 2**26


class Misfit(Exception):
    """The model cannot run at the sizes that are being tried. The cause says why."""


class Tracer:
    """One attempt at recording a model.

    Attributes:
        faults: For each layer that cannot be exported, what it does.
    """

    module = Module()

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.faults: dict[Layer, str] = {}
        self._depth = 0

    def run(self, model: Any, inputs: Any) -> Any:
        """Return the outputs of inference. The model is left as it was."""
        quiet = overriding(recording=False, debugging=False, added_losses={})
        with quiet, _restored(model), journal.Transaction(keep=False), self._installed(self):
            return model(inputs, training=False)

    @contextmanager
    def one_loop_deeper(self) -> Iterator[int]:
        self._depth += 1
        try:
            yield self._depth
        finally:
            self._depth -= 1

    def as_array(self, value: Any) -> Any:
        """Return the Value of a size or a list of them; None if nothing in `value` is traced."""
        return shapes.asarray(value) if is_traced(value) else None

    def operation(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if function.__module__ == "dnn.ops.random.draws":
            _refuse_draw()
        # A rule has no derivatives, which a `call` that uses `grad` would need.
        replaced = function in OPERATIONS and not context.recording
        if replaced and is_traced(args, kwargs, _leaves(args, kwargs)):
            y = OPERATIONS[function](*args, **kwargs)
            if y is not None:
                return wrap(y)
        return function(*args, **kwargs)

    def primitive(self, primitive: Primitive, inputs: Sequence[Tensor], options: Any) -> Tensor:
        arrays = [x.data for x in inputs]
        if not is_traced(arrays, options):
            return primitive._run(np, inputs, arrays, options)
        try:
            if primitive.name in PRIMITIVES:
                y = PRIMITIVES[primitive.name](*arrays, **options)
            else:
                y = primitive.forward(self.module, *arrays, **options)
        except (Refusal, AttributeError, TypeError) as error:
            if primitive.name in PRIMITIVES and isinstance(error, Refusal):
                raise
            raise lacking(f"`{primitive.label}`") from error
        differentiable = primitive.rules and y.dtype.kind == "f"
        return record(primitive, inputs, (y,), options)[0] if differentiable else wrap(y)

    def layer(self, layer: Layer, args: Any, kwargs: Any, training: Any, mask: Any) -> Any:
        """Stand for `Layer._compute`. After a fault, go on with outputs of the right shapes."""
        try:
            return self._through_call(layer, args, kwargs, training, mask)
        except Misfit:
            raise
        except Exception as error:
            given = _leaves(args, kwargs)
            outputs = self._stand_ins(layer, (args, kwargs, training, mask))
            if any(x.dtype.hasobject for x in given + _leaves(outputs)):
                reason = "works on strings. Export the model that follows it, as one of numbers"
            elif isinstance(error, Refusal):
                reason = str(error).removeprefix(f"{layer.label}: ")
            else:
                reason = f"cannot run without values: {type(error).__name__}: {error}"
            self.faults.setdefault(layer, reason.rstrip("."))
            return outputs

    def _through_call(self, layer: Layer, args: Any, kwargs: Any, training: Any, mask: Any) -> Any:
        signature, weights = layer._forms.call, layer._own_weights()
        if signature is None:
            raise Refusal("has `forward_node` but no `call`. Add one that is written in `ops`")
        if isinstance(layer, RNN) and not context.recording:
            layer = recurrent.with_exported_loop(layer)
        versions = [weight.version for weight in weights]
        with seeds.drawing_from(_refuse_draw):
            outputs = layer.call(*args, **signature.options(kwargs, training, mask))
        if versions != [weight.version for weight in weights]:
            raise Refusal("changes a weight, and an ONNX file keeps nothing between calls")
        outputs = tree.map_structure(lambda y: wrap(y) if isinstance(y, Value) else y, outputs)
        return convert_outputs(outputs)

    def _stand_ins(self, layer: Layer, arguments: tuple[Any, ...]) -> Any:
        """Run the layer on zeros. If that fails too, the fault lies with the sizes."""
        runs = []
        try:
            with self._installed(None), np.errstate(all="ignore"), seeds.drawing_from(lambda _: 0):
                for index in range(SAMPLES):
                    real = tree.map_structure(lambda x, index=index: _zeros(x, index), arguments)  # type: ignore[misc]
                    runs.append(layer._compute(*real))
        except Exception as error:
            layer._sign(error)
            raise Misfit from error
        if len({len(tree.flatten(run)) for run in runs}) > 1:
            runs = runs[:1]
        return tree.pack_as(runs[0], map(_stand_in, *map(tree.flatten, runs)))

    @contextmanager
    def _installed(self, tracer: "Tracer | None") -> Iterator[None]:
        thread = threading.get_ident()
        outer, tracers[thread] = tracers.get(thread), tracer
        try:
            yield
        finally:
            tracers[thread] = outer
            if outer is None:
                del tracers[thread]


def _refuse_draw(*_: Any) -> NoReturn:
    raise Refusal("draws random numbers in inference. Make them an input of the model")


def _leaves(*structures: Any) -> list[Any]:
    return [x.data for x in tree.flatten(structures) if isinstance(x, Tensor)]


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
    if not (isinstance(x, Tensor) and isinstance(x.data, Value)):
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
    y.data.shape = tuple(n[0] if len(set(n)) == 1 else Size.of(y.data, i, n) for i, n in columns)
    y.mask = _stand_in(*(run.mask for run in runs))
    return y
