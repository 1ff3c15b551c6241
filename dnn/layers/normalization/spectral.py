"""Keeping a layer's largest singular value at 1."""

from typing import Any

from dnn import initializers, ops
from dnn.core import arguments
from dnn.core.errors import DNNValueError
from dnn.graph import Param, Shape, Tensor
from dnn.ir.types import same_as_first
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer, is_training
from dnn.layers.base.wrapper import Wrapper
from dnn.ops.primitive import Primitive

_SNAPSHOT = Primitive("snapshot", lambda xp, x: x.copy(), lambda dy, y, x: dy, infer=same_as_first)
"""A weight's values, with a gradient that later writes to it do not make stale."""
_SNAPSHOT.outlives_writes = True


class SpectralNormalization(Wrapper):
    """Divide the `kernel` or `embeddings` of `layer` by its largest singular value, in training.

    The weight counts as a matrix with a column for each index of its last axis. Each training call
    refines an estimate by `power_iterations` steps, and stores the divided weight, so inference is
    `layer` alone. Gradients flow through the division. A frozen layer is left as it is.
    """

    def __init__(self, layer: Layer, power_iterations: int = 1, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.power_iterations = arguments.integer(self, "power_iterations", power_iterations, 1)
        self.autocast = False  # That is for `layer` to decide.
        self.input_spec = InputSpec()

    def build(self, input_shape: Shape | None = None) -> None:
        super().build(input_shape)
        held = vars(self.layer)
        self._attribute = "kernel" if "kernel" in held else "embeddings"
        if not isinstance(held.get(self._attribute), Param):
            raise DNNValueError(
                f"{self.label} needs a layer with a weight in its attribute `kernel` or "
                f"`embeddings`, but got {self.layer.label}."
            )
        self.kernel: Param = held[self._attribute]
        self.vector_u = self.add_weight(
            (1, self.kernel.shape[-1]),
            initializers.TruncatedNormal(stddev=0.02),
            self.kernel.dtype,
            trainable=False,
            name="vector_u",
        )

    def call(self, inputs: Tensor, training: bool | None = None) -> Any:
        if not (is_training(training) and self.trainable and self.layer.trainable):
            return self.layer(inputs)
        vector_u, kernel = self.normalized_weights()
        # This is no change of a setting, but what is known of the layer's calls does not hold.
        held, memo = vars(self.layer), self.layer._memo
        held.update({self._attribute: kernel, "_memo": None, "_inventory": None})
        try:
            outputs = self.layer(inputs)
        finally:
            held.update({self._attribute: self.kernel, "_memo": memo, "_inventory": None})
        self.vector_u.assign(vector_u)
        self.kernel.assign(kernel)
        return outputs

    def normalized_weights(self) -> tuple[Tensor, Tensor]:
        """Return the refined singular vector, and the divided weight."""
        kernel = _SNAPSHOT(self.kernel)
        matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
        u = start = self.vector_u.detach()
        for _ in range(self.power_iterations):
            v = ops.normalize(ops.matmul(u, ops.transpose(matrix)), epsilon=1e-12)
            image = ops.matmul(v, matrix)
            u = ops.normalize(image, epsilon=1e-12)
        sigma = ops.sum(image * u)
        # A weight of zeros has no direction to find.
        return ops.where(sigma > 0, u, start), kernel / ops.where(sigma > 0, sigma, 1)
