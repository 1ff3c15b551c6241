"""Asking for a name that Keras has and dnn lacks says so."""

from typing import Any, NoReturn, TypeVar

from dnn.core.absent_names import MEMBERS, NAMES

_Class = TypeVar("_Class", bound=type)


def explain(module: str, name: str) -> str:
    """Return what to tell someone who asks for `module.name`; nothing if Keras lacks it too."""
    for names, advice in NAMES.get(module, ()):
        if name in names.split():
            return _message(f"{module}.{name}".removeprefix("dnn."), advice)
    return ""


def members(cls: _Class) -> _Class:
    """Decorate a class, so that each member that `MEMBERS` lists for it explains its absence."""
    for names, advice in MEMBERS[cls.__name__]:
        for name in names.split():
            # Past any metaclass, which would analyse the class anew for each.
            type.__setattr__(cls, name, _Member(name, advice))
    return cls


class _Member:
    """`hasattr` is false for it, and a subclass or an instance may use the name for itself."""

    def __init__(self, name: str, advice: str) -> None:
        self._name, self._advice = name, advice

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(_message(f"{owner.__name__}.{self._name}", self._advice))


def _message(path: str, advice: str) -> str:
    return f"Keras has `{path}`, but dnn does not. {advice}".rstrip()
