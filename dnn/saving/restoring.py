"""Putting a checkpoint's tree into a model: one that it makes, or one that is there."""

import random
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from dnn import xumo
from dnn.callbacks.history import History, RememberedHistory
from dnn.core import allowance, arguments, catalogue, seeds, sharing
from dnn.core.errors import DNNShapeError, DNNValueError, warn
from dnn.core.members import overrides
from dnn.core.serialization import Decoder, Encoder, MissingObjectsError, Stored, objects_in
from dnn.graph import Param
from dnn.graph.probing import probe
from dnn.layers import Layer
from dnn.layers.base import outlines
from dnn.layers.base.building import placeholders
from dnn.layers.base.columns import restore_columns
from dnn.layers.base.forms import is_built_in
from dnn.optimizers import Optimizer
from dnn.saving import weights_only
from dnn.saving.checkpoint import masks, patching, rules, structure, tensors
from dnn.saving.checkpoint.contents import Contents, Record, Scope, parts_of
from dnn.saving.checkpoint.matching import Match, listing, require_none

MOST_LAYERS = 100_000
SPARE_BYTES = 2**27
"""What new weights may take beyond twice the file's size: a constructor may drop some."""

Tree = dict[str, Any]


def within_limits(tree: Tree, size: int) -> AbstractContextManager[None]:
    if len(tree["layers"]) > MOST_LAYERS:
        raise DNNValueError(f"It has more than {MOST_LAYERS:,} layers.")
    return allowance.limited_to(2 * size + SPARE_BYTES)


def plain(node: Any) -> Any:
    """Decode a part that holds only data."""
    return Decoder(node).decode(node)


