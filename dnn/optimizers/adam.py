"""Adam and its relatives, which keep a moving average m of the gradient g and one v of its size."""

import functools
import math
from typing import Any, ClassVar

from dnn import ops
from dnn.core import arguments
from dnn.graph import Param, Tensor
from dnn.optimizers.fused import ADAM_UPDATE, FusedUpdate
from dnn.optimizers.gradients import norm
from dnn.optimizers.optimizer import Optimizer, registry
from dnn.optimizers.state import Rate


def update_moments(m: Param, v: Param, gradient: Tensor, beta_1: float, beta_2: float) -> None:
    m.assign_add((gradient - m) * (1 - beta_1))
    v.assign_add((ops.square(gradient) - v) * (1 - beta_2))


def bias_correction(step: int, beta_1: float, beta_2: float) -> float:
    """Return the factor on m / sqrt(v) that makes up for both having started at zero."""
    return math.sqrt(1 - beta_2**step) / (1 - beta_1**step)


class _Moments(Optimizer):
    slot_names = ("momentum", "velocity")
    _squares_gradients = True

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1 = arguments.number(self, "beta_1", beta_1, 0, below=1)
        self.beta_2 = arguments.number(self, "beta_2", beta_2, 0, below=1)
        self.epsilon = arguments.number(self, "epsilon", epsilon, 0)

    def _advance_moments(self, gradient: Tensor, variable: Param) -> tuple[Param, Param]:
        """Update m and v, and return them; where there is a slot for it, the largest v so far."""
        m, v, *largest = self.slots(variable)
        update_moments(m, v, gradient, self.beta_1, self.beta_2)
        return m, largest[0].assign(ops.maximum(largest[0], v)) if largest else v


@registry.register()
class Adam(_Moments):
    """w -= alpha * m / (sqrt(v) + epsilon), for moving averages m of g and v of g ** 2.

    alpha is the learning rate with both bias corrections. `amsgrad` uses the largest v so far.
    """

    _optional_slots: ClassVar = {"amsgrad": "velocity_hat"}
    _listed_last = ("velocity_hat",)
    _kernel: ClassVar[FusedUpdate | None] = ADAM_UPDATE
    _unrelated = Optimizer._unrelated | {"beta_1", "beta_2", "epsilon"}

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **kwargs)
        self.amsgrad = arguments.flag(self, "amsgrad", amsgrad)

    def _coefficients(self, rate: float, step: int) -> tuple[float, ...]:
        return (rate * bias_correction(step, self.beta_1, self.beta_2),)

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        (alpha,) = numbers
        m, v = self._advance_moments(gradient, variable)
        variable.assign_sub(m * alpha / (ops.sqrt(v) + self.epsilon))

    def _kernel_settings(self) -> tuple[float, ...]:
        return self.beta_1, self.beta_2, self.epsilon


@registry.register("adamw")
class AdamW(Adam):
    """Adam with `weight_decay` on by default."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs["weight_decay"] = arguments.number(self, "weight_decay", weight_decay, 0)
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, **kwargs)


@registry.register("adabound")
class AdaBound(Adam):
    """Adam with each element's rate clipped to bounds that close in on `final_lr` (Luo et al.).

    At update t the bounds are f * (1 - 1 / (gamma * t + 1)) and f * (1 + 1 / (gamma * t)), where
    f = final_lr * rate / base_learning_rate, so that they follow any change of the rate.

    Args:
        base_learning_rate: By default `learning_rate`. A schedule needs it: give its peak.
    """

    _kernel = None

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        *,
        base_learning_rate: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, **kwargs)
        self.final_lr = arguments.number(self, "final_lr", final_lr, 0)
        self.gamma = arguments.positive(self, "gamma", gamma)
        if base_learning_rate is None and not callable(learning_rate):
            base_learning_rate = self._as_rate(learning_rate)
        self.base_learning_rate = arguments.positive(self, "base_learning_rate", base_learning_rate)

    def _coefficients(self, rate: float, step: int) -> tuple[float, ...]:
        final, time = self.final_lr * rate / self.base_learning_rate, self.gamma * step
        return *super()._coefficients(rate, step), final * time / (time + 1), final * (1 + 1 / time)

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        alpha, low, high = numbers
        m, v = self._advance_moments(gradient, variable)
        rates = alpha / (ops.sqrt(v) + self.epsilon)
        variable.assign_sub(m * ops.minimum(ops.maximum(rates, low), high))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "base_learning_rate" in config:  # The config's rate is the current one.
            config["base_learning_rate"] = self.base_learning_rate
        return config


@registry.register()
class Adamax(_Moments):
    """Adam with u = max(beta_2 * u, |g|) in place of sqrt(v)."""

    slot_names = ("momentum", "norm")
    _squares_gradients = False

    def _coefficients(self, rate: float, step: int) -> tuple[float, ...]:
        return (rate / (1 - self.beta_1**step),)

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        (alpha,) = numbers
        m, u = self.slots(variable)
        m.assign_add((gradient - m) * (1 - self.beta_1))
        u.assign(ops.maximum(u * self.beta_2, ops.absolute(gradient)))
        variable.assign_sub(m * alpha / (u + self.epsilon))


@registry.register()
class Nadam(_Moments):
    """Adam with Nesterov's momentum, which is beta_1 * (1 - 0.96 ** t / 2) at update t."""

    def _coefficients(self, rate: float, step: int) -> tuple[float, ...]:
        now, ahead = (self.beta_1 * _warmth(t) for t in (step, step + 1))
        product = self.beta_1**step * _warmth_product(min(step, 1000))
        shares = ahead / (1 - product * ahead), (1 - now) / (1 - product)
        return rate, *shares, math.sqrt(1 - self.beta_2**step)

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        rate, of_momentum, of_gradient, correction = numbers
        m, v = self._advance_moments(gradient, variable)
        blend = m * of_momentum + gradient * of_gradient
        variable.assign_sub(blend * rate / (ops.sqrt(v) / correction + self.epsilon))


def _warmth(step: int) -> float:
    """From step 1000 on, this is exactly 1."""
    return 1 - 0.96**step / 2


@functools.lru_cache(1)
def _warmth_product(steps: int) -> float:
    return math.prod(map(_warmth, range(1, steps + 1)))


@registry.register()
class Lamb(_Moments):
    """Adam's direction, scaled for each weight to `learning_rate` times that weight's norm."""

    def _coefficients(self, rate: float, step: int) -> tuple[float, ...]:
        return rate, 1 - self.beta_1**step, math.sqrt(1 - self.beta_2**step)

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        rate, m_correction, v_correction = numbers
        m, v = self._advance_moments(gradient, variable)
        direction = m / m_correction / (ops.sqrt(v) / v_correction + self.epsilon)
        trust = ops.divide_no_nan(norm(variable), norm(direction))
        variable.assign_sub(direction * (ops.where(trust > 0, trust, 1.0) * rate))
