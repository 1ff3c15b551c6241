"""The elements of a `Dataset`: NumPy arrays, alone or in tuples and dicts."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import frames, tree
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.data.background import Items
from dnn.data.columns import as_column, as_values
from dnn.graph.tensor import Tensor, gather_numbers, wrap

_PLAIN = frozenset({np.ndarray, int, float, str, Tensor})


def converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Return what a user's function gave as tuples and dicts, with each array converted.

    A list of numbers counts as one array.
    """
    if isinstance(value, Mapping):
        return {key: converted(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        value = gather_numbers(value)
    if isinstance(value, (list, tuple)):
        return tuple(converted(item, convert) for item in value)
    return value if value is None else convert(as_values(value))


def as_element(value: Any) -> Any:
    """The arrays are copies, since the function that gave them may fill them again."""
    return converted(value, lambda array: xumo.to_cpu(array).copy())


def labelled(element: Any, headings: frames.Headings) -> Any:
    """Return an element in which the arrays that came from frames have their names again."""
    if not headings:
        return element
    return frames.map_with_paths(
        lambda path, x: frames.Table(x, headings[path]) if path in headings else x, element
    )


def headings_after(element: Any, result: Any, headings: frames.Headings) -> frames.Headings:
    """Return the headings of what a function has made of an element that has `headings`.

    An array that it hands on keeps its names. Any other comes from the frame in the same place.
    """
    kept: dict[int, Any] = {}
    frames.map_with_paths(lambda path, x: kept.update({id(x): headings.get(path)}), element)
    places = {path or ("0",): frames.Sources(names) for path, names in headings.items()}
    found = {}

    def note(path: frames.Path, y: Any) -> None:
        array = y._data if isinstance(y, Tensor) else y
        found[path] = y is not None and kept.get(id(array), places.get(path or ("0",)))

    frames.map_with_paths(note, result)
    return {path: names for path, names in found.items() if names}


def aligned(value: Any, headings: frames.Headings) -> Any:
    """Align the frames in `value` with `headings`, to which those that are new are added."""

    def align(path: frames.Path, leaf: Any) -> Any:
        if not (names := frames.column_names(leaf)):
            return leaf
        return frames.aligned(leaf, headings.setdefault(path, names), "this dataset began with")

    return frames.map_with_paths(align, value)


def loaded(value: Any, headings: frames.Headings) -> Any:
    """`as_element` for what a source gives, whose frames must all end up in one order."""
    parts = value if type(value) is tuple else (value,)
    if not _PLAIN.issuperset(map(type, parts)):
        gathered = tuple(map(gather_numbers, parts))
        value = gathered if parts is value else gathered[0]
        if frames.has_frames(value):
            frames.require_same_row_order({"element": value})
            value = aligned(value, headings)
    return as_element(value)


def copied(element: Any) -> Any:
    """Return an element that later stages may write to without changing what is kept."""
    return tree.map_structure(lambda array: array if array is None else array.copy(), element)


def as_columns(value: Any) -> Any:
    """Return a column for each leaf of these tuples and dicts. A list is a column."""
    if isinstance(value, Mapping):
        return {key: as_columns(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(as_columns, value))
    if isinstance(value, list) and len({getattr(item, "shape", None) for item in value}) > 1:
        raise DNNShapeError(
            "A list is one column, but these arrays differ in shape. Put several inputs in a "
            "tuple, and samples of several sizes in `Dataset.from_function`."
        )
    column = as_column(value)
    return xumo.to_cpu(column) if xumo.is_array(column) else column


def without_lists(value: Any) -> Any:
    """Return what `as_columns` takes with None for each list, which holds rows and no frames."""
    if isinstance(value, Mapping):
        return {key: without_lists(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(without_lists, value))
    return None if isinstance(value, list) else value


def as_tensors(element: Any) -> Any:
    return tree.map_structure(lambda array: array if array is None else wrap(array), element)


def call_on(function: Any, element: Any) -> Any:
    """Call a user's function on an element; a tuple is its arguments."""
    tensors = as_tensors(element)
    return function(*tensors) if isinstance(tensors, tuple) else function(tensors)


def row_count(owner: str, columns: Any) -> int:
    leaves = [leaf for leaf in tree.flatten(columns) if leaf is not None]
    counts = [len(leaf) if getattr(leaf, "ndim", 1) else None for leaf in leaves]
    if len(set(counts)) != 1 or counts[0] is None:
        raise DNNShapeError(
            f"`{owner}` expects arrays with as many rows as each other, but they have {counts}."
        )
    return counts[0]


def stack(elements: list[Any]) -> Any:
    """Return the elements as one batch."""
    leaves = [tree.flatten(element) for element in elements]
    if len(set(map(len, leaves))) > 1:
        raise DNNValueError("`batch` expects elements of one structure, but theirs differ.")
    return tree.pack_as(elements[0], map(_stack_arrays, zip(*leaves, strict=True)))


def _stack_arrays(arrays: tuple[Any, ...]) -> Any:
    if arrays[0] is None:
        return None
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise DNNShapeError(
            f"`batch` expects elements of one shape, but got {sorted(shapes)[:3]}. "
            "Resize or pad them in `map` first."
        )
    return np.stack(arrays)


def row_of(batch: Any, row: int) -> Any:
    return tree.map_structure(lambda array: array if array is None else array[row, ...], batch)


def unbatched(batches: Iterator[Any]) -> Items:
    for batch in batches:
        for row in range(row_count("unbatch", batch)):
            yield row_of(batch, row)


def batched(elements: Iterator[Any], size: int, drop_remainder: bool) -> Items:
    while len(group := list(itertools.islice(elements, size))) >= (size if drop_remainder else 1):
        yield stack(group)


def shuffled(elements: Iterator[Any], size: int, key: int) -> Items:
    """Yield each element in turn from a random place in a buffer of `size`."""
    random = np.random.default_rng(key)
    buffer = list(itertools.islice(elements, size))
    for element in elements:
        place = random.integers(size)
        yield buffer[place]
        buffer[place] = element
    yield from map(buffer.__getitem__, random.permutation(len(buffer)))
