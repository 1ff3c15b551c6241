"""`Model`: a layer that can be trained, made from a graph of layers or by subclassing."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

from dnn.core import absent, arguments, hooks, listing, names, serialization, tree
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.core.members import is_dnns, overrides
from dnn.graph import SymbolicTensor, Tensor
from dnn.graph.skipping import skip
from dnn.layers import Layer
from dnn.layers.base.building import shapes_of
from dnn.layers.base.layer import NotWiredError
from dnn.layers.base.masks import with_masks
from dnn.models import wiring
from dnn.models.functional import Graph
from dnn.models.inputs import DeclaredInputs
from dnn.models.inspectable import Inspectable


@absent.members
@hooks.outdated
class Model(Inspectable):
    """Make one from symbolic tensors, as `Model(inputs, outputs)`, or subclass and define `call`.

    `inputs` and `outputs` are each a tensor, or a list or dict of them.
    """

    _graph: Graph | None = None
    _inputs: DeclaredInputs | None = None

    def __init__(self, inputs: Any = None, outputs: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if inputs is None and outputs is None:
            return
        self._graph = Graph(inputs, outputs)
        self._parts = [*self._graph.layers, *self._graph.constants]
        if type(self) is Model and not self._name.explicit:
            self._name.stem = self._name.text = "functional"
        labels = self._labels()
        input_names = [_label_of(x, labels) for x in self._graph.inputs]
        self._inputs = DeclaredInputs(tree.map_structure(lambda x: x, inputs), input_names)
        self.autocast = False  # Each input has its own type.
        self.built = True

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        """Run the graph from inputs to outputs. A subclass that has no graph overrides this."""
        if self._graph is None or self._inputs is None:
            raise DNNTypeError(
                f"{self.label} must be made as `Model(inputs, outputs)`, or define `call`."
            )
        return self._through(self._graph, self._inputs.accept(given_masks(inputs, mask)))

    def _needs_mask(self, inputs: Any, training: bool | None) -> bool:
        return False  # Its layers say so.

    @property
    def _handles_padding(self) -> bool:
        return not self._only_chains_layers() and super()._handles_padding

    def _through(self, layers: Any, inputs: Sequence[Any]) -> Any:
        """Return `layers.run(inputs)`. A subclass is never skipped whole, but this part may be."""
        if self._is_dnns or any(type(x) is not Tensor or x.mask is not None for x in inputs):
            return layers.run(inputs)
        return skip(layers, type(layers).run, inputs)

    @property
    def layers(self) -> list[Layer]:
        """The layers directly in this model."""
        return listing.Listing(self._labels())

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """Return a layer by its name, or by its position in `layers`."""
        if (name is None) == (index is None):
            raise DNNValueError(f"{self.label}.get_layer expects either `name` or `index`.")
        if index is not None:
            layers = self.layers
            if not -len(layers) <= arguments.integer("get_layer", "index", index) < len(layers):
                raise DNNValueError(
                    f"{self.label} has {len(layers)} layers, but got index {index}."
                )
            return layers[index]
        by_label = {label: layer for layer, label in self._labels().items()}
        if name not in by_label:
            raise DNNValueError(
                f"{self.label} has no layer {name!r}.{arguments.suggest(str(name), by_label)} "
                f"Its layers are {list(by_label)}."
            )
        return by_label[name]

    @property
    def inputs(self) -> list[SymbolicTensor]:
        return list(self._wired().inputs)

    @property
    def outputs(self) -> list[SymbolicTensor]:
        return list(self._wired().outputs)

    @property
    def input(self) -> Any:
        if self._find_graph() is None:
            return super().input
        return self._inputs.structure if self._inputs else self.inputs[0]

    @property
    def output(self) -> Any:
        graph = self._find_graph()
        return super().output if graph is None else graph.output_structure

    @property
    def input_shape(self) -> Any:
        shapes = shapes_of(self.input)
        return shapes[0] if isinstance(shapes, list) and len(shapes) == 1 else shapes

    @property
    def output_shape(self) -> Any:
        return shapes_of(self.output)

    @property
    def output_names(self) -> list[str]:
        """The keys that match dicts of targets, losses and metrics to a list of outputs."""
        labels, taken, counts = self._labels(), set[str](), dict[str, int]()
        return [names.unused(_label_of(y, labels), taken, counts) for y in self.outputs]

    def get_config(self) -> dict[str, Any]:
        """Return a subclass's arguments; or the layers and their wiring, as JSON values."""
        if not self._is_defined_by_layers():
            return super().get_config()
        own = {"name": self.name if self._name.fixed else None, "trainable": self.trainable}
        return dict(serialization.serialize(own | self._layout()))

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> Self:
        """Return a model like the one whose `get_config` this is, with new layers and weights."""
        from dnn.saving import checkpoints

        if is_dnns(cls) and checkpoints.is_keras_config(config):
            kind = "Functional" if "input_layers" in config else "Sequential"
            node = {"class_name": kind, "config": config}
            return cast(Self, checkpoints.from_keras_config(node, custom_objects))
        if not cls._is_layout(config):
            return cls(**config)
        layout = serialization.deserialize(config, custom_objects)
        name, trainable = layout.pop("name", None), layout.pop("trainable", True)
        model = cls._from_layout(layout)
        # Setting `trainable` would overrule what the configs of the layers say.
        model._trainable = arguments.flag(model, "trainable", trainable)
        if name is not None:
            model.name = name
        return model

    def _is_defined_by_layers(self) -> bool:
        """Tell whether the constructor was given the layers, rather than making them itself."""
        given = tree.flatten([self._recorded.args, self._recorded.kwargs])
        ends = [*self._graph.inputs, *self._graph.outputs] if self._graph else []
        return bool(ends) and {id(x) for x in given if type(x) is SymbolicTensor} == {
            *map(id, ends)
        }

    def _layout(self) -> dict[str, Any]:
        args, kwargs = self._recorded.args, self._recorded.kwargs
        layout = wiring.describe(self._wired(), self.input)
        known = ("inputs", "outputs", "name", "trainable")
        layout["keywords"] = {key: value for key, value in kwargs.items() if key not in known}
        return layout | ({"more_arguments": list(args[2:])} if len(args) > 1 else {})

    @classmethod
    def _is_layout(cls, config: dict[str, Any]) -> bool:
        return config.keys() >= {"layers", "inputs", "calls", "outputs", "keywords"}

    @classmethod
    def _from_layout(cls, layout: dict[str, Any]) -> Self:
        inputs, outputs = wiring.connect(layout)
        # A subclass's `get_config` may have added keys of its own.
        parts = ("layers", "inputs", "calls", "outputs", "keywords", "more_arguments")
        keywords = layout["keywords"] | {k: v for k, v in layout.items() if k not in parts}
        if "more_arguments" in layout:
            return cls(inputs, outputs, *layout["more_arguments"], **keywords)
        return cls(inputs=inputs, outputs=outputs, **keywords)

    def _listed_layers(self) -> list[Layer]:
        return self._graph.layers if self._graph else []

    def _find_graph(self) -> Graph | None:
        return self._graph

    def _wired(self) -> Graph:
        graph = self._find_graph()
        if graph is None:
            raise NotWiredError(self)
        return graph

    def _labels(self) -> dict[Layer, str]:
        """Number the layers that have no fixed name yet, and return a distinct label for each."""
        family = self._survey()
        if family.labels is None:
            layers = self._sublayers()
            own = [layer._name for layer in layers]
            names.reject_duplicates(own, self.label)
            _number_inside(layers, {self, *layers})
            family.labels = dict(zip(layers, names.number(own), strict=True))
            family.settle_paths(self)
        return family.labels

    def _build_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super()._build_for(args, kwargs)
        self._labels()

    def _output_specs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Where `call` only chains layers, ask them for their shapes instead of running them."""
        if not self._only_chains_layers():
            return super()._output_specs(args, kwargs)
        return tree.map_structure(lambda y: None if y is None else y._spec, self.call(args[0]))

    def _only_chains_layers(self) -> bool:
        return not overrides(self, Model, "call")


def given_masks(inputs: Any, mask: Any) -> Any:
    """Attach the masks that were passed to a model to its inputs."""
    return inputs if mask is None else with_masks(inputs, mask)


def _label_of(x: SymbolicTensor, labels: dict[Any, str]) -> str:
    return labels.get(x.link.layer_node) or x.name


def _number_inside(layers: list[Any], seen: set[Any]) -> None:
    """Number the sublayers of each of these layers among themselves, at any depth."""
    pending = list(layers)
    while pending:
        inner = pending.pop()._sublayers()
        if not all(layer._name.fixed for layer in inner):
            names.number([layer._name for layer in inner])
        pending += [layer for layer in inner if layer not in seen]
        seen.update(inner)
