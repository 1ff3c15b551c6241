"""Attention with several heads, each on its own projections of the inputs."""

import string
from collections.abc import Sequence
from functools import partial
from typing import Any

from dnn import constraints, initializers, ops, regularizers
from dnn.core import arguments, hooks, journal
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError
from dnn.core.members import overrides
from dnn.graph import Shape, Tensor, checks
from dnn.graph.context import context
from dnn.graph.operand import Operand
from dnn.graph.symbolic import Spec
from dnn.layers.attention.head_layout import HeadLayout
from dnn.layers.attention.simple import differ, fused_rate, positions_mask
from dnn.layers.base.axes import optional_axes, sample_axes, zero_padding
from dnn.layers.base.input_spec import InputSpec, check_shape
from dnn.layers.base.layer import Layer
from dnn.layers.base.masks import KERAS_2, KERAS_3_16, with_masks
from dnn.layers.core.dropout import Dropout
from dnn.layers.core.einsum_dense import EinsumDense
from dnn.ops.broadcasting import check_broadcast
from dnn.ops.nn.attention import all_of, attend, attention_scores, band, mix_heads, reach_of


@hooks.refused(
    "_build_attention _compute_attention _compute_attention_mask _compute_causal_mask "
    "_compute_sliding_window_mask _make_output_dense _masked_softmax",
    "Override `call`, which can use `query_dense`, `key_dense`, `value_dense` and `output_dense`.",
)
class MultiHeadAttention(Layer):
    """For each head, softmax(q . k / sqrt(key_dim)) . v; then one projection of all the heads.

    q, k and v are projections of `query` (batch, targets, any depth), and of `key` and `value`
    (batch, sources, any depth). Masked sources get no weight. A target that is masked, or that sees
    no source, has no weights at all, so its output is the last projection's bias.

    Args:
        key_dim: The depth of q and k in each head.
        value_dim: That of v; `key_dim` by default.
        dropout: The rate for the softmax's result.
        output_shape: Of each position's output; the query's depth by default.
        attention_axes: For inputs with more axes, the ones that attend; by default all but the
            batch and the depth.
        sliding_window: Each target sees only the sources that are fewer steps away than this.
        activity_regularizer: A penalty on each projection.
        use_gate: Whether the heads are multiplied by the sigmoid of a projection of `query`.
    """

    supports_masking = True
    _casts_integers = True

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        use_gate: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        arguments.reject_unsupported(self, flash_attention=flash_attention)
        self.num_heads = self._key_heads = arguments.integer(self, "num_heads", num_heads, 1)
        self.key_dim = arguments.integer(self, "key_dim", key_dim, 1)
        self.value_dim = self._size("value_dim", value_dim) or self.key_dim
        self.dropout = arguments.number(self, "dropout", dropout, 0, 1)
        self.use_bias = arguments.flag(self, "use_bias", use_bias)
        self._output_shape = None
        if output_shape is not None:
            count = len(output_shape) if isinstance(output_shape, Sequence) else 1
            self._output_shape = arguments.positive_integers(
                self, "output_shape", output_shape, count
            )
        self.attention_axes = optional_axes(self, "attention_axes", attention_axes)
        self.sliding_window = self._size("sliding_window", sliding_window)
        self.use_gate, self.seed = arguments.flag(self, "use_gate", use_gate), seed
        self._dropout_layer = Dropout(self.dropout, seed=seed, dtype=self.dtype, autocast=False)
        self._dropout_layer.built = True  # A kernel may spare it every call.
        self._initializers: list[Any] = [
            *map(initializers.get, (kernel_initializer, bias_initializer))
        ]
        self._projection_options: dict[str, Any] = {
            "kernel_regularizer": regularizers.get(kernel_regularizer),
            "bias_regularizer": regularizers.get(bias_regularizer),
            "activity_regularizer": regularizers.get(activity_regularizer),
            "kernel_constraint": constraints.get(kernel_constraint),
            "bias_constraint": constraints.get(bias_constraint),
            "dtype": self.dtype,
        }
        self.input_spec = InputSpec(min_ndim=3)

    def _size(self, name: str, value: int | None) -> int | None:
        return None if value is None else arguments.integer(self, name, value, 1)

    def build(  # type: ignore[override]
        self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None
    ) -> None:
        key_shape = value_shape if key_shape is None else key_shape
        self._check_shapes(query_shape, value_shape, key_shape)
        heads, shared = self.num_heads, self._key_heads
        self.query_dense = self._projection("query", query_shape, (heads, self.key_dim))
        self.key_dense = self._projection("key", key_shape, (shared, self.key_dim))
        if self.use_gate:
            sizes = heads, self.value_dim
            self.gate_dense = self._projection("gate", query_shape, sizes, activation="sigmoid")
        self.value_dense = self._projection("value", value_shape, (shared, self.value_dim))
        mixed = (*query_shape[:-1], heads, self.value_dim)
        outputs = self._output_shape or query_shape[-1:]
        self.output_dense = self._projection("attention_output", mixed, outputs, summed="YZ")

    def _projection(
        self, name: str, shape: Shape, sizes: Shape, summed: str = "Z", activation: Any = None
    ) -> EinsumDense:
        """Return a built layer from the last axes of `shape`, one for each letter, to `sizes`."""
        new = string.ascii_lowercase[: len(sizes)]
        # One initializer object would give the same values to each projection.
        kernel_initializer, bias_initializer = (
            each.from_config(each.get_config()) if hasattr(each, "from_config") else each
            for each in self._initializers
        )
        layer = EinsumDense(
            f"...{summed},{summed}{new}->...{new}",
            sizes,
            activation,
            new if self.use_bias else None,
            kernel_initializer,
            bias_initializer,
            name=name,
            **self._projection_options,
        )
        layer.build(shape)
        return layer

    def compute_output_shape(  # type: ignore[override]
        self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None
    ) -> Shape:
        self._check_shapes(query_shape, value_shape, key_shape or value_shape)
        return (*query_shape[:-1], *(self._output_shape or query_shape[-1:]))

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        attention_mask: Any = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Any:
        """Return (batch, targets, *output_shape), under the query's mask.

        Args:
            key: `value` by default.
            attention_mask: Which sources each target may see: (batch, targets, sources), or
                (batch, heads, targets, sources), or a shape that broadcasts to one of those.
            return_attention_scores: Also return the softmax, (batch, heads, targets, sources).
            use_causal_mask: Hide the sources whose index is above the target's.
        """
        key = value if key is None else key
        targets = positions_mask(self, "query", query_mask, query)
        given = ("value", value_mask, value), ("key", key_mask, key)
        distinct = given[:1] if key_mask is value_mask else given
        sources = all_of(positions_mask(self, *each) for each in distinct)
        layout = HeadLayout(self._axes(query.ndim), query.shape, key.shape, self.num_heads)
        masks = self._visible(layout, targets, sources, attention_mask, use_causal_mask)
        rules = self._mask_rules
        # What a target that sees nothing gets, where Keras runs its fused attention.
        fused = not (self.dropout or return_attention_scores) and query.ndim == 3
        uniform = rules and rules.is_keras and (fused or rules == KERAS_2)
        if not uniform:
            query, value, key = _without_padding((query, targets), (value, sources), (key, sources))
        q = layout.fold(self.query_dense(query))
        k = layout.fold(self.key_dense(key))
        v = layout.fold(self.value_dense(value))
        rate = fused_rate(self._dropout_layer, training)
        reach = reach_of(use_causal_mask, self.sliding_window)
        if return_attention_scores or rate is None:
            scores = attention_scores(q, k, masks, reach)
            y = mix_heads(self._dropout_layer(scores, training=training), v)
        else:
            y = attend(q, k, v, masks, reach, None, rate, self._dropout_layer.seed_generator)
        y = layout.unfold(_mean_where_blind(y, v, masks, reach) if uniform else y)
        y = self.output_dense(y * self.gate_dense(query) if self.use_gate else y)
        y = with_masks(y, targets)
        if not return_attention_scores:
            return y
        return y, ops.cast(ops.reshape(scores, layout.scores_shape), y.dtype)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outputs = super().__call__(*args, **kwargs)
        if self._mask_rules == KERAS_3_16 and type(self) is not GroupedQueryAttention:
            _take_masks_off([*args[:3], *map(kwargs.get, ("query", "value", "key"))])
        return outputs

    def _needs_mask(self, inputs: Any, training: bool | None) -> bool:
        return False  # That of the sources is needed, and `Signature.options` asks for it.

    def _visible(
        self, layout: HeadLayout, targets: Any, sources: Any, given: Any, causal: bool
    ) -> list[Any]:
        """Return masks, or Nones, that broadcast to (batch, heads, targets, sources)."""
        shape, count = layout.scores_shape, len(layout.axes)
        if count > 1 and (causal or self.sliding_window):
            raise DNNValueError(
                f"{self.label} needs one attention axis for `use_causal_mask` or `sliding_window`, "
                f"but has {layout.axes}. Set `attention_axes`, or pass an `attention_mask`."
            )
        if given is not None:
            given = ops.cast(_not_additive(self, given), "bool")
            split = max(given.ndim - 2 * count, 0)
            ones = (1,) * (len(shape) - given.ndim)
            given = ops.reshape(given, given.shape[:split] + ones + given.shape[split:])
            check_broadcast(self.label, "attention_mask", given, shape)
        masks = [layout.beside_scores(targets, 0), layout.beside_scores(sources, 1), given]
        return layout.fold_masks(masks)

    def _axes(self, rank: int) -> tuple[int, ...]:
        axes = sample_axes(self, self.attention_axes or range(1, rank - 1), rank)
        if rank - 1 in axes:
            raise DNNShapeError(
                f"{self.label} cannot attend along the last axis, which is the depth, but got "
                f"attention_axes={self.attention_axes} for inputs of {rank} axes."
            )
        return axes

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        query, value, key = args[0], kwargs.get("value"), kwargs.get("key")
        inputs: Any = query, value, value if key is None else key
        if not all(isinstance(x, Operand) for x in inputs):
            raise DNNTypeError(
                f"{self.label} expects a query and a value as separate arrays or tensors, and "
                "optionally a key. For self-attention, call `layer(x, x)`."
            )
        self._check_shapes(*(x.shape for x in inputs))
        super()._prepare(args, kwargs)

    def _output_specs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Spare a run on zeros, whose cost grows with the square of the length."""
        declared = self._forms.call.names if self._forms.call else {}
        if overrides(self, MultiHeadAttention, "call") or kwargs.keys() - declared.keys():
            return super()._output_specs(args, kwargs)
        query, value = args[0].shape, kwargs["value"].shape
        output = Spec((*query[:-1], *self.output_dense.partial_output_shape), self.dtype)
        if not kwargs.get("return_attention_scores"):
            return output
        layout = HeadLayout(self._axes(len(query)), query, value, self.num_heads)
        return output, Spec(layout.scores_shape, self.dtype)

    def _check_shapes(self, query: Shape, value: Shape, key: Shape) -> None:
        check_shape(self, self.input_spec, query)
        axes = self._axes(len(query))
        free = [None if axis in axes else size for axis, size in enumerate(query[:-1])]
        if differ(value[:-1], key[:-1]) or differ(free, key[:-1]):
            raise DNNShapeError(
                f"{self.label} expects a query of (batch, targets, depth), and a value and a key "
                f"of (batch, sources, depth), but got shapes {query}, {value} and {key}."
            )
        depths = query[-1], value[-1], key[-1]
        built = (self.query_dense, self.value_dense, self.key_dense) if self.built else ()
        expected = tuple(dense.kernel.shape[0] for dense in built)
        if not all(depths) or (built and depths != expected):
            raise DNNShapeError(
                f"{self.label} expects {expected or 'known sizes'} as the depths of the query, the "
                f"value and the key, but got shapes {query}, {value} and {key}."
            )


class GroupedQueryAttention(MultiHeadAttention):
    """`MultiHeadAttention` in which runs of query heads share a key head and a value head.

    Args:
        head_dim: The depth of each head.
        num_key_value_heads: Divides `num_query_heads`.
    """

    def __init__(
        self,
        head_dim: int,
        num_query_heads: int,
        num_key_value_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        use_gate: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        depth = arguments.integer(self, "head_dim", head_dim, 1)
        heads = arguments.integer(self, "num_query_heads", num_query_heads, 1)
        shared = arguments.integer(self, "num_key_value_heads", num_key_value_heads, 1)
        if heads % shared:
            expected = f"a multiple of num_key_value_heads={shared}"
            raise arguments.invalid(self, "num_query_heads", expected, heads)
        super().__init__(
            *(heads, depth, depth, dropout, use_bias, None, None, sliding_window, flash_attention),
            *(kernel_initializer, bias_initializer, kernel_regularizer, bias_regularizer),
            *(activity_regularizer, kernel_constraint, bias_constraint, use_gate, seed),
            **kwargs,
        )
        self.head_dim, self.num_query_heads, self.num_repeats = depth, heads, heads // shared
        self.num_key_value_heads = self._key_heads = shared
        self.input_spec = InputSpec(ndim=3)


def _mean_where_blind(y: Tensor, v: Tensor, masks: list[Any], reach: Any) -> Any:
    """Give each target that sees no source the mean of all values, those of padding included."""
    if all(mask is None for mask in masks):
        return y
    visible = all_of([*masks, band(y.shape[1], v.shape[1], reach)])
    sees = ops.broadcast_to(ops.any(visible, -1), (y.shape[0], y.shape[2], y.shape[1]))
    mean = ops.repeat(ops.mean(v, 1, True), y.shape[2] // v.shape[2], 2)
    return ops.where(ops.swapaxes(sees, 1, 2)[..., None], y, mean)


def _take_masks_off(inputs: list[Any]) -> None:
    """Change the caller's tensors as Keras 3.16 does, so that a residual sum has no mask."""
    tape = context.tape()
    given = tape.trace.given if tape is not None and tape.trace is not None else ()
    for x in inputs:
        if isinstance(x, Tensor) and x.mask is not None:
            x.mask = None
            if any(x is each for each in given):
                journal.disturb()  # A call that was skipped would leave its argument as it is.


def _without_padding(*inputs: tuple[Tensor, Any]) -> list[Tensor]:
    """Zero each tensor where its mask is false, and one that is given again only once."""
    distinct = {(id(x), id(mask)): (x, mask) for x, mask in inputs}
    zeroed = {name: zero_padding(*pair) for name, pair in distinct.items()}
    return [zeroed[id(x), id(mask)] for x, mask in inputs]


def _not_additive(layer: Layer, mask: Any) -> Any:
    """Refuse a mask that is meant to be added to the logits, which would be read in reverse."""
    mask = ops.convert_to_tensor(mask)
    if mask.dtype.kind in "fi":
        checks.reject(mask < 0, mask, partial(_negative_mask, layer.label))
    return mask


def _negative_mask(label: str, value: float) -> DNNValueError:
    return DNNValueError(
        f"{label} expects an `attention_mask` that is 1 or True where a target may look and 0 "
        f"elsewhere, but it holds {value:g}. For one that is added to logits, pass `mask == 0`."
    )
