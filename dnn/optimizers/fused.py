"""The kernels that update all the weights in one pass, as ops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import checks, journal
from dnn.graph import Param, Tensor
from dnn.graph.operation import Operation
from dnn.graph.tensor import wrap
from dnn.ir.types import ArrayType
from dnn.runtime import kernels
from dnn.xumo import Array


class FusedUpdate(Operation):
    """From `count` weights, their slots, their gradients and some numbers, to weights and slots.

    The first `written` inputs are the weights, then the first slot of each, and so on.

    Args:
        name: That of the kernel.
        most_slots: How many lists of slots the kernel takes. The last may be None.
    """

    differentiable = False

    def __init__(self, name: str, most_slots: int) -> None:
        super().__init__(name, self._on_copies, lambda *types, count, written: types[:written])
        self._most_slots = most_slots
        self.kernel = self._in_place
        self.updates = lambda *types, count, written: written

    def _in_place(self, *types: ArrayType, count: int, written: int) -> Callable[..., None]:
        return functools.partial(getattr(kernels.dispatch.cpu, f"{self.name}_flat"), count)

    def _on_copies(self, xp: Any, *arrays: Array, count: int, written: int) -> list[Array]:
        copies = [xp.array(array, order="C") for array in arrays[:written]]
        self._in_place(count=count, written=written)(*copies, *map(np.asarray, arrays[written:]))
        return copies

    def _run_kernel(self, count: int, written: int, *arrays: Any, **options: Any) -> None:
        weights, *slots = (arrays[start : start + count] for start in range(0, written, count))
        grads = arrays[written : written + count]
        absent = [None] * (self._most_slots - len(slots))
        numbers = map(float, arrays[written + count :])
        getattr(kernels, self.name)(weights, grads, *slots, *absent, *numbers, **options)

    def record(
        self, params: list[Param], grads: list[Tensor], numbers: Sequence[Tensor | float]
    ) -> None:
        """Assign the weights and slots in `params`, which are on the CPU."""
        scalars = [x if isinstance(x, Tensor) else wrap(np.float64(x)) for x in numbers]
        values = self(*params, *grads, *scalars, count=len(grads), written=len(params))
        if values[0]._array is None:
            return values[0]._tape.write(params, values)  # type: ignore[no-any-return]
        for param, value in zip(params, values, strict=True):
            param.assign(value)

    def launch(
        self, params: list[Param], grads: list[Tensor], numbers: Sequence[Any], final: bool
    ) -> None:
        """The same on a GPU. If `final`, it cannot be undone, and slots may be overwritten."""
        count = len(grads)
        # Every op has seen the weights' arrays, so their new values go elsewhere.
        weights = [p._array for p in params[:count]]
        updated = list(map(xumo.get_array_module(weights[0]).empty_like, weights))
        slots = [p._array if final and not p._exposed else p._array.copy() for p in params[count:]]
        operands = *weights, *slots, *[g._data for g in grads], *numbers
        self._run_kernel(
            count, len(params), *operands, halted=checks.halted(weights[0]), out=updated
        )
        for param, array in zip(params, updated + slots, strict=True):
            if final:
                vars(param).update(_array=array, _exposed=False, _version=journal.clock.tick())
            else:
                param._adopt(array, exposed=False)


ADAM_UPDATE = FusedUpdate("adam_update", 3)
SGD_UPDATE = FusedUpdate("sgd_update", 1)
