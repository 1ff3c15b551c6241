"""Which of its two forms a layer class may use, and which arguments each takes.

The forms are `call`, written in `dnn.ops`, and the pair `forward_node`/`backward_node`. A class
that changes only one of them loses the other, which would bypass its code.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType
from typing import Any

from dnn.core.errors import DNNTypeError
from dnn.layers.base.masks import is_mask, masks_of

_PAIR = ("forward_node", "backward_node")
_FORMS = frozenset({"call", *_PAIR})
# The members by which one form reaches the other. `FusedLayer._definition` is a `call`.
# Every class sets `_forms`, which changes neither.
_BRIDGES = _FORMS | {"_definition", "_forms"}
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

    def options(self, kwargs: dict[str, Any], training: bool | None, mask: Any) -> dict[str, Any]:
        """Return `kwargs` with the `training` and the masks that this method declares.

        `mask` is that of the first argument, and `value_mask` that of an argument `value`.
        """
        options = dict(kwargs)
        if "training" in self.names:
            options["training"] = training
        if "mask" in self.names:
            options["mask"] = mask
        for name in self.masked_arguments:
            if options.get(f"{name}_mask") is None:
                first = self.names[name] == 0
                options[f"{name}_mask"] = mask if first else masks_of(kwargs.get(name))
        return options


class Forms:
    """The analysis of one class. `machinery` are the bases whose methods define no layer.

    Args:
        patches: The methods that one instance has replaced, which count as one more subclass.

    Attributes:
        call: The signature of `call`, or None if the class may not use it.
        pair: Likewise for `forward_node`.
        pair_owner: The last class that changed the pair.
        built_in: Whether there are both forms, and both are dnn's own.
        hooks: The attributes by which an instance's forms may differ from those of its class.
        knows_shape: Whether `compute_output_shape` is at least as recent as the computation.
    """

    def __init__(
        self, cls: type, machinery: Sequence[type], patches: Mapping[str, Any] | None = None
    ) -> None:
        self.patches = patches or {}
        classes = [base for base in reversed(cls.__mro__) if base not in machinery]
        has_call = has_pair = self.knows_shape = False
        self.pair_owner: type = object
        members: dict[str, Any] = {}
        for base, defined in [*((base, vars(base)) for base in classes), (object, self.patches)]:
            changes_call, changes_pair = _changes(cls, members, defined)
            members.update(defined)
            if changes_call or changes_pair:
                has_call = changes_call
                has_pair = changes_pair and "forward_node" in members
            if changes_pair:
                self.pair_owner = base
            if "compute_output_shape" in defined:
                self.knows_shape = True
            elif not {"call", "forward_node"}.isdisjoint(defined):
                self.knows_shape = False
        self.call = self._signature(members, "call") if has_call else None
        self.pair = self._signature(members, "forward_node") if has_pair else None
        if self.pair and self.pair.open and "call" in members:
            self.pair.names = {**self._signature(members, "call").names, **self.pair.names}
        self.main = self.call or self.pair
        self.built_in = has_call and has_pair and is_built_in(self.pair_owner)
        methods = {name for name in _uses(members, ["call"]) if _code(members.get(name))}
        self.hooks = frozenset({"_forms", *_FORMS, *methods - _uses(members, _PAIR)})
        self.takes_mask = bool(self.main and any(map(is_mask, self.main.names)))
        self.has_build = "build" in members
        self.makes_masks = "compute_mask" in members

    def _signature(self, members: dict[str, Any], name: str) -> Signature:
        return Signature(members[name], bound=name in self.patches)

    def bind(
        self, label: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments with the first by position and, where possible, the rest by name."""
        names = self.main.positional if self.main else []
        if not args:
            first = names[0] if names and names[0] in kwargs else "inputs"
            if first not in kwargs:
                raise DNNTypeError(f"{label} expects an input, but was called without one.")
            return (kwargs.pop(first),), kwargs
        # The pair takes its inputs flat, so they need names only to be matched with their masks.
        if not self.main or self.main.variadic or not (self.call or self.main.masked_arguments):
            return args, kwargs
        if len(args) > len(names):
            raise DNNTypeError(
                f"{label} takes {len(names)} positional arguments, but got {len(args)}. "
                "Pass several inputs as one list."
            )
        named = dict(zip(names[1:], args[1:], strict=False))
        for name in named.keys() & kwargs.keys():
            raise DNNTypeError(f"{label} got `{name}` both by position and by name.")
        return args[:1], {**named, **kwargs}


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("dnn.layers.")


def _changes(cls: type, inherited: dict[str, Any], defined: Mapping[str, Any]) -> tuple[bool, bool]:
    """Tell whether a class that defines these members changes `call`, and the pair.

    A member that only one inherited form uses, such as `convolution_op`, is part of that form.
    Mentions are found by name alone, so doubt is settled in favour of `call`.
    """
    call, pair = _uses(inherited, ["call"]), _uses(inherited, _PAIR)
    forward, backward = (
        not {method, *(_uses(inherited, [method]) - call) & inherited.keys()}.isdisjoint(defined)
        for method in _PAIR
    )
    changes_call = "call" in defined or not (call - pair).isdisjoint(defined)
    if changes_call and backward and not forward and "forward_node" in inherited:
        raise DNNTypeError(
            f"{cls.__name__} changes `call` and `backward_node` but inherits `forward_node`, so "
            "one of its methods would never run. Define `forward_node` too."
        )
    return changes_call, forward or backward


def _uses(members: dict[str, Any], methods: Iterable[str]) -> set[str]:
    """Return the names that these methods mention, directly or through other members.

    The forms themselves are left out: a pair that asks whether there is a `call` does not use it.
    """
    names: set[str] = set()
    pending = [_code(members.get(name)) for name in methods]
    while pending:
        if code := pending.pop():
            fresh = {name for name in code.co_names if not name.startswith("__")} - names - _BRIDGES
            names |= fresh
            pending += [_code(members.get(name)) for name in fresh]
            pending += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return names


def _code(member: Any) -> CodeType | None:
    function = member.fget if isinstance(member, property) else member
    return getattr(inspect.unwrap(function), "__code__", None) if function is not None else None
