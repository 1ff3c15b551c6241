"""`predict` for one batch of a model that is one block. For a single row, the loop is the cost."""

from typing import Any

import numpy as np

from dnn.core.members import is_dnns
from dnn.graph import Param
from dnn.graph.context import context, overriding
from dnn.graph.symbolic import Spec
from dnn.graph.tensor import wrap
from dnn.layers.blocks.block import Block
from dnn.runtime import kernels
from dnn.xumo import Array

_HOOKS = frozenset({"__call__", "call", "predict_step"})
_MAX_SHAPES = 64


class QuickPredictor:
    """Remembers, for the shapes and types that a model has been given, the block that serves."""

    def __init__(self) -> None:
        self._revision = -1
        self._known: dict[Any, tuple[Block, Any] | None] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "QuickPredictor":
        return QuickPredictor()

    def run(self, model: Any, x: Array) -> Array | None:
        """Return what the built-in step would, or None if this call needs that step."""
        if context.caller is not None or context.debugging or not _HOOKS.isdisjoint(model.__dict__):
            return None
        if self._revision != Param._revision or len(self._known) > _MAX_SHAPES:
            self._known, self._revision = {}, Param._revision
        key = x.shape, x.dtype, kernels.selected()
        try:
            known = self._known[key]
        except KeyError:
            known = self._known[key] = _plan(model, x)
        if known is None:
            return None
        block, dtype = known
        (y,) = block.forward((x if dtype is None else x.astype(dtype),))[0].values()
        return y if block.activation is None else block.activation(wrap(y)).data


def _plan(model: Any, x: Array) -> tuple[Block, Any] | None:
    """Return the block, and the type to which `x` must be cast, if any."""
    if (
        model._overrides("__call__", "predict_step")
        or x.dtype.kind not in "biuf"
        or not x.size
        or not x.ndim
    ):
        return None
    schedule, declared = model._plain_schedule(), model._inputs
    if schedule is None or model.input_spec is not None or model.device.is_gpu:
        return None
    own = Spec(x.shape, np.float32 if x.dtype.kind == "f" else x.dtype)
    wanted = declared.tensors[0]._spec if declared else own
    sizes = zip(wanted.shape[1:], x.shape[1:], strict=False)
    if x.ndim != len(wanted.shape) or any(size not in (None, given) for size, given in sizes):
        return None
    if x.dtype != wanted.dtype and wanted.dtype != np.float32:
        return None
    with overriding(training=False, recording=False):
        block = schedule.whole(wrap(x.astype(wanted.dtype, copy=False)))
    if block is None or not block.weights:  # Without weights, the result could be a view of `x`.
        return None
    if block.activation is not None and not is_dnns(block.activation):
        return None
    return block, None if x.dtype == wanted.dtype else wanted.dtype
