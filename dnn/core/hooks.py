"""A subclass written for Keras may override a private method that dnn never calls."""

from collections.abc import Callable
from typing import Any, TypeVar

from dnn.core.errors import DNNTypeError

_Class = TypeVar("_Class", bound=type)


def refused(names: str, advice: str) -> Callable[[_Class], _Class]:
    """Decorate a class, so that a subclass cannot define one of `names`."""

    def decorate(base: Any) -> Any:
        own = vars(base).get("__init_subclass__")

        def check(cls: Any, /, **kwargs: Any) -> None:
            for name in names.split():
                if name in vars(cls):
                    raise DNNTypeError(
                        f"{cls.__name__} defines `{name}`, a private method of Keras's that dnn "
                        f"never calls. {advice} If your own code calls it, give it another name."
                    )
            (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**kwargs)

        base.__init_subclass__ = classmethod(check)
        return base

    return decorate
