"""Which of its two forms a layer class may use, and which arguments each takes.

The forms are `call`, written in `dnn.ops`, and the pair `forward_node`/`backward_node`. A class
that changes only one of them loses the other, which would bypass its code. Which form an
overridden helper method changes is not known here: `trial` finds that out.
"""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from dnn.core.errors import DNNTypeError
from dnn.layers.base.masks import is_mask, needed_masks

_FORMS = frozenset({"call", "forward_node", "backward_node"})
_NO_FORM = "must define `call`, or `forward_node` and `backward_node`."
_Parameter = inspect.Parameter


class Signature:
    """The arguments of a method, after `self`."""

    def __init__(self, method: Callable[..., Any], *, bound: bool = False) -> None:
        parameters = list(inspect.signature(method).parameters.values())[0 if bound else 1 :]
        kinds = {p.kind for p in parameters}
        self.positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.names = {p.name: position for position, p in enumerate(named)}
        self.variadic = _Parameter.VAR_POSITIONAL in kinds
        self.open = _Parameter.VAR_KEYWORD in kinds
        default = next((p.default for p in named if p.name == "training"), None)
        self.training_default = default if isinstance(default, bool) else None
        self.masked_arguments = [name for name in self.names if f"{name}_mask" in self.names]
        self._takes_training, self._takes_mask = "training" in self.names, "mask" in self.names
        self._takes_any = self._takes_training or self._takes_mask or bool(self.masked_arguments)

    def declaring(self, other: "Signature") -> "Signature":
        """Return this signature, whose `**kwargs` are taken to stand for the names in `other`."""
        wider = copy.copy(self)
        wider.names = {**other.names, **self.names}
        wider._takes_training |= other._takes_training
        wider._takes_mask |= other._takes_mask
        wider._takes_any |= other._takes_training or other._takes_mask
        return wider

    def options(self, kwargs: dict[str, Any], training: bool | None, mask: Any) -> dict[str, Any]:
        """Return `kwargs` with the `training` and the masks that this method declares.

        `mask` is that of the first argument, and `value_mask` that of an argument `value`. The
        result may be `kwargs` itself.
        """
        if not self._takes_any:
            return kwargs
        options = kwargs.copy()
        if self._takes_training:
            options["training"] = training
        if self._takes_mask:
            options["mask"] = mask
        for name in self.masked_arguments:
            if options.get(f"{name}_mask") is None:
                first = self.names[name] == 0
                options[f"{name}_mask"] = mask if first else needed_masks(kwargs.get(name), kwargs)
        return options


