"""`Operation`: an op that is called on Tensors. It is recorded, or else runs at once."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np

from dnn import xumo
from dnn.core.errors import DNNError, DNNIndexError, DNNShapeError, DNNTypeError
from dnn.graph.context import context
from dnn.graph.link import Link, RecordedLink, record, without_link
from dnn.graph.masking import IGNORE, current_mode
from dnn.graph.node import Gradients, LayerNode
from dnn.graph.tape import tape_for
from dnn.graph.tensor import Tensor, owned, traces, wrap
from dnn.graph.transfer import gather_on, gpu_among
from dnn.ir.op import Op
from dnn.ir.types import same_as_first


class Operation(Op, LayerNode):
    """An op with a gradient, which a subclass gives in `_pull_back`.

    Its options are part of the key of a plan, so they are hashable and seldom change. Numbers
    that vary from step to step, indices and random keys are inputs.

    Args:
        label: The public function that messages name, if that is not the op's own name.
    """

    differentiable = True
    _follows_masks = True
    # Whether its one result picks among its inputs, and its rule finds the picks by comparing.
    _selects = False
    # Runs the op on inputs with masks. Installed by `ops`.
    _follow: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        infer: Callable[..., Any] | None = None,
        label: str | None = None,
    ) -> None:
        super().__init__(name, forward, infer)
        self._public_name = label or name

    @property
    def label(self) -> str:
        return f"ops.{self._public_name}"

    def __call__(self, *inputs: Tensor, **options: Any) -> Any:
        for x in inputs:
            if x.mask is not None and self._follows_masks and (mode := current_mode()) != IGNORE:
                return self._follow(inputs, options, mode)
        tape = tape_for(inputs)
        if tape is not None and (results := tape.apply(self, inputs, options)) is not None:
            return results
        return self._at_once(inputs, options)

    def _results(self, link: Link) -> list[Tensor]:
        """Return the outputs of one of its Links, for its rule."""
        if self._selects and type(link) is RecordedLink:
            # An input that was not kept comes back rounded otherwise, and would match nothing.
            # Within one record, a plan computes the two only once.
            return [self(*link.inputs, **link.options)]
        return [link._output(index) for index in range(link.num_outputs)]

    def _replaying(self) -> Any:
        return nullcontext()  # An op has no state, and its random keys are among its inputs.

    def _at_once(self, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        if traces and context.watch is not None:
            context.watch.ran(self, inputs, options)
        arrays = [x._data for x in inputs]
        xp = xumo.get_array_module(*arrays)
        if xp is np:
            return self._run(xp, inputs, arrays, options)
        with gpu_among(arrays) as device:  # type: ignore[union-attr]
            moved = gather_on(device, inputs)
            return self._run(xp, moved, [x._data for x in moved], options)

    def _run(
        self, xp: Any, inputs: Sequence[Tensor], arrays: list[Any], options: dict[str, Any]
    ) -> Any:
        try:
            found = self.forward(xp, *arrays, **options)
        except (IndexError, TypeError, ValueError) as error:
            raise self.explain(error, arrays) from None
        several = isinstance(found, tuple | list)
        ys = [xp.asarray(y) for y in found] if several else [xp.asarray(found)]
        if not several and ys[0].dtype.kind != "f":
            if context.observer is not None:
                context.observer.ran(self, inputs, ys)
            (result,) = without_link(inputs, ys)
            result._maker = self.label
            return result
        # With no gradient the result is a constant, as if it had no inputs to go back to.
        results = record(
            self, inputs if self.differentiable else [*map(_constant, inputs)], ys, options
        )
        return tuple(results) if several else results[0]

    def explain(self, error: Exception, arrays: Sequence[Any]) -> Exception:
        """Return dnn's error for one that the formula has raised on these arrays."""
        if isinstance(error, DNNError) or not isinstance(
            error, IndexError | TypeError | ValueError
        ):
            return error
        given = " and ".join(f"{x.dtype} of shape {x.shape}" for x in arrays)
        message = f"{self.label} cannot take {given}: {str(error).strip()}"
        if isinstance(error, ValueError):
            return DNNShapeError(message)
        return DNNTypeError(message) if isinstance(error, TypeError) else DNNIndexError(message)


class Identity(Operation):
    """Gives the values of its first input, for the sake of what it does to their gradient."""

    def __init__(self, name: str, *, differentiable: bool = True) -> None:
        super().__init__(name, lambda xp, x, *others, **options: x, same_as_first)
        self.differentiable = differentiable

    def _at_once(self, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        array = owned(inputs[0])._data
        return record(self, inputs, (array,), options)[0] if self.differentiable else wrap(array)

    def _pull_back(self, link: Link, dys: Gradients, needs: tuple[bool, ...]) -> Gradients:
        return dys


_ALIAS = Identity("alias")
_DETACH = Identity("detach", differentiable=False)
_ALIAS._follows_masks = _DETACH._follows_masks = False


def alias(x: Tensor) -> Tensor:
    """Return another Tensor with the values, gradient path, mask and logits of `x`."""
    y: Tensor = _ALIAS(x)
    y.mask, y._logits = x.mask, x._logits
    return y


def _detach(x: Tensor) -> Any:
    """A value that is at hand stays so, unless it is a weight's or a trace has to follow it."""
    if x._array is None or x._is_weight or ((tape := context.tape()) is not None and tape.trace):
        return _DETACH(x)
    return _constant(x)


def _constant(x: Tensor) -> Tensor:
    y = wrap(x._data)
    y._borrowed, y._is_drawn = x._borrowed, x._is_drawn
    return y


Tensor._detached = _detach
