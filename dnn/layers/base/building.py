"""Running a layer's constructor and its `build`, and working out shapes before there is data."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dnn.core import arguments, foreign, journal, tree
from dnn.core.errors import DNNError, DNNShapeError, DNNTypeError, DNNValueError, sign
from dnn.graph.context import overriding
from dnn.graph.operand import Operand, Shape
from dnn.graph.symbolic import Spec, link_call
from dnn.layers.base import assignments, audit, holdings
from dnn.layers.base.forms import is_built_in
from dnn.layers.base.input_spec import InputSpec, check_shape

if TYPE_CHECKING:
    from dnn.layers.base.layer import Layer

_Method = Callable[..., None]

# Threads that make the first call of one layer together must not each build it.
_lock = threading.RLock()


def staged_init(cls: type, init: _Method) -> _Method:
    """Wrap a constructor, so that `trainable=False` reaches the sublayers that it makes."""

    @functools.wraps(init)
    def construct(self: "Layer", *args: Any, **kwargs: Any) -> None:
        if outermost := self._stage is None:
            assignments.note_birth(self)
            audit.note_birth(self)
        try:
            _run_stage(self, cls, init, args, kwargs, "__init__" if outermost else None)
        except DNNError as error:
            sign(error, type(self).__name__)
            raise
        if self._stage is None:
            self._require_base_init()
            if not self.trainable:
                self.trainable = False

    return construct


def declared_shape(layer: "Layer", shape: Any, dim: Any, batch_shape: Any) -> Shape | None:
    """Return the batch shape that one of the older keywords declares, if any does."""
    if sum(value is not None for value in (shape, dim, batch_shape)) > 1:
        raise DNNValueError(
            f"{type(layer).__name__} expects only one of `input_shape`, `input_dim` and "
            f"`batch_input_shape`, but got {shape}, {dim} and {batch_shape}."
        )
    if dim is not None:
        return None, arguments.integer(layer, "input_dim", dim, 1)
    if shape is not None:
        return None, *arguments.sizes(layer, "input_shape", shape)
    return None if batch_shape is None else arguments.sizes(layer, "batch_input_shape", batch_shape)


def staged_build(cls: type, build: _Method) -> _Method:
    """Wrap a `build`, so that it runs once, sets `built`, and leaves no trace if it fails."""

    @functools.wraps(build)
    def build_once(self: "Layer", *args: Any, **kwargs: Any) -> None:
        # The first call may be a probe or a failing step, but the weights are there to stay.
        with _lock, journal.suspended(), overriding(caller=None):
            if self._stage is not None:
                _run_stage(self, cls, build, args, kwargs)
            elif not self.built:
                _build_whole(self, cls, build, args, kwargs)
            elif args or "input_shape" in kwargs:
                _require_fit(self, args[0] if args else kwargs["input_shape"])

    return build_once


def _require_fit(layer: "Layer", shape: Any) -> None:
    """Raise if a layer is asked to build again, for inputs that its weights do not suit."""
    try:
        if type(layer.input_spec) is InputSpec:
            check_shape(layer, layer.input_spec, shape)
        elif layer._sublayers() and shape is not None:
            layer.compute_output_shape(shape)
    except DNNShapeError as error:
        raise DNNShapeError(
            f"{layer.label} is already built, and not for the shape {shape}: {error} "
            "Make a new one for these inputs."
        ) from None
    except Exception:  # A shape alone, with no type or other arguments, may be too little to run.
        return


def _build_whole(layer: "Layer", cls: type, build: _Method, args: Any, kwargs: Any) -> None:
    sublayers, contents = layer._sublayers(), _contents(vars(layer))
    try:
        if args and is_built_in(cls) and type(layer.input_spec) is InputSpec:
            check_shape(layer, layer.input_spec, args[0])
        _run_stage(layer, cls, build, args, kwargs, "build")
    except BaseException:
        for container, items in contents:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(items)
        layer._parts_changed()
        holdings.changed()
        raise
    layer._parts_changed()  # It may have written to `__dict__`.
    layer._hand_down(set(layer._sublayers()).difference(sublayers))
    layer.built, layer._built_with = True, (args, kwargs)
    if layer._made and (finish := layer._made.after_build):
        layer._made.after_build = None
        finish(layer)


def _contents(attributes: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Pair `attributes`, and each container that may hold weights in it, with a shallow copy."""
    found: dict[int, tuple[Any, Any]] = {}
    pending: list[Any] = [attributes]
    while pending:
        value = pending.pop()
        if isinstance(value, (list, dict, set)) and id(value) not in found:
            found[id(value)] = value, value.copy()
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, tuple):
            pending += value
    return list(found.values())


def _run_stage(
    layer: "Layer", cls: type, method: _Method, args: Any, kwargs: Any, stage: str | None = None
) -> None:
    """Run a method of `cls`, and let `add_weight` know whose code is running.

    Args:
        stage: The method's name, unless another of the layer's own has called it.
    """
    outer, layer._stage = layer._stage, cls
    try:
        with overriding(constructing=True), assignments.making(layer, stage):
            method(layer, *args, **kwargs)
        foreign.refuse(vars(layer))
    finally:
        layer._stage = outer


def call_with_shapes(method: Callable[..., Any], inputs: Any, named: dict[str, Any]) -> Any:
    """Call `build` or `compute_output_shape` with the shapes that it declares.

    The first is that of the inputs. Any other is called `value_shape` for an argument `value`.
    """
    others = list(inspect.signature(method).parameters)[1:]
    shapes = {f"{name}_shape": value for name, value in named.items()}
    return method(shapes_of(inputs), **{k: shapes_of(v) for k, v in shapes.items() if k in others})


def shapes_of(structure: Any) -> Any:
    """Replace each tensor or Spec with its shape."""
    return tree.map_structure(
        lambda x: x.shape if isinstance(x, (Operand, Spec)) else None, structure
    )


def specs_from_shapes(shapes: Any, dtype: Any) -> Any:
    """Replace each shape in a structure of shapes with a Spec."""
    if isinstance(shapes, dict):
        return {key: specs_from_shapes(shape, dtype) for key, shape in shapes.items()}
    if not isinstance(shapes, (list, tuple)):
        raise DNNTypeError(f"Expected a shape such as (None, 28, 28), but got {shapes!r}.")
    if all(size is None or arguments.is_integer(size) for size in shapes):
        return Spec(shapes, dtype)
    return type(shapes)(specs_from_shapes(shape, dtype) for shape in shapes)


def placeholders(shapes: Any, dtype: Any) -> Any:
    """Return symbolic tensors of these shapes that belong to no model."""
    return link_call(placeholders, (), {}, specs_from_shapes(shapes, dtype)).outputs()
