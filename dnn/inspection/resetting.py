"""Starting a model's training again."""

from typing import Any

from dnn import initializers, xumo
from dnn.core import checks, journal
from dnn.core.errors import warn
from dnn.core.members import members
from dnn.graph import Param
from dnn.layers.preprocessing.adapting import AdaptedLayer
from dnn.optimizers import Optimizer


def reset_weights(model: Any, include_frozen: bool) -> None:
    """Do `model.reset_weights`: all of it, or nothing if an initializer raises."""
    checks.read()
    family = model._family()
    weights = dict.fromkeys(
        weight
        for layer in family
        if (include_frozen or layer.trainable) and not isinstance(layer, AdaptedLayer)
        for weight in layer._own_weights()
        if include_frozen or weight.trainable or not weight._created_trainable
    )
    if kept := [w.path for w in weights if w.initializer is None and w._created_trainable]:
        warn(
            f"reset_weights leaves {kept} as they are, since they were made from values and not by "
            "an initializer. Make them with `add_weight`."
        )
    with journal.Transaction():
        for weight in weights:
            if weight.initializer is not None:
                _draw(weight)
        for layer in family:
            if getattr(layer, "stateful", False) and hasattr(layer, "reset_state"):
                layer.reset_state()
            for optimizer in members(layer, Optimizer):
                _restart(optimizer)


def _draw(weight: Param) -> None:
    initializer: Any = weight.initializer
    # A random initializer keeps the seed that it took, and would give the same values again.
    if isinstance(initializer, initializers._Random):
        initializer = initializer.clone()
    with xumo.Device.of(weight._data):
        weight.assign(initializer(weight.shape, dtype=weight.dtype.name))


def _restart(optimizer: Optimizer) -> None:
    """Forget the steps taken. What they left belongs to weights that are gone."""
    optimizer._iterations.assign(0)
    journal.write(optimizer._averages, "swapped", ())
    for weight, state in optimizer._kept.items():
        for name, first in optimizer._new_state(weight).items():
            state[name].assign(first)
    if others := optimizer._others():  # Only the constructor and `build` know their first values.
        fresh = optimizer.from_config(optimizer.get_config())
        if optimizer.built:
            fresh._build_once(optimizer._built_for)
        for variable, first in zip(others, fresh._others(), strict=True):
            variable.assign(first)
