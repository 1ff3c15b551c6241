"""Checks for users' arguments. Each returns the value in its plain Python form.

`owner` is the class or function that the message names.
"""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from dnn.core import foreign
from dnn.core.errors import DNNValueError
from dnn.core.sizes import OpenSize


def invalid(owner: Any, name: str, expected: str, value: Any) -> DNNValueError:
    """Return the error for an argument that is not what was expected."""
    message = f"{_title(owner)}: `{name}` must be {expected}, but got {value!r}."
    return DNNValueError(f"{message} {foreign.explain(value)}".rstrip())


def integer(owner: Any, name: str, value: Any, minimum: int | None = None) -> int:
    if not is_integer(value) or (minimum is not None and value < minimum):
        if isinstance(value, OpenSize):
            return value  # type: ignore[return-value]
        bound = "" if minimum is None else f" of at least {minimum}"
        raise invalid(owner, name, f"an integer{bound}", value)
    return int(value)


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def positive_integers(owner: Any, name: str, value: Any, length: int) -> tuple[int, ...]:
    """Accept one integer for all `length` axes, or one for each."""
    items = tuple(value) if isinstance(value, Iterable) else (value,) * length
    if len(items) != length or not all(is_integer(item) and item > 0 for item in items):
        raise invalid(owner, name, f"a positive integer, or {length} of them", value)
    return tuple(int(item) for item in items)


def sizes(owner: Any, name: str, value: Any) -> tuple[int | None, ...]:
    """Accept a shape: positive integers, and None for a size that is not known."""
    if not isinstance(value, Iterable) or not all(
        size is None or (is_integer(size) and size > 0) for size in value
    ):
        raise invalid(owner, name, "a tuple of positive sizes or None, such as (784,)", value)
    return tuple(None if size is None else int(size) for size in value)


def number(
    owner: Any,
    name: str,
    value: Any,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    *,
    below: float = math.inf,
) -> float:
    """Accept a finite number from `minimum` to `maximum`, and less than `below`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        result = float(value)
        if math.isfinite(result) and minimum <= result <= maximum and result < below:
            return result
    if isinstance(value, OpenSize):
        return value  # type: ignore[return-value]
    limits = {"at least": minimum, "at most": maximum, "below": below}
    bounds = [f"{words} {limit:g}" for words, limit in limits.items() if math.isfinite(limit)]
    expected = f"a number that is {' and '.join(bounds)}" if bounds else "a finite number"
    raise invalid(owner, name, expected, value)


def positive(owner: Any, name: str, value: Any) -> float:
    """Accept a finite number above 0."""
    if number(owner, name, value) <= 0:
        raise invalid(owner, name, "above 0", value)
    return float(value)


def flag(owner: Any, name: str, value: Any) -> bool:
    if value not in (True, False):
        raise invalid(owner, name, "True or False", value)
    return bool(value)


def choice(owner: Any, name: str, value: Any, options: tuple[Any, ...]) -> Any:
    """Accept one of `options`; strings in any case."""
    result = value.lower() if isinstance(value, str) else value
    if result not in options:
        raise invalid(owner, name, f"one of {', '.join(map(repr, options))}", value)
    return result


def reject_unsupported(owner: Any, **arguments: Any) -> None:
    """Raise if one of these Keras arguments, which dnn does not implement, is switched on."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise DNNValueError(
                f"{_title(owner)}: dnn does not support `{name}`, but got {value!r}. Leave it out."
            )


def reject_unknown(owner: Any, unknown: Collection[str], known: Iterable[str]) -> None:
    """Raise if there is any `unknown` keyword, with the closest of those that are `known`."""
    for name in unknown:
        raise DNNValueError(f"{_title(owner)} has no argument `{name}`.{suggest(name, known)}")


def suggest(word: str, options: Iterable[str]) -> str:
    """Return a sentence that proposes the option closest to `word`, or nothing."""
    import difflib

    close = difflib.get_close_matches(word, list(options), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _title(owner: Any) -> str:
    return owner if isinstance(owner, str) else type(owner).__name__
