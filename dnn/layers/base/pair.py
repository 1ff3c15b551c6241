"""Running a layer's node pair, and replaying its `call` for higher derivatives."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dnn.core import revision, tree
from dnn.core.errors import DNNTypeError
from dnn.graph import Param, Tensor
from dnn.graph.context import context, overriding
from dnn.layers.base.conversion import is_plain
from dnn.layers.base.masks import is_mask

if TYPE_CHECKING:
    from dnn.layers.base.forms import Forms
    from dnn.layers.base.layer import Layer


class Absent:
    """Stands in `Layer` for a method of the pair, to tell a subclass that it inherits none."""

    def __set_name__(self, owner: Any, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, layer: Any, cls: type) -> Any:
        later_bases = super(self._owner, cls if layer is None else layer)
        if (method := getattr(later_bases, self._name, None)) is not None:
            return method
        raise AttributeError(
            f"{cls.__name__} inherits no `{self._name}`: built-in layers are defined by `call` "
            "alone. Override `call` and use `super().call(...)`, whose gradient is automatic. Or "
            "compute the whole result from the raw arrays in `forward_node` and `backward_node`."
        )


class Inventory:
    """A layer's own weights that the pair is given, and the names of its other state.

    Attributes:
        verdicts: Which forms `trial` has found usable.
    """

    def __init__(self, layer: "Layer") -> None:
        self.revision = revision.current
        self.verdicts: dict[Any, tuple[bool, bool]] = {}
        self.weights = [weight for weight in layer._own_weights() if weight._created_trainable]
        self.state_names = [
            name
            for name, value in vars(layer).items()
            if isinstance(value, Param) and not value._created_trainable
        ]


def inventory(layer: "Layer") -> Inventory:
    if layer._inventory is None or layer._inventory.revision != revision.current:
        layer._inventory = Inventory(layer)
    return layer._inventory


def run(
    layer: "Layer", forms: "Forms", args: tuple[Any, ...], kwargs: dict[str, Any], weights: Any
) -> Any:
    """Apply the pair, on a copy of the layer, to the tensors in its arguments and `weights`."""
    if is_plain(args, kwargs):
        inputs, options = [args[0]], kwargs
    else:
        inputs, options = separate(layer, args, kwargs)
    node = layer._copy()
    vars(node).update(_per_call=True, _num_weights=len(weights), _forms=forms)
    if context.recording and forms.call:
        node._moment = Moment(args, kwargs)
        if names := inventory(layer).state_names:
            node._state_at_call = snapshot(layer, names)
    return node._apply(layer, inputs + weights, options)


def _tensor_names(layer: "Layer", kwargs: dict[str, Any]) -> list[str]:
    """Return the keywords that hold tensor inputs, in the order in which they are declared."""
    names = [
        name
        for name, value in kwargs.items()
        if not is_mask(name) and any(isinstance(leaf, Tensor) for leaf in tree.flatten(value))
    ]
    order = layer._forms.main.names if layer._forms.main else {}
    return sorted(names, key=lambda name: order.get(name, len(order)))


def declares_options(layer: "Layer", kwargs: dict[str, Any], mask: Any) -> bool:
    """Tell whether the pair would be told all that `call` would be."""
    call, pair = layer._forms.call, layer._forms.pair
    assert call is not None
    assert pair is not None
    given = {name for name, value in call.options(kwargs, None, mask).items() if value is not None}
    return pair.open or pair.names.keys() >= given - set(_tensor_names(layer, kwargs))


def separate(
    layer: "Layer", args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Tensor], dict[str, Any]]:
    names = _tensor_names(layer, kwargs)
    inputs = tree.flatten([args, *(kwargs[name] for name in names)])
    for x in inputs:
        if not isinstance(x, Tensor):
            raise DNNTypeError(
                f"{layer.label} takes only tensors by position, but got {x!r}. "
                "Pass options by keyword."
            )
    options = {name: value for name, value in kwargs.items() if name not in names}
    for name in filter(is_mask, options):
        options[name] = tree.map_structure(lambda m: getattr(m, "_data", m), options[name])
    return inputs, options


class Moment:
    """The arguments and the context of a call, kept for its replay."""

    __slots__ = ("args", "first_row", "kwargs", "training")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.training, self.first_row = context.training, context.first_row

    def replay(self, node: "Layer", inputs: Sequence[Tensor]) -> Any:
        """Run `call` as of then, on `inputs` in place of the tensors that it was given."""
        names = _tensor_names(node, self.kwargs)
        args, *named = tree.pack_as([self.args, *(self.kwargs[name] for name in names)], inputs)
        kwargs = {**self.kwargs, **dict(zip(names, named, strict=True))}
        kwargs.pop("training", None)
        assert node._forms.call is not None
        kwargs = node._forms.call.options(kwargs, self.training, kwargs.pop("mask", None))
        with overriding(caller=node, training=self.training, first_row=self.first_row):
            return as_it_was(node, node._state_at_call).call(*args, **kwargs)


def snapshot(layer: "Layer", names: Sequence[str]) -> dict[str, Any]:
    """Return the statistics in these attributes, as they are now."""
    return {name: _clone(getattr(layer, name)) for name in names}


def as_it_was(layer: "Layer", state: dict[str, Any] | None) -> "Layer":
    """Return a copy of a layer with the state from before a call, to use up."""
    twin = layer._copy()
    vars(twin).update({name: _clone(value) for name, value in (state or {}).items()})
    return twin


def _clone(value: Any) -> Any:
    """Copy a Param. Nothing writes into an array that `data` has given out."""
    clone = object.__new__(type(value))
    vars(clone).update(vars(value), _array=value._data, _exposed=True)
    return clone
