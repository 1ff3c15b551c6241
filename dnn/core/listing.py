"""The list that `model.layers` returns, which is too easily taken for the model's own."""

from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from dnn.core.errors import DNNTypeError

_T = TypeVar("_T")


class Listing(list[_T]):
    """A new list of a model's layers. It refuses edits, which would have no effect."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise DNNTypeError(
            "This list is a copy, so changing it would not change the model. Use `add`, `insert`, "
            "`remove` or `pop` of a Sequential, or make a new model, as in `Model(model.inputs, "
            "model.layers[-2].output)`. For a list of your own, write `list(...)`."
        )

    append = extend = insert = pop = remove = clear = _refuse
    sort = reverse = __setitem__ = __delitem__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __iadd__(self, other: Iterable[_T]) -> list[_T]:  # type: ignore[override, misc]
        return [*self, *other]
