"""Constructor arguments, recorded once so that no class repeats them in a `get_config`."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any, Self

from dnn.core import foreign
from dnn.core.errors import DNNTypeError
from dnn.core.listing import Listing
from dnn.core.members import is_dnns
from dnn.core.revision import Tracked
from dnn.core.sharing import Shared

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_signature = functools.lru_cache(256)(inspect.signature)
# The object whose own `get_config` is running, and whether it is to be given no recorded arguments.
_asked: ContextVar[tuple[Any, bool]] = ContextVar("asked", default=(None, False))


class _Recorded:
    was_read = False

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs


class UnnamedArgumentsError(DNNTypeError):
    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(
            f"{type(owner).__name__} was given arguments without a name (`{name}`), so "
            "they cannot be recorded. Pass them by keyword, or define `get_config`."
        )
        self.owner = owner


class Configurable(Tracked, Shared):
    """An object that remembers how it was constructed."""

    _recorded: _Recorded

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not is_dnns(cls.get_config) and not hasattr(cls.get_config, "_keeps_own_entries"):
            cls.get_config = _keeping_own_entries(cls.get_config)  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        foreign.refuse(args, kwargs)
        self = super().__new__(cls)
        self._recorded = _Recorded(tuple(map(_copy_containers, args)), _copy_containers(kwargs))
        return self

    def get_config(self) -> dict[str, Any]:
        """Return the keyword arguments that construct an equal object, defaults included."""
        self._recorded.was_read = True
        if type(self).__init__ is object.__init__:
            return {}
        signature = _signature(type(self).__init__)
        bound = signature.bind(self, *self._recorded.args, **self._recorded.kwargs)
        bound.apply_defaults()
        config: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind in _NAMED:
                config[name] = value
            elif kind is inspect.Parameter.VAR_KEYWORD:
                config.update(value)
            elif value != ():
                raise UnnamedArgumentsError(self, name)
        if is_dnns(self):
            config |= _reassigned(self, config)
        elif _asked.get()[0] is self and _asked.get()[1]:
            own = argument_names(type(self), users_only=True)
            config = {name: value for name, value in config.items() if name not in own}
        result: dict[str, Any] = _copy_containers(config)
        return result

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Return a new object made from what `get_config` returned."""
        return cls(**config)


def _keeping_own_entries(get_config: Callable[[Any], Any]) -> Any:
    """Wrap a user's `get_config`, so that the recorded arguments only fill in what it leaves out.

    In `{"gain": self.gain, **super().get_config()}` the recorded one would come last.
    """

    @functools.wraps(get_config)
    def merged(self: Any) -> Any:
        if _asked.get()[0] is self:
            return get_config(self)
        token = _asked.set((self, False))
        try:
            config = get_config(self)
            _asked.set((self, True))
            with suppress(KeyError):  # It edits a recorded entry, and so comes after them.
                own = get_config(self)
                config = config | {k: x for k, x in own.items() if k in config and x is not None}
        finally:
            _asked.reset(token)
        return config

    merged._keeps_own_entries = True  # type: ignore[attr-defined]
    return merged


def argument_names(cls: type, *, users_only: bool = False) -> list[str]:
    """Return the keywords that the constructors of `cls` and of its bases declare."""
    constructors = [vars(base)["__init__"] for base in cls.__mro__[:-1] if "__init__" in vars(base)]
    return [
        parameter.name
        for constructor in constructors
        if not (users_only and is_dnns(constructor))
        for parameter in list(_signature(constructor).parameters.values())[1:]
        if parameter.kind in _NAMED
    ]


def _reassigned(owner: Any, config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that users change on built-in objects, as in `dropout.rate = 0.1`."""
    now = {name: value for name, value in vars(owner).items() if name in config}
    changed: dict[str, Any] = {
        name: float(value)
        for name, value in now.items()
        if _are_floats(value, config[name]) and value != config[name]
    }
    activation, given = now.get("activation"), config.get("activation")
    if "activation" in now and getattr(activation, "__name__", None) != (given or "linear"):
        changed["activation"] = activation
    return changed


def _are_floats(*values: Any) -> bool:
    """Tell whether these are numbers, and not all whole ones by type."""
    whole = [isinstance(value, Integral) for value in values]
    return all(isinstance(value, Real) for value in values) and not all(whole)


def _copy_containers(value: Any) -> Any:
    """Copy plain lists and dicts, which their owner may go on to change."""
    if type(value) is list or isinstance(value, Listing):
        return [_copy_containers(item) for item in value]
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return value
