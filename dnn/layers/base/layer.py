"""`Layer`: what happens when a layer is called."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dnn import regularizers, xumo
from dnn.core import absent, arguments, journal, listing, revision, tree
from dnn.core.config import Configurable, argument_names
from dnn.core.dtypes import NUMERIC_KINDS
from dnn.core.errors import DNNValueError, sign
from dnn.core.members import Default, is_dnns
from dnn.core.seeds import SeedGenerator
from dnn.graph import Param, Tensor, recomputing, replacement, tape
from dnn.graph.context import context
from dnn.graph.masking import EXCLUDE, IGNORE
from dnn.graph.probing import probe
from dnn.graph.skipping import skip
from dnn.graph.symbolic import RememberedLink, SymbolicLink, has_symbolic, link_call
from dnn.graph.symbolic_masks import probe_with_masks
from dnn.layers.base import (
    assignments,
    audit,
    building,
    conversion,
    masks,
    pair,
    placement,
    trial,
)
from dnn.layers.base.columns import Columns
from dnn.layers.base.forms import Forms, Signature, analyse, analyse_again
from dnn.layers.base.input_spec import check_inputs
from dnn.layers.base.owner import ROLES, WeightOwner

if TYPE_CHECKING:
    from dnn.layers.base.outlines import Made

_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]


@absent.members
class Layer(WeightOwner, Configurable):
    """A computation with weights.

    A subclass creates its weights in `build(input_shape)`, and defines one form or both:

    - `call(inputs, ...)`, composed from `dnn.ops` and other layers, and differentiated
      automatically to any order;
    - `forward_node(*inputs, *weights)` and `backward_node(*dys)`, on raw arrays, as described
      under `LayerNode`. The weights are the layer's own that were created trainable.

    Either form is given `training` and `mask` if it declares them.

    Args:
        activity_regularizer: A penalty on the outputs, per sample.
        autocast: Whether float inputs are cast to `dtype`.
        input_shape: In the first layer of a `Sequential`, stands for an `Input`. So do
            `input_dim` and `batch_input_shape`.
    """

    supports_masking = False
    input_spec: Any = None
    forward_node: Any = pair.Absent()
    backward_node: Any = pair.Absent()

    # Set on each class, and on an instance only while one of its methods is replaced.
    _forms: Forms
    # Whether integer inputs are cast to `dtype` too.
    _casts_integers: ClassVar[bool] = False
    # Whether integer inputs give integer outputs.
    _keeps_integers: ClassVar[bool] = False
    # Where unseeded draws in and beneath this layer come from; only models have one.
    _stream: SeedGenerator | None = None
    # The class whose constructor or `build` is running.
    _stage: type | None = None
    _outgrew_pair = False
    # Whether the class is dnn's own, so that its calls may be skipped.
    _is_dnns: ClassVar[bool] = False
    _unrelated = frozenset({"_recorded", "_first_call", "_built_with", "_forms", "_inventory"})
    # The values of `training` at which `audit` is to watch a call, and what it has seen.
    _unaudited: frozenset[bool | None] = frozenset()
    _made_in_call: audit.Made | None = None
    # Set on the layers of a model whose weights were trained under other rules for masks.
    _mask_rules: masks.Rules | None = None
    # For a built-in layer: `(inputs, mask, lost, kwargs, training)`, which returns the outputs with
    # their masks, or None to leave the call to the usual rules.
    _under_mask: Any = None
    _first_call: RememberedLink | None = None
    _first_shapes: Any = None
    _columns: Columns | None = None
    # The arguments of `build`, with which loading builds the layer again.
    _built_with: tuple[_Args, _Kwargs] | None = None
    # What `assignments` has noted.
    _birth: tuple[Any, ...] = (0, False, False)
    _bookkeeping: Any = Default(lambda self: assignments.declared(self.__class__))  # type: ignore[misc]
    _made: "Made | None" = None
    _made_at: str | None = None
    # The attributes that were assigned from outside, and those that a call or a step has assigned.
    _assigned: frozenset[str] = frozenset()
    _computed: frozenset[str] = frozenset()
    # The public attributes that `saved_state` holds, and that need no such note.
    _in_saved_state: ClassVar[tuple[str, ...]] = ()
    # Where the model that holds it was last moved; and its weights' device, as of a revision.
    _home: xumo.Device | None = None
    _placed: tuple[int, xumo.Device | None] | None = None
    _inventory: pair.Inventory | None = None
    # On the copy that a call of the pair runs on: what its replay needs.
    _moment: pair.Moment
    _state_at_call: dict[str, Any] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, stage in (("__init__", building.staged_init), ("build", building.staged_build)):
            owner = next(base for base in cls.__mro__ if name in vars(base))
            if owner is cls or not issubclass(owner, Layer):
                setattr(cls, name, stage(owner, getattr(cls, name)))
        analyse(cls, Layer.__mro__)
        cls._is_dnns = is_dnns(cls)
        if not cls._is_dnns:
            cls._unaudited = audit.EVERY_MODE

    @classmethod
    def _method_changed(cls) -> None:
        if "_forms" in vars(cls) and cls is not Layer:
            analyse_again(cls, Layer.__mro__)

    def __init__(
        self,
        *,
        activity_regularizer: Any = None,
        trainable: bool = True,
        dtype: Any = None,
        autocast: bool = True,
        name: str | None = None,
        input_shape: Sequence[int | None] | None = None,
        input_dim: int | None = None,
        batch_input_shape: Sequence[int | None] | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            arguments.reject_unknown(self, unknown, argument_names(type(self)))
        super().__init__(name, trainable, dtype)
        self.activity_regularizer = regularizers.get(activity_regularizer)
        self.autocast = arguments.flag(self, "autocast", autocast)
        self._declared_shape = building.declared_shape(
            self, input_shape, input_dim, batch_input_shape
        )
        if self._casts_integers and self._dtype.kind != "f":
            raise arguments.invalid(self, "dtype", "a float type", dtype)

    def build(self, input_shape: Any) -> None:
        """Create the weights. By default, build the sublayers by running on zeros."""
        if not self._forms.has_build:
            if self._sublayers():
                probe(self, (building.placeholders(input_shape, self._dtype),), {})
            self.built = True

    def compute_output_shape(self, input_shape: Any) -> Any:
        """Return the shape of the outputs. By default, find it by running on zeros."""
        inputs = building.placeholders(input_shape, self._dtype)
        self._prepare((inputs,), {})
        return building.shapes_of(probe(self, (inputs,), {}))

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        """Return the mask of the outputs; by default that of the inputs, if `supports_masking`."""
        return previous_mask if self.supports_masking else None

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if self._made and self._is_dnns:  # Its `build` went by these.
            config |= {k: x for k, x in self._made.early.items() if k in config}
        constructor = Signature(type(self).__init__)
        # A provisional name would come back as an explicit one, and collide with its like.
        current = {"name": self.name if self._name.fixed else None, "trainable": self.trainable}
        for name, value in current.items():
            if constructor.open or name in constructor.names:
                config[name] = value
        return config

    def _assign_before_build(self, values: dict[str, Any]) -> None:
        from dnn.layers.base import origins

        origins.assign_early(self, values)

    def saved_state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold beside the config, the weights and the seeds.

        The values are NumPy arrays of numbers and what JSON can hold, nested as needed.
        """
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Take back what `saved_state` returned. The layer is built."""

    @property
    def input(self) -> Any:
        """The symbolic input of the layer's first call in a model."""
        return _inputs(self._wiring().invocation.args)

    @property
    def output(self) -> Any:
        """The symbolic output of the layer's first call in a model."""
        return self._wiring().outputs()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outermost = not isinstance(context.caller, Layer)
        if outermost and not has_symbolic(args, kwargs):
            self._begin_outermost_call()
            tape.bound_unrelated_calls(args and args[0])
        may_draw = kwargs and outermost and kwargs.get("training") is True
        if not (self._is_dnns and self.built):
            outputs = self._call(args, kwargs)
        elif len(args) == 1 and not kwargs and type(x := args[0]) is Tensor and x.mask is None:
            outputs = skip(self, Layer._call_on, x)
        else:
            outputs = self._call_or_skip(args, kwargs)
        if outermost and not journal.is_open():
            if not context.recording:
                tape.flush()  # No gradient can follow, so there is nothing to wait for.
            elif type(outputs) is not Tensor or outputs._link is not None:
                recomputing.note_call(self, outputs)
            elif may_draw and outputs is not (args and args[0]):
                outputs._is_drawn = True  # Wiring finds no history to look through.
        return outputs

    def _call_on(self, x: Tensor) -> Any:
        return self._call((x,), {})

    def _call_or_skip(self, args: _Args, kwargs: _Kwargs) -> Any:
        if len(args) == 1 and type(args[0]) is np.ndarray and args[0].dtype.kind in NUMERIC_KINDS:
            args = (conversion.from_array(args[0]),)
        return skip(self, Layer._call, args, kwargs)

    def _call(self, args: _Args, kwargs: _Kwargs) -> Any:
        try:
            if not self.__dict__.keys().isdisjoint(self._forms.hooks):
                self._follow_patches()
            if len(args) != 1:
                args, kwargs = self._forms.bind(self, args, kwargs)
            if not xumo.gpu_in_use():
                return self._call_bound(args, kwargs, None)
            with placement.device_of(self, args) as device:
                return self._call_bound(args, kwargs, device)
        except Exception as error:
            self._sign(error)
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        before = self.__dict__.get(name)
        if isinstance(before, Param):
            replacement.refuse(self, name, value)
        elif self._held and self._held.places and ROLES[type(before)] == ROLES[type(value)] == 2:
            self._held.refuse_replacing(self, name, value)
        if not self._per_call and (name[0] != "_" or name not in self._bookkeeping):
            assignments.note(self, name, value)
        super().__setattr__(name, list(value) if type(value) is listing.Listing else value)
        if not self._per_call and (ROLES[type(value)] or ROLES[type(before)]):
            self._parts_changed()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name} built={self.built}>"

    def _call_bound(self, args: _Args, kwargs: _Kwargs, device: xumo.Device | None) -> Any:
        ready, dtype = conversion.are_ready, self._dtype
        if not ready(args, dtype) or (kwargs and not ready(kwargs.values(), dtype, options=True)):
            args, kwargs = conversion.convert_arguments(self, args, kwargs)
            if has_symbolic(args, kwargs):
                return self._call_symbolic(args, kwargs)
        if device is not None:
            args, kwargs = placement.move_arguments(args, kwargs, device)
        self._prepare(args, kwargs)
        return self._call_in_context(args, kwargs)

    def _note_new_weight(self, weight: Param) -> None:
        revision.advance()
        known_to_pair = self._stage and issubclass(self._forms.pair_owner, self._stage)
        if weight._created_trainable and not known_to_pair:
            self._outgrew_pair = True

    def _follow_patches(self) -> None:
        """Let methods that were assigned to this instance count like those of a subclass."""
        names = type(self)._forms.hooks - {"_forms"}
        patches = {name: value for name, value in vars(self).items() if name in names}
        if not patches:
            vars(self).pop("_forms", None)
        elif patches != self._forms.patches or self._forms.parent is not type(self)._forms:
            self._forms = Forms(type(self), Layer.__mro__, patches)

    def _prepare(self, args: _Args, kwargs: _Kwargs) -> None:
        """Check the inputs, and build on the first call."""
        if not self.built:
            if self.input_spec is not None:
                check_inputs(self, self.input_spec, args[0])
            self._build_for(args, kwargs)
        if self.input_spec is not None:
            check_inputs(self, self.input_spec, args[0])

    def _build_for(self, args: _Args, kwargs: _Kwargs) -> None:
        self._first_shapes = building.shapes_of(_inputs(args))
        if self._forms.has_build:
            building.call_with_shapes(self.build, _inputs(args), kwargs)
        self.built = True

    def _call_in_context(self, args: _Args, kwargs: _Kwargs) -> Any:
        state = context.__dict__
        outer = state["caller"], state["training"], state["stream"]
        training = kwargs.pop("training", None)
        if training is None:
            training = outer[1]
            if training is None and self._forms.main:
                training = self._forms.main.training_default
        elif type(training) is not bool:
            training = arguments.flag(self.label, "training", training)
        state["caller"], state["training"] = self, training
        if outer[2] is None:
            state["stream"] = self._stream
        try:
            if (observer := state["observer"]) is not None:
                return observer.around(self, self._call_with_masks, args, kwargs, training)
            if (shard := state["shard"]) is not None and self._stream and not shard.divided:
                return shard.call(self, self._call_with_masks, args, kwargs, training)
            return self._call_with_masks(args, kwargs, training)
        finally:
            state["caller"], state["training"], state["stream"] = outer

    def _begin_outermost_call(self) -> None:
        if not context.dry_run:
            context.outermost_calls += 1
            if context.added_losses:
                for layer in self._family():
                    context.added_losses.pop(layer, None)

    def _call_with_masks(self, args: _Args, kwargs: _Kwargs, training: bool | None) -> Any:
        mask = kwargs.pop("mask", None) if kwargs else None
        if mask is None and not self._forms.makes_masks and masks.masks_of(_inputs(args)) is None:
            outputs = self._compute(args, kwargs, training, None)
        else:
            outputs = masks.call(self, args, kwargs, training, mask)
        if self.activity_regularizer is not None:
            self._penalise_activity(self.activity_regularizer, outputs)
        return outputs

    @property
    def _mask_mode(self) -> str:
        """What the ops in `call` do with masks. A built-in layer that knows of them sees to all."""
        forms = self._forms
        knows = self.supports_masking or forms.takes_mask or forms.makes_masks
        return IGNORE if self._mask_rules or (knows and forms.runs_dnns_call) else EXCLUDE

    @property
    def _computes_mask(self) -> bool:
        return self._forms.makes_masks

    @property
    def _handles_padding(self) -> bool:
        return self._forms.takes_mask or self._forms.makes_masks or self.supports_masking

    def _needs_mask(self, inputs: Any, training: bool | None) -> bool:
        """Tell whether this call would be wrong without the mask that it declares."""
        return self._forms.takes_mask

    def _drops_mask_under(self, rules: masks.Rules) -> bool:
        return False

    def _penalise_activity(self, regularizer: Any, outputs: Any) -> None:
        for y in tree.flatten(outputs):
            if isinstance(y, Tensor) and y.dtype.kind == "f":
                active = masks.select(y.mask, y, 0) if isinstance(y.mask, Tensor) else y
                self.add_loss(regularizer(active) / max(y.shape[0] if y.ndim else 1, 1))

    def _compute(self, args: _Args, kwargs: _Kwargs, training: bool | None, mask: Any) -> Any:
        """Run the pair if there is one that fits, and `call` otherwise."""
        forms = self._forms
        if forms.helpers:
            forms = trial.usable_forms(self, args, kwargs, training, mask)
        if forms.pair and not (context.by_definition and forms.call):
            weights = self._pair_weights()
            if not forms.call or self._pair_fits(args, kwargs, mask, weights):
                options = forms.pair.options(kwargs, training, mask)
                return pair.run(self, forms, args, options, weights)
        if not forms.call:
            raise forms.missing(self.label)
        call = partial(audit.call, self, training) if training in self._unaudited else self.call
        outputs = call(*args, **forms.call.options(kwargs, training, mask))
        return outputs if type(outputs) is Tensor else conversion.convert_outputs(outputs)

    def _pair_weights(self) -> list[Any]:
        """Return the weights that `forward_node` is given."""
        return pair.inventory(self).weights

    def _pair_fits(self, args: _Args, kwargs: _Kwargs, mask: Any, weights: list[Any]) -> bool:
        """Tell whether the pair can do this call, which `call` could do too."""
        if self._outgrew_pair:
            return False
        return (mask is None and not kwargs) or pair.declares_options(self, kwargs, mask)

    def _has_definition(self) -> bool:
        return self._forms.call is not None

    def _replay(self, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        return self._moment.replay(self, inputs)

    def _call_symbolic(self, args: _Args, kwargs: _Kwargs) -> Any:
        self._prepare(args, kwargs)
        link = link_call(self, args, kwargs, self._output_specs(args, kwargs))
        if self._first_call is None:
            self._first_call = RememberedLink(link)
        return link.outputs()

    def _output_specs(self, args: _Args, kwargs: _Kwargs) -> Any:
        known = self._forms.knows_shape and kwargs.keys() <= {"training", "mask"}
        if not known or not all(layer.built for layer in self._family()):
            return probe_with_masks(self, args, kwargs)
        shapes = building.call_with_shapes(self.compute_output_shape, _inputs(args), kwargs)
        return building.specs_from_shapes(shapes, conversion.output_dtype(self, args[0]))

    def _wiring(self) -> SymbolicLink:
        if self._first_call is None:
            raise NotWiredError(self)
        return self._first_call.link(self)

    @property
    def _error_label(self) -> str:
        """What a check that fails after the call has returned is signed with."""
        return str(self.label)

    def _sign(self, error: Exception) -> None:
        if "_name" in vars(self):
            sign(error, self.label)


Layer._forms = Forms(Layer, Layer.__mro__)
Layer.__init__ = building.staged_init(Layer, Layer.__init__)  # type: ignore[method-assign]


class NotWiredError(DNNValueError, AttributeError):
    """Also an AttributeError, so that `hasattr(layer, "output")` works."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(
            f"{layer.label} has no symbolic input or output. Those exist in a functional model, "
            "and in a Sequential that starts with `Input` or has been called."
        )


def _inputs(args: _Args) -> Any:
    return args[0] if len(args) == 1 else list(args)


def is_training(training: bool | None) -> bool:
    """Resolve the `training` of a built-in form, which an overriding method may have left out."""
    return bool(context.training if training is None else training)
