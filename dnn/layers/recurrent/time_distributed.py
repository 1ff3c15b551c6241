"""`TimeDistributed`: one layer for every step."""

from typing import Any

from dnn import ops
from dnn.core import tree
from dnn.core.members import is_dnns
from dnn.graph import Shape, Tensor
from dnn.graph.context import context, overriding
from dnn.layers.base import building
from dnn.layers.base.input_spec import InputSpec, check_shape
from dnn.layers.base.layer import Layer, is_training
from dnn.layers.base.masks import Rules, still_lost
from dnn.layers.base.wrapper import Wrapper
from dnn.layers.normalization.batch import BatchNormalization
from dnn.layers.recurrent.scan import step_mask
from dnn.ops.masks import exact, spread


class TimeDistributed(Wrapper):
    """Apply `layer` to each step of (batch, steps, ...), in one call on batch * steps rows."""

    def __init__(self, layer: Layer, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.input_spec = InputSpec(min_ndim=3)

    def build(self, input_shape: Any = None) -> None:
        super().build(_as_rows(input_shape))

    def compute_output_shape(self, input_shape: Shape) -> Any:
        check_shape(self, self.input_spec, input_shape)
        shapes = self.layer.compute_output_shape(_as_rows(input_shape))
        rows = building.specs_from_shapes(shapes, self._dtype)
        return tree.map_structure(lambda y: (*input_shape[:2], *y.shape[1:]), rows)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Any:
        steps, rows = step_mask(mask, inputs), ops.reshape(inputs, _as_rows(inputs.shape))
        if steps is not None and (mask.ndim > 2 or _needs_row_mask(self.layer)):
            inner = mask if mask.ndim > 2 else spread(steps, inputs.shape[:-1])
            # A black pixel of a frame is no padding.
            if not self._mask_rules and any(map(_takes_images, self.layer._family())):
                inner = steps
            rows.mask = ops.reshape(ops.cast(inner, "bool"), _as_rows(inner.shape))
        with overriding(first_row=context.first_row and context.first_row * inputs.shape[1]):
            outputs = self.layer(rows, training=training)
        return tree.map_structure(lambda y: _as_steps(y, inputs.shape[:2], steps), outputs)

    def _needs_mask(self, inputs: Any, training: bool | None) -> bool:
        normalizes = any(isinstance(part, BatchNormalization) for part in self.layer._family())
        return normalizes and is_training(training)

    def _drops_mask_under(self, rules: Rules) -> bool:
        return rules.drops_after_sequences

    def _under_mask(self, x: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        return still_lost(self._compute((x,), kwargs, training, None), lost) if lost else None


def _takes_images(layer: Layer) -> bool:
    return is_dnns(layer) and getattr(layer, "rank", 1) > 1


def _as_rows(shape: Any) -> Any:
    return None if None in shape[:2] else shape[0] * shape[1], *shape[2:]


def _as_steps(rows: Tensor, leading: tuple[int, ...], steps: Tensor | None) -> Any:
    """Give rows their batch and step axes back, along with their mask and their logits."""

    def unfolded(x: Tensor) -> Any:
        return ops.reshape(x, (*leading, *x.shape[1:]))

    y = unfolded(rows)
    y.mask = steps
    if isinstance(rows.mask, Tensor):
        own = unfolded(exact(rows.mask, rows))
        y.mask = own if steps is None else ops.logical_and(own, spread(steps, own.shape))
    if rows._logits is not None and rows._logits[1] != 0:
        function, axis, logits = rows._logits
        y._logits = function, axis and axis + 1, unfolded(logits)
    return y


def _needs_row_mask(layer: Layer) -> bool:
    """Tell whether padded rows could affect other rows, or a user's layer asks for the mask.

    Otherwise the mask goes round the layer, which may be a convolution that would drop it.
    """
    return any(
        isinstance(part, BatchNormalization) or (part._forms.takes_mask and not is_dnns(part))
        for part in layer._family()
    )
