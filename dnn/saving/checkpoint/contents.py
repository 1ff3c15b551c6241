"""What a checkpoint holds: a tree of JSON values and arrays, whatever container it goes into.

docs/saving.md describes the tree. Its arrays are the model's own, which stay as they are while
the tree refers to them.
"""

from functools import cached_property
from typing import Any, Literal

from dnn.core import checks, sharing
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.core.serialization import DataEncoder, Encoder, check_limits
from dnn.graph import Param
from dnn.layers import InputLayer, Layer
from dnn.layers.base.columns import saved_columns
from dnn.metrics import Metric
from dnn.optimizers import Optimizer
from dnn.saving import trials
from dnn.saving.checkpoint import arguments, attributes, rules, structure, tensors

Scope = Literal["weights", "training", "model"]
"""How much is saved or restored: the weights and each layer's own state; also what training goes
on from; or also what makes the model again."""

Record = dict[str, Any]


class Contents:
    """A model, as it is now.

    Args:
        extra: Data of the caller's own, such as a callback's best score.
        compiled: Whether to hold compile settings and optimizers, if the scope has them.

    Attributes:
        tree: What to write.
        encoder: Knows which of the user's objects the tree names.
        losses: A sentence for each thing that `load_model` will not bring back.
        doubtful: Whether only a rehearsal can tell if the model will load.
        advice: What the container that it was written to has to warn of.
    """

    def __init__(self, model: Any, scope: Scope, extra: Any = None, compiled: bool = True) -> None:
        checks.read()  # Weights are never saved without the error that stopped them.
        self.encoder = Encoder(keep_arrays=True)
        self.advice: list[str] = []
        self.losses: list[str] = []
        self.doubtful = False
        self._model = model
        self._made_rules = {x for each in model._family() if each._made for x in each._made.rules}
        self._scope, self._compiled = scope, compiled
        self._data = DataEncoder(keep_arrays=True).encode
        self._layers: dict[Layer, int] = {}
        self._weights: dict[Param, int] = {}
        self._optimizers: dict[Optimizer, int] = {}
        self._records: list[Record] = []
        self.tree: dict[str, Any] = {"scope": scope, "extra": self._data(extra, "The extra state")}
        if scope == "model":
            self.tree["model"] = self.encoder.encode(model)
        self.tree["mask_rules"] = None  # 0.1.0 wrote no such key.
        self._add(model)
        trained = list(self._weights)
        self.tree["outside"] = self._outside()
        self.tree["optimizers"] = [self._optimizer(each, trained) for each in self._optimizers]
        self.tree["layers"] = self._records
        self.tree["weights"] = list(map(_weight_record, self._weights))
        if scope == "model":
            self._note_losses()

    def _add(self, root: Layer) -> int:
        """Record a layer and all beneath it, level by level, and return its number."""
        queue = [] if root in self._layers else [root]
        number = _number(self._layers, root)
        for layer in queue:
            children = structure.children(layer)
            queue += [child for child in children.values() if child not in self._layers]
            numbers = {key: _number(self._layers, child) for key, child in children.items()}
            record = {"children": numbers, **self._describe(layer)}
            self._records.append({key: x for key, x in record.items() if x is not None and x != {}})
        return number

    def _describe(self, layer: Any) -> Record:
        record = {
            "class": type(layer).__name__,
            "name": layer.name,
            "naming": [layer._name.stem, layer._name.explicit, layer._name.fixed],
            "places": structure.places(layer),
            "mask_rules": layer._mask_rules and layer._mask_rules.name,
            "weights": [_number(self._weights, weight) for weight in layer._own_weights()],
        }
        record["columns"] = saved_columns(layer)
        if layer.built:
            record["state"] = self._data(layer.saved_state(), f"`saved_state` of {layer.label}")
        if self._scope != "weights":
            record |= self._training_state(layer)
        record |= self._attributes(layer)
        if self._scope == "model" and structure.is_model(layer):
            record["history"] = self._data(_history(layer))
            call = layer._compile_call() if self._compiled else None
            record["compile"] = self.encoder.encode(call, "compile")
        return record

    def _training_state(self, layer: Any) -> Record:
        generators = structure.generators(layer)
        optimizers = structure.held(layer, Optimizer) if self._compiled else {}
        return {
            "trainable": layer.trainable,
            "built": layer.built,
            "build": self._apart(tensors.build_call(layer)),
            "input_shapes": self._apart(layer._first_shapes),
            "seeds": {path: [each.seed, each.counter] for path, each in generators.items()},
            "optimizers": {path: _number(self._optimizers, x) for path, x in optimizers.items()},
        } | (self._model_state(layer) if structure.is_model(layer) else {})

    def _attributes(self, layer: Layer) -> Record:
        encoder = self.encoder if self._scope == "model" else None
        record: Record = {} if layer._is_dnns else {"arguments": arguments.checksum(layer)}
        found = attributes.Attributes(layer, self._model, encoder)
        self.losses += [f"No file can hold `{name}` of {layer.label}." for name in found.lost]
        for name in [name for name in found.data if (layer, name) in self._last_outputs]:
            del found.data[name], found.origins[name]
        record |= {"attributes": self._data(found.data), "origins": found.origins}
        if encoder:
            self.doubtful |= found.restructured or arguments.has_another_config(layer)
            record["moved"] = found.moved or None
            record["deleted"] = found.deleted or None
            record["objects"] = encoder.encode(found.objects, layer.name)
            assigned = rules.assigned_rules(layer, self._made_rules)
            record["rules"] = encoder.encode(assigned, layer.name) or None
        return record

    @cached_property
    def _last_outputs(self) -> set[tuple[Layer, str]]:
        """A backup keeps them, since the next training step may read one."""
        return set() if self._scope == "training" else trials.last_outputs(self._model)

    def _note_losses(self) -> None:
        try:
            check_limits(self.tree["model"], [record.get("objects") for record in self._records])
        except DNNValueError as error:
            self.losses.append(str(error))
        if self.losses:
            self.tree["lost"] = self.losses

    def tokens(self) -> dict[str, list[Any]]:
        """For a pickle: the token of each numbered object, and its reference if it has a config."""
        kinds: dict[str, Any] = {
            "layers": self._layers,
            "weights": self._weights,
            "optimizers": self._optimizers,
        }
        return {
            kind: [
                (sharing.token(x), self.encoder.holds(x) and self.encoder.encode(x)) for x in each
            ]
            for kind, each in kinds.items()
        }

    def _apart(self, shapes: Any) -> Any:
        """Encode what is decoded only on demand. It may name a class, such as a named tuple."""
        encoder = Encoder(keep_arrays=True)
        encoder.needed = self.encoder.needed
        return encoder.encode(shapes)

    def _model_state(self, model: Any) -> Record:
        return {
            "metadata": self._data(model.metadata, f"`metadata` of {model.label}"),
            "scored": list(model._compiled.loss.names) if model._compiled else None,
        }

    def _optimizer(self, optimizer: Optimizer, weights: list[Param]) -> Record:
        name = type(optimizer).__name__
        state = self._data(optimizer.saved_state(weights), f"`saved_state` of {name}")
        config = self.encoder.encode(optimizer) if self._scope == "model" else None
        return {"class": name, "config": config, "state": state}

    def _outside(self) -> list[Record]:
        """Record the layers and weights of arguments that are no part of the model, as a loss's."""
        found: list[Record] = []
        seen: set[int] = set()
        while fresh := [x for x in self.encoder.finished() if id(x) not in seen]:
            seen.update(map(id, fresh))
            for owner in reversed(fresh):
                for path, part in parts_of(owner).items():
                    if (
                        part in self._layers
                        or part in self._weights
                        or isinstance(part, InputLayer)
                    ):
                        continue
                    entry = {"owner": self.encoder.encode(owner), "path": path}
                    if isinstance(part, Layer):
                        found.append(entry | {"layer": self._add(part)})
                    else:
                        found.append(entry | {"weight": _number(self._weights, part)})
        return found


def parts_of(owner: Any) -> dict[str, Any]:
    """Return the layers and weights that an argument is or holds, by their paths from it."""
    if isinstance(owner, Layer):
        return {"": owner}
    if isinstance(owner, Optimizer | Param) or not hasattr(owner, "__dict__"):
        return {}
    # A metric's own variables start afresh in each epoch.
    weights = {} if isinstance(owner, Metric) else structure.held(owner, Param)
    return {**structure.held(owner, Layer), **weights}


def _number(numbers: dict[Any, int], item: Any) -> int:
    return numbers.setdefault(item, len(numbers))


def _history(model: Any) -> Any:
    history = model._history.get(model) if model._history else None
    return history and history.saved_state() | {"params": history.params}


def _weight_record(weight: Param) -> Record:
    if weight.dtype.kind not in "biuf":
        raise DNNTypeError(f"The weight {weight.path!r} does not hold numbers.")
    return {
        "path": weight.path,
        "values": weight._data,
        "trainable": weight.trainable,
        "learning_rate_multiplier": float(weight.learning_rate_multiplier),
    } | rules.rules(weight)
