"""Gradient descent, and its variants that keep only a momentum."""

from typing import Any, ClassVar

from dnn import ops
from dnn.core import arguments
from dnn.graph import Param, Tensor
from dnn.optimizers.fused import SGD_UPDATE
from dnn.optimizers.optimizer import Optimizer, registry
from dnn.optimizers.state import Rate


@registry.register()
class SGD(Optimizer):
    """v = momentum * v - rate * g, then w += v; with `nesterov`, w += momentum * v - rate * g."""

    _optional_slots: ClassVar = {"momentum": "momentum"}
    _kernel = SGD_UPDATE
    _unrelated = Optimizer._unrelated | {"momentum"}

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

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        (rate,) = numbers
        step = gradient * -rate
        for velocity in self.slots(variable):
            velocity.assign(velocity * self.momentum + step)
            step = velocity * self.momentum + step if self.nesterov else velocity
        variable.assign_add(step)

    def _kernel_settings(self) -> tuple[float, ...]:
        return self.momentum, self.nesterov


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

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        (rate,) = numbers
        (m,) = self.slots(variable)
        blend = m * self.beta_1 + gradient * (1 - self.beta_1)
        variable.assign_sub(ops.sign(blend) * rate)
        m.assign(m * self.beta_2 + gradient * (1 - self.beta_2))
