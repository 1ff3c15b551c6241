"""Muon, which orthogonalises the step of each matrix."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from dnn import ops
from dnn.core import arguments
from dnn.graph import Param, Tensor, TensorLike
from dnn.optimizers.adam import bias_correction, update_moments
from dnn.optimizers.gradients import norm
from dnn.optimizers.optimizer import Optimizer, registry
from dnn.optimizers.state import Rate


@registry.register()
class Muon(Optimizer):
    """Momentum whose singular values are all brought near 1; AdamW for all but matrices.

    Args:
        exclude_layers: Patterns; a matrix in whose `path` one is found takes AdamW too.
        exclude_embeddings: The same for the pattern "embedding".
        muon_a, muon_b, muon_c: Each of `ns_steps` maps a singular value s to
            a * s + b * s ** 3 + c * s ** 5.
        adam_lr_ratio: Multiplies the rate of AdamW's steps.
        rms_rate: About the rms of a matrix's step, over the rate. None leaves the step unscaled.
    """

    _squares_gradients = True

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        adam_beta_1: float = 0.9,
        adam_beta_2: float = 0.999,
        adam_weight_decay: float | None = 0.004,
        epsilon: float = 1e-7,
        weight_decay: float | None = 0.004,
        *,
        exclude_layers: Iterable[str] | None = None,
        exclude_embeddings: bool = True,
        muon_a: float = 3.4445,
        muon_b: float = -4.775,
        muon_c: float = 2.0315,
        adam_lr_ratio: float = 1,
        momentum: float = 0.95,
        ns_steps: int = 5,
        nesterov: bool = True,
        rms_rate: float | None = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, weight_decay, **kwargs)
        self.adam_beta_1 = arguments.number(self, "adam_beta_1", adam_beta_1, 0, below=1)
        self.adam_beta_2 = arguments.number(self, "adam_beta_2", adam_beta_2, 0, below=1)
        self.adam_weight_decay = self._optional("adam_weight_decay", adam_weight_decay)
        self.epsilon = arguments.number(self, "epsilon", epsilon, 0)
        self.exclude_layers = self._patterns("exclude_layers", exclude_layers)
        self.exclude_embeddings = arguments.flag(self, "exclude_embeddings", exclude_embeddings)
        self.muon_a = arguments.number(self, "muon_a", muon_a)
        self.muon_b = arguments.number(self, "muon_b", muon_b)
        self.muon_c = arguments.number(self, "muon_c", muon_c)
        self.adam_lr_ratio = arguments.number(self, "adam_lr_ratio", adam_lr_ratio, 0)
        self.momentum = arguments.number(self, "momentum", momentum, 0, 1)
        self.ns_steps = arguments.integer(self, "ns_steps", ns_steps, 0)
        self.nesterov = arguments.flag(self, "nesterov", nesterov)
        self.rms_rate = self._optional("rms_rate", rms_rate)

    def initial_slots(self, variable: Param) -> Mapping[str, TensorLike]:
        patterns = self.exclude_layers + ["(?i)embedding"] * self.exclude_embeddings
        excluded = variable.ndim != 2 or any(re.search(p, variable.path) for p in patterns)
        return {"momentum": 0, "velocity": 0} if excluded else {"momentum": 0}

    def _takes_adam(self, variable: Param) -> bool:
        return len(self.slots(variable)) == 2

    def _decay_of(self, weight: Param) -> float | None:
        return self.adam_weight_decay if self._takes_adam(weight) else self.weight_decay

    def _coefficients(self, rate: float, step: int) -> tuple[float, ...]:
        correction = bias_correction(step, self.adam_beta_1, self.adam_beta_2)
        return rate, rate * self.adam_lr_ratio * correction

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        rate, alpha = numbers
        if self._takes_adam(variable):
            m, v = self.slots(variable)
            update_moments(m, v, gradient, self.adam_beta_1, self.adam_beta_2)
            variable.assign_sub(m * alpha / (ops.sqrt(v) + self.epsilon))
        else:
            (m,) = self.slots(variable)
            m.assign(m * self.momentum + gradient)
            direction = gradient + m * self.momentum if self.nesterov else m
            step = self.zeropower_via_newtonschulz5(direction, self.ns_steps) * rate
            variable.assign_sub(self.lr_adjust(step))

    def zeropower_via_newtonschulz5(self, x: TensorLike, steps: int) -> TensorLike:
        """Return about U @ V.T, where U and V hold the singular vectors of the matrix `x`."""
        if x.shape[-2] > x.shape[-1]:  # The smaller Gram matrix gives the same for less.
            flipped = self.zeropower_via_newtonschulz5(self.transpose_last_axis(x), steps)
            return self.transpose_last_axis(flipped)
        x = x / (norm(x, (-2, -1))[..., None, None] + 1e-7)
        for _ in range(steps):
            gram = x @ self.transpose_last_axis(x)
            x = x * self.muon_a + (gram * self.muon_b + (gram * self.muon_c) @ gram) @ x
        return x

    def transpose_last_axis(self, X: TensorLike) -> TensorLike:
        return ops.swapaxes(X, -1, -2)

    def lr_adjust(self, x: TensorLike) -> TensorLike:
        """Scale an orthogonal step to the rms of an AdamW step, so that one rate suits both."""
        return x if self.rms_rate is None else x * (math.sqrt(max(x.shape)) * self.rms_rate)
