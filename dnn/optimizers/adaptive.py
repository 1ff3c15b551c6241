"""Optimizers that scale each element's step by the history of its squared gradient."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from dnn import ops, xumo
from dnn.core import arguments
from dnn.graph import Param, Tensor, TensorLike
from dnn.optimizers.gradients import norm
from dnn.optimizers.optimizer import Optimizer, registry
from dnn.optimizers.state import Rate


class _Adaptive(Optimizer):
    _squares_gradients = True


def _follow(average: Param, value: Tensor, rho: Any, rest: Any = None) -> Param:
    return average.assign(average * rho + value * (1 - rho if rest is None else rest))


@registry.register("rmsprop")
class RMSprop(_Adaptive):
    """w -= rate * g / sqrt(v + epsilon), for a moving average v of g ** 2.

    `centered` makes v the variance of g, and `momentum` accumulates the steps.
    """

    slot_names = ("velocity",)
    _optional_slots: ClassVar = {"momentum": "momentum", "centered": "average_gradient"}
    _listed_last = ("momentum", "average_gradient")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.rho = arguments.number(self, "rho", rho, 0, 1)
        self.momentum = arguments.number(self, "momentum", momentum, 0, 1)
        self.epsilon = arguments.positive(self, "epsilon", epsilon)
        self.centered = arguments.flag(self, "centered", centered)

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        (rate,) = numbers
        slots = self.slots(variable)
        spread = _follow(slots[0], ops.square(gradient), self.rho)
        if self.centered:
            spread = ops.maximum(spread - ops.square(_follow(slots[-1], gradient, self.rho)), 0)
        step = gradient * rate / ops.sqrt(spread + self.epsilon)
        if self.momentum:
            step = slots[1].assign(slots[1] * self.momentum + step)
        variable.assign_sub(step)


@registry.register("rmspropgraves", "rmsprop_graves")
class RMSPropGraves(RMSprop):
    """Centered RMSprop, with Graves's rate, decay and epsilon."""

    def __init__(
        self,
        learning_rate: Rate = 1e-4,
        rho: float = 0.95,
        momentum: float = 0.0,
        epsilon: float = 1e-4,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, rho, momentum, epsilon, centered=True, **kwargs)


