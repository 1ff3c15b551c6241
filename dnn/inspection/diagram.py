"""A model as a Graphviz diagram."""

import html
import itertools
import os
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from dnn.callbacks.progress import printable
from dnn.core import arguments, files, tree
from dnn.core.errors import DNNValueError
from dnn.core.extras import require
from dnn.layers import InputLayer, Layer
from dnn.layers.base.building import shapes_of

_DIRECTIONS = ("TB", "LR", "BT", "RL")
_SPLINES = ("ortho", "curved", "polyline", "spline", "line")
_FONT, _LINE = "Helvetica", "#6b7785"
_WEIGHTS, _NO_WEIGHTS, _INPUT = "#d6e6f7", "#f1f3f5", "#dff0dc"
# The resolution at which a notebook shows the picture.
_SCREEN_DPI = 96


def model_to_dot(
    model: Any,
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = True,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int = 200,
    subgraph: bool = False,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
    splines: str = "ortho",
    **kwargs: Any,
) -> Any:
    """Return the diagram as a `pydot.Dot`, or with `subgraph` as a `pydot.Cluster`.

    Each call of a layer is a box. The layers of a subclassed model have no arrows, since only its
    code knows their order.

    Args:
        rankdir: "TB" draws from top to bottom, and "LR" from left to right.
        expand_nested: Draws the layers of a nested model in a frame, in place of its box.
        splines: How arrows bend: "ortho", "curved", "polyline", "spline" or "line".
    """
    owner = "model_to_dot"
    arguments.reject_unknown(owner, kwargs, model_to_dot.__annotations__)
    if not hasattr(model, "_labels"):
        raise arguments.invalid(owner, "model", "a dnn model", model)
    if not model.built:
        raise DNNValueError(f"{model.label} has no diagram yet. Call it, or `build` it, first.")
    if rankdir not in _DIRECTIONS:
        raise arguments.invalid(owner, "rankdir", f"one of {_DIRECTIONS}", rankdir)
    splines = arguments.choice(owner, "splines", splines, _SPLINES)
    dpi = round(arguments.number(owner, "dpi", dpi, 1))
    pydot = require("pydot", "graphviz", "Drawing a model")
    settings = {"rankdir": rankdir, "splines": splines, "dpi": dpi, "ranksep": 0.3, "pad": 0.1}
    graph = pydot.Cluster("model") if subgraph else pydot.Dot("model", **settings)
    graph.set_node_defaults(
        shape="box", style='"rounded,filled"', color=_LINE, fontname=_FONT, fontsize=10, height=0.3
    )
    graph.set_edge_defaults(color=_LINE, arrowsize=0.6)
    shown = {
        "name": show_layer_names,
        "activation": show_layer_activations,
        "shapes": show_shapes,
        "dtype": show_dtype,
        "trainable": show_trainable,
    }
    _Drawing(pydot, graph, shown, expand_nested).model(model, graph, None)
    return graph


def plot_model(
    model: Any,
    to_file: str | os.PathLike[str] = "model.png",
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = False,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int = 200,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
    splines: str = "ortho",
    **kwargs: Any,
) -> Any:
    """Write the diagram of `model_to_dot` in the format of the file's suffix.

    Under IPython, return the picture. A ".dot" or ".gv" file needs no Graphviz program.
    """
    arguments.reject_unknown("plot_model", kwargs, plot_model.__annotations__)
    path = Path(to_file).expanduser()
    kind = path.suffix[1:].lower() or "png"
    first = show_shapes, show_dtype, show_layer_names, rankdir, expand_nested
    # In an SVG, Graphviz scales the drawing by the resolution but not its frame.
    resolution = 72 if kind == "svg" else dpi
    graph = model_to_dot(
        model, *first, resolution, False, show_layer_activations, show_trainable, splines
    )
    data = graph.to_string().encode()
    if kind not in ("dot", "gv"):
        data = _render(data, kind)
    files.replace(path, data)
    if "IPython" not in sys.modules or kind not in ("png", "jpg", "jpeg", "svg"):
        return None
    from IPython.display import SVG, Image

    if kind == "svg":
        return SVG(data)
    pixels = int.from_bytes(data[16:20]) if kind == "png" else None
    return Image(data, width=pixels and round(pixels * _SCREEN_DPI / dpi))


