"""The instructions of batch normalisation and softmax."""

from typing import Any, NamedTuple

import numpy as np

from dnn.ir.dataflow import Node
from dnn.ir.types import FLOAT32
from dnn.runtime.cpu.builder import Builder
from dnn.runtime.cpu.lowering import lowers
from dnn.runtime.kernels.dispatch import cpu
from dnn.runtime.kernels.types import Activation, Array


def _views(builder: Builder, node: Node) -> list[Any]:
    return [value and builder.contiguous(value) for value in node.inputs]


@lowers("softmax")
def _softmax(builder: Builder, node: Node) -> bool:
    x = node.inputs[0].type
    if x.dtype != FLOAT32 or not x.size or node.options["axes"] != (x.ndim - 1,):
        return False
    builder.call(node, cpu.softmax, _views(builder, node))
    return True


@lowers("moments")
def _moments(builder: Builder, node: Node) -> None:
    builder.call(node, cpu.moments, _views(builder, node))


@lowers("batch_norm")
def _batch_norm(builder: Builder, node: Node) -> None:
    epsilon, activation = node.options["epsilon"], node.options["activation"]

    def batch_norm(x: Any, mean: Any, variance: Any, gamma: Any, beta: Any, addend: Any) -> Any:
        return cpu.batch_norm(x, mean, variance, gamma, beta, epsilon, addend, activation)

    builder.call(node, batch_norm, _views(builder, node))


@lowers("batch_norm_backward")
def _batch_norm_backward(builder: Builder, node: Node) -> None:
    epsilon, activation = node.options["epsilon"], node.options["activation"]
    flags = node.options["batch_statistics"], node.options["need_dx"]
    first = int(not node.options["need_dx"])
    wanted = slice(first, first + len(node.outputs))

    def batch_norm_backward(*arrays: Any) -> Any:
        *operands, addend, dy = arrays
        return cpu.batch_norm_backward(*operands, epsilon, addend, activation, dy, *flags)[wanted]

    builder.call(node, batch_norm_backward, _views(builder, node))


@lowers("pooled_batch_norm", "pooled_batch_norm_backward")
def _pooled_batch_norm(builder: Builder, node: Node) -> None:
    options = node.options
    pooled = _PooledNorm(
        options["window"].pooling_settings(node.inputs[0].type.shape[1:-1]),
        (options["epsilon"], None, options["activation"]),
        options["batch_statistics"],
        options.get("need_dx", False),
    )
    function = pooled.forward if node.op.name == "pooled_batch_norm" else pooled.backward
    builder.call(node, function, _views(builder, node))


class _PooledNorm(NamedTuple):
    """Batch normalisation, a rising activation and max pooling.

    Where each gamma is positive, the first two keep the order within a window. So the pooling can
    go first, and they run on its smaller result.

    Attributes:
        windows: The size, the strides and the pads.
        settings: Epsilon, no addend, and the activation.
    """

    windows: tuple[Any, Any, Any]
    settings: tuple[float, None, Activation]
    batch_statistics: bool
    need_dx: bool

    def forward(self, x: Array, *vectors: Any) -> tuple[Array, Array]:
        """Return the result, and the maxima: of `x` if the pooling went first."""
        if _keeps_order(vectors[2]):
            maxima = cpu.max_pool2d(x, *self.windows)
            return cpu.batch_norm(maxima, *vectors, *self.settings), maxima
        maxima = cpu.max_pool2d(cpu.batch_norm(x, *vectors, *self.settings), *self.windows)
        return maxima.copy(), maxima

    def backward(self, x: Array, *others: Any) -> Any:
        """Return dx if it is needed, dgamma and dbeta."""
        *vectors, maxima, dy = others
        operands, need_dx = (*vectors, *self.settings), self.need_dx
        if not _keeps_order(vectors[2]):
            image = cpu.batch_norm(x, *operands)
            dy = cpu.max_pool2d_backward(image, maxima, dy, *self.windows, None)
            found = cpu.batch_norm_backward(x, *operands, dy, self.batch_statistics, need_dx)
            return found[not need_dx : 3]
        dx, dgamma, dbeta, _ = cpu.batch_norm_backward(maxima, *operands, dy, False, need_dx)
        if dx is None:
            return dgamma, dbeta
        trend = self._trend(x, vectors, dgamma, dbeta) if self.batch_statistics else None
        return cpu.max_pool2d_backward(x, maxima, dx, *self.windows, trend), dgamma, dbeta

    def _trend(self, x: Array, vectors: list[Any], dgamma: Array, dbeta: Array) -> Array:
        """Every input, maximum or not, has a part in the mean and the variance."""
        mean, variance, gamma, _ = vectors
        with np.errstate(all="ignore"):
            inverse = (variance.astype("float64") + self.settings[0]) ** -0.5
            share = inverse * (1 if gamma is None else gamma) * (-mean.size / x.size)
            return np.array([mean, share * inverse * dgamma, share * dbeta], FLOAT32)


def _keeps_order(gamma: Array | None) -> bool:
    return gamma is None or bool(gamma.min() > 0)
