"""Weights laid out once for inference, with any normalisation after them folded in."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from dnn.graph import Param
from dnn.graph.param import UPDATING
from dnn.runtime import kernels
from dnn.xumo import Array

Form = Literal["product", "transposed", "depthwise"]

version_of = attrgetter("version")


class Packed(NamedTuple):
    kernel: Array
    bias: Array


class Packs:
    """A model's packed weights, which blocks for different shapes share."""

    def __init__(self) -> None:
        self._known: dict[Any, tuple[list[int], Packed]] = {}

    def get(
        self,
        kernel: Param,
        bias: Param | None,
        shape: Sequence[int],
        norm: Any = None,
        form: Form = "product",
    ) -> Packed:
        """Pack `kernel`, seen in `shape`. `norm` is a BatchNormalization to fold in."""
        own = [kernel] if bias is None else [kernel, bias]
        sources = own + (norm._own_weights() if norm else [])
        key = (*map(id, sources), *shape, form, kernels.selected())
        with UPDATING:
            versions = list(map(version_of, sources))
            known = self._known.get(key)
            if known is None or known[0] != versions:
                known = self._known[key] = versions, _pack(kernel, bias, shape, norm, form)
                protect(sources)
        return known[1]


def protect(weights: Sequence[Param]) -> None:
    """Make a write into these weights' arrays raise, since no copy would learn of it."""
    for weight in weights:
        weight.data.flags.writeable = False


def _pack(kernel: Param, bias: Param | None, shape: Sequence[int], norm: Any, form: Form) -> Packed:
    matrix = kernel.data.reshape(shape)
    if form == "transposed":
        matrix = matrix[::-1, ::-1].swapaxes(2, 3)
    elif form == "depthwise":
        matrix = matrix.reshape(*shape[:2], shape[2] * shape[3])
    shift = np.zeros(matrix.shape[-1], np.float32) if bias is None else bias.data.flatten()
    if norm is not None:
        matrix, shift = norm._fold_into(matrix, shift)
    return Packed(matrix.reshape(shape) if form == "depthwise" else kernels.pack(matrix), shift)
