"""`WeightOwner`: the half of a layer that holds weights, sublayers and added losses."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, Self

from numpy.typing import NDArray

from dnn import constraints, initializers, ops, regularizers
from dnn.core import allowance, arguments, journal, names, revision
from dnn.core.dtypes import Policy, as_dtype
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError
from dnn.core.members import Default, Roles
from dnn.core.names import Name
from dnn.graph import LayerNode, Param, SymbolicTensor, Tensor, TensorLike
from dnn.graph.context import Guard, context, overriding
from dnn.layers.base import holdings

HOW_TO_OWN = (
    "Keep each such layer or weight in an attribute of the model or of one of its layers, or "
    "give it to a `Lambda` in `arguments`."
)


class WeightOwner(LayerNode):
    """Finds weights and sublayers among its attributes, and in the containers there."""

    built = False
    # The copy on which one call of the node pair runs.
    _per_call = False
    _learning_rate_multiplier = 1.0
    _held: holdings.Holdings | None = None
    _surveyed: holdings.Family | None = None
    # Whether any `Family` relies on what it holds.
    _in_a_family = False

    def __init__(self, name: str | None, trainable: bool, dtype: Any) -> None:
        self._name = Name(self, name)
        self._dtype = as_dtype(dtype)
        self._trainable = arguments.flag(self, "trainable", trainable)
        self._added_weights: list[Param] = []

    @property
    def name(self) -> str:
        return self._name.text

    @name.setter
    def name(self, value: str) -> None:
        vars(self._name).update(vars(Name(self, value)))
        names.renamed()
        holdings.changed()

    @Default
    def label(self) -> str:
        return f"{type(self).__name__} {self.name!r}"

    @property
    def dtype(self) -> str:
        """The type of the weights, to which float inputs are cast."""
        return self._dtype.name

    compute_dtype = variable_dtype = input_dtype = dtype

    @property
    def dtype_policy(self) -> str:
        return Policy(self.dtype)

    @property
    def trainable(self) -> bool:
        """Setting it freezes or unfreezes all sublayers too, from the next step on."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        value = arguments.flag(self.label, "trainable", value)
        revision.advance()
        for layer in self._family():
            layer._trainable = value
            for weight in layer._own_weights():
                if weight._created_trainable:
                    weight.trainable = value

    @property
    def learning_rate_multiplier(self) -> float:
        """Scales the optimizer's rate for this layer and its sublayers, from the next step on."""
        own = self._own_weights()  # A checkpoint restores the weights' multipliers.
        return own[0].learning_rate_multiplier if own else self._learning_rate_multiplier

    @learning_rate_multiplier.setter
    def learning_rate_multiplier(self, value: float) -> None:
        value = arguments.number(self.label, "learning_rate_multiplier", value, 0)
        for layer in self._family():
            layer._learning_rate_multiplier = value
            for weight in layer._own_weights():
                weight.learning_rate_multiplier = value

    def add_weight(
        self,
        shape: Sequence[int] | None = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        regularizer: Any = None,
        constraint: Any = None,
        name: str | None = None,
    ) -> Param:
        """Create a weight; by default Glorot-uniform floats of the layer's type."""
        self._require_base_init()
        sizes = () if shape is None else shape
        if not isinstance(sizes, Iterable) or not all(
            arguments.is_integer(size) and size >= 0 for size in sizes
        ):
            raise arguments.invalid(f"{self.label}.add_weight", "shape", "known sizes", shape)
        dtype = self._dtype if dtype is None else as_dtype(dtype)
        if initializer is None:
            initializer = "glorot_uniform" if dtype.kind == "f" else "zeros"
        first, sizes = initializers.get(initializer), tuple(map(int, sizes))
        weight = allowance.new_weight(partial(Param, name=name), first, sizes, dtype, trainable)
        weight.initializer = first  # Also when loading has not called it.
        weight.regularizer = regularizers.get(regularizer)
        weight.constraint = constraints.get(constraint)
        for rule in (weight.regularizer, weight.constraint):
            if check := getattr(rule, "_check_shape", None):  # Or only the first step would fail.
                check(sizes)
        weight._owner = self._name
        weight.learning_rate_multiplier = self._learning_rate_multiplier
        if not self._trainable:
            weight.trainable = False
        self._added_weights.append(weight)
        self._parts_changed()
        self._note_new_weight(weight)
        return weight

    add_variable = add_weight

    def _require_base_init(self) -> None:
        if "_name" not in vars(self):
            raise DNNTypeError(
                f"{type(self).__name__}.__init__ must begin with `super().__init__(**kwargs)`."
            )

    def _note_new_weight(self, weight: Param) -> None:
        raise NotImplementedError

    @property
    def weights(self) -> list[Param]:
        """Every weight once, in Keras's order: layer by layer, those created trainable first."""
        return self._survey().weights(self).copy()

    @property
    def trainable_weights(self) -> list[Param]:
        weights = self.weights if self._trainable else ()
        return [weight for weight in weights if weight._requires_grad]

    @property
    def non_trainable_weights(self) -> list[Param]:
        return [w for w in self.weights if not (w.trainable and self._trainable)]

    variables = weights
    trainable_variables = trainable_weights
    non_trainable_variables = non_trainable_weights

    def get_weights(self) -> list[NDArray[Any]]:
        """Return copies of `weights`."""
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Iterable[TensorLike]) -> None:
        """Assign all of `weights`, or none if one does not fit."""
        targets, values = self.weights, list(weights)
        if len(values) != len(targets):
            hint = "" if self.built else " It is not built yet: call it, or `build` it, first."
            raise DNNShapeError(
                f"{self.label} has {len(targets)} weights, but got {len(values)} arrays.{hint}"
            )
        arrays = [target._checked(value) for target, value in zip(targets, values, strict=True)]
        for target, array in zip(targets, arrays, strict=True):
            target.assign(array)

    def count_params(self) -> int:
        """Return the number of values in all weights, trainable or not. The layer must be built."""
        if not self.built:
            raise DNNValueError(f"{self.label} has no weights yet. Call it, or `build` it, first.")
        return sum(weight.size for weight in self.weights)

    def add_loss(self, loss: TensorLike) -> None:
        """From `call`, add a term to the training loss. It lasts until the next outermost call."""
        if context.dry_run:
            return
        journal.disturb()
        terms = list(loss) if isinstance(loss, (list, tuple)) else [loss]
        if self._per_call or any(isinstance(t, SymbolicTensor) or callable(t) for t in terms):
            raise DNNTypeError(
                f"{self.label}: `add_loss` takes a tensor that is computed in a layer's `call`, "
                "where its gradient is recorded. Move the computation there."
            )
        number, losses = context.added_losses.get(self, (None, []))
        earlier = losses if number == context.outermost_calls else []
        added = [ops.convert_to_tensor(term) for term in terms]
        context.added_losses[self] = (context.outermost_calls, earlier + added)

    @property
    def losses(self) -> list[Tensor]:
        """The losses added in this thread's last call, then the penalties on trainable weights."""
        return collect_losses(self._family(), self.trainable_weights)

    def _hand_down(self, sublayers: Iterable[Any]) -> None:
        """Give new sublayers the settings that reached the earlier ones."""
        for sublayer in sublayers:
            if not self._trainable:
                sublayer.trainable = False
            if self._learning_rate_multiplier != 1:
                sublayer.learning_rate_multiplier = self._learning_rate_multiplier

    def _own_weights(self) -> list[Param]:
        return self._holdings().weights.copy()

    def _sublayers(self) -> list[Any]:
        return self._holdings().sublayers.copy()

    def _listed_layers(self) -> Sequence[Any]:
        """Return the layers of a functional or Sequential model, which no attribute names."""
        return ()

    def _not_weights(self) -> Collection[Any]:
        """Return the Params among its attributes that are no weights."""
        return ()

    def _holdings(self) -> holdings.Holdings:
        held = self._held
        if held is None or not held.is_current():
            if held is not None:
                held.refuse_displaced(self)
            held = vars(self)["_held"] = holdings.Holdings(self, ROLES)
        return held

    def _family(self) -> list[Self]:
        """Return this layer and all beneath it, each once, parents first."""
        return [self, *self._survey().below]

    def _survey(self) -> holdings.Family:
        family = self._surveyed
        if family is None or family.root_id != id(self):  # A shallow copy needs its own.
            family = vars(self)["_surveyed"] = holdings.Family(self)
        elif not family.is_current():
            family.renew(self)
        return family

    def _parts_changed(self) -> None:
        """Hear that a weight, a sublayer or a container has been added or taken away."""
        if self._held is not None:
            self._held.expire()
        if self._in_a_family and not self._per_call:
            vars(self)["_in_a_family"] = False
            holdings.changed()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._parts_changed()


ROLES = Roles((Param, WeightOwner))


def collect_losses(layers: Sequence[WeightOwner], weights: Sequence[Param]) -> list[Tensor]:
    """Return what these layers have added, then the penalties on these weights."""
    losses = []
    if added := context.added_losses:
        losses = [loss for layer in layers if layer in added for loss in added[layer][1]]
    for weight in weights:
        if weight.regularizer is not None:
            with overriding(caller=Guard(f"The regularizer of {weight.path!r}")):
                losses.append(weight.regularizer(weight))
    return losses
