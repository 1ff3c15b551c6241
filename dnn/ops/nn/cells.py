"""The formulas of a simple recurrence, an LSTM and a GRU, in ops."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dnn.graph.tensor import Tensor
from dnn.ops.nn.scan import States, Step
from dnn.ops.numpy.linear import matmul
from dnn.ops.numpy.shapes import concatenate, reshape, split, unstack

Noise = list[Tensor]
"""Dropout's factors: none, one for all gates, or one for each."""
Product = Callable[[Tensor, Tensor], Any]


def linear(
    kernel: Tensor, noise: Noise, product: Product = matmul, axis: int = -1
) -> Callable[[Tensor], Any]:
    """Return the function that multiplies by `noise` and then by `kernel`."""
    if len(noise) < 2:
        return lambda x: product(x * noise[0] if noise else x, kernel)
    gates = list(zip(noise, split(kernel, len(noise), -1), strict=True))
    return lambda x: concatenate([product(x * n, part) for n, part in gates], axis)


class Cell(NamedTuple):
    """The recurrent half of a cell. Its steps take an input that has been projected to the gates.

    Attributes:
        kernel, noise: Those of the state.
        gate: The activation of the gates.
        axis: That of the features, counted from the end.
    """

    kernel: Tensor
    noise: Noise
    activation: Any
    gate: Any
    product: Product = matmul
    axis: int = -1

    def simple(self) -> Step:
        recur = self._linear(self.kernel, self.noise)

        def step(x: Tensor, states: States) -> tuple[Tensor, States]:
            h = self.activation(x + recur(states[0]))
            return h, [h]

        return step

    def lstm(self) -> Step:
        recur, gate = self._linear(self.kernel, self.noise), self.gate

        def step(x: Tensor, states: States) -> tuple[Tensor, States]:
            h, c = states
            i, f, g, o = self._split(x + recur(h))
            c = gate(f) * c + gate(i) * self.activation(g)
            h = gate(o) * self.activation(c)
            return h, [h, c]

        return step

    def gru(self, bias: Tensor | None) -> Step:
        """The reset gate comes after the product, which has this `bias`."""
        recur, gate = self._linear(self.kernel, self.noise), self.gate

        def step(x: Tensor, states: States) -> tuple[Tensor, States]:
            (h,) = states
            xz, xr, xc = self._split(x)
            hz, hr, hc = self._split(recur(h) if bias is None else recur(h) + bias)
            return self._blend(gate(xz + hz), h, xc + gate(xr + hr) * hc)

        return step

    def gru_before(self) -> Step:
        gates, candidate = split(self.kernel, [2 * self.kernel.shape[-2]], -1)
        to_gates = self._linear(gates, self.noise[:2])
        to_candidate, gate = self._linear(candidate, self.noise[-1:]), self.gate

        def step(x: Tensor, states: States) -> tuple[Tensor, States]:
            (h,) = states
            xz, xr, xc = self._split(x)
            hz, hr = self._split(to_gates(h))
            return self._blend(gate(xz + hz), h, xc + to_candidate(gate(xr + hr) * h))

        return step

    def _blend(self, z: Any, h: Any, candidate: Any) -> tuple[Tensor, States]:
        h = z * h + (1 - z) * self.activation(candidate)
        return h, [h]

    def _linear(self, kernel: Tensor, noise: Noise) -> Callable[[Tensor], Any]:
        return linear(kernel, noise, self.product, self.axis)

    def _split(self, z: Tensor) -> list[Any]:
        """Cut `z` into gates; by `unstack`, whose backward is one copy."""
        axis, units = z.ndim + self.axis, self.kernel.shape[-2]
        shape = *z.shape[:axis], z.shape[axis] // units, units, *z.shape[axis + 1 :]
        return unstack(reshape(z, shape), axis=axis)
