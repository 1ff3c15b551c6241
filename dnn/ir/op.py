"""`Op`: one member of the closed set of operations that a record is made of."""

from collections.abc import Callable
from typing import Any, Literal

Kind = Literal["elementwise", "reduction", "view", "other"]

OPS: dict[str, "Op"] = {}
"""Every op, by its one name."""


class Op:
    """What a runtime needs to know of an operation.

    Attributes:
        forward: `(xp, *arrays, **options)`, which returns an array or a tuple of them.
        infer: The shape rule: `(*types, **options)`, which returns an `ArrayType` or a tuple of
            them. If there is none, or if it returns None or raises, the op runs at once. So it
            must not accept what `forward` would refuse, but it needs no messages of its own.
        kind: A "reduction" has the options `axes` and `keepdims`. A "view" only moves the
            strides of its one input.
        differentiable: Whether a gradient flows through it.
        outlives_writes: Whether its gradient stays valid when a weight that it has read changes.
        kernel: `(*types, **options)`, which returns a function of the arrays alone that stands
            for `forward` on the CPU, with less overhead.
        updates: `(*types, **options)`, which returns how many of the first arrays that function
            overwrites with the results, instead of returning them.
    """

    kind: Kind = "other"
    differentiable = False
    outlives_writes = False
    kernel: Callable[..., Callable[..., Any]] | None = None
    updates: Callable[..., int] | None = None

    def __init__(self, name: str, forward: Any = None, infer: Any = None) -> None:
        if OPS.setdefault(name, self) is not self:
            raise ValueError(f"There is already an op named {name!r}.")
        self.name = name
        self.forward: Callable[..., Any] = forward
        self.infer: Callable[..., Any] | None = infer

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    def __repr__(self) -> str:
        return f"<Op {self.name}>"


def named(name: str) -> Op:
    return OPS[name]


# The steps of a record that compute nothing.
INPUT = Op("input")
"""An array from outside. Its options say whether it is a `weight`."""
WRITE = Op("write")
"""Of (a weight's input, a value): gives the weight that value, once all checks have passed."""
REJECT = Op("reject")
"""Of (booleans, values): fails if any of the booleans holds."""
ADVISE = Op("advise")
"""Of (booleans,): warns if any of them holds."""
ATOMIC = Op("atomic")
"""If a later check fails, none of the writes after this step stands."""
FREE = Op("free")
"""Of (a result,): the backward pass is done with the step that made it."""

EFFECTS = (WRITE, REJECT, ADVISE)