@registry.register()
class Adagrad(_Adaptive):
    """w -= rate * g / sqrt(s + epsilon), for the sum s of every g ** 2 so far."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        first = arguments.number(self, "initial_accumulator_value", initial_accumulator_value, 0)
        self.initial_accumulator_value = first
        self.epsilon = arguments.number(self, "epsilon", epsilon, 0)

    def initial_slots(self, variable: Param) -> Mapping[str, TensorLike]:
        return {"accumulator": self.initial_accumulator_value}

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        (rate,) = numbers
        total = self.slots(variable)[0].assign_add(ops.square(gradient))
        variable.assign_sub(gradient * rate / ops.sqrt(total + self.epsilon))


@registry.register()
class Adadelta(_Adaptive):
    """w -= rate * d, where d = g * rms(earlier d) / rms(g). The paper's rate is 1."""

    slot_names = ("accumulated_grad", "accumulated_delta_var")

    def __init__(
        self, learning_rate: Rate = 0.001, rho: float = 0.95, epsilon: float = 1e-7, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.rho = arguments.number(self, "rho", rho, 0, 1)
        self.epsilon = arguments.positive(self, "epsilon", epsilon)

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        (rate,) = numbers
        squares, deltas = self.slots(variable)
        _follow(squares, ops.square(gradient), self.rho)
        delta = gradient * ops.sqrt(deltas + self.epsilon) / ops.sqrt(squares + self.epsilon)
        _follow(deltas, ops.square(delta), self.rho)
        variable.assign_sub(delta * rate)


@registry.register()
class Adafactor(_Adaptive):
    """RMSprop that keeps, of a matrix's squared gradients, only the means of rows and of columns.

    The direction is clipped to an rms of `clip_threshold`, and the step is relative to the weight's
    rms, or to `epsilon_2` if that is larger. `relative_step` caps the rate at 1 / sqrt(t).
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta_2_decay: float = -0.8,
        epsilon_1: float = 1e-30,
        epsilon_2: float = 0.001,
        clip_threshold: float = 1.0,
        relative_step: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_2_decay = arguments.number(self, "beta_2_decay", beta_2_decay, maximum=0)
        self.epsilon_1 = arguments.number(self, "epsilon_1", epsilon_1, 0)
        self.epsilon_2 = arguments.number(self, "epsilon_2", epsilon_2, 0)
        self.clip_threshold = arguments.positive(self, "clip_threshold", clip_threshold)
        self.relative_step = arguments.flag(self, "relative_step", relative_step)

    def initial_slots(self, variable: Param) -> Mapping[str, TensorLike]:
        if variable.ndim < 2:
            return {"velocity": 0}
        *stack, rows, columns = variable.shape
        zeros = xumo.current_module().zeros
        return {"rows": zeros((*stack, rows)), "columns": zeros((*stack, columns))}

    def _coefficients(self, rate: float, step: int) -> tuple[float, ...]:
        beta = 1 - step**self.beta_2_decay
        return min(rate, step**-0.5) if self.relative_step else rate, beta, 1 - beta

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        rate, *decay = numbers
        slots, squares = self.slots(variable), ops.square(gradient) + self.epsilon_1
        if variable.ndim < 2:
            direction = gradient / ops.sqrt(_follow(slots[0], squares, *decay))
        else:
            rows = _follow(slots[0], ops.mean(squares, -1), *decay)
            columns = _follow(slots[1], ops.mean(squares, -2), *decay)
            # Roots come first: the product of an idle row and an idle column would underflow.
            shares = ops.sqrt(rows) / ops.sqrt(ops.mean(rows, -1, keepdims=True))
            direction = gradient / shares[..., None] / ops.sqrt(columns)[..., None, :]
        root = math.sqrt(variable.size or 1)
        scale = ops.maximum(norm(variable) / root, self.epsilon_2) * rate
        excess = ops.maximum(norm(direction) / (root * self.clip_threshold), 1.0)
        variable.assign_sub(direction * (scale / excess))


@registry.register()
class Ftrl(_Adaptive):
    """Follow the regularized leader (McMahan et al.), whose L1 term makes weights exactly zero.

    Each element's rate is learning_rate / (beta + s ** -learning_rate_power), for the sum s of
    every g ** 2 so far. The shrinkage is an L2 penalty that is added to the gradient.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float = 0.0,
        **kwargs: Any,
    ) -> None:
        def size(name: str, value: float) -> float:
            return arguments.number(self, name, value, 0)

        super().__init__(learning_rate, **kwargs)
        power = arguments.number(self, "learning_rate_power", learning_rate_power, maximum=0)
        self.learning_rate_power = power
        self.initial_accumulator_value = size(
            "initial_accumulator_value", initial_accumulator_value
        )
        l1, l2 = l1_regularization_strength, l2_regularization_strength
        self.l1_regularization_strength = size("l1_regularization_strength", l1)
        self.l2_regularization_strength = size("l2_regularization_strength", l2)
        self.l2_shrinkage_regularization_strength = size(
            "l2_shrinkage_regularization_strength", l2_shrinkage_regularization_strength
        )
        self.beta = size("beta", beta)

    def initial_slots(self, variable: Param) -> Mapping[str, TensorLike]:
        return {"accumulator": self.initial_accumulator_value, "linear": 0}

    def _coefficients(self, rate: float, step: int) -> tuple[float, ...]:
        # The formula divides by the rate, which is 0 at the start of a warm-up.
        return (rate,) if rate else ()

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        (rate,) = numbers
        total, linear = self.slots(variable)
        before = total**-self.learning_rate_power
        after = total.assign_add(ops.square(gradient)) ** -self.learning_rate_power
        pull = 2 * self.l2_shrinkage_regularization_strength - (after - before) / rate
        linear.assign_add(gradient + variable * pull)
        l1, l2 = self.l1_regularization_strength, self.l2_regularization_strength
        curvature = (after + self.beta) / rate + 2 * l2
        variable.assign(ops.divide_no_nan(ops.clip(linear, -l1, l1) - linear, curvature))
