"""`Sequential`: a list of layers, each fed by the one before."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Self

from dnn import xumo
from dnn.core import allowance, arguments, foreign, listing, names, revision, tree
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.core.members import overrides
from dnn.core.revision import Tracked
from dnn.graph import SymbolicTensor
from dnn.graph.symbolic import Spec
from dnn.layers import InputLayer, Layer
from dnn.layers.base.building import specs_from_shapes
from dnn.layers.base.forms import Signature
from dnn.layers.base.placement import device_of
from dnn.models import wiring
from dnn.models.functional import Graph
from dnn.models.inputs import DeclaredInputs
from dnn.models.model import Model, given_masks


class _Chain(Tracked):
    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers

    def run(self, inputs: Sequence[Any]) -> Any:
        (x,) = inputs
        for layer in self.layers:
            x = layer(x)
        return x


class Sequential(Model):
    """A stack of layers. If it starts with `Input`, each layer is built as soon as it is added.

    An edit that does not fit the layers around it raises, and leaves the model as it was.
    """

    _unrelated = Model._unrelated | {"_numbering"}
    _numbering: names.Numbering | None = None
    # Whether the short paths of two weights may be the same.
    _paths_may_collide = False

    def __init__(
        self, layers: Iterable[Any] | None = None, trainable: bool = True, name: str | None = None
    ) -> None:
        if isinstance(layers, (Layer, SymbolicTensor)):
            raise DNNTypeError(f"Sequential expects a list of layers, but got {layers!r}.")
        super().__init__(trainable=trainable, name=name, autocast=False)
        self._chain = _Chain([])
        # The symbolic input, then each layer's output; empty until the input's shape is known.
        self._wires: list[Any] = []
        self._extend(list(layers or ()))

    @property
    def layers(self) -> list[Layer]:
        """The layers in order, without the `Input`."""
        if self._paths_may_collide:
            self._survey().weights(self)
        return listing.Listing(self._chain.layers)

    @property
    def output(self) -> Any:
        # It may be read after each `add`, and making the graph anew would take quadratic time.
        last = self._wires[-1] if self._wires else None
        return last if isinstance(last, SymbolicTensor) else super().output

    def add(self, layer: Any) -> None:
        """Append `layer`, which takes the output of the one before it."""
        self._extend([layer])

    def __lshift__(self, layer: Any) -> Self:
        """`model << a << b` adds both."""
        self.add(layer)
        return self

    def insert(self, index: int, layer: Layer) -> None:
        """Put `layer` before the one at `index` in `layers`."""
        count = len(self._chain.layers)
        if not -count <= arguments.integer("Sequential.insert", "index", index) <= count:
            raise DNNValueError(f"{self.label} has {count} layers, but got index {index}.")
        position = index + count if index < 0 else index
        if position == count:
            self.add(layer)
        else:
            self._replace_from(position, [layer, *self._chain.layers[position:]])

    def remove(self, layer: Layer | str) -> None:
        """Take out a layer, given itself or by its name."""
        layer = self.get_layer(layer) if isinstance(layer, str) else layer
        if layer not in self._chain.layers:
            raise DNNValueError(f"{self.label} does not hold {layer!r}.")
        position = self._chain.layers.index(layer)
        self._replace_from(position, self._chain.layers[position + 1 :])

    def pop(self) -> Layer:
        """Take out the last layer, and return it."""
        if not self._chain.layers:
            raise DNNValueError(f"{self.label} has no layer to pop.")
        layer = self._chain.layers[-1]
        self._replace_from(len(self._chain.layers) - 1, [])
        return layer

    def build(self, input_shape: Any = None) -> None:
        """Build the layers for inputs of this shape, the batch included."""
        spec = specs_from_shapes(input_shape, self._dtype)
        if isinstance(spec, Spec):
            self._connect(InputLayer(batch_shape=spec.shape, dtype=spec.dtype))

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if not self._chain.layers:
            raise DNNValueError(f"{self.label} has no layers. Add some first.")
        x = given_masks(inputs, mask)
        accepted = [x] if self._inputs is None else self._inputs.accept(x)
        try:
            return self._through(self._chain, accepted)
        except Exception:
            if not self._wires and not all(layer.built for layer in self._chain.layers):
                self.built = False  # The first input did not fit, so the next one may wire it.
            raise

    def _build_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if type(self).build is Sequential.build:
            self._connect_like(args[0])
            self.built = True
        super()._build_for(args, kwargs)

    def _connect_like(self, x: Any) -> None:
        """Wire the layers after the first input. Later inputs need only suit the layers."""
        if getattr(x, "ndim", 0) and self._only_chains_layers():
            dtype = self._dtype if x.dtype.kind == "f" else x.dtype
            # Some layers run only on real data. If the fault is a real one, the call reports it.
            with suppress(Exception):
                self._connect(InputLayer(x.shape[1:], dtype=dtype))

    def _connect(self, source: InputLayer) -> None:
        self._wires = [source.output, *self._wire(source.output, self._chain.layers, [])]
        self._graph = None
        names.number([source._name])

    def _extend(self, layers: list[Any]) -> None:
        if layers and not self._chain.layers and not self._wires:
            first = layers[0]
            source = first.link.layer_node if isinstance(first, SymbolicTensor) else first
            if isinstance(source, InputLayer):
                layers = layers[1:]
            elif isinstance(first, Layer):
                source = _implied_input(first)
            if isinstance(source, InputLayer):
                with _restored_on_error([self]):
                    self._connect(source)
                    self._inputs = DeclaredInputs(self._wires[0], [source.name])
                    self.built = True
                    self._replace_from(0, layers)
                return
        self._replace_from(len(self._chain.layers), layers)

    def _replace_from(self, position: int, layers: list[Any]) -> None:
        """Make `layers` the model's layers from `position` on, or raise and change nothing."""
        for layer in layers:
            if not isinstance(layer, Layer) or isinstance(layer, InputLayer):
                foreign.refuse(layer)
                hint = " Call the class to make a layer." * isinstance(layer, type)
                raise DNNTypeError(
                    f"{self.label} takes layers, after at most one `Input` at the start, "
                    f"but got {layer!r}.{hint}"
                )
        stack, numbering = self._chain.layers, self._numbering
        self._numbering = None  # A failed edit leaves it with names that the model lacks.
        joining = [layer._name for layer in layers]
        if position < len(stack) or numbering is None or not numbering.is_current():
            numbering = names.Numbering()
            joining[:0] = [layer._name for layer in stack[:position]]
        with _restored_on_error([name for name in joining if not name.fixed]):
            numbering.extend(joining, self.label)
            if self._wires:
                outdated = self._wires[position + 1 :]
                self._wires[position + 1 :] = self._wire(self._wires[position], layers, outdated)
        stack[position:] = layers
        self._numbering, self._graph = numbering, None
        if numbering.has_aliases or not all(x._is_dnns and not x._sublayers() for x in layers):
            self._paths_may_collide = True
        self._parts_changed()
        if not self.trainable:
            for layer in layers:
                layer.trainable = False
        revision.advance()

    def _wire(self, x: Any, layers: list[Layer], outdated: list[Any]) -> list[Any]:
        """Return each layer's symbolic output. They replace `outdated` as `layer.output`."""
        stale = {id(y.link.invocation) for y in tree.flatten(outdated) if y is not None}
        replaced = self._chain.layers[len(self._chain.layers) - len(outdated) :]
        before = {layer: layer._first_call for layer in replaced + layers}
        for layer, call in before.items():
            if call and id(call.invocation) in stale:
                layer._first_call = None
        try:
            with self._wiring_device() if xumo.gpu_in_use() else nullcontext():
                return [x := layer(x) for layer in layers]
        except BaseException:
            for layer, call in before.items():
                layer._first_call = call
            raise

    def _wiring_device(self) -> xumo.Device:
        """Return `device_of(self)`, without looking through all layers after each `add`."""
        return device_of(next((layer for layer in self._chain.layers if layer.weights), self))

    def __copy__(self) -> Self:
        twin = self._copy()
        twin._chain, twin._wires = _Chain(self._chain.layers.copy()), self._wires.copy()
        twin._numbering = None
        return twin

    def _is_defined_by_layers(self) -> bool:
        return type(self)._takes_layers()

    @classmethod
    def _takes_layers(cls) -> bool:
        constructor = Signature(cls.__init__)
        passes_on = constructor.variadic and not constructor.names
        return passes_on or cls.__init__ is Sequential.__init__

    def _layout(self) -> dict[str, Any]:
        source = self._wires[0].link.layer_node if self._wires else None
        declared = self._inputs is not None
        return {
            "layers": [source] * declared + self._chain.layers,
            "built_on": None if declared else source,
            "returns": list(map(wiring.specs_of, self._wires[1:])),
        }

    @classmethod
    def _is_layout(cls, config: dict[str, Any]) -> bool:
        return cls._takes_layers()

    @classmethod
    def _from_layout(cls, layout: dict[str, Any]) -> Self:
        model, layers = cls(), list(layout["layers"])
        declared = bool(layers) and isinstance(layers[0], InputLayer)
        source = layers.pop(0) if declared else layout.get("built_on")
        if source is None:
            model._replace_from(0, [])
            model._extend(layers)
            return model
        model._replace_from(0, layers)
        model._wires = [source.output]
        returns = layout["returns"] if allowance.active() else [None] * len(layers)
        for layer, specs in zip(layers, returns, strict=True):
            model._wires.append(wiring.call_again(layer, model._wires[-1:], {}, specs))
        names.number([source._name])
        model._inputs = DeclaredInputs(model._wires[0], [source.name]) if declared else None
        model.built = True
        return model

    def _listed_layers(self) -> list[Layer]:
        return self._chain.layers

    def _find_graph(self) -> Graph | None:
        if self._graph is None and self._wires:
            self._graph = Graph(self._wires[0], self._wires[-1])
        return self._graph

    def _only_chains_layers(self) -> bool:
        return not overrides(self, Sequential, "call")


@contextmanager
def _restored_on_error(owners: list[Any]) -> Iterator[None]:
    """Put back the attributes that these objects have now, if the block raises."""
    before = [dict(vars(owner)) for owner in owners]
    try:
        yield
    except BaseException:
        for owner, attributes in zip(owners, before, strict=True):
            vars(owner).clear()
            vars(owner).update(attributes)
        raise


def _implied_input(layer: Layer) -> InputLayer | None:
    """Return the input that a first layer declares: by `input_shape=`, or as a model with one."""
    if layer._declared_shape is not None:
        return InputLayer(batch_shape=layer._declared_shape)
    if isinstance(layer, Model) and layer._inputs and len(layer._inputs.tensors) == 1:
        (x,) = layer._inputs.tensors
        return InputLayer(batch_shape=x.shape, dtype=x.dtype)
    return None
