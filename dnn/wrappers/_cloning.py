"""The clone that an estimator trains in place of the model that it was given."""

from typing import Any

from dnn.core.errors import DNNValueError
from dnn.graph import no_grad
from dnn.layers import RNN, BatchNormalization, Layer
from dnn.models import Model
from dnn.models.cloning import _anew


def untrained(model: Model, sample: Any) -> Model:
    """Return a compiled clone that has forgotten what `fit` learns, and nothing else."""
    clone, call = _anew([model, model._compile_call()])
    with no_grad():
        clone(sample, training=False)
    old, new = model._family(), clone._family()
    if list(map(type, old)) == list(map(type, new)):
        for layer, twin in zip(old, new, strict=True):
            _keep_fixed_state(layer, twin)
    elif model.non_trainable_weights:
        raise _not_kept(model)
    clone.compile(*call["args"], **call["kwargs"])
    return clone  # type: ignore[no-any-return]


def _keep_fixed_state(layer: Layer, twin: Layer) -> None:
    twin.trainable = layer.trainable  # Sublayers come later, and then get their own.
    if not layer.built:
        return
    weights, copies = layer._own_weights(), twin._own_weights()
    if [w.shape for w in weights] != [w.shape for w in copies]:
        if not all(weight.trainable for weight in weights):
            raise _not_kept(layer)
        return
    learns_statistics = isinstance(layer, BatchNormalization) and layer.trainable
    for weight, copy in zip(weights, copies, strict=True):
        if copy.trainable != weight.trainable:
            copy.trainable = weight.trainable
        copy.learning_rate_multiplier = weight.learning_rate_multiplier
        learnt = weight.trainable and weight.learning_rate_multiplier
        if not (learnt or (learns_statistics and not weight._created_trainable)):
            copy.assign(weight.numpy())
    if not isinstance(layer, RNN) and (state := layer.saved_state()):
        twin.restore_state(state)


def _not_kept(layer: Layer) -> DNNValueError:
    return DNNValueError(
        f"A clone of {layer.label} has other layers or weights, so it cannot keep the frozen ones. "
        "Give the estimator a function that makes the model."
    )
