"""Making a model from a Keras file, or from a Keras config alone."""

import json
from typing import Any

from dnn.core.errors import DNNValueError
from dnn.saving import restoring
from dnn.saving.checkpoint.masks import impose, may_have_masks
from dnn.saving.checkpoint.matching import Match, require_none
from dnn.saving.keras import masks, old_configs, training
from dnn.saving.keras.container import KerasFile
from dnn.saving.keras.models import Models
from dnn.saving.keras.weights import Pairing


def load_model(file: KerasFile, compile: bool) -> Any:
    config, compiled = file.configs()
    if config is None:
        raise DNNValueError("It holds only weights. Make the model, and call `load_weights`.")
    maker = Models(file.version, file)
    model = maker.model(config)
    wanted = compile and compiled and not maker.lacks_losses
    arguments = training.settings(compiled, maker) if wanted else None
    maker.require_none()
    pairing = Pairing(file, model, maker.listing, complete=not maker.pruned)
    tree = pairing.tree()
    match = Match(tree)
    match.add(model)
    require_none(match.problems(model), "Its classes must make the weights that Keras's made.")
    restoring.into(model, tree, "weights")
    if arguments:
        training.compile_as(model, arguments, file.major)
        training.restore(model, file, compiled, pairing)
    return model


def from_config(node: dict[str, Any]) -> Any:
    """Return a model with new weights. A config that names no version is judged by its keys."""
    text = json.dumps(node, default=str)
    old = "1" if '"W_regularizer"' in text else "2.15" if '"batch_input_shape"' in text else "3"
    version = str(node.get("keras_version", old))
    maker = Models(version)
    model = maker.model(json.loads(text))
    maker.require_none()
    if may_have_masks(model._family()):
        impose(model._family(), masks.rules_of(old_configs.version_of(version)))
    return model
