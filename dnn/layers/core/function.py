"""`Lambda`: a function as a layer."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from dnn.core import tree
from dnn.core.arguments import invalid, sizes
from dnn.graph.masking import EXCLUDE, IGNORE
from dnn.graph.probing import probe
from dnn.graph.skipping import follow
from dnn.layers.base import audit, building
from dnn.layers.base.layer import Layer


class Lambda(Layer):
    """Return `function(inputs, **arguments)`, with `training` and `mask` too if it declares them.

    The function is written in `dnn.ops`. The layers and weights in `arguments` are this layer's
    own, and are trained and saved. A saved model holds the function's name, not its code.

    Args:
        output_shape: Without the batch axis, or a function from the whole input shape to the whole
            output shape. By default it is found by running on zeros.
        mask: A function from the inputs and their mask to the mask of the outputs, or that mask.
            By default the mask follows the function's ops.
    """

    _takes_strings = True
    _unaudited = audit.EVERY_MODE

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        mask: Any = None,
        arguments: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not callable(function):
            raise invalid(self, "function", "a function", function)
        if not isinstance(arguments, Mapping | None):
            raise invalid(self, "arguments", "a dict of keyword arguments", arguments)
        self.function, self.mask, self.arguments = function, mask, dict(arguments or {})
        self.supports_masking = mask is not None
        self._output_shape = output_shape
        if output_shape is not None and not callable(output_shape):
            self._batched(output_shape, None)
        try:
            self._declares = {"mask", "training"} & inspect.signature(function).parameters.keys()
        except ValueError:  # Some functions written in C have no signature.
            self._declares = set()

    def compute_output_shape(self, input_shape: Any) -> Any:
        if self._output_shape is None:
            return super().compute_output_shape(input_shape)
        if callable(self._output_shape):
            return self._output_shape(input_shape)
        first = tree.flatten(building.specs_from_shapes(input_shape, self.dtype))[0]
        return self._batched(self._output_shape, first.shape[0])

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.mask(inputs, mask) if callable(self.mask) else self.mask

    @property
    def _mask_mode(self) -> str:
        return IGNORE if self._mask_rules else EXCLUDE

    @property
    def _computes_mask(self) -> bool:
        return self.mask is not None or type(self).compute_mask is not Lambda.compute_mask

    @property
    def _handles_padding(self) -> bool:
        return self.supports_masking or "mask" in self._declares

    def _needs_mask(self, inputs: Any, training: bool | None) -> bool:
        return "mask" in self._declares

    def call(self, inputs: Any, mask: Any = None, training: bool | None = None) -> Any:
        follow(self.arguments)
        offered = {"mask": mask, "training": training}
        options = {name: offered[name] for name in self._declares} | self.arguments
        return self.function(inputs, **options)

    def _output_specs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._output_shape is None:
            return probe(self, args, kwargs)  # This finds the types too.
        return super()._output_specs(args, kwargs)

    def _batched(self, shapes: Any, batch: int | None) -> Any:
        """Put the batch size before each shape in a structure of them."""
        if isinstance(shapes, dict):
            return {key: self._batched(shape, batch) for key, shape in shapes.items()}
        if isinstance(shapes, (list, tuple)) and any(
            isinstance(s, tree.CONTAINERS) for s in shapes
        ):
            return [self._batched(shape, batch) for shape in shapes]
        return (batch, *sizes(self, "output_shape", shapes))
