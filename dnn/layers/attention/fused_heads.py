"""`FusableHeads`: how a plain call of multi-head attention runs inside a block."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dnn import xumo
from dnn.graph import Param, Shape
from dnn.layers.attention.simple import fused_rate
from dnn.layers.blocks.fusable import ADDS, Fusable
from dnn.layers.blocks.packing import Packs
from dnn.layers.core.dropout import Dropout
from dnn.layers.core.einsum_dense import EinsumDense
from dnn.ops.nn.attention import Attend, reach_of
from dnn.runtime import kernels
from dnn.xumo import Array


class FusableHeads(Fusable):
    """Three projections, `Attend` and a last projection, on the kernels of each.

    The operands are the query, the key and the value, whether or not those are the same.
    """

    query_dense: EinsumDense
    key_dense: EinsumDense
    value_dense: EinsumDense
    output_dense: EinsumDense
    sliding_window: int | None
    use_gate: bool
    _dropout_layer: Dropout
    # On a block's copy: the option of its call, and whether it has absorbed an addition.
    _causal = False
    _adds = False

    def _attention(self, causal: bool, rate: float | None) -> Attend:
        seeds = self._dropout_layer.seed_generator if rate else None
        return Attend(reach_of(causal, self.sliding_window), None, rate or 0.0, seeds)

    def _projections(self) -> list[EinsumDense]:
        return [self.query_dense, self.key_dense, self.value_dense, self.output_dense]

    def _operands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
        options = {name: given for name, given in kwargs.items() if given is not None}
        value = options.pop("value", None)
        key, causal = options.pop("key", value), options.pop("use_causal_mask", False)
        if options.get("return_attention_scores") is False:
            del options["return_attention_scores"]
        return None if options or type(causal) is not bool else [args[0], key, value]

    def _take_options(self, kwargs: dict[str, Any]) -> None:
        self._causal = bool(kwargs.get("use_causal_mask"))

    def _block_weights(self) -> list[Param]:
        return [weight for dense in self._projections() for weight in dense._block_weights()]

    def _block_fits(self, xs: Sequence[Array]) -> bool:
        rate, parts = fused_rate(self._dropout_layer, None), self._projections()
        if self.use_gate or rate in (None, 1) or any(x.ndim != 3 or not x.size for x in xs):
            return False
        if not all(type(dense) is EinsumDense and dense._is_plain() for dense in parts):
            return False
        heads = parts[0].kernel.shape[1:2] + parts[2].kernel.shape[2:]
        mixed = xumo.get_array_module(xs[0]).broadcast_to(xs[0][:1, :1, :1, None], (1, 1, *heads))
        return all(
            dense._kernel_activation() == "linear" and dense._block_fits([x])
            for dense, x in zip(parts, (*xs, mixed), strict=True)
        )

    def _block_shape(self, shapes: Sequence[Shape]) -> Shape:
        query, key, value = shapes
        shape: Shape = self.compute_output_shape(query, value, key)  # type: ignore[call-arg]
        return shape

    def _absorb(self, role: Any, follower: Any, *, packing: bool) -> bool:
        if role != ADDS or not packing or self._adds or fused_rate(self._dropout_layer, None):
            return False
        self._adds = True
        return True

    def _fused_forward(self, *arrays: Array, **_: Any) -> Array:
        weights, needs = iter(arrays[3:]), iter(self.needs_grad[3:])
        self._parts: list[EinsumDense] = []

        def project(dense: EinsumDense, x: Array, needed: bool) -> Array:
            part, count = dense._copy(), 1 if dense.bias is None else 2
            vars(part).update(_watched=False, needs_grad=(needed, *itertools.islice(needs, count)))
            self._parts.append(part)
            return part._fused_forward(x, *itertools.islice(weights, count))

        *firsts, last = self._projections()
        q, k, v = map(project, firsts, arrays, self.needs_grad)
        self._attend = self._attention(self._causal, fused_rate(self._dropout_layer, None))
        return project(last, self._attend.forward_node(q, k, v), True)

    def _fused_backward(self, dy: Array) -> Any:
        *firsts, last = self._parts
        dmixed, *dlast = last._fused_backward(dy)
        slopes = self._attend.backward_node(dmixed)
        found = [part._fused_backward(slope) for part, slope in zip(firsts, slopes, strict=True)]
        return *(each[0] for each in found), *(dw for each in found for dw in each[1:]), *dlast

    def _inference(self, xs: Sequence[Array], packs: Packs) -> Callable[..., Array] | None:
        if fused_rate(self._dropout_layer, None):
            return None
        *firsts, last = self._projections()
        to_q, to_k, to_v = (partial(dense._packed_rows(packs), None) for dense in firsts)
        shapes = [x.shape[:2] + d.kernel.shape[1:] for x, d in zip(xs, firsts, strict=True)]
        options = shapes[0][3] ** -0.5, (), reach_of(self._causal, self.sliding_window), None
        to_y, rows = last._packed_rows(packs), (*shapes[0][:2], -1)
        output = shapes[0][:2] + last.kernel.shape[2:]

        def run(addend: Array, query: Array, key: Array, value: Array) -> Array:
            q, k, v = map(np.ndarray.reshape, (to_q(query), to_k(key), to_v(value)), shapes)
            mixed = kernels.attention(q, k, v, *options)[0].reshape(rows)
            return to_y(None if addend is None else addend.reshape(rows), mixed).reshape(output)

        return run if self._adds else partial(run, None)