class Rebuilt:
    """A new model with the structure of a checkpoint. `fill` gives it the values.

    Args:
        shelves: From a pickle, what `Contents.tokens` returned.
    """

    def __init__(self, tree: Tree, compile: bool, shelves: Tree | None = None) -> None:
        if tree["scope"] != "model":
            raise DNNValueError("It holds only weights. Make the model, and call `load_weights`.")
        if "lost" in tree:
            raise DNNValueError(
                f"It does not hold all of the model.{listing(list(map(str, tree['lost'])))}\n"
                "Make the model in code, and call `load_weights`."
            )
        self._tree, self._compile = tree, compile
        self._first_version = Param(0, trainable=False).version
        settings = [record.get("compile") for record in tree["layers"]]
        settings += [record.get("rules") for record in tree["layers"]]
        settings += [record["config"] for record in tree["optimizers"]]
        objects = [record.get("objects") for record in tree["layers"]]
        self._decoder = Decoder(tree["model"], objects, settings if compile else None)
        self._shelves = shelves or {}
        self._existing = self._take_from_shelves()
        self.model = self._decoder.decode(tree["model"])
        self._objects: dict[Layer, dict[str, Any]] = {}
        self._match = match = Match(tree, tie=True)
        match.add(self.model, 0, self._prepare)
        for entry in tree["outside"]:
            part = parts_of(self._decoder.made(entry["owner"])).get(entry["path"])
            if isinstance(part, Param):
                match.add_weight(part, entry["weight"])
            elif part is not None:
                match.add(part, entry["layer"], self._prepare)
        require_none(
            match.problems(self.model) + match.unshared(),
            "Its classes have changed, or the model was changed after it was made. Make the model "
            "in code, and call `load_weights`.",
        )
        match.warn_of_never_saved()

    def fill(self) -> Any:
        for weight, number in self._match.weights.items():
            values = self._tree["weights"][number]["values"]
            if values.dtype != weight.dtype:
                raise DNNValueError(f"{weight.path!r} is {weight.dtype}, but saved {values.dtype}.")
            # A constructor may have taken a layer from elsewhere, whose arrays are not ours.
            _adopt(
                weight,
                _read(values, weight._data if weight.version > self._first_version else None),
            )
            rules.restore_rules(weight, self._tree["weights"][number], self._compile)
        for layer, number in self._match.layers.items():
            self._finish(layer, self._tree["layers"][number])
        patcher = patching.Patcher(from_file=True)
        for layer, number in self._match.layers.items():
            record, objects = self._tree["layers"][number], self._objects.get(layer)
            if objects is not None:
                rest = {name: x for name, x in objects.items() if not _holds_weights(x)}
                values = plain(record.get("attributes", {})) | rest
                patcher.assign(layer, values, record.get("origins"), strict=self._compile)
            for name in record.get("deleted", ()):
                if layer._made and name in layer._made.digests and name in vars(layer):
                    delattr(layer, name)
        _restore_layers(self._tree, self._match, "training")
        masks.restore(self._tree, self._match.layers)
        if self._compile:
            whole = {x for (kind, _), x in self._existing.items() if kind == "optimizers"}
            self._shelve("optimizers", _restore_optimizers(self._tree, self._match, whole))
        self._shelve("layers", self._match.layers)
        self._shelve("weights", self._match.weights)
        return self.model

    def _take_from_shelves(self) -> dict[tuple[str, int], Any]:
        """Return, by kind and number, the objects that an earlier part of a pickle has made."""
        found = {}
        for kind, entries in self._shelves.items():
            for number, (shelf, reference) in enumerate(entries):
                lacking = kind == "optimizers" and shelf.from_a_model  # It lacks these weights.
                if sharing.is_whole(shelf.thing) and not lacking:
                    found[kind, number] = shelf.thing
                    if reference:
                        self._decoder.preset(reference, shelf.thing)
        return found

    def _shelve(self, kind: str, numbers: dict[Any, int]) -> None:
        for thing, number in numbers.items() if self._shelves else ():
            if (shelf := self._shelves[kind][number][0]).thing is None:
                shelf.thing, shelf.from_a_model = thing, True

    def _share(self, layer: Any, record: Record) -> None:
        """Give a new layer the sublayers and the weights that exist already."""
        numbers = record.get("children", {})
        for key, child in structure.children(layer).items():
            if key[0] == "." and (known := self._existing.get(("layers", numbers.get(key)))):
                patching.substitute(layer, child, known)
        for weight, number in zip(layer._own_weights(), record["weights"], strict=False):
            if (known := self._existing.get(("weights", number))) is not None:
                patching.substitute(layer, weight, known)

    def _prepare(self, layer: Any, record: Record) -> None:
        if self._existing and self._existing.get(("layers", self._match.layers[layer])) is layer:
            return
        objects = self._objects[layer] = self._decoder.decode(record.get("objects", {}))
        # The rest must wait, or it would reach a `build` without the constructor's checks.
        parts = {name: value for name, value in objects.items() if _holds_weights(value)}
        moved = {name: record["attributes"][name] for name in record.get("moved", ())}
        parts |= plain(moved)
        patching.Patcher(from_file=True).assign(layer, parts, record.get("origins"))
        _build(layer, record)
        # Its `build` may need them, or overwrite them.
        patching.Patcher(from_file=True).assign(layer, parts, record.get("origins"))
        if self._existing:
            self._share(layer, record)
        if self._compile:
            rules.assign_rules(layer, self._decoder.decode(record.get("rules", [])))
        if self._compile and structure.is_model(layer) and "compile" in record:
            call = self._decoder.decode(record["compile"])
            layer.compile(*call["args"], **call["kwargs"])
        for path, number in record.get("optimizers", {}).items() if self._compile else ():
            saved = self._decoder.decode(self._tree["optimizers"][number]["config"])
            shared = ("optimizers", number) in self._existing
            if path[1:].isidentifier() and (shared or not _alike(vars(layer).get(path[1:]), saved)):
                if not isinstance(vars(layer).get(path[1:]), Optimizer | None):
                    raise DNNValueError(f"`{path[1:]}` of {layer.label} is not an optimizer.")
                vars(layer)[path[1:]] = saved

    def _finish(self, layer: Any, record: Record) -> None:
        name = layer._name
        name.stem, name.text = str(record["naming"][0]), str(record["name"])
        name.explicit, name.fixed = map(bool, record["naming"][1:])
        layer.built = layer.built or bool(record["built"])
        parts = structure.children(layer).keys() | structure.generators(layer).keys()
        lacking = sorted({*record.get("children", ()), *record.get("seeds", ())} - parts)
        if lacking and (self._compile or "compile" not in record):  # That might have made them.
            warn(f"{layer.label} was saved with the parts {lacking}, but is made without them.")
        if "history" in record and structure.is_model(layer):
            state, history = plain(record["history"]), History()
            history.restore_state(state)
            history.set_params(state["params"])
            layer._history = RememberedHistory(history)


def _holds_weights(value: Any) -> bool:
    return any(isinstance(leaf, Layer | Param) for leaf in outlines.leaves(value))


