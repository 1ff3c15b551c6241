"""Gradient descent, and its variants that keep only a momentum."""

from typing import Any, ClassVar

from dnn import ops
from dnn.core import arguments, checks
from dnn.graph import Param, Tensor
from dnn.optimizers.optimizer import Optimizer, registry
from dnn.optimizers.state import Rate
from dnn.runtime import kernels
from dnn.xumo import Array


@registry.register()
class SGD(Optimizer):
    """v = momentum * v - rate * g, then w += v; with `nesterov`, w += momentum * v - rate * g."""

    _optional_slots: ClassVar = {"momentum": "momentum"}

    def __init__(
        self,
        learning_rate: Rate = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.momentum = arguments.number(self, "momentum", momentum, 0, 1)
        self.nesterov = arguments.flag(self, "nesterov", nesterov)

    def update_step(self, gradient: Tensor, variable: Param, learning_rate: float) -> None:
        step = gradient * -learning_rate
        for velocity in self.slots(variable):
            velocity.assign(velocity * self.momentum + step)
            step = velocity * self.momentum + step if self.nesterov else velocity
        variable.assign_add(step)

    def _fused_update(self, weights: list[Param], arrays: list[Array], rate: float) -> None:
        values, *state = self._open(weights)
        velocities = state[0] if state else None
        kernels.sgd_update(
            values,
            arrays,
            velocities,
            rate,
            self.momentum,
            self.nesterov,
            halted=checks.halted(values[0]),
        )


@registry.register()
class Nesterov(SGD):
    """SGD with Nesterov's momentum."""

    def __init__(self, learning_rate: Rate = 0.01, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(learning_rate, momentum, nesterov=True, **kwargs)


@registry.register()
class Lion(Optimizer):
    """w -= rate * sign(beta_1 * m + (1 - beta_1) * g); then m follows g, at the pace of beta_2."""

    slot_names = ("momentum",)

    def __init__(
        self, learning_rate: Rate = 0.001, beta_1: float = 0.9, beta_2: float = 0.99, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1 = arguments.number(self, "beta_1", beta_1, 0, 1)
        self.beta_2 = arguments.number(self, "beta_2", beta_2, 0, 1)

    def update_step(self, gradient: Tensor, variable: Param, learning_rate: float) -> None:
        (m,) = self.slots(variable)
        blend = m * self.beta_1 + gradient * (1 - self.beta_1)
        variable.assign_sub(ops.sign(blend) * learning_rate)
        m.assign(m * self.beta_2 + gradient * (1 - self.beta_2))
