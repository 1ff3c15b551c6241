"""The table of `Model.summary`."""

import re
from collections.abc import Sequence
from typing import Any

from dnn.core import tree
from dnn.core.errors import DNNValueError
from dnn.graph import Param
from dnn.inspection.costs import Costs, measure
from dnn.inspection.observing import Route
from dnn.inspection.tables import Row, Table, in_bytes
from dnn.layers import InputLayer, Layer
from dnn.layers.base.building import shapes_of, specs_from_shapes
from dnn.layers.base.placement import device_of

_COSTS = "FLOPs", "Memory"


def summarize(
    model: Any,
    expand_nested: bool = False,
    show_trainable: bool = False,
    layer_range: Sequence[str] | None = None,
    positions: Sequence[float] | None = None,
) -> Table:
    costs = measure(model)
    rows = _describe((model,), costs, expand_nested, layer_range)
    order = ["Layer (type)", "Output shape", "Params", *_COSTS, "Connected to", "Trainable"]
    headings = [h for h in order[: None if show_trainable else -1] if any(h in r for r in rows)]
    if positions is not None and len(positions) == len(headings) - len(_COSTS):
        headings = [heading for heading in headings if heading not in _COSTS]
    rows = [{heading: row.get(heading, "") for heading in headings} for row in rows]
    title = f'Model: "{model.name}" on {device_of(model)}'
    return Table(title, rows, ("Params", *_COSTS), _footer(model, costs))


def _describe(
    route: Route, costs: Costs | None, expand_nested: bool, layer_range: Sequence[str] | None
) -> list[Row]:
    """Return a row for each layer of the model that ends `route`, and perhaps for nested ones."""
    model: Any = route[-1]
    labels, graph = model._labels(), model._find_graph()
    calls: dict[Any, list[Any]] = {}
    for link in graph.links if graph else ():
        calls.setdefault(link.layer_node, []).append(link)
    operations = {link for node in calls if node not in labels for link in calls[node]}
    rows = []
    for layer in _select(list(dict.fromkeys(model.layers)), labels, layer_range):
        links, inner = calls.get(layer, []), (*route, layer)
        row = {
            "Layer (type)": f"{'| ' * (len(route) - 1)}{labels[layer]} ({type(layer).__name__})",
            "Output shape": _output_shapes(layer, links),
            "Params": f"{_count(layer.weights):,}" if layer.built else "0 (unbuilt)",
            "Trainable": "-" if not layer.weights else "yes" if layer.trainable else "no",
        }
        if costs:
            seen = costs.reached(inner) and not isinstance(layer, InputLayer)
            cells = (_flops(costs, inner), in_bytes(costs.memory(inner))) if seen else "--"
            row.update(zip(_COSTS, cells, strict=True))
        if graph and not hasattr(model, "pop"):
            sources = (x for link in links for x in link.inputs)
            row["Connected to"] = ", ".join(
                name for x in sources for name in _layers_behind(x, labels, operations)
            )
        rows.append(row)
        if expand_nested and hasattr(layer, "_labels") and layer not in route:
            rows += _describe(inner, costs, expand_nested, None)
    return rows


def _layers_behind(tensor: Any, labels: dict[Any, str], operations: set[Any]) -> list[str]:
    """Name the nearest layers or inputs that `tensor` comes from, since operations have no row."""
    names, seen, waiting = [], set(), [tensor]
    while waiting:
        x = waiting.pop()
        if x.link not in operations:
            names.append(labels.get(x.link.layer_node) or x.name)
        elif x.link not in seen:
            seen.add(x.link)
            waiting += reversed(x.link.inputs)
    return list(dict.fromkeys(names))


def _footer(model: Any, costs: Costs | None) -> list[str]:
    totals = {
        "Total": model.weights,
        "Trainable": model.trainable_weights,
        "Non-trainable": model.non_trainable_weights,
    }
    if getattr(model.optimizer, "built", False):
        totals["Optimizer"] = model.optimizer.variables
    lines = [
        f"{kind} params: {_count(weights):,} ({in_bytes(sum(map(_size, weights)))})"
        for kind, weights in totals.items()
    ]
    if costs:
        route = (model,)
        lines.append(f"FLOPs per sample: {_flops(costs, route)}")
        lines.append(f"Outputs per sample: {in_bytes(costs.memory(route))}")
        if costs.size:
            lines.append(f"Both take each unknown size as {costs.size}.")
        if not costs.complete(route):
            lines.append("? is a `forward_node` without a `call`.")
    return lines


def _select(layers: list[Any], labels: dict[Any, str], patterns: Sequence[str] | None) -> list[Any]:
    if patterns is None:
        return layers
    matches = [[i for i, x in enumerate(layers) if re.match(p, labels[x])] for p in patterns]
    if len(matches) != 2 or not all(matches):
        raise DNNValueError(
            f"summary: `layer_range` must be two patterns that match among "
            f"{list(labels.values())}, but got {patterns!r}."
        )
    return layers[min(matches[0] + matches[1]) : max(matches[0] + matches[1]) + 1]


def _output_shapes(layer: Layer, links: list[Any]) -> str:
    specs = [link.invocation.specs for link in links]
    if not specs and layer._first_call:
        specs = [layer._first_call.invocation.specs]
    if specs:
        return ", ".join(dict.fromkeys(str(shapes_of(spec)) for spec in specs))
    try:  # In a subclassed model, go by the first call.
        first = specs_from_shapes(layer._first_shapes, layer.dtype)
        shapes = tree.map_structure(lambda spec: (None, *spec.shape[1:]), first)
        return str(layer.compute_output_shape(shapes))
    except Exception:
        return "?"


def _flops(costs: Costs, route: Route) -> str:
    count = costs.flops(route)
    return f"{count:,}" if costs.complete(route) else f"{count:,} + ?" if count else "?"


def _count(weights: list[Param]) -> int:
    return sum(weight.size for weight in weights)


def _size(weight: Param) -> int:
    return weight.size * weight.dtype.itemsize
