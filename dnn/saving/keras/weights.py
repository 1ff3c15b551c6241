"""A Keras file's weights as the tree of a checkpoint, arranged for a given model."""

from collections.abc import Iterator
from typing import Any

from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.core.members import members
from dnn.core.serialization import Stored
from dnn.graph import Param
from dnn.layers import Layer
from dnn.metrics import Metric
from dnn.optimizers import Optimizer
from dnn.saving.checkpoint import structure
from dnn.saving.keras import layout, masks, old_arrays, order
from dnn.saving.keras.container import KerasFile, joined
from dnn.saving.keras.old_configs import version_of

_Named = list[tuple[str, Stored]]
_NO_WEIGHTS = ("optimizer", "metrics", "compiled_metrics", "metrics_variables", "loss_tracker")


class Pairing:
    """Finds the arrays of each layer. The loader then checks them, as it does a checkpoint's.

    Args:
        listing: The order of each model's layers, if the file's config has told it.
        by_name: Match the model's layers by name, and leave alone those that the file lacks.
        complete: Whether an array with no place in the model is a fault.

    Attributes:
        names: Of the arrays in an older file's lists, in their order.
        sources: The array of each weight that has one from those lists.
    """

    def __init__(
        self,
        file: KerasFile,
        model: Any,
        listing: layout.Listing | None = None,
        *,
        by_name: bool = False,
        complete: bool = True,
    ) -> None:
        self._file, self._model, self._listing = file, model, listing
        self._arrays: dict[Layer, list[Any]] = {}
        self._states: dict[Layer, Any] = {}
        self._unused: _Named = []
        self.names: dict[Stored, str] = {}
        self.sources: dict[Param, Stored] = {}
        if file.listed is not None:
            self._pair_lists(file.listed, by_name)
        elif by_name:
            raise DNNValueError("Only Keras's older `.h5` files can be loaded `by_name`.")
        else:
            self._pair_paths()
        if not complete:
            self._unused = []

    def tree(self) -> dict[str, Any]:
        queue, numbers = [self._model], {self._model: 0}
        records: list[dict[str, Any]] = []
        weights: list[dict[str, Any]] = []
        known: dict[Param, int] = {}
        for layer in queue:
            children = structure.children(layer)
            for child in children.values():
                if numbers.setdefault(child, len(numbers)) == len(queue):
                    queue.append(child)
            own, given = layer._own_weights(), []
            for index, values in enumerate(self._arrays.get(layer, [])):
                weights.append({"path": f"{layer.name}/{index}", "values": values})
                last = len(weights) - 1  # Keras saves a tied weight once for each layer.
                given.append(known.setdefault(own[index], last) if index < len(own) else last)
            records.append(
                {"weights": given, "children": {key: numbers[x] for key, x in children.items()}}
                | ({"state": self._states[layer]} if layer in self._states else {})
            )
        records[0]["children"]["unused"] = len(records)
        records.append({"weights": [len(weights) + i for i in range(len(self._unused))]})
        weights += [{"path": path, "values": values} for path, values in self._unused]
        rules = masks.rules_of(version_of(self._file.version)).name
        return {"scope": "weights", "layers": records, "weights": weights, "mask_rules": rules}

    def _pair_paths(self) -> None:
        file, outline = self._file, self._file.outline
        places = {path.rpartition("/")[0] for path in outline.groups if path.endswith("vars")}
        places |= {path.rsplit("/", n)[0] for path in places for n in range(path.count("/") + 1)}
        spare = dict(outline.arrays)
        ignored: list[str] = []

        def visit(layer: Any, path: str) -> None:
            self._arrays[layer] = file.variables(path)
            for index in range(len(self._arrays[layer])):
                del spare[joined(path, f"vars/{index}")]
            if state := vocabulary_of(layer, file, path):
                self._states[layer] = state
            ignored.extend(_not_weights(layer, path))
            skipped = set(self._arrays) if file.major == 2 else ()
            listing = self._listing or (lambda model: order.listed(model, file, path))
            for key, child in layout.branches(layer, listing, skipped):
                found = [p for k in _spellings(key) if (p := joined(path, k)) in places]
                if found and child not in self._arrays:
                    visit(child, found[0])

        visit(self._model, "")
        prefixes = tuple(ignored)
        self._unused = [item for item in spare.items() if not item[0].startswith(prefixes)]

    def _pair_lists(self, root: str, by_name: bool) -> None:
        file, model = self._file, self._model
        names = file.outline.names(root, "layer_names")
        groups = {name: file.named_arrays(joined(root, name)) for name in names}
        groups = {name: named for name, named in groups.items() if named}
        self.names = {array: name for named in groups.values() for name, array in named}
        layers = [layer for layer in self._beneath(model) if layer.weights]
        named = {layer.name for layer in layers if layer._name.explicit}
        if by_name and groups.keys().isdisjoint(layer.name for layer in layers):
            raise DNNShapeError(f"No layer of the model has one of its names: {list(groups)[:9]}.")
        if by_name:
            self._arrays = {x: [w._data for w in x._own_weights()] for x in model._family()}
        if by_name or (len(named) == len(layers) and named <= groups.keys()):
            pairs = [(layer, layer.name) for layer in layers if layer.name in groups]
        else:
            layers = order.arranged(model, layers, list(groups), file, group=lambda _: None)
            pairs = list(zip(layers, groups, strict=False))
        for layer, name in pairs:
            self._deal(layer, groups.pop(name))
        self._unused += [] if by_name else [item for group in groups.values() for item in group]
        if (own := joined(root, "top_level_model_weights")) in file.outline.groups and not by_name:
            self._arrays[model] = [array for _, array in file.named_arrays(own)]

    def _deal(self, top: Layer, named: _Named) -> None:
        """Share out the one list that holds the arrays of a layer and of all beneath it."""
        named = old_arrays.fused_gates(named) if self._file.major == 1 else named
        family = self.family(top)
        weights = list(dict.fromkeys(w for layer in family for w in layer._own_weights()))
        if len(weights) != len(named):
            self._arrays |= {layer: [] for layer in family}
            if len(family) == 1:
                self._arrays[top] = [array for _, array in named]
            else:
                self._unused += named
            return
        best = max(_orders(weights, named), key=lambda each: sum(map(_likeness, each, named)))
        arrays = {weight: array for weight, (_, array) in zip(best, named, strict=True)}
        for layer in family:
            own = [arrays[weight] for weight in layer._own_weights()]
            self._arrays[layer] = own and old_arrays.converted(layer, own, self._file)
            self.sources |= zip(layer._own_weights(), self._arrays[layer], strict=True)

    def family(self, top: Layer) -> list[Layer]:
        """Return a layer and all beneath it, in the order of the file."""
        found: dict[Layer, None] = {}
        pending = [top]
        while pending:
            if (layer := pending.pop()) not in found:
                found[layer] = None
                pending += reversed(self._beneath(layer))
        return list(found)

    def _beneath(self, layer: Any) -> list[Layer]:
        listed = (self._listing or layout.listed_layers)(layer) if layout.has_graph(layer) else []
        return list(dict.fromkeys(listed + layer._sublayers()))