class Forms:
    """The analysis of one class. `machinery` are the bases whose methods define no layer.

    Args:
        patches: The methods that one instance has replaced, which count as one more subclass.

    Attributes:
        call: The signature of `call`, or None if the class may not use it.
        pair: Likewise for `forward_node`.
        parent: If there are patches, the forms of the class, as they were then.
        pair_owner: The last class that changed the pair.
        helpers: If there are both forms: the methods that were overridden after them.
        mistake: Why there is neither form, if some of their methods are there.
        hooks: The attributes by which an instance's forms may differ from those of its class.
        knows_shape: Whether `compute_output_shape` is at least as recent as the computation.
    """

    def __init__(
        self, cls: type, machinery: Sequence[type], patches: Mapping[str, Any] | None = None
    ) -> None:
        self.patches = patches or {}
        self.parent = cls._forms if patches else None  # type: ignore[attr-defined]
        has_call = has_pair = self.knows_shape = False
        self.pair_owner: type = object
        self.mistake: str | None = None
        members: dict[str, Any] = {}
        helpers: set[str] = set()
        for base, defined in [*_definitions(cls, machinery), (object, self.patches)]:
            if changed := _FORMS.intersection(defined):
                self.mistake = _mistake(cls, members, changed)
                has_call = "call" in changed and not self.mistake
                has_forward = "forward_node" in changed or "forward_node" in members
                has_pair = changed != {"call"} and has_forward and not self.mistake
                self.pair_owner = self.pair_owner if changed == {"call"} else base
                helpers.clear()
            elif has_call and has_pair:
                helpers |= _methods(members, machinery).intersection(defined)
            members.update(defined)
            if "compute_output_shape" in defined:
                self.knows_shape = True
            elif not {"call", "forward_node"}.isdisjoint(defined):
                self.knows_shape = False
        self.call = self._signature(members, "call") if has_call else None
        self.pair = self._signature(members, "forward_node") if has_pair else None
        if self.pair and self.pair.open and "call" in members:
            self.pair = self.pair.declaring(self._signature(members, "call"))
        self.main = self.call or self.pair
        self.helpers = frozenset(helpers)
        methods = _methods(members, machinery) if has_call and has_pair else ()
        self.hooks = frozenset({"_forms", *_FORMS, *methods})
        self.takes_mask = bool(self.main and any(map(is_mask, self.main.names)))
        self.has_build = "build" in members
        self.makes_masks = "compute_mask" in members
        home = getattr(members.get("call"), "__module__", None) or ""
        self.runs_dnns_call = has_call and home.startswith("dnn.layers.")

    def keeping(self, call: bool, pair: bool) -> "Forms":
        """Return these forms, less those that are not to be kept."""
        forms = copy.copy(self)
        forms.call, forms.pair = self.call if call else None, self.pair if pair else None
        return forms

    def missing(self, label: str) -> DNNTypeError:
        return DNNTypeError(self.mistake or f"{label} {_NO_FORM}")

    def _signature(self, members: dict[str, Any], name: str) -> Signature:
        return Signature(members[name], bound=name in self.patches)

    def bind(
        self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments with the first by position and, where possible, the rest by name."""
        names = self.main.positional if self.main else []
        if not args:
            first = names[0] if names and names[0] in kwargs else "inputs"
            if first not in kwargs:
                raise DNNTypeError(f"{layer.label} expects an input, but was called without one.")
            return (kwargs.pop(first),), kwargs
        # The pair takes its inputs flat, so they need names only to be matched with their masks.
        if not self.main or self.main.variadic or not (self.call or self.main.masked_arguments):
            return args, kwargs
        if len(args) > len(names):
            raise DNNTypeError(
                f"{layer.label} takes {len(names)} positional arguments, but got {len(args)}. "
                "Pass several inputs as one list."
            )
        if len(args) == 2 and names[1] not in kwargs:  # A recurrent cell's, at every step.
            return args[:1], {names[1]: args[1], **kwargs}
        named = dict(zip(names[1:], args[1:], strict=False))
        for name in named.keys() & kwargs.keys():
            raise DNNTypeError(f"{layer.label} got `{name}` both by position and by name.")
        return args[:1], {**named, **kwargs}


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("dnn.layers.")


def analyse(cls: Any, machinery: Sequence[type]) -> None:
    """Give a new class its `_forms`."""
    cls._as_defined = dict(vars(cls))
    cls._forms = Forms(cls, machinery)
    if cls._forms.mistake:
        raise DNNTypeError(cls._forms.mistake)


def analyse_again(cls: Any, machinery: Sequence[type]) -> None:
    """Follow an assignment to a class. A mistake waits for a call: more assignments may follow."""
    if "_forms" in vars(cls):
        cls._forms = Forms(cls, machinery)
    for subclass in cls.__subclasses__():
        analyse_again(subclass, machinery)


def _definitions(cls: type, machinery: Sequence[type]) -> Iterator[tuple[type, dict[str, Any]]]:
    """Yield what each base defines, oldest first, and after it what was assigned to that base."""
    for base in reversed(cls.__mro__):
        if base not in machinery:
            now = vars(base)
            first = now.get("_as_defined", now)
            yield base, {name: now[name] for name in first if name in now}
            yield base, {name: x for name, x in now.items() if first.get(name, now) is not x}


def _methods(members: dict[str, Any], machinery: Sequence[type]) -> set[str]:
    """Return the names of the helpers: the methods and properties that not every layer has."""
    kinds = property, staticmethod, classmethod
    found = {name for name, x in members.items() if callable(x) or isinstance(x, kinds)}
    return found.difference(_FORMS, *map(vars, machinery))


def _mistake(cls: type, inherited: dict[str, Any], changed: frozenset[str]) -> str | None:
    """Say why a `backward_node` would never run, if it would not."""
    if "backward_node" not in changed or "forward_node" in changed:
        return None
    if "call" in changed and "forward_node" in inherited:
        return (
            f"{cls.__name__} changes `call` and `backward_node` but inherits `forward_node`, so "
            "one of its methods would never run. Define `forward_node` too."
        )
    if "call" in inherited and "forward_node" not in inherited:
        return (
            f"{cls.__name__} defines `backward_node`, but it inherits no `forward_node`, so that "
            "would never run. Define `forward_node` too, or override only `call`."
        )
    return None
