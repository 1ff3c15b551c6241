"""The built-in training step for a model that is one block, without Tensors or Links.

For a small model the graph costs more than the arithmetic, and between large matrix products the
interpreter runs from a cold cache. When none of a user's code could see the graph, none is made.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import activations, losses, metrics
from dnn.callbacks.callback import Logs
from dnn.core import journal
from dnn.graph import Param, Tensor
from dnn.graph.context import context
from dnn.graph.tensor import wrap
from dnn.layers.blocks.block import Block
from dnn.layers.blocks.schedule import Schedule
from dnn.losses.targets import BINARY_RANGE
from dnn.ops.nn.crossentropy import surely_within
from dnn.optimizers import Optimizer
from dnn.runtime import kernels
from dnn.training.compiled import count_batch
from dnn.xumo import Array

# From predictions of shape (batch, units) and targets, to some values and their slopes. The loss
# is the mean of the values.
_Kernel = Callable[[Array, Array], tuple[Array, Array]]

_LABEL_TYPES = np.dtype("int64"), np.dtype("int32")


class _NotPlainError(Exception):
    """This step needs the graph after all, if only for its error messages."""


def _sparse(logits: Array, labels: Array) -> tuple[Array, Array]:
    if labels.dtype.kind not in "iu" or labels.shape != logits.shape[:1] or logits.shape[1] < 2:
        raise _NotPlainError
    try:
        return kernels.softmax_cross_entropy(
            logits, labels if labels.dtype in _LABEL_TYPES else labels.astype("int64")
        )
    except IndexError:
        raise _NotPlainError from None


def _categorical(logits: Array, targets: Array) -> tuple[Array, Array]:
    if logits.shape[1] < 2:
        raise _NotPlainError
    return kernels.softmax_cross_entropy(logits, _like(targets, logits))


def _binary(logits: Array, targets: Array) -> tuple[Array, Array]:
    targets = _like(targets, logits)
    if not surely_within(targets, *BINARY_RANGE):
        raise _NotPlainError
    return kernels.sigmoid_cross_entropy(logits, targets)


def _squared(outputs: Array, targets: Array) -> tuple[Array, Array]:
    errors = outputs - _like(targets, outputs)
    return errors * errors, errors + errors


def _like(targets: Array, outputs: Array) -> Array:
    if outputs.shape not in (targets.shape, (*targets.shape, 1)):
        raise _NotPlainError
    return targets.reshape(outputs.shape).astype(outputs.dtype, copy=False)


# Each loss's kernel, and the activation that it absorbs unless the loss is from logits.
_KERNELS: dict[type, tuple[_Kernel, Any]] = {
    losses.SparseCategoricalCrossentropy: (_sparse, activations.softmax),
    losses.CategoricalCrossentropy: (_categorical, activations.softmax),
    losses.BinaryCrossentropy: (_binary, activations.sigmoid),
    losses.SoftmaxCrossEntropy: (_categorical, activations.softmax),
    losses.SigmoidCrossEntropy: (_binary, activations.sigmoid),
    losses.MeanSquaredError: (_squared, None),
}
_ACCURACIES: dict[_Kernel, type] = {
    _sparse: metrics.SparseCategoricalAccuracy,
    _categorical: metrics.CategoricalAccuracy,
}
_HOOKS = ("__call__", "compute_loss", "compute_metrics", "losses")
_RESULT_HOOKS = ("metrics", "get_metrics_result")
_PLAIN_OPTIONS = {
    "reduction": "sum_over_batch_size",
    "dtype": None,
    "axis": -1,
    "ignore_class": None,
    "label_smoothing": 0,
}


def _plain_accuracies(model: Any, kernel: _Kernel) -> list[tuple[str, metrics.Mean]] | None:
    """Return the metrics by key, if all are accuracies on the targets that `kernel` has checked."""
    compiled = model._compiled
    if model._overrides(*_RESULT_HOOKS) or model.metrics != compiled.all_metrics():
        return None
    entries = compiled.metrics._entries if compiled.metrics else {}
    if entries is None:
        return None
    found = [(key, entry[0]) for key, entry in entries.items()]
    kind = _ACCURACIES.get(kernel)
    plain = all(type(m) is kind and "update_state" not in vars(m) for _, m in found)
    return found if plain else None


class DirectStep:
    """The step of one model, for as long as its layers and trainable weights stay the same."""

    def __init__(self, model: Any, schedule: Schedule, loss: Any, trainable: list[Param]) -> None:
        self._schedule, self._loss, self._trainable = schedule, loss, trainable
        # The latest block, and the kind of input that it took as it was.
        self._block: Block | None = None
        self._kind: Any = None
        self._places: list[int] = []
        self._kernel, activation = _KERNELS[type(loss)]
        self._activation = None if getattr(loss, "from_logits", False) else activation
        self._accuracies = _plain_accuracies(model, self._kernel)
        self._settings = vars(loss).copy()
        self._usable = True

    @classmethod
    def plan(cls, model: Any, trainable: list[Param]) -> "DirectStep | None":
        """Return the direct step of a model that may have one."""
        if model._overrides(*_HOOKS) or model.activity_regularizer:
            return None
        schedule, loss = model._plain_schedule(), model._compiled.loss.only()
        if schedule is None or not trainable or type(loss) not in _KERNELS:
            return None
        if "call" in vars(loss) or loss.fn is not type(loss)().fn:
            return None
        if any(getattr(loss, name, value) != value for name, value in _PLAIN_OPTIONS.items()):
            return None
        return cls(model, schedule, loss, trainable)

    def run(self, model: Any, data: Any) -> Logs | None:
        """Take the step and return its logs, or change nothing and return None."""
        optimizer = model.optimizer
        if (
            not self._usable
            or context.debugging
            or type(data) is not tuple
            or len(data) != 2
            or not type(data[0]) is type(data[1]) is Tensor
            or "apply" in optimizer.__dict__
            or type(optimizer).apply is not Optimizer.apply
        ):
            return None
        try:
            with journal.Transaction():
                return self._step(model, *data)
        except _NotPlainError:
            self._usable = False
            return None

    def _step(self, model: Any, x: Tensor, y: Tensor) -> Logs:
        if x.mask is not None or vars(self._loss) != self._settings:
            raise _NotPlainError
        array, block = x.data, self._block
        kind = array.shape, array.dtype, type(array), x.requires_grad, kernels.selected()
        training, context.training = context.training, True
        try:
            if block is None or kind != self._kind or not context.recording:
                block, array = self._adopt(model, x)
                self._kind = kind if array is x.data else None
            results, pulls = block.forward((array,))
        finally:
            context.training = training
        ((slot, outputs),), activation = results.items(), block.activation
        if outputs.ndim != 2:
            raise _NotPlainError
        values, slopes = self._kernel(outputs, y.data)
        loss = np.add.reduce(values, None) / values.size
        if not math.isfinite(loss):
            raise _NotPlainError
        if self._accuracies is not None and context.shard is None:
            tracker = model._compiled.loss_tracker
            tracker._accumulate(float(loss) * len(array), len(array))
            logs = {"loss": tracker.result()}
            for key, metric in self._accuracies:
                labels = y.data if self._kernel is _sparse else y.data.argmax(1)
                metric._accumulate(float(np.count_nonzero(outputs.argmax(1) == labels)), len(array))
                logs[key] = metric.result()
        else:
            y_pred = wrap(outputs) if activation is None else activation(wrap(outputs))
            logs = count_batch(model, loss, x, y, y_pred, None)
        slopes *= 1 / values.size
        arrays = [*map(block.backward(pulls, {slot: slopes}).__getitem__, self._places)]
        if context.shard is not None:
            arrays = context.shard.gradients(self._trainable, self._trainable, arrays)[1]
        model.optimizer._apply_arrays(self._trainable, arrays, fused=True)
        return logs

    def _adopt(self, model: Any, x: Tensor) -> tuple[Block, Array]:
        """Return the block for `x` and its input, and find where it puts each gradient."""
        inputs = model._inputs.accept(x)[0] if model._inputs else x
        block = self._schedule.whole(inputs)
        if block is None or block.activation is not self._activation:
            raise _NotPlainError
        if block is self._block:
            return block, inputs.data
        places: dict[Param, int] = {}
        for place, weight in enumerate(block.weights, 1):
            if weight.requires_grad:
                places.setdefault(weight, place)
        if places.keys() != set(self._trainable):
            raise _NotPlainError
        self._block, self._places = block, [places[weight] for weight in self._trainable]
        return block, inputs.data
