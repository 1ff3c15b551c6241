"""Where Keras 3 may number the layers of a functional model otherwise than dnn does.

Both go by falling distance from the outputs. But before 3.16 the operations that compute a mask are
part of Keras's graph, and move what the mask is computed from further away: by how much depends on
the version, which a file of weights does not tell.
"""

import itertools
from typing import Any

from dnn.core import tree
from dnn.core.errors import DNNValueError
from dnn.core.members import is_dnns, overrides
from dnn.graph.symbolic import SymbolicLink
from dnn.layers import Concatenate, Layer
from dnn.saving.checkpoint import matching
from dnn.saving.checkpoint.masks import is_source
from dnn.saving.keras import layout
from dnn.saving.keras.container import KerasFile, joined


def listed(model: Any, file: KerasFile, path: str) -> list[Layer]:
    """Return the layers of the model at `path` as the file has them."""
    layers = layout.listed_layers(model)
    keys = layout.numbered(map(layout.class_name, layers))
    saved = [file.name_at(joined(path, f"layers/{key}")) for key in keys]
    return arranged(model, layers, saved, file, group=type)


def arranged(
    model: Any, layers: list[Layer], saved: list[str | None], file: KerasFile, group: Any
) -> list[Layer]:
    """Put each layer that a user has named where the file has that name. Raise if others may swap.

    Args:
        saved: The file's name for each position.
        group: Gives the same for the layers that may take each other's place.
    """
    result, settled = list(layers), set[Layer]()
    for kind in set(map(group, layers)):
        members = {i: layer for i, layer in enumerate(layers) if group(layer) == kind}
        mine = {i: _given_name(layer) for i, layer in members.items()}
        theirs = {i: saved[i] if i < len(saved) else None for i in members}
        explicit = {i: layer.name for i, layer in members.items() if layer._name.explicit}
        if len(explicit) == len(mine) and set(explicit.values()) == set(theirs.values()):
            mine = dict(explicit)
        settled |= {members[i] for i in mine if mine[i] and mine[i] in theirs.values()}
        for here, there in matching.paired(mine, theirs).items():
            result[there] = layers[here]
    pairs = matching.on_other_branches(model) if result != layers else []
    if file.has_mask_operations:
        names = dict(zip(result, saved, strict=False))
        pairs += [x for x in _doubtful(model) if settled.isdisjoint(x) and not _agree(x, names)]
    if pairs:
        raise DNNValueError(
            f"{pairs[0][0].label} and {pairs[0][1].label} may get each other's weights: the file "
            f"may have the branches of {model.label} in another order. Give these layers the "
            "names that they had in Keras, or use `load_model`."
        )
    return result


def _given_name(layer: Layer) -> str | None:
    given = layer._name.explicit and matching.is_given(layer.name, type(layer).__name__)
    return layer.name if given else None


def _agree(pair: tuple[Layer, Layer], saved: dict[Layer, str | None]) -> bool:
    """Tell whether the file's names show that it has two layers in this order.

    Keras numbers automatic names in the order in which the layers were made.
    """
    names = [saved.get(layer) or "" for layer in sorted(pair, key=lambda layer: layer._birth)]
    if all(layer._name.explicit and saved.get(layer) == layer.name for layer in pair):
        return True
    if not all(names) or any(matching.is_given(name, type(pair[0]).__name__) for name in names):
        return False
    first, second = (int(n) if (n := name.rpartition("_")[2]).isdigit() else 0 for name in names)
    return first < second


def _doubtful(model: Any) -> list[tuple[Layer, Layer]]:
    """Return the layers that could get each other's weights, with no misfit to show it."""
    return [pair for pair in _loose_pairs(model) if matching.have_one_shape(*pair)]


def doubt(model: Any) -> str | None:
    """Return a warning if an earlier Keras could give two layers each other's weights."""
    for first, second in _doubtful(model):
        return (
            f"{first.label} and {second.label} may get each other's weights: because of the "
            f"masks in {model.label}, Keras before 3.16 may number them the other way round."
        )
    return None


def _loose_pairs(model: Any) -> list[tuple[Layer, Layer]]:
    """Return the layers of one class on different branches, of which a mask may move one."""
    graph = model._graph if layout.has_graph(model) else None
    if graph is None or not any(map(_makes_mask, model._family())):
        return []
    masked: set[SymbolicLink] = set()
    reached: dict[SymbolicLink, set[Layer]] = {}
    before: dict[Layer, set[Layer]] = {}
    moved: set[Layer] = set()
    for link in graph.links:
        layer = link.layer_node
        reached[link] = earlier = set().union(*(reached.get(x, ()) for x in link.prevs))
        if not isinstance(layer, Layer):
            continue
        rank = max(len(x.shape) for x in link.inputs)
        given = any(x.link in masked and len(x.shape) == rank for x in link.inputs)
        made = any(map(_makes_mask, layer._family()))
        if made or (given and isinstance(layer, Concatenate)):  # It reads the values too.
            moved |= earlier
        if made or (given and _highest_rank(link) >= rank):
            masked.add(link)
        if layer.weights:
            before.setdefault(layer, set()).update(earlier)
            earlier.add(layer)
    return [
        (a, b)
        for a, b in itertools.combinations(before, 2)
        if type(a) is type(b) and {a, b} & moved and (a in before[b]) == (b in before[a])
    ]


def _makes_mask(layer: Layer) -> bool:
    return is_source(layer) or (not is_dnns(layer) and overrides(layer, Layer, "compute_mask"))


def _highest_rank(link: SymbolicLink) -> int:
    return max(len(y.shape) for y in tree.flatten(link.outputs()) if y is not None)