def _render(source: bytes, kind: str) -> bytes:
    import subprocess

    if (program := shutil.which("dot")) is None:
        raise ImportError(
            "plot_model needs Graphviz's program `dot`, which is not on the PATH. Run "
            "`apt install graphviz`, `brew install graphviz` or `conda install graphviz`."
        )
    result = subprocess.run([program, f"-T{kind}"], input=source, capture_output=True)
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip()
        raise DNNValueError(f"plot_model: Graphviz could not write a {kind!r} file. {reason}")
    return result.stdout


class _Drawing:
    """Boxes are numbered, so that no name is ever part of the diagram's syntax."""

    def __init__(self, pydot: Any, root: Any, shown: dict[str, bool], expand: bool) -> None:
        self._pydot, self._root, self._shown, self._expand = pydot, root, shown, expand
        self._numbers = itertools.count()

    def model(self, model: Any, frame: Any, given: list[str] | None) -> list[str]:
        """Draw a model whose inputs come from the `given` boxes, and return its outputs' boxes."""
        labels, graph = model._labels(), model._find_graph()
        if graph is None:
            return [self._box(frame, layer, label, None) for layer, label in labels.items()]
        boxes = {}
        for position, x in enumerate(graph.inputs):
            node = x.link.layer_node
            label = labels.get(node) or x.name
            boxes[x.link, x.index] = given[position] if given else self._box(frame, node, label, x)
        totals, counts = Counter(link.layer_node for link in graph.links), Counter[Any]()
        for link in graph.links:
            node = link.layer_node
            label = labels.get(node, "")
            counts[node] += 1
            turn = f"call {counts[node]} of {totals[node]}" if label and totals[node] > 1 else ""
            ends = self._call(frame, link, label, turn, boxes)
            for index, box in enumerate(ends):
                boxes.setdefault((link, index), box)
        return [boxes[y.link, y.index] for y in graph.outputs]

    def _call(self, frame: Any, link: Any, label: str, turn: str, boxes: Any) -> list[str]:
        node = link.layer_node
        if self._expand and hasattr(node, "_labels") and node._find_graph():
            title = _markup(", ".join(filter(None, [label, turn])))
            look = {"style": '"rounded,dashed"', "color": _LINE, "fontname": _FONT, "fontsize": 10}
            inner = self._pydot.Cluster(
                str(next(self._numbers)), label=f"<{title}>", labeljust="l", **look
            )
            frame.add_subgraph(inner)
            argument = link.invocation.args[0]
            by_name = isinstance(argument, dict) and node._inputs
            inputs = node._inputs._by_name(argument) if by_name else link.inputs
            return self.model(node, inner, [boxes[x.link, x.index] for x in inputs])
        box = self._box(frame, node, label, link.outputs(), link.inputs, turn)
        for source in dict.fromkeys(boxes[x.link, x.index] for x in link.inputs):
            self._root.add_edge(self._pydot.Edge(source, box))
        return [box] * link.num_outputs

    def _box(
        self, frame: Any, node: Any, label: str, outputs: Any, inputs: Any = (), turn: str = ""
    ) -> str:
        is_layer = isinstance(node, Layer)
        title = type(node).__name__ if is_layer else getattr(node, "__name__", type(node).__name__)
        activation = getattr(node, "activation", None)
        dtypes = dict.fromkeys(str(y.dtype) for y in tree.flatten(outputs) if y is not None)
        shapes = str(shapes_of(outputs))
        if inputs:
            shapes = f"{', '.join(str(x.shape) for x in inputs)} → {shapes}"
        weighted = is_layer and bool(node.weights)
        facts = {
            "name": label,
            "activation": activation and getattr(activation, "__name__", type(activation).__name__),
            "shapes": outputs is not None and shapes,
            "dtype": ", ".join(dtypes),
            "trainable": weighted and ("trainable" if node.trainable else "frozen"),
        }
        lines = [text for key, text in facts.items() if self._shown[key]] + [turn]
        rows = [f"<b>{_markup(title)}</b>", *(_markup(text) for text in lines if text)]
        cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
        text = f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'
        fill = _INPUT if isinstance(node, InputLayer) else _WEIGHTS if weighted else _NO_WEIGHTS
        box = f"n{next(self._numbers)}"
        frame.add_node(self._pydot.Node(box, label=text, fillcolor=fill))
        return box


def _markup(text: Any) -> str:
    r"""Escape for a label, in which Graphviz also expands sequences such as \N."""
    return html.escape(printable(text)).replace("\\", "\\\\").replace("]", "&#93;")
