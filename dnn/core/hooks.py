"""A subclass written for Keras may define a method that dnn never calls. That raises."""

from collections.abc import Callable
from typing import Any, TypeVar

from dnn.core.errors import DNNTypeError
from dnn.core.ignored import rows_for
from dnn.core.ignored_names import HOOKS
from dnn.core.members import is_dnns

_Class = TypeVar("_Class", bound=type)


def outdated(base: _Class) -> _Class:
    """Decorate a class, so that a subclass cannot define only a hook that dnn never calls."""

    def check(cls: type) -> None:
        own = {name for each in cls.__mro__ if not is_dnns(each) for name in vars(each)}
        called = [name for name in vars(base) if name.startswith("on_")]
        rows = [(old, new) for names, new in rows_for(HOOKS, cls) for old in names.split()]
        if called:
            from difflib import get_close_matches

            unknown = (name for name in own.difference(called) if name.startswith("on_"))
            rows += [(x, new) for x in unknown for new in get_close_matches(x, called, 1, 0.9)]
        for old, new in rows:
            if old in own and new not in own:
                raise DNNTypeError(
                    f"{cls.__name__} defines `{old}`, which dnn never calls. Define `{new}`. "
                    "If your own code calls it, give it another name."
                )

    return _checking_subclasses(base, check)


def refused(names: str, advice: str) -> Callable[[_Class], _Class]:
    """Decorate a class, so that a subclass cannot define these private methods of Keras's."""

    def check(cls: type) -> None:
        for name in names.split():
            if name in vars(cls):
                raise DNNTypeError(
                    f"{cls.__name__} defines `{name}`, a private method of Keras's that dnn "
                    f"never calls. {advice} If your own code calls it, give it another name."
                )

    return lambda base: _checking_subclasses(base, check)


def _checking_subclasses(base: _Class, check: Callable[[type], None]) -> _Class:
    parent: Any = base
    own = vars(base).get("__init_subclass__")

    def init_subclass(cls: Any, /, **kwargs: Any) -> None:
        if not is_dnns(cls):
            check(cls)
        (own.__get__(None, cls) if own else super(parent, cls).__init_subclass__)(**kwargs)

    parent.__init_subclass__ = classmethod(init_subclass)
    return base
