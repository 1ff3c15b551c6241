"""The columns that a layer has learnt from, by which it aligns the frames that it is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn.core import frames, tree
from dnn.core.frames import Headings, Names, Path
from dnn.graph import Tensor

_ARRAYS = frozenset({Tensor, np.ndarray})


class Columns:
    """What a layer remembers. It is replaced, and never changed in place.

    Attributes:
        inputs, targets: The columns that a model was fitted on, or that a layer adapted to.
        inherited: Those of a fitted model that holds this layer, if it takes rows of their width.
            They serve another model that is made from the layer, such as a feature extractor.
    """

    __slots__ = ("inherited", "inputs", "targets")

    def __init__(self, inputs: Headings, targets: Headings, inherited: tuple[Names, ...]) -> None:
        self.inputs, self.targets, self.inherited = inputs, targets, inherited

    def replace(self, **changes: Any) -> "Columns":
        return Columns(**{name: getattr(self, name) for name in self.__slots__} | changes)


NO_COLUMNS = Columns({}, {}, ())


class Aligner:
    """Aligns the frames of one call, such as `fit`, with those that a layer has learnt from.

    Attributes:
        columns: What the layer remembers, and what this call has learnt since.
    """

    def __init__(self, layer: Any) -> None:
        self.layer, self.columns = layer, layer._columns or NO_COLUMNS

    def inputs(self, x: Any, learn: bool = False) -> Any:
        keys = getattr(getattr(self.layer, "_inputs", None), "keys", ())
        origin = f"{self.layer.label} has learnt from"

        def align(path: Path, frame: Any) -> Any:
            if not (names := frames.column_names(frame)):
                return frame
            place, known = _place(path, keys), self.columns.inputs
            expected = known.get(place) or self._known_inside(names, len(tree.flatten(x)) == 1)
            frame = frames.aligned(frame, expected or names, origin, allow_extra=not learn)
            if learn and _replaces(names := frames.column_names(frame), known.get(place)):
                self.columns = self.columns.replace(inputs=known | {place: names})
            return frame

        return frames.map_with_paths(align, x)

    def targets(self, y: Any, learn: bool = False) -> Any:
        wired = isinstance(y, dict) and self.layer._find_graph()
        keys = self.layer.output_names if wired else ()

        def align(path: Path, frame: Any) -> Any:
            if not (names := frames.column_names(frame)):
                return frame
            place, known = _place(path, keys), self.columns.targets
            expected = known.get(place, names)
            # A model may be trained for another task, perhaps with a new head.
            anew = learn and (len(names) != len(expected) or set(names).isdisjoint(expected))
            if not anew and not len(names) == len(expected) == 1:
                frame = frames.aligned(frame, expected, f"{self.layer.label} predicts")
            if learn and (anew or _replaces(frames.column_names(frame), known.get(place))):
                self.columns = self.columns.replace(
                    targets=known | {place: frames.column_names(frame)}
                )
            return frame

        return frames.map_with_paths(align, y)

    def sample(self, x: Any) -> Any:
        """Align one sample. That may be a row of a frame: a series whose index has the names."""
        known = {name for names in _all_known(self.layer) for name in names}

        def align(leaf: Any) -> Any:
            if not (hasattr(leaf, "to_frame") and hasattr(leaf, "iloc")):
                return leaf
            names = tuple(map(str, leaf.index))
            return leaf if known.isdisjoint(names) else frames.Table(leaf.to_numpy(), names)

        return self.inputs(tree.map_structure(align, x))

    def keep(self) -> dict[Any, Columns | None]:
        """Make the layers remember what has been learnt, and return what they remembered before."""
        before = {self.layer: self.layer._columns}
        self.layer._columns = self.columns
        for layer in self.layer._family()[1:]:
            own, width = layer._columns or NO_COLUMNS, _width(layer)
            fitting = tuple(x for x in self.columns.inputs.values() if len(x) == width > 1)
            if fitting:
                before[layer], layer._columns = layer._columns, own.replace(inherited=fitting)
        return before

    def _known_inside(self, names: Names, only_input: bool) -> Names | None:
        """Return the columns that this layer, or one in it, knows such a frame by."""
        given = set(names)
        known = [each for each in _all_known(self.layer) if not given.isdisjoint(each)]
        same = [each for each in known if set(each) == given]
        similar = [each for each in known if only_input and len(each) == len(names)]
        return next(iter(same + similar), None)


def adapt_to(layer: Any, names: Names) -> None:
    """Remember the columns that a layer has adapted to, if any, in place of earlier ones."""
    if names or layer._columns:
        inputs = {_place((), ()): names} if names else {}
        layer._columns = (layer._columns or NO_COLUMNS).replace(inputs=inputs)


def arranged(layer: Any, x: Any, first_shapes: Any) -> Any:
    """Return a call's inputs with their frames aligned, and their dicts in one order."""
    if type(x) is list and _ARRAYS.issuperset(map(type, x)):
        return x
    plain = type(x) is dict and _ARRAYS.issuperset(map(type, x.values()))
    if not plain and frames.has_frames(x):
        frames.require_same_row_order({"inputs": x})
        x = Aligner(layer).inputs(x)
    return in_key_order(x, first_shapes, sort=layer._stream is not None)


