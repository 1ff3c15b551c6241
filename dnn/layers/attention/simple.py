"""Attention with one head and no projections, and the masks of all attention layers."""

from collections.abc import Sequence
from typing import Any

from dnn import ops
from dnn.core import arguments, hooks
from dnn.core.errors import DNNShapeError
from dnn.core.revision import has_built_in_methods
from dnn.graph import Param, Shape, Tensor
from dnn.graph.operand import Operand
from dnn.layers.base.axes import zero_padding
from dnn.layers.base.input_spec import known_size
from dnn.layers.base.layer import Layer, is_training
from dnn.layers.core.dropout import Dropout
from dnn.ops.masks import spread
from dnn.ops.nn.attention import all_of, attend, band, masked_softmax, reach_of
from dnn.ops.primitive import has_kernels


def positions_mask(layer: Layer, name: str, mask: Any, x: Tensor) -> Any:
    """Return a mask of `x`, or None, as booleans for all its axes but the last."""
    if mask is None:
        return None
    mask, shape = ops.cast(mask, "bool"), x.shape[:-1]
    if mask.shape == shape:
        return mask
    if mask is x.mask and mask.ndim == x.ndim:
        return ops.any(mask, -1)
    pairs = zip(mask.shape, shape, strict=False)
    if mask.ndim > len(shape) or any(size not in (1, full) for size, full in pairs):
        raise DNNShapeError(
            f"{layer.label} expects the {name}'s mask to have shape {shape}, but got {mask.shape}."
        )
    return spread(mask, shape)


def fused_rate(dropout: Any, training: bool | None) -> float | None:
    """Return the rate at which a kernel may stand in for a dropout layer; None if it may not."""
    if type(dropout) is not Dropout or dropout.noise_shape or dropout.activity_regularizer:
        return None
    rate: float = dropout.rate if is_training(training) else 0.0
    return rate if rate < 1 and has_built_in_methods(dropout) else None


def differ(a: Sequence[int | None], b: Sequence[int | None]) -> bool:
    """Tell whether two shapes cannot be the same."""
    pairs = zip(a, b, strict=False)
    return len(a) != len(b) or any(m != n and None not in (m, n) for m, n in pairs)


