"""The end of a step: the cross-entropies, the check of the gradients, and the updates."""

# mypy: warn-return-any=False

from collections.abc import Sequence
from typing import Any

from dnn.runtime.kernels.dispatch import backends, cpu
from dnn.runtime.kernels.types import Array


def softmax_cross_entropy(logits: Array, targets: Array) -> tuple[Array, Array]:
    """The loss of each row of `logits`, and its slope with respect to that row.

    `targets` holds int32 or int64 labels, or float32 rows that need not sum to 1. A label that
    is out of range raises `IndexError`; on a GPU it makes that row's loss and slope NaN instead.
    """
    return backends[type(logits)].softmax_cross_entropy(logits, targets)


def sigmoid_cross_entropy(logits: Array, targets: Array) -> tuple[Array, Array]:
    """The loss of each element, and its slope with respect to the logit."""
    return backends[type(logits)].sigmoid_cross_entropy(logits, targets)


def all_finite(arrays: Sequence[Array], squared: bool = False) -> bool | Array:
    """Whether all elements, or their squares, are finite. On a GPU, a bool for each array."""
    return _backend_of(arrays).all_finite(arrays, squared)


def adam_update(
    weights: Sequence[Array],
    grads: Sequence[Array],
    ms: Sequence[Array],
    vs: Sequence[Array],
    v_hats: Sequence[Array] | None,
    alpha: float,
    beta_1: float,
    beta_2: float,
    epsilon: float,
    *,
    halted: Array | None = None,
    out: Sequence[Array] | None = None,
) -> None:
    """One step of Adam, or of AMSGrad with `v_hats`, in place. A bad argument changes nothing.

    `alpha` is the learning rate with the bias correction already applied. `halted` is a 0-d int64
    array beside the weights. If it is not zero nothing changes, and the GPU decides that by itself.
    `out` takes the new weights, and leaves `weights` as they were.

    GPU only. On the CPU a plan calls the extension's `adam_update_flat`.
    """
    backends[type(weights[0])].adam_update(
        weights, grads, ms, vs, v_hats, alpha, beta_1, beta_2, epsilon, halted, out
    )


def sgd_update(
    weights: Sequence[Array],
    grads: Sequence[Array],
    velocities: Sequence[Array] | None,
    learning_rate: float,
    momentum: float,
    nesterov: bool,
    *,
    halted: Array | None = None,
    out: Sequence[Array] | None = None,
) -> None:
    """One step of SGD, with momentum if given `velocities`. A bad argument changes nothing.

    `halted` and `out` are as in `adam_update`. GPU only.
    """
    backends[type(weights[0])].sgd_update(
        weights, grads, velocities, learning_rate, momentum, nesterov, halted, out
    )


def _backend_of(arrays: Sequence[Array]) -> Any:
    try:
        return backends[type(arrays[0])]
    except (LookupError, TypeError):
        return cpu
