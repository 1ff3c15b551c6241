"""What a checkpoint holds of a layer's attributes, beside its weights.

Each attribute has an origin:

- "made": it is as the constructor or `build` left it;
- "call": a call or a step has assigned it;
- "state": another method has changed it, or something was changed inside it;
- "set": it was assigned from outside the layer.
"""

import inspect
from functools import cached_property
from types import FunctionType
from typing import Any

from dnn.core.members import fields, is_dnns
from dnn.core.serialization import Encoder
from dnn.layers import Layer
from dnn.layers.base import assignments, outlines
from dnn.layers.base.outlines import Made, Outliner, Part
from dnn.optimizers import Optimizer
from dnn.saving import trials
from dnn.saving.checkpoint import arguments, references, structure
from dnn.saving.checkpoint.references import References, has_moved, is_owned


class Attributes:
    """The attributes of one layer of `model`. `References` describes the other arguments.

    Attributes:
        data: The outlines that need no class or function to load.
        objects: Those that have objects for which a config stands.
        origins: Of each of them.
        moved: The names of the changed ones in `data` that hold, or held, layers or weights.
        deleted: The names of those that were made, and are gone.
        lost: The names of those that loading could not bring back.
        restructured: Whether layers or weights have been moved, added or taken away.
    """

    def __init__(
        self, layer: Any, model: Layer, encoder: Encoder | None = None, *, supply: bool = False
    ) -> None:
        self.data: dict[str, Any] = {}
        self.objects: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.moved: list[str] = []
        self.lost: list[str] = []
        self._layer, self._model, self._encoder, self._supply = layer, model, encoder, supply
        self._made: Made = layer._made or Made()
        self.deleted = [x for x in self._made.digests if x not in vars(layer)]
        counted = not layer._is_dnns or structure.is_model(layer)
        self.restructured = counted and len(layer._added_weights) != self._made.weights
        self._spare: list[str] = []
        for name, value in sorted(self._candidates().items()):
            self._add(name, self._outliner(name, value))
        for name in self._spare:
            self._leave_out(name)

    @cached_property
    def _outliner(self) -> Outliner:
        return Outliner(self._layer)

    def _candidates(self) -> dict[str, Any]:
        layer, own = self._layer, vars(self._layer)
        names = {*layer._assigned, *self._made.digests, *arguments.edited(layer)}
        found = {name: own[name] for name in names & own.keys()} | assignments.attributes(layer)
        found |= {name: x for name, x in fields(layer).items() if name not in own}  # Its slots.
        for base in (base for base in type(layer).__mro__[:-1] if not is_dnns(base)):
            for name, value in vars(base).items():
                data = name[:2] != "__" and not hasattr(value, "__get__")
                if data and name not in own and assignments.is_users(layer, name):
                    found.setdefault(name, value)
        return found

    def _add(self, name: str, outline: Any) -> None:
        layer, leaves = self._layer, list(outlines.leaves(outline))
        parts = [x for x in leaves if type(x) is Part]
        origin = self._origin(name, outline)
        structural = origin != "made" and (any(map(is_owned, parts)) or self._held_parts(name))
        if not self._is_worth_saving(name, origin, leaves):
            return
        self.restructured |= structural and any(map(has_moved, parts))
        if structural and parts and parts[0].place == f".{name}" and self._is_alias(parts[0]):
            return
        found = References(layer, self._encoder, origin != "made", self._supply)
        required = structural or self._is_required(name, parts)
        try:
            if not is_settable(layer, name):
                raise references.Unwritable
            resolved = found.resolve(outline)
        except references.Unwritable:
            if self._encoder and is_dnns(layer.restore_state):  # Or it sees to such things itself.
                (self.lost if required else self._spare).append(name)
            return
        # Loading would ask for the user's class or function, so the model had better need it.
        asks = not required and not self._supply and not all(map(is_dnns, found.configured))
        if asks and trials.can_do_without(self._model, layer, name):
            return
        (self.objects if found.configured else self.data)[name] = resolved
        self.origins[name] = origin
        if structural and not found.configured:
            self.moved.append(name)

    def _origin(self, name: str, outline: Any) -> str:
        layer = self._layer
        if name in layer._assigned:
            return "set"
        if name in layer._computed:
            return "call"
        changed = name in vars(layer) and outlines.digest(outline) != self._made.digests.get(name)
        return "state" if changed else "made"

    def _is_worth_saving(self, name: str, origin: str, leaves: list[Any]) -> bool:
        layer, parts = self._layer, [x for x in leaves if type(x) is Part]
        attached = layer._is_dnns and assignments.is_users(layer, name)
        if parts and origin != "set" and (attached or name not in vars(layer)):
            return False  # It belongs to the code of a class.
        if origin != "made":
            return not any(isinstance(x.value, Optimizer) and x.origin is None for x in parts)
        has_data = any(x is not None and type(x) is not Part for x in leaves)
        return has_data or any(map(references.is_built_in_function, parts))

    def _held_parts(self, name: str) -> bool:
        """Tell whether the attribute was made with objects in it, which a call does not cache."""
        made = (key.partition("[")[0].rstrip("'") for key in self._made.parts)
        return name not in self._layer._computed and f".{name}" in made

    def _is_alias(self, part: Part) -> bool:
        """Tell whether an attribute is a second name for a layer that a constructor has made."""
        layer, value = self._layer, part.value
        if part.origin or not isinstance(value, Layer) or not structure.is_model(layer):
            return False
        described = self._encoder and self._encoder.holds(value)
        return value in layer._listed_layers() and not described

    def _is_required(self, name: str, parts: list[Part]) -> bool:
        """Tell a setting that the user has changed from a cache, or from a note on the model."""
        layer = self._layer
        known = name in self._made.digests or hasattr(type(layer), name)
        if not assignments.is_users(layer, name) or (known and name in layer._assigned):
            return True
        functions = (x.value for x in parts if x.origin is None and inspect.isroutine(x.value))
        foreign = not all(references.is_own_function(layer, each) for each in functions)
        return known and foreign and name not in layer._computed

    def _leave_out(self, name: str) -> None:
        """Count an attribute that no file can hold as lost, if the outputs show that it is."""
        model, layer = self._model, self._layer
        if trials.can_do_without(model, layer, name) is not False:
            return
        # One of these may say that a cache is filled.
        flags = [k for k, x in self.data.items() if type(x) is bool and self.origins[k] == "call"]
        for flag in flags:
            if trials.can_do_without(model, layer, name, {flag: not self.data[flag]}):
                del self.data[flag], self.origins[flag]
                return
        self.lost.append(name)


def is_settable(layer: Layer, name: str) -> bool:
    """A file may replace no method, no property and none of dnn's private attributes."""
    default = inspect.getattr_static(type(layer), name, None)
    special = isinstance(default, FunctionType | property | classmethod | staticmethod)
    private = name[:1] in ("", "_") and (name[:2] == "__" or not assignments.is_users(layer, name))
    return not special and not private
