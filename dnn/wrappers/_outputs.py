"""What the outputs of a classifier mean."""

import warnings
from typing import Any, Literal

import numpy as np

from dnn import losses, ops
from dnn.core import tree
from dnn.core.errors import DNNError, DNNValueError
from dnn.core.members import is_dnns
from dnn.graph import no_grad
from dnn.models import Model

# A single output favours the second class above 0 if it is a logit or a margin, else above 0.5.
Kind = Literal["probabilities", "logits", "binary logits", "margins", "scores"]
_ROUNDING = 1e-3


def _loss(model: Model) -> Any:
    return tree.flatten(model.loss)[0]


def loss_name(model: Model) -> str:
    loss = getattr(_loss(model), "func", _loss(model))  # It may be a `functools.partial`.
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    return name.lower()


def kind_before_fit(model: Model) -> Kind | None:
    """Return the kind, if the model can run without data and its definition tells."""
    if model._find_graph() is None or len(model.inputs) != 1:
        return None
    x = model.inputs[0]
    if None in x.shape[1:]:
        return None
    try:
        return kind_of(model, np.zeros((1, *x.shape[1:]), x.dtype))
    except DNNError:  # It cannot run on zeros.
        return None


def kind_of(model: Model, X: Any) -> Kind:
    """Return the kind, given some of the samples."""
    with no_grad():
        output = model(X[:1], training=False)
    loss, name, single = _loss(model), loss_name(model), output.size == 1
    if output._logits is not None:
        return "probabilities"
    if getattr(loss, "from_logits", False) or getattr(loss, "keywords", {}).get("from_logits"):
        return "binary logits" if "binary" in name and not single else "logits"
    if "hinge" in name:
        return "margins"
    if single and _favours_negative_outputs(loss, output.shape):
        return "margins"
    # Such as a clipped output, or the average of several softmaxes.
    if "crossentropy" in name and (isinstance(loss, str) or is_dnns(loss)):
        return "probabilities"
    if single:
        return "scores"
    y = model.predict(X, verbose=0)
    return "probabilities" if _in_range(y) and abs(y.sum(1) - 1).max() < 1e-5 else "scores"


def _favours_negative_outputs(loss: Any, shape: tuple[int, ...]) -> bool:
    """Tell whether the loss wants the first class below 0, as one on logits or margins does."""
    if loss is None:
        return False
    function, label = losses.get(loss), ops.zeros(shape)
    try:
        with warnings.catch_warnings(action="ignore"), no_grad():
            below, at = (float(ops.sum(function(label, label + y))) for y in (-1, 0))
    except DNNError:  # It takes only probabilities.
        return False
    return below < at


def probabilities(scores: Any, kind: Kind) -> Any:
    """Return rows that sum to 1. Separate probabilities for the classes are scaled to that."""
    if kind == "binary logits":
        scores = -np.logaddexp(0, -scores)
    if kind != "probabilities":
        scores = np.exp(scores - scores.max(1, keepdims=True))
    elif not _in_range(scores):
        raise DNNValueError(
            f"SKLearnClassifier: the model's outputs are no probabilities, since they give "
            f"{scores.min():.3g} to {scores.max():.3g}. End it in softmax or sigmoid."
        )
    scores = np.clip(scores, 0, 1)
    scores[~scores.any(1)] = 1  # No class is ahead.
    return scores / scores.sum(1, keepdims=True)


def _in_range(y: Any) -> bool:
    return bool(y.min() >= -_ROUNDING and y.max() <= 1 + _ROUNDING)
