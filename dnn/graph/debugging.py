"""The debug mode, which finds where NaN or infinity first appears."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dnn import xumo
from dnn.core.errors import NonFiniteError, users_line
from dnn.graph.context import context, overriding
from dnn.xumo import Array


@contextmanager
def debug_nans() -> Iterator[None]:
    """In this block and thread, raise at the first node to give NaN or infinity, in either pass.

    An infinity that a node only hands on, such as that of a masked logit, is allowed. Every op
    runs by itself, at once, and its result is inspected, so it is slow. The error names the
    layer and the user's line; for the backward pass, those of the forward op.
    """
    if (tape := context.tape()) is not None:
        tape.flush()
    with overriding(debugging=True):
        yield


def locate(label: str) -> str:
    """Add the running layer or loss to a node's label."""
    inside = context.caller.label if context.caller is not None else label
    return label if inside == label else f"{label} in {inside}"


def lines() -> str:
    """Return sentences that name the user's line behind the running op, and behind its layer."""
    called, made = users_line(), getattr(context.caller, "_made_at", None)
    text = f" The op was called from {called}." if called else ""
    return f"{text} The layer was made at {made}." if made else text


def origin(node: Any) -> Any:
    """Return what a new Link must remember of this moment, if anybody will ask."""
    if context.plan_observer is not None:
        return context.plan_observer.origin(node)
    return lines() if context.debugging else None


def lines_of(link: Any) -> str:
    """Return `lines` as of the forward pass; nothing if that was outside the debug mode."""
    return link._origin if isinstance(link._origin, str) else ""


def check(
    what: str,
    given: Sequence[Array],
    results: Iterable[Array],
    options: Any,
    where: Callable[[], str],
) -> None:
    """Raise if a result holds NaN, or holds infinity although nothing that was `given` does."""
    for position, result in enumerate(results):
        if result is None:
            continue
        if _holds("isnan", result):
            inherited = any(_holds("isnan", array) for array in given)
            cause = ", which it was given" if inherited else ""
            raise NonFiniteError(f"{what} gave NaN in result {position}{cause}.{where()}")
        if _holds("isinf", result):
            asked = any(isinstance(v, float) and math.isinf(v) for v in options.values())
            if not asked and not any(_holds("isinf", array) for array in given):
                raise NonFiniteError(f"{what} gave infinity in result {position}.{where()}")


def _holds(test: str, array: Array) -> bool:
    xp = xumo.get_array_module(array)
    return array.dtype.kind == "f" and bool(getattr(xp, test)(array).any())