def _alike(live: Any, saved: Any) -> bool:
    """Tell whether a constructor or `compile` has made this optimizer already."""
    if live is saved or type(live) is not type(saved):
        return live is saved
    configs = [each.get_config() for each in (live, saved)]
    for config in configs:
        if isinstance(config.get("learning_rate"), float):  # That is part of the state.
            del config["learning_rate"]
    return bool(Encoder().encode(configs[0]) == Encoder().encode(configs[1]))


def _build(layer: Any, record: Record) -> None:
    """Build a layer as it was built before, which takes no forward pass."""
    if not layer.built:
        tensors.build_again(layer, plain(record.get("build")))
    if layer._first_shapes is None:
        with suppress(MissingObjectsError):
            layer._first_shapes = plain(record.get("input_shapes"))
    if layer._first_shapes is None or is_built_in(type(layer)):
        return
    lacking = record.get("children", {}).keys() - structure.children(layer).keys()
    if lacking or len(layer._own_weights()) < len(record["weights"]):
        with suppress(Exception):  # It may make them in `call`. If not, the misfit is reported.
            probe(layer, (placeholders(layer._first_shapes, layer._dtype),), {})


def into(model: Any, tree: Tree, scope: Scope, skip_mismatch: bool = False) -> str:
    """Restore a model whole or not at all, and return a list of what was skipped."""
    if scope != "weights" and tree["scope"] == "weights":
        raise DNNValueError("It holds only weights, so training cannot go on from it.")
    match = Match(tree)
    match.add(model, 0, None if scope == "weights" else _build)
    problems = match.problems(model)
    if scope != "weights":
        require_none(problems + match.unshared(), "It is from another model.")
    elif not skip_mismatch:
        require_none(problems, "Pass `skip_mismatch=True` to load the weights that fit.")
    elif problems and not match.weights:
        raise DNNShapeError(f"None of its weights fits the model.{listing(problems)}")
    match.warn_of_never_saved()
    saved = tree["weights"]
    arrays = {w: w._checked(_read(saved[n]["values"])) for w, n in match.weights.items()}
    before, old = Contents(model, scope).tree, {weight: weight._data for weight in arrays}
    try:
        _restore_attributes(model, tree, match, scope)
        _apply(tree, match, arrays, scope)
        if not problems:
            masks.restore(tree, match.layers)
    except BaseException:
        undo = Match(before)
        undo.add(model)
        _restore_attributes(model, before, undo, "training")
        _apply(before, undo, old, scope)
        raise
    return listing(problems)


def _apply(tree: Tree, match: Match, arrays: dict[Param, Any], scope: Scope) -> None:
    for weight, array in arrays.items():
        _adopt(weight, array)
    _restore_layers(tree, match, scope)
    if scope != "weights":
        _restore_optimizers(tree, match)


def _read(values: Any, out: Any = None) -> Any:
    return values.read(out) if isinstance(values, Stored) else values.copy()


def _adopt(weight: Param, array: Any) -> None:
    weight._load(xumo.move_beside(array, weight._data))


def _restore_layers(tree: Tree, match: Match, scope: Scope) -> None:
    for layer, number in match.layers.items():
        record = tree["layers"][number]
        if scope != "weights":
            _restore_settings(layer, record)
        if "state" in record and all(weight in match.weights for weight in layer._own_weights()):
            state = plain(record["state"])
            if scope != "weights" and hasattr(layer, "_require_resumable"):
                layer._require_resumable(state)
            layer.restore_state(state)
        if (columns := _columns_in(record)) and all(w in match.weights for w in layer.weights):
            restore_columns(layer, columns)
    for weight, number in match.weights.items() if scope != "weights" else ():
        record = tree["weights"][number]
        weight.trainable = record["trainable"]
        multiplier = record["learning_rate_multiplier"]
        weight.learning_rate_multiplier = arguments.number(weight.path, "multiplier", multiplier, 0)


def _columns_in(record: Record) -> Record:
    """dnn 0.1 kept the order of a dict's keys only along with the shapes of the inputs."""
    shapes = record.get("input_shapes")
    keys = {"keys": list(shapes)} if isinstance(shapes, dict) else {}
    return keys | dict(record.get("columns", {}))