@hooks.refused("_apply_scores _calculate_score_mask", "Override `call` or `_calculate_scores`.")
class Attention(Layer):
    """softmax(scores) @ value, for a list [query, value] or [query, value, key].

    The query is (batch, targets, depth), the value (batch, sources, any depth), and the key, which
    is the value by default, (batch, sources, depth). Masked sources get no weight, and masked
    targets give zeros. The call also takes `mask`, a list like the inputs; `use_causal_mask`, which
    hides the sources after each target; and `return_attention_scores`, to return the softmax too.

    Args:
        use_scale: Whether there is a learnt number `scale`; otherwise it is 1.
        score_mode: "dot" for scale * query . key, or "concat" for
            w * sum(tanh(scale * (query + key))) with a learnt number w.
        dropout: The rate for the softmax's result.
    """

    supports_masking = True
    _casts_integers = True
    scale: Param | None = None
    concat_score_weight: Param | None = None

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.use_scale = arguments.flag(self, "use_scale", use_scale)
        self.score_mode = arguments.choice(self, "score_mode", score_mode, ("dot", "concat"))
        self.dropout = arguments.number(self, "dropout", dropout, 0, 1)
        self.seed = seed
        self._dropout_layer = Dropout(self.dropout, seed=seed, dtype=self.dtype)
        self._dropout_layer.built = True  # A kernel may spare it every call.

    def build(self, input_shape: Sequence[Shape]) -> None:
        if self.use_scale:
            self.scale = self.add_weight((), "ones", name="scale")
        if self.score_mode == "concat":
            self.concat_score_weight = self.add_weight((), "ones", name="concat_score_weight")

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        query, value = input_shape[:2]
        lead = [n if m == 1 else m for m, n in zip(query[:-2], value[:-2], strict=True)]
        return (*lead, query[-2], value[-1])

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None or mask[0] is None:
            return None
        shape: Any = self.compute_output_shape([x.shape for x in inputs])
        return spread(mask[0], shape[:-1])

    def call(
        self,
        inputs: Sequence[Tensor],
        mask: Any = None,
        training: bool | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        query, value, key = inputs[0], inputs[1], inputs[-1]
        targets, sources = self._masks(inputs, mask)
        query, key = zero_padding(query, targets), zero_padding(key, sources)
        value, reach = zero_padding(value, sources), reach_of(use_causal_mask)
        visible = [
            None if targets is None else ops.expand_dims(targets, -1),
            None if sources is None else ops.expand_dims(sources, -2),
        ]
        rate = fused_rate(self._dropout_layer, training)
        if rate is not None and not return_attention_scores and self._is_one_head(query, key):
            q, k, v = (ops.expand_dims(x, 2) for x in (self._scaled(query), key, value))
            masks = [ops.expand_dims(each, 1) for each in visible if each is not None]
            seed = self._dropout_layer.seed_generator
            return ops.squeeze(attend(q, k, v, masks, reach, 1.0, rate, seed), 2)
        logits = self._calculate_scores(query, key)
        visible.append(band(query.shape[-2], key.shape[-2], reach))
        scores = self._dropout_layer(masked_softmax(logits, all_of(visible)), training=training)
        y = ops.matmul(scores, value)
        return (y, scores) if return_attention_scores else y

    def _is_one_head(self, query: Tensor, key: Tensor) -> bool:
        """Tell whether the scores are those of `attend`, on sequences that need no broadcast."""
        own = getattr(self._calculate_scores, "__func__", None) is Attention._calculate_scores
        paired = query.ndim == 3 and query.shape[0] == key.shape[0]
        return own and paired and self.score_mode == "dot" and has_kernels(query)

    def _calculate_scores(self, query: Tensor, key: Tensor) -> Any:
        if self.score_mode == "dot":
            return self._scaled(ops.matmul(query, ops.swapaxes(key, -1, -2)))
        return self.concat_score_weight * ops.sum(ops.tanh(self._scaled(_pairs(query, key))), -1)

    def _scaled(self, x: Any) -> Any:
        return x if self.scale is None else x * self.scale

    def _masks(self, inputs: Sequence[Tensor], mask: Any) -> tuple[Any, Any]:
        """Return the masks of the targets and of the sources."""
        if mask is None:
            return None, None
        if not isinstance(mask, (list, tuple)) or not 2 <= len(mask) <= len(inputs):
            expected = "a list with a mask, or None, for each input"
            raise arguments.invalid(self.label, "mask", expected, mask)
        given = zip(("query", "value", "key"), mask, inputs, strict=False)
        targets, *sources = (positions_mask(self, *each) for each in given)
        return targets, all_of(sources)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs = args[0] if isinstance(args[0], (list, tuple)) else [args[0]]
        shapes: list[Any] = [x.shape if isinstance(x, Operand) else () for x in inputs]
        if len(shapes) not in (2, 3) or not _attendable(shapes[0], shapes[1], shapes[-1]):
            raise DNNShapeError(
                f"{self.label} expects a list [query, value] or [query, value, key], of shapes "
                "(batch, targets, depth), (batch, sources, any depth) and (batch, sources, depth), "
                f"but got {', '.join(map(str, shapes))}."
            )
        if self.scale is not None and differ(self.scale.shape, shapes[0][-1:][: self.scale.ndim]):
            raise DNNShapeError(
                f"{self.label} expects a depth of {self.scale.size}, but got shape {shapes[0]}."
            )
        super()._prepare(args, kwargs)


class AdditiveAttention(Attention):
    """`Attention` with the scores sum(scale * tanh(query + key)), and a scale for each feature."""

    def __init__(self, use_scale: bool = True, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(use_scale, "dot", dropout, **kwargs)

    def build(self, input_shape: Sequence[Shape]) -> None:
        if self.use_scale:
            self.scale = self.add_weight((known_size(self, input_shape[0], -1),), name="scale")

    def _calculate_scores(self, query: Tensor, key: Tensor) -> Any:
        return ops.sum(self._scaled(ops.tanh(_pairs(query, key))), -1)


def _pairs(query: Tensor, key: Tensor) -> Any:
    """Return query + key, of shape (batch, targets, sources, depth)."""
    return ops.expand_dims(query, -2) + ops.expand_dims(key, -3)


def _attendable(query: Shape, value: Shape, key: Shape) -> bool:
    """A batch of 1 broadcasts, as for learnt queries."""
    if not 3 <= len(query) == len(key) or differ(value[:-1], key[:-1]):
        return False
    pairs = zip(query[:-2], key[:-2], strict=True)
    broadcasts = all(m == n or not {m, n}.isdisjoint({1, None}) for m, n in pairs)
    return broadcasts and not differ(query[-1:], key[-1:])
