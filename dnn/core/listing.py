"""The lists that a model's properties return. An edit that would have no effect raises."""

import gc
import sys
from collections.abc import Iterable
from types import FrameType, MethodType
from typing import Any, TypeVar

from dnn.core.errors import DNNTypeError

_T = TypeVar("_T")
# What refers to an object merely because one of its methods is being called.
_FLEETING = frozenset({MethodType, FrameType, tuple})


def _guarded(name: str) -> Any:
    edit = getattr(list, name)

    def guarded(self: "Listing[Any]", *args: Any, **kwargs: Any) -> Any:
        if not self._is_kept(sys._getframe(1).f_locals):
            raise DNNTypeError(
                f"This list is a copy, so changing it would not change the model. {self.advice} "
                "For a list of your own, write `list(...)`."
            )
        return edit(self, *args, **kwargs)

    return guarded


class Listing(list[_T]):
    """A new list that a property returns. Only somebody who has kept it can see an edit."""

    advice = ""
    _kept = False

    def _is_kept(self, variables: Any) -> bool:
        self._kept = (
            self._kept
            or id(self) in map(id, variables.values())
            or not _FLEETING.issuperset(map(type, gc.get_referrers(self)))
        )
        return self._kept

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __iadd__(self, other: Iterable[_T]) -> list[_T]:  # type: ignore[override, misc]
        return [*self, *other]

    append, extend, insert, pop, remove, clear = map(
        _guarded, ("append", "extend", "insert", "pop", "remove", "clear")
    )
    sort, reverse, __setitem__, __delitem__ = map(
        _guarded, ("sort", "reverse", "__setitem__", "__delitem__")
    )


class Weights(Listing[_T]):
    advice = "Keep a weight in an attribute to add it, and set its `trainable` to freeze it."


class Losses(Listing[_T]):
    advice = "Call `add_loss` in a layer's `call`."


class Metrics(Listing[_T]):
    advice = "Pass metrics to `compile`, or keep them in attributes."


class Ends(Listing[_T]):
    advice = "Make a new `Model(inputs, outputs)`."


class Layers(Listing[_T]):
    advice = (
        "Use `add`, `insert`, `remove` or `pop` of a Sequential, or make a new model, as in "
        "`Model(model.inputs, model.layers[-2].output)`."
    )

    def _is_kept(self, variables: Any) -> bool:
        return False  # Even under a name, it is too easily taken for the model's own list.
