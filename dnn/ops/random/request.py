"""`Request`: the checked shape, type and parameters of a draw."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments
from dnn.core.dtypes import as_dtype
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.graph import checks
from dnn.graph.context import context
from dnn.graph.tensor import Tensor
from dnn.ops.broadcasting import check_broadcast
from dnn.ops.conversion import to_tensor


class Request:
    """What a draw was asked for.

    Args:
        kinds: Those that `dtype` may have.
        exact: Whether the parameters keep their own types, rather than taking `dtype`.
    """

    def __init__(
        self, name: str, shape: Any, dtype: Any, kinds: str = "f", exact: bool = True, **given: Any
    ) -> None:
        self.owner, self.dtype, self._given = f"random.{name}", as_dtype(dtype), given
        self.shape = self._checked_shape(shape)
        if self.dtype.kind not in kinds:
            expected = {"f": "a float", "iu": "an integer"}.get(kinds, "a float or integer")
            raise DNNTypeError(f"{self.owner} expects {expected} `dtype`, but got {self.dtype}.")
        # A Python float keeps its 53 bits, in case the draw is float64.
        self.parameters = [
            to_tensor(x, ("float64" if isinstance(x, float) else None) if exact else self.dtype)
            for x in given.values()
        ]
        for label, x in zip(given, self.parameters, strict=True):
            check_broadcast(self.owner, label, x, self.shape)

    def _checked_shape(self, shape: Any) -> tuple[int, ...]:
        try:
            sizes = tuple(map(operator.index, [shape] if arguments.is_integer(shape) else shape))
        except TypeError:
            sizes = (-1,)
        if any(size < 0 for size in sizes):
            expected = "a tuple of known sizes (the batch's is known in the `call` of a layer)"
            raise arguments.invalid(self.owner, "shape", expected, shape)
        return sizes

    def require(self, holds: Callable[..., Any], expected: str) -> None:
        """Refuse the parameters for which `holds`, written with operators alone, is false."""
        # Shapes are inferred by running on zeros, which need not be valid parameters.
        if context.dry_run:
            return
        pairs = list(zip(self._given.values(), self.parameters, strict=True))
        if all(isinstance(x, int | float | np.number) for x, _ in pairs):
            with np.errstate(all="ignore"):
                if not holds(*[tensor.dtype.type(x) for x, tensor in pairs]):
                    raise self.error(expected)
            return
        bad = ~holds(*[x.detach() for x in self.parameters])
        owner, names = self.owner, self._spelt()
        # The message shows the offending element if only one parameter has many.
        many = [(name, x) for name, x in zip(names, self.parameters, strict=True) if x.ndim]
        if len(many) != 1 or many[0][1].shape != bad.shape:
            checks.reject(bad, bad, lambda _: _error(owner, expected, names))
            return
        name, values = many[0]
        checks.reject(
            bad,
            values.detach(),
            lambda value: _error(owner, expected, {**names, name: f"an array with {value:g}"}),
        )

    def error(self, expected: str) -> Exception:
        return _error(self.owner, expected, self._spelt())

    def _spelt(self) -> dict[str, str]:
        """Return the parameters as a message shows them, without reading any array."""
        return {
            name: "an array" if isinstance(x, Tensor) or xumo.is_array(x) else repr(x)
            for name, x in self._given.items()
        }


def _error(owner: str, expected: str, given: dict[str, str]) -> Exception:
    spelt = " and ".join(f"{name}={value}" for name, value in given.items())
    return DNNValueError(f"{owner} expects {expected}, but got {spelt}.")