def in_key_order(value: Any, like: Any = None, sort: bool = True) -> Any:
    """Return `value` with each dict in the order of its counterpart in `like`, or else sorted."""
    if isinstance(value, dict):
        like = like if isinstance(like, dict) else {}
        keys = like if like.keys() == value.keys() else sorted(value) if sort else value
        if _ARRAYS.issuperset(map(type, value.values())):
            return {key: value[key] for key in keys}
        return {key: in_key_order(value[key], like.get(key), sort) for key in keys}
    if type(value) not in (list, tuple) or not any(isinstance(x, tree.CONTAINERS) for x in value):
        return value
    fits = isinstance(like, (list, tuple)) and len(like) == len(value)
    return type(value)(
        in_key_order(x, like[i] if fits else None, sort) for i, x in enumerate(value)
    )


def saved_columns(layer: Any) -> dict[str, Any]:
    """Return what a layer remembers of the names of its inputs, as JSON values."""
    columns = layer._columns or NO_COLUMNS
    keys = list(layer._first_shapes) if isinstance(layer._first_shapes, dict) else []
    state = {
        "inputs": [[list(path), _packed(names)] for path, names in columns.inputs.items()],
        "targets": [[list(path), _packed(names)] for path, names in columns.targets.items()],
        "inherited": list(map(_packed, columns.inherited)),
        "keys": keys if all(type(key) is str for key in keys) else [],
    }
    return {key: value for key, value in state.items() if value}


def restore_columns(layer: Any, state: dict[str, Any]) -> None:
    if state.keys() - {"keys"}:
        inputs, targets = (
            {_strings(path): _strings(names) for path, names in state.get(part, ())}
            for part in ("inputs", "targets")
        )
        layer._columns = Columns(inputs, targets, tuple(map(_strings, state.get("inherited", ()))))
    order = dict.fromkeys(state.get("keys", ()))
    layer._first_shapes = in_key_order(layer._first_shapes, order, sort=False)


def _place(path: Path, keys: Sequence[str]) -> Path:
    """Give an input or a target one path, whether it comes alone, in a list or by its name."""
    if not path:
        return ("0",)
    return (str(keys.index(path[0])), *path[1:]) if path[0] in keys else path


def _replaces(names: Names, known: Names | None) -> bool:
    if known is None or (type(known) is frames.Sources and type(names) is not frames.Sources):
        return True
    return frames.are_numbered(known) and not frames.are_numbered(names)


def _all_known(root: Any) -> list[Names]:
    remembered = filter(None, (layer._columns for layer in root._family()))
    return [names for each in remembered for names in (*each.inputs.values(), *each.inherited)]


def _width(layer: Any) -> int:
    """Return the size of the last axis of a layer's only input, or 0."""
    shape = layer._first_shapes
    if shape is None and layer._built_with:
        shape = next(iter(layer._built_with[0]), None)
    return shape[-1] if type(shape) is tuple and shape and type(shape[-1]) is int else 0


def _packed(names: Names) -> Any:
    return {"sources": list(names)} if type(names) is frames.Sources else list(names)


def _strings(values: Any) -> tuple[str, ...]:
    if isinstance(values, dict):
        return frames.Sources(map(str, values["sources"]))
    return tuple(map(str, values))
