"""`Bidirectional`: a recurrent layer in each direction."""

from collections.abc import Callable
from typing import Any

from dnn import ops
from dnn.core import arguments, tree
from dnn.core.config import Configurable
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph import Shape, Tensor
from dnn.layers.base.building import shapes_of
from dnn.layers.base.layer import Layer
from dnn.layers.base.masks import Rules, with_masks
from dnn.layers.recurrent.rnn import in_own_type

_MERGES: dict[str, Callable[[Any, Any], Any]] = {
    "concat": lambda a, b: ops.concatenate([a, b], -1),
    "sum": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "ave": lambda a, b: (a + b) / 2,
}
_SHARED = ("stateful", "return_sequences", "return_state")


class Bidirectional(Layer):
    """Run a copy of `layer` forwards and another backwards, and merge their outputs.

    The copies have new weights. States, in and out, are the forward layer's and then the backward
    layer's. A returned sequence is zero at masked steps.

    Args:
        merge_mode: "concat", "sum", "mul", "ave", or None for both outputs.
        backward_layer: A layer with `go_backwards=True`, to use as it is for the second direction.
    """

    def __init__(
        self,
        layer: Layer,
        merge_mode: str | None = "concat",
        weights: Any = None,
        backward_layer: Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        arguments.reject_unsupported(self, weights=weights)
        self.merge_mode = arguments.choice(self, "merge_mode", merge_mode, (*_MERGES, None))
        self.forward_layer = _renamed("forward_", _rebuilt(self._recurrent("layer", layer)))
        self.backward_layer = (
            _renamed("backward_", _rebuilt(layer, go_backwards=True))
            if backward_layer is None
            else self._recurrent("backward_layer", backward_layer)
        )
        self._check_directions()
        self.stateful = self.forward_layer.stateful
        self.return_sequences = self.forward_layer.return_sequences
        self.return_state = self.forward_layer.return_state
        for direction in self._directions:
            direction.zero_output_for_mask = self.return_sequences
        self.input_spec = self.forward_layer.input_spec
        self._declared_shape = self._declared_shape or layer._declared_shape

    @property
    def states(self) -> tuple[Any, ...] | None:
        forward, backward = (direction.states for direction in self._directions)
        return (*forward, *backward) if forward and backward else None

    def reset_state(self) -> None:
        """Reset the states that both directions keep when they are `stateful`."""
        for direction in self._directions:
            direction.reset_state()

    def reset_states(self) -> None:
        """Another name for `reset_state`."""
        self.reset_state()

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        for direction in self._directions:
            if not direction.built:
                direction.build(sequences_shape)

    def compute_output_shape(self, sequences_shape: Shape, initial_state_shape: Any = None) -> Any:
        (a, b), states = self._apart(
            [direction.compute_output_shape(sequences_shape) for direction in self._directions]
        )
        self._check_merge(a, b)
        merged = (*a[:-1], a[-1] + b[-1]) if self.merge_mode == "concat" else a
        return self._together([merged] if self.merge_mode else [a, b], states)

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        mask = tree.flatten(self.forward_layer.compute_mask(inputs, previous_mask))[0]
        count = sum(len(direction.state_size) for direction in self._directions)
        return self._together([mask] * (1 if self.merge_mode else 2), [None] * count)

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Any = None,
        training: bool | None = None,
    ) -> Any:
        if mask is None and sequences.mask is not None:
            sequences = with_masks(sequences, None)
        results = [
            direction(sequences, initial_state=start, mask=mask, training=training)
            for direction, start in zip(self._directions, self._starts(initial_state), strict=True)
        ]
        (a, b), states = self._apart(in_own_type(self, results))
        self._check_merge(a.shape, b.shape)
        if self.return_sequences:
            b = ops.flip(b, 1)
        outputs = [_MERGES[self.merge_mode](a, b)] if self.merge_mode else [a, b]
        return self._together(outputs, states)

    def _drops_mask_under(self, rules: Rules) -> bool:
        return rules.drops_after_sequences

    @property
    def _directions(self) -> tuple[Any, Any]:
        return self.forward_layer, self.backward_layer

    def _recurrent(self, name: str, layer: Any) -> Any:
        needed = ("go_backwards", "state_size", *_SHARED)
        if not isinstance(layer, Layer) or not all(hasattr(layer, key) for key in needed):
            raise arguments.invalid(self, name, "a recurrent layer, such as LSTM(8)", layer)
        return layer

    def _check_directions(self) -> None:
        for name in ("go_backwards", *_SHARED):
            forward, backward = (getattr(direction, name) for direction in self._directions)
            if (forward == backward) != (name in _SHARED):
                raise DNNValueError(
                    f"{type(self).__name__} expects its two layers to "
                    f"{'agree' if name in _SHARED else 'differ'} in `{name}`, but got {forward} "
                    f"and {backward}."
                )

    def _check_merge(self, a: Shape, b: Shape) -> None:
        end = -1 if self.merge_mode == "concat" else None
        if self.merge_mode and a[:end] != b[:end]:
            raise DNNShapeError(
                f"{self.label} cannot {self.merge_mode} outputs of shapes {a} and {b}. Give both "
                "layers the same size, or use another `merge_mode`."
            )

    def _starts(self, initial_state: Any) -> tuple[Any, Any]:
        if initial_state is None:
            return None, None
        flat = tree.flatten(initial_state)
        first, second = (len(tree.flatten(layer.state_size)) for layer in self._directions)
        if len(flat) != first + second:
            raise DNNShapeError(
                f"{self.label} expects an `initial_state` of {first} + {second} tensors, the "
                f"forward layer's first, but got shapes {shapes_of(initial_state)}."
            )
        return flat[:first], flat[first:]

    def _apart(self, results: list[Any]) -> tuple[list[Any], list[Any]]:
        """From what the two layers return, return their outputs and their states."""
        if not self.return_state:
            return results, []
        return [result[0] for result in results], [s for result in results for s in result[1:]]

    def _together(self, outputs: list[Any], states: list[Any]) -> Any:
        parts = outputs + states if self.return_state else outputs
        return parts[0] if len(parts) == 1 else tuple(parts)


def _rebuilt(value: Any, **changes: Any) -> Any:
    """Construct an equal object that shares no cell, and no initializer's seed, with this one."""
    if not isinstance(value, Configurable):
        return value
    return type(value).from_config(tree.map_structure(_rebuilt, value.get_config()) | changes)


def _renamed(prefix: str, layer: Any) -> Any:
    layer.name = prefix + layer.name.removeprefix(prefix)
    return layer
