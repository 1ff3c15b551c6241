"""From recorded Nodes to ONNX's messages. Only what the outputs depend on is written."""

import hashlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn.core import names
from dnn.exporting.onnx.values import Node, Refusal, Size, Value

# One message can hold 2 GiB, and the nodes need a little of that.
_MOST_BYTES = 2**31 - 2**24


class Body:
    """A graph. Of the Nodes that it needs, those of a lesser depth run outside it.

    Attributes:
        nodes: Its own, in order.
        captured: Those outside it that it reads.
    """

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[Any], depth: int) -> None:
        self.inputs, self.outputs = inputs, outputs
        found: set[Node] = set()
        self.captured: list[Node] = []
        pending = [y.node for y in outputs if isinstance(y, Value)]
        while pending:
            node = pending.pop()
            if node.depth < depth:
                self.captured.append(node)
            elif node not in found and node.kind:
                found.add(node)
                pending += [x.node for x in node.inputs if isinstance(x, Value)]
                pending += node.attributes["body"].captured if "body" in node.attributes else []
        self.nodes = sorted(found, key=lambda node: node.serial)


class Writer:
    """Names the Values, and stores each distinct constant once."""

    def __init__(self, onnx: Any, axis_names: dict[int, str]) -> None:
        self._onnx, self._helper, self._axis_names = onnx, onnx.helper, axis_names
        self._labels: dict[Any, str] = {}
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}
        self._constants: list[Any] = []
        self._bytes = 0

    def model(self, name: str, inputs: Any, outputs: Any, opset: int) -> Any:
        """Return the ModelProto, given a (name, array) for each input and each output."""
        for label, x in inputs:
            self._labels[x.node, 0] = self._unused(label)
        labels = [self._unused(label) for label, _ in outputs]
        body = Body([x for _, x in inputs], [y for _, y in outputs], 0)
        opsets = [self._helper.make_opsetid("", opset)]
        model = self._helper.make_model(
            self._graph(name, body, labels),
            opset_imports=opsets,
            ir_version=self._helper.find_min_ir_version_for(opsets),
            producer_name="dnn",
            producer_version=sys.modules["dnn"].__version__,
        )
        model.graph.initializer.extend(self._constants)
        return model

    def _graph(self, name: str, body: Body, labels: list[str]) -> Any:
        inputs = [self._declared(self._label(x, name), x) for x in body.inputs]
        nodes, outputs = list(map(self._node, body.nodes)), []
        for label, y in zip(labels, body.outputs, strict=True):
            nodes.append(self._helper.make_node("Identity", [self._label(y, name)], [label], label))
            outputs.append(self._declared(label, y))
        return self._helper.make_graph(nodes, name, inputs, outputs)

    def _node(self, node: Node) -> Any:
        inputs = [self._label(x, node.owner) for x in node.inputs]
        outputs = [self._unused(f"{node.owner}/{node.kind}") for _ in range(node.count)]
        self._labels.update({(node, index): label for index, label in enumerate(outputs)})
        attributes = {key: self._attribute(x, outputs[0]) for key, x in node.attributes.items()}
        return self._helper.make_node(node.kind, inputs, outputs, outputs[0], **attributes)

    def _attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, Body):
            return self._graph(name, value, [self._unused(name) for _ in value.outputs])
        return self._type(value) if isinstance(value, np.dtype) else value

    def _label(self, x: Any, owner: str) -> str:
        if x is None:
            return ""
        if not isinstance(x, Value):
            return self._constant(np.asarray(x, order="C"), owner)
        if (x.node, x.index) not in self._labels:
            self._labels[x.node, x.index] = self._unused(f"{owner}/input")
        return self._labels[x.node, x.index]

    def _constant(self, array: Any, owner: str) -> str:
        key = array.dtype, array.shape, hashlib.sha256(array).digest()
        if key not in self._labels:
            self._bytes += array.nbytes
            if self._bytes > _MOST_BYTES:
                raise Refusal("has 2 GiB of weights or more, which one ONNX file cannot hold")
            self._labels[key] = self._unused(f"{owner}/constant")
            self._constants.append(self._onnx.numpy_helper.from_array(array, self._labels[key]))
        return self._labels[key]

    def _declared(self, label: str, x: Any) -> Any:
        shape = [self._axis_names.get(id(n)) if isinstance(n, Size) else int(n) for n in x.shape]
        return self._helper.make_tensor_value_info(label, self._type(x.dtype), shape)

    def _type(self, dtype: np.dtype[Any]) -> Any:
        return self._helper.np_dtype_to_tensor_dtype(dtype)

    def _unused(self, stem: str) -> str:
        return names.unused(stem, self._taken, self._counts)
