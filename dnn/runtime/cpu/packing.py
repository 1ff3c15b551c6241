"""Packing a matrix once for many products. A constant one takes in its batch normalisation."""

import functools
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from dnn.ir.dataflow import Dataflow, Node, Value
from dnn.ir.op import Op
from dnn.ir.passes.epilogues import Norm, before_reshapes
from dnn.ir.types import FLOAT32, ArrayType
from dnn.runtime.cpu.views import Shape
from dnn.runtime.kernels.dispatch import cpu, selected
from dnn.runtime.kernels.types import Array


class _Packing(NamedTuple):
    """How the weights of a product become its packed kernel and its bias.

    Attributes:
        op: The product's name.
        shape: That of the kernel, with two spatial axes if it has any.
        present: Which of the bias, the mean, the variance, gamma and beta follow the kernel.
    """

    op: str
    shape: Shape
    present: tuple[bool, ...]
    epsilon: float
    instruction_set: str

    def pack(self, kernel: Array, *vectors: Array) -> tuple[Array, Array]:
        given = (vector.reshape(-1).astype("float64") for vector in vectors)
        bias, mean, variance, gamma, beta = (next(given) if p else None for p in self.present)
        matrix = kernel.reshape(self.shape)
        matrix = mirrored(matrix) if self.op == "conv_transpose" else matrix
        shift = np.zeros(matrix.shape[-1]) if bias is None else bias
        if mean is not None and variance is not None:
            scale = (variance + self.epsilon) ** -0.5 * (1 if gamma is None else gamma)
            shift = (shift - mean) * scale + (0 if beta is None else beta)
            matrix = matrix * scale.astype(FLOAT32)
        return matrix if self.op == "depthwise_conv" else cpu.pack(matrix), shift.astype(FLOAT32)


def mirrored(kernel: Array) -> Array:
    """Return the kernel with which a transposed convolution is a plain one."""
    return kernel[::-1, ::-1].swapaxes(2, 3)


def packed_type(op: str, shape: Shape) -> ArrayType:
    """Return the type of a product's kernel once it is packed. Depthwise ones stay as they are."""
    if op == "depthwise_conv":
        return ArrayType(shape, FLOAT32)
    *leading, columns = (*shape[:2], shape[3], shape[2]) if op == "conv_transpose" else shape
    panels, width = _panels(columns, selected())
    return ArrayType((panels, *leading, width), FLOAT32)


@functools.lru_cache(1024)
def _panels(columns: int, instruction_set: str) -> tuple[int, int]:
    panels, _, width = cpu.pack(np.empty((0, columns), FLOAT32)).shape
    return panels, width


def pack_weights(flow: Dataflow) -> None:
    """Give each product of a constant weight a `packed` kernel and a bias, as derived inputs."""
    known: dict[Hashable, list[Value]] = {}
    variants: Counter[Hashable] = Counter()
    for node in flow.nodes:
        options = node.options
        if not options.get("constant") or "product" not in options:
            continue
        if node.op.name == "depthwise_conv" and "norm" not in options:
            continue
        packing, weights = _describe(node)
        if (packing, *weights) not in known:
            # A kernel that is shared keeps a copy for each normalisation that follows it.
            variants[packing, weights[0]] += 1
            key = packing, variants[packing, weights[0]]
            row = ArrayType(options["product"].shape[-1:], FLOAT32)
            types = packed_type(packing.op, packing.shape), row
            known[(packing, *weights)] = flow.derive(packing.pack, weights, key, *types)
        (first, _, bias, addend), (kernel, shift) = node.inputs, known[(packing, *weights)]
        # The packed convolutions must have a bias, if only of zeros.
        if "norm" in options or (bias is None and node.op.name != "matmul"):
            bias = shift
        node.inputs, node.options = [first, kernel, bias, addend], options | {"packed": True}


def _describe(node: Node) -> tuple[_Packing, list[Value]]:
    _, kernel, bias, _ = node.inputs
    norm: Norm | None = node.options.get("norm")
    vectors: Any = (None,) * 5 if norm is None else (bias, *norm.weights)
    shape = kernel.type.shape if node.op.name == "matmul" else (1, *kernel.type.shape)[-4:]
    present = tuple([vector is not None for vector in vectors])
    packing = _Packing(node.op.name, shape, present, norm.epsilon if norm else 0.0, selected())
    return packing, [before_reshapes(value) for value in (kernel, *vectors) if value is not None]


def _packed_matrix(matrix: ArrayType) -> ArrayType:
    return packed_type("matmul", matrix.shape)


_PACK = Op("pack", lambda xp, matrix: cpu.pack(matrix), _packed_matrix)
_PACK.kernel = lambda matrix: cpu.pack
_MANY_PRODUCTS, _FEW_ROWS, _SMALL_MATRIX = 8, 64, 2**15


def pack_shared_matrices(flow: Dataflow) -> None:
    """Pack a matrix once if many small products read it, as the steps of a loop over time do."""
    small = [node for node in flow.nodes if node.op.name == "matmul" and _is_small_product(node)]
    counts = Counter(node.inputs[1] for node in small)
    shared = {node for node in small if counts[node.inputs[1]] >= _MANY_PRODUCTS}
    if not shared:
        return
    packed: dict[Value, Value] = {}
    nodes = []
    for node in flow.nodes:
        if node in shared:
            first, matrix, *others = node.inputs
            if matrix not in packed:
                nodes.append(Node(_PACK, [matrix], {}, [_packed_matrix(matrix.type)]))
                nodes[-1].origins, packed[matrix] = node.origins, nodes[-1].outputs[0]
            node.inputs = [first, packed[matrix], *others]
            node.options = node.options | {"packed": True}
        nodes.append(node)
    flow.nodes = nodes
    flow.count_uses()


def _is_small_product(node: Node) -> bool:
    product = node.options.get("product")
    if product is None or product.ndim != 2 or node.options["constant"]:
        return False
    rows, columns = product.shape
    return bool(rows <= _FEW_ROWS and columns > 1 and node.inputs[1].type.size <= _SMALL_MATRIX)
