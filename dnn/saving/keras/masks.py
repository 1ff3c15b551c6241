"""Where Keras and dnn treat masks differently, so that one model would predict two things."""

from typing import Any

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


def difference(model: Any) -> str | None:
    """Return a warning if Keras 3.16, given this model, may not see a mask where dnn does."""
    masked, attended, place = False, False, None
    family = model._family()
    projections = {part for x in family if isinstance(x, _ATTENTION) for part in x._sublayers()}
    for layer in (x for x in family if x not in projections):
        rules = layer._mask_rules
        if masked and rules is not KERAS_3_16:
            keywords = layer._first_call.invocation.kwargs if layer._first_call else {}
            ignored = "initial_state" in keywords and "mask" not in keywords
            if ignored and rules is not KERAS_3:
                return _differs(
                    f"dnn gives {layer.label} the mask of its input, but Keras 3 gives none to a "
                    "call with an `initial_state`"
                )
            if (rules is None and isinstance(layer, _WINDOWS)) or _sums_over_steps(layer):
                return _differs(f"dnn keeps padding out of {layer.label}, but Keras does not")
            if rules is None and isinstance(layer, _READERS) and _follows_an_op(model, layer):
                return _differs(f"Ops hand the mask on to {layer.label}, but in Keras they drop it")
            if place and isinstance(layer, _READERS) and layer not in place._family():
                return _differs(
                    f"dnn hands a mask on through {place.label}, but Keras 3.16 drops it there"
                )
            place = place or (layer if _is_dropped_by(layer, attended) else None)
        masked |= is_source(layer)
        attends = isinstance(layer, layers.MultiHeadAttention)
        attended |= masked and attends and not isinstance(layer, layers.GroupQueryAttention)
    return None


def _differs(cause: str) -> str:
    return f"{cause}. On padded data, Keras will predict otherwise from this file than dnn does."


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


def _follows_an_op(model: Any, layer: Any) -> bool:
    """Tell whether a graph has an op on the way from a source of masks to this layer."""
    for graph in (part._graph for part in model._family() if layout.has_graph(part)):
        masked, through_op = set[Any](), set[Any]()
        for link in graph.links if graph else ():
            node, earlier = link.layer_node, link.prevs
            if through_op.intersection(earlier) and node is layer:
                return "mask" not in link.invocation.kwargs
            is_layer = isinstance(node, layers.Layer)
            if masked.intersection(earlier) or (is_layer and any(map(is_source, node._family()))):
                masked.add(link)
                if not is_layer or through_op.intersection(earlier):
                    through_op.add(link)
    return False