def _orders(weights: list[Param], named: _Named) -> Iterator[list[Param]]:
    """Yield the orders that the list may have: what was trainable at the time comes first."""
    by_path = {w.path: w for w in weights if w._owner and w._owner.explicit}
    paths = ["/".join(name.partition(":")[0].split("/")[-2:]) for name, _ in named]
    if len(by_path) == len(weights) and by_path.keys() == set(paths):
        yield [by_path[path] for path in paths]
    yield sorted(weights, key=lambda weight: not weight.trainable)
    yield sorted(weights, key=lambda weight: not weight._created_trainable)
    yield weights


def _likeness(weight: Param, entry: tuple[str, Stored]) -> int:
    name, array = entry
    return 2 * (weight.shape == array.shape) + (name.partition(":")[0].endswith(str(weight.name)))


def _spellings(key: str) -> list[str]:
    """Versions differ in which attribute they meet first."""
    head, slash, rest = key.partition("/")
    heads = [head, f"_{head}", head.removeprefix("_")]
    if head == "layers":
        heads += ["_layer_checkpoint_dependencies", "_self_tracked_trackables"]
    return [each + slash + rest for each in heads]


def _not_weights(layer: Any, path: str) -> list[str]:
    """Return the beginnings of the paths that lead from a layer to other state than weights."""
    if hasattr(layer, "set_vocabulary"):
        return [f"{path}/"]
    others = [*members(layer, Metric), *members(layer, Optimizer)]
    held = [name for name, value in vars(layer).items() if any(value is x for x in others)]
    keys = [*held, *_NO_WEIGHTS, *(f"_{name}" for name in _NO_WEIGHTS), "_compile_metrics"]
    return [joined(path, f"{key}/") for key in keys]


def vocabulary_of(layer: Any, file: KerasFile, path: str) -> dict[str, Any] | None:
    """Return the state of a lookup layer that was adapted."""
    text = hasattr(layer, "set_vocabulary") and file.asset(joined(path, "vocabulary.txt"))
    if not text:
        return None
    tokens: list[Any] = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    if isinstance(layer.oov_token, int):
        tokens = list(map(int, tokens))
    stored = file.outline.arrays.get(joined(path, "vars/idf_weights"))
    weights = stored and stored.read()[: len(tokens)].tolist()
    return {"vocabulary": tokens, "idf_weights": weights}
