"""Where Keras and dnn treat masks differently, so that one model would predict two things."""

from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

from dnn import layers
from dnn.core import tree
from dnn.core.members import is_dnns
from dnn.layers.base.masks import KERAS_2, KERAS_3, KERAS_3_16, Rules
from dnn.saving.checkpoint.masks import is_source
from dnn.saving.keras import layout

_ATTENTION = (layers.MultiHeadAttention, layers.GroupQueryAttention)
_READERS = (layers.RNN, layers.GlobalAveragePooling1D, layers.Attention, *_ATTENTION)
# Keras computes these on the padding too.
_WINDOWS = (
    *(layers.Conv1D, layers.DepthwiseConv1D, layers.SeparableConv1D),
    *(layers.MaxPooling1D, layers.AveragePooling1D, layers.GlobalMaxPooling1D),
)


def rules_of(version: tuple[int, ...]) -> Rules:
    """Return the rules of a version of Keras. A bare 3 stands for the one that dnn follows."""
    if version < (3,):
        return KERAS_2
    return KERAS_3 if (3,) < version < (3, 16) else KERAS_3_16


class _Route(NamedTuple):
    """What a mask has passed on its way: attention, an op, and a layer where Keras drops it."""

    attended: bool = False
    through_op: bool = False
    dropped_by: Any = None


# Yields the causes of a difference, and returns the route of the outputs' mask, if they have one.
_Walk = Generator[str, None, _Route | None]


def difference(model: Any) -> str | None:
    """Return a warning if Keras 3.16, given this model, may not see a mask where dnn does."""
    walk = _walk(model, None, {}, ()) if any(map(is_source, model._family())) else ()
    for cause in walk:
        return (
            f"{cause}. On padded data, Keras will predict otherwise from this file than dnn does."
        )
    return None


def _walk(layer: Any, route: _Route | None, keywords: Any, outer: tuple[Any, ...]) -> _Walk:
    """Follow a mask through a call. Without a graph, a layer's parts count as called in order."""
    followed = route is not None and layer._mask_rules is not KERAS_3_16
    if followed and (cause := _cause(layer, route, keywords)):
        yield cause
    drops = route is not None and followed and _is_dropped_by(layer, route.attended)
    outer = (*outer, layer)
    if layout.has_graph(layer) and layer._graph:
        route = yield from _walk_graph(layer._graph, route, outer)
    elif not isinstance(layer, _ATTENTION):
        for part in (x for x in layer._sublayers() if x not in outer):
            given = part._first_call.invocation.kwargs if part._first_call else {}
            route = yield from _walk(part, route, given, outer)
    if route is None:
        return _Route() if is_source(layer) else None
    attends = isinstance(layer, layers.MultiHeadAttention)
    return route._replace(
        attended=route.attended or (attends and not isinstance(layer, layers.GroupQueryAttention)),
        dropped_by=route.dropped_by or (layer if drops else None),
    )


def _walk_graph(graph: Any, route: _Route | None, outer: tuple[Any, ...]) -> _Walk:
    routes = {x.link: route for x in graph.inputs}

    def joined(tensors: Iterable[Any]) -> _Route | None:
        found = [each for x in tensors if x.ndim > 2 and (each := routes.get(x.link))]
        parts = (next(filter(None, part), part[0]) for part in zip(*found, strict=True))
        return _Route(*parts) if found else None

    for link in graph.links:
        node, route = link.layer_node, joined(link.inputs)
        if isinstance(node, layers.Layer):
            routes[link] = yield from _walk(node, route, link.invocation.kwargs, outer)
        elif route:
            routes[link] = route._replace(through_op=True)
    return joined(graph.outputs)


def _cause(layer: Any, route: Any, keywords: Any) -> str | None:
    rules, by_hand = layer._mask_rules, "mask" in keywords
    if "initial_state" in keywords and not by_hand and rules is not KERAS_3:
        return (
            f"dnn gives {layer.label} the mask of its input, but Keras 3 gives none to a call "
            "with an `initial_state`"
        )
    if (rules is None and isinstance(layer, _WINDOWS)) or _sums_over_steps(layer):
        return f"dnn keeps padding out of {layer.label}, but Keras does not"
    if by_hand or not isinstance(layer, _READERS):
        return None
    if rules is None and route.through_op:
        return f"Ops hand the mask on to {layer.label}, but in Keras they drop it"
    if place := route.dropped_by:
        return f"dnn hands a mask on through {place.label}, but Keras 3.16 drops it there"
    return None


def _sums_over_steps(layer: Any) -> bool:
    if layer._mask_rules and layer._mask_rules.is_keras:
        return False
    normalizes = isinstance(layer, layers.LayerNormalization | layers.UnitNormalization)
    rank = len(layer._first_shapes or ()) if normalizes else 0
    return rank > 2 and any(axis % rank == 1 for axis in tree.flatten(layer.axis))


def _is_dropped_by(layer: Any, attended: bool) -> bool:
    # Keras's attention takes the mask off its inputs, so a merge with one of them has none.
    residual = attended and isinstance(layer, layers.Add | layers.Concatenate)
    stepwise = isinstance(layer, layers.TimeDistributed) or getattr(
        layer, "return_sequences", False
    )
    by_ops = isinstance(layer, (layers.Lambda, layers.Reshape, layers.EinsumDense))
    carried = (by_ops or not is_dnns(layer)) and not layer._handles_padding
    stepwise = stepwise or isinstance(layer, layers.RMSNormalization)
    return bool(residual or stepwise or (carried and not attended and not layer._mask_rules))
