"""The pieces of variational models: a reparameterised draw and a likelihood."""

import math
from typing import Any

from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import promote, to_float, to_tensor
from dnn.ops.nn.activations import sigmoid
from dnn.ops.numpy.arithmetic import exp
from dnn.ops.numpy.logic import where
from dnn.ops.primitive import Elementwise, operation
from dnn.ops.random import draws as random
from dnn.ops.random.keys import Seed
from dnn.xumo import Array

__all__ = ["bernoulli_log_prob", "gaussian"]


@operation
def gaussian(mean: TensorLike, ln_var: TensorLike, seed: Seed = None) -> TensorLike:
    """Draw mean + exp(ln_var / 2) * noise, with standard normal noise.

    Gradients of every order use the same noise. `seed` is as in `dnn.random`.
    """
    mean, ln_var = promote(mean, ln_var, floating=True)
    shape = (mean.detach() + ln_var.detach()).shape
    return random.normal(shape, mean, exp(ln_var / 2), mean.dtype, seed)


def _bernoulli(xp: Any, logit: Array, x: Array) -> Array:
    infinite = xp.isinf(logit)
    finite = xp.where(infinite, 0, logit)
    # logit * (x - 1) - softplus(-logit), arranged so that nothing cancels.
    value = finite * (x - (finite > 0)) - xp.log1p(xp.exp(-xp.abs(finite)))
    certain = xp.where(logit > 0, x, 1 - x)
    limit = xp.where(certain <= 0, -math.inf, xp.log(xp.where(certain <= 0, 1, certain)))
    return xp.where(infinite, limit, value)


_BERNOULLI = Elementwise(
    "bernoulli_log_prob", _bernoulli, lambda dy, y, logit, x: dy * (x - sigmoid(logit)), None
)


@operation
def bernoulli_log_prob(logit: TensorLike, x: TensorLike, binary_check: bool = False) -> Tensor:
    """Return the log-probability of `x`, where that of a 1 is sigmoid(logit).

    A `logit` of infinity gives log(x), and one of minus infinity log(1 - x). `x` takes no gradient.

    Args:
        binary_check: Give minus infinity, with no gradient, where `x` is neither 0 nor 1.
    """
    logit = to_float(logit)
    x = to_tensor(x, logit.dtype).detach()
    y = _BERNOULLI(logit, x)
    return to_tensor(where((x == 0) | (x == 1), y, -math.inf)) if binary_check else y
