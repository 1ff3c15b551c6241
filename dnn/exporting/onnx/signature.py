"""The inputs of an exported model, and the sizes at which its open axes are followed."""

import itertools
from collections.abc import Iterator
from typing import Any

from dnn import xumo
from dnn.core import arguments, tree
from dnn.core.errors import DNNValueError
from dnn.exporting.onnx.values import Size, placeholder
from dnn.graph.operand import Operand
from dnn.graph.symbolic import Spec, SymbolicTensor
from dnn.graph.tensor import wrap
from dnn.layers import InputSpec
from dnn.layers.base.building import specs_from_shapes

_BATCH = (5, 2, 3)
# Usual sizes; small ones, for a table of positions; and ones that halve or divide evenly.
_SCALES = ((1, 29), (1, 0), (32, 0), (120, 0))
_MOST_GROUPINGS = 203


def input_specs(model: Any, signature: Any) -> Any:
    """Return the Spec of each input, arranged as the model takes them."""
    if signature is not None:
        # As in Keras, a list holds the positional arguments.
        single = isinstance(signature, list | tuple) and len(signature) == 1
        return tree.map_structure(lambda x: _spec(model, x), signature[0] if single else signature)
    if model._find_graph() is not None:
        return tree.map_structure(lambda x: x._spec, model.input)
    if model._first_shapes is None:
        raise DNNValueError(
            f"{model.label} has not been called, so its inputs are not known. Call it on a batch, "
            "or pass `input_signature=[dnn.InputSpec(shape=(None, ...), dtype=...)]`."
        )
    first = specs_from_shapes(model._first_shapes, model.dtype)
    return tree.map_structure(lambda x: Spec(_any_batch(x.shape), x.dtype), first)


def _spec(model: Any, x: Any) -> Spec:
    if isinstance(x, SymbolicTensor) or (isinstance(x, InputSpec) and x.shape is not None):
        return Spec(x.shape, model.dtype if x.dtype is None else x.dtype)  # type: ignore[arg-type]
    if isinstance(x, Operand) or xumo.is_array(x):
        return Spec(_any_batch(x.shape), model.dtype if x.dtype.kind == "f" else x.dtype)
    expected = "made of `InputSpec`s that have a shape, symbolic tensors or sample batches"
    raise arguments.invalid("export", "input_signature", expected, x)


def _any_batch(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    return (None, *shape[1:]) if shape else ()


def names_of(structure: Any, known: list[str] | None, stem: str) -> list[str]:
    """Name the leaves by the keys of a dict, else by their layers, else by their positions."""
    if isinstance(structure, dict):
        return [str(key) for key in sorted(structure) for _ in tree.flatten(structure[key])]
    count = len(tree.flatten(structure))
    if known is not None and len(known) == count:
        return known
    return [stem] if count == 1 else [f"{stem}_{position}" for position in range(count)]


def trials(specs: Any, names: list[str]) -> Iterator[tuple[Any, dict[int, str]]]:
    """Yield inputs, and a name for the `id` of each Size in them. Earlier ones are better.

    All inputs share the batch size. Other axes are independent unless the model needs them equal.
    """
    flat = tree.flatten(specs)
    axes = [(i, j) for i, x in enumerate(flat) for j, n in enumerate(x.shape) if j and n is None]
    for groups, (factor, offset) in itertools.product(
        _groupings(axes), _SCALES if axes else _SCALES[:1]
    ):
        sizes: dict[int, Size] = {}
        labels, inputs = {}, []
        for position, spec in enumerate(flat):
            x = placeholder(spec.shape, spec.dtype)
            for axis in [axis for axis, n in enumerate(spec.shape) if n is None]:
                group = groups.get((position, axis), -1)
                if group not in sizes:
                    counts = [n * factor + offset for n in (2 + group, 4 + group, 3 + 2 * group)]
                    sizes[group] = Size.of(x, axis, counts if axis else _BATCH)
                    labels[id(sizes[group])] = f"{names[position]}_axis_{axis}" if axis else "batch"
                x.shape = (*x.shape[:axis], sizes[group], *x.shape[axis + 1 :])
            inputs.append(wrap(x))
        yield tree.pack_as(specs, inputs), labels


def _groupings(axes: list[tuple[int, int]]) -> list[dict[tuple[int, int], int]]:
    """Return the ways to give each axis a group of equal sizes, those with more groups first."""
    ways: list[list[int]] = [[]]
    for _ in axes:
        ways = [[*way, group] for way in ways for group in range(len(set(way)) + 1)]
        if len(ways) > _MOST_GROUPINGS:
            ways = [list(range(len(axes))), [axis for _, axis in axes]]
            break
    ways.sort(key=lambda way: -len(set(way)))
    return [dict(zip(axes, way, strict=True)) for way in ways]