def _restore_settings(layer: Any, record: Record) -> None:
    layer._trainable = bool(record["trainable"])
    saved = record.get("seeds", {})
    for path, generator in structure.generators(layer).items():
        if path in saved:
            generator.seed, generator.counter = map(int, saved[path])
    if structure.is_model(layer):
        layer.metadata = plain(record.get("metadata", {}))
        if layer._compiled:
            layer._compiled.loss.resume(record.get("scored", []))


def _restore_attributes(model: Any, tree: Tree, match: Match, scope: Scope) -> None:
    """Give the layers of a model that exists their attributes."""
    records = {layer: tree["layers"][number] for layer, number in match.layers.items()}
    patcher = patching.Patcher(in_place=True, by_place=scope == "weights")
    choice = weights_only.Choice(model, records, partial(_twins, model))
    chosen = []
    for layer, record in records.items():
        values, kinds = plain(record.get("attributes", {})), record.get("origins", {})
        if scope != "weights":
            values |= _built_in_objects(record)
        elif values and all(weight in match.weights for weight in layer._own_weights()):
            values = choice.choose(layer, values, kinds)
        else:
            continue
        chosen.append((layer, values, kinds))
    for layer, values, kinds in chosen:  # Not sooner: choosing looks at the model as it was made.
        patcher.assign(layer, values, kinds)


def _twins(model: Any, count: int) -> Iterator[dict[Layer, Layer]]:
    """Construct a model again up to so many times, and yield the new layer for each old one."""
    with suppress(Exception):  # Then nothing is known to be drawn.
        contents = Contents(model, "model", compiled=False)
        contents.tree.pop("lost", None)
        layers = list(contents._layers)
        for seed in range(2**31, 2**31 + count):  # Or each rehearsal would draw the same.
            with rehearsing(contents), seeds.aside(seed):
                random.seed(seed)
                np.random.seed(seed)
                made = Rebuilt(contents.tree, compile=False)._match.layers
            yield {layers[number]: x for x, number in made.items()}


@contextmanager
def rehearsing(contents: Contents) -> Iterator[None]:
    """Run a block that makes a model with no values, and changes nothing that the run draws."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with (
            seeds.aside(),
            catalogue.custom_object_scope(contents.encoder.needed),
            allowance.limited_to(draw=False),
        ):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _built_in_objects(record: Record) -> dict[str, Any]:
    """Return the attributes that hold only dnn's functions, regularizers and the like."""

    def needs_more(node: Record) -> bool:
        theirs = node.get("module", "") in (None, "dnn.layers", "dnn.models")
        return theirs or node["class_name"] in ("__shared__", "__variable__", "__supplied__")

    nodes = record.get("objects", {}).items()
    return {name: plain(x) for name, x in nodes if not any(map(needs_more, objects_in([x])))}


def _restore_optimizers(tree: Tree, match: Match, whole: Container[Any] = ()) -> dict[Any, int]:
    """Give each optimizer its state, unless it is `whole` already, and return their numbers."""
    by_number = {number: weight for weight, number in match.weights.items()}
    weights = [by_number[number] for number in sorted(match.reachable())]
    done: dict[Any, int] = {}
    for layer, index in match.layers.items():
        held = structure.held(layer, Optimizer)
        for path, number in tree["layers"][index].get("optimizers", {}).items():
            record, optimizer = tree["optimizers"][number], held.get(path)
            if optimizer is None or type(optimizer).__name__ != record["class"]:
                raise DNNValueError(
                    f"It holds the state of {record['class']} for `{path[1:]}` of {layer.label}, "
                    f"which is {type(optimizer).__name__}."
                )
            if optimizer not in done and optimizer not in whole:
                done[optimizer] = number
                optimizer.restore_state(_optimizer_state(optimizer, record["state"]), weights)
                optimizer._averages.restored.clear()  # The weights have come first.
    return done


def _optimizer_state(optimizer: Optimizer, state: Record) -> Any:
    """Leave the slots in the file, for the built-in method to read each into its own memory."""
    if overrides(optimizer, Optimizer, "restore_state"):
        return plain(state)
    return plain(state | {"slots": {}}) | {"slots": state["slots"]}


def from_memory(tree: Tree, needed: dict[str, Any], shelves: Tree | None = None) -> Any:
    """Make a model from a tree that never was in a file. Pickles name this function."""
    with catalogue.custom_object_scope(needed), allowance.limited_to():
        return Rebuilt(tree, True, shelves).fill()
