"""A built-in cell's whole loop on the kernels: as one node of the graph, or inside a block."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dnn import activations, xumo
from dnn.graph import LayerNode, Param, Tensor
from dnn.graph.tensor import wrap
from dnn.layers.base.fused import kernel_activation
from dnn.layers.blocks.packing import Packs
from dnn.layers.recurrent.cells import GRUCell, LSTMCell, SimpleRNNCell
from dnn.layers.recurrent.projecting import Noise
from dnn.layers.recurrent.scan import States, one_sequence
from dnn.runtime import kernels
from dnn.runtime.kernels.types import Recurrence
from dnn.xumo import Array

# By exact type, since a subclass may change any part of a step.
_CELLS = {SimpleRNNCell: "simple", LSTMCell: "lstm", GRUCell: "gru"}


class Loop(NamedTuple):
    """What the kernels need to know of a layer.

    Attributes:
        noisy: Whether a run in a block applies dropout.
    """

    cell: Any
    settings: Recurrence
    weights: list[Param]
    noisy: bool

    @classmethod
    def of(cls, layer: Any, x: Array, training: bool | None = False) -> "Loop | None":
        """Return the loop of an `RNN`, if the kernels do all that its cell would do to `x`."""
        cell = layer.cell
        name = _CELLS.get(type(cell))
        if not (name and kernels.fits(x) and x.ndim == 3 and x.shape[2] and _is_unchanged(cell)):
            return None
        activation = kernel_activation(cell.activation)
        if activation is None or activation in kernels.KEEP_INPUT:
            return None
        weights = weights_of(cell)
        if x.dtype != cell._dtype or not all(_is_like(weight.data, x) for weight in weights):
            return None
        if name == "gru" and not cell.reset_after:
            name = "gru_before"
        every = "zeroed" if layer.zero_output_for_mask else "every"
        settings = name, activation, layer.go_backwards, every if layer.return_sequences else "last"
        noisy = bool(training and (cell.dropout or cell.recurrent_dropout))
        return cls(cell, settings, weights, noisy)

    def packed(self, packs: Packs) -> Callable[[Array], Array]:
        """Return the function from the input to the output, without dropout or gradients."""
        kernel, recurrent = (packs.get(w, None, w.shape).kernel for w in self.weights[:2])
        bias = self.weights[2].data if len(self.weights) > 2 else None
        return functools.partial(kernels.packed_recurrent, self.settings, kernel, recurrent, bias)


def weights_of(cell: Any) -> list[Param]:
    return [w for w in (cell.kernel, cell.recurrent_kernel, cell.bias) if w is not None]


def _is_unchanged(cell: Any) -> bool:
    gate = getattr(cell, "recurrent_activation", activations.sigmoid)
    patched = not vars(cell).keys().isdisjoint(cell._forms.hooks)
    return cell.built and cell._is_plain() and gate is activations.sigmoid and not patched


def _is_like(array: Array, x: Array) -> bool:
    return type(array) is type(x) and array.dtype == x.dtype


def _stacked(noise: Noise) -> Array | None:
    arrays = [factors.data for factors in noise]
    return xumo.get_array_module(arrays[0]).stack(arrays) if arrays else None


class Run:
    """One pass of a loop over raw arrays.

    Args:
        arrays: The input, the states unless they are zero, and the weights.
        needs: For each of those, whether it needs a gradient. If none does, no history is kept.
        noises: For the input and for the state. By default they are drawn, if the loop is `noisy`.

    Attributes:
        results: The outputs of every step, if the layer returns them, and then the final states.
    """

    def __init__(
        self,
        loop: Loop,
        arrays: Sequence[Array],
        needs: Sequence[bool],
        mask: Array | None = None,
        noises: Sequence[Noise] | None = None,
    ) -> None:
        x, split = arrays[0], len(arrays) - len(loop.weights)
        h, c = (*arrays[1:split], None, None)[:2]
        kernel, recurrent_kernel = arrays[split : split + 2]
        bias = arrays[-1] if len(loop.weights) > 2 else None
        noise, recurrent_noise = map(_stacked, noises or _draw(loop, x))
        self._given = loop.settings, kernel, recurrent_kernel, mask, noise, recurrent_noise
        y, h, c, self._history = kernels.recurrent(*self._given, x, bias, h, c, True in needs)
        self.results = [result for result in (y, h, c) if result is not None]
        self._shape, self._split, self._every = x.shape, split, y is not None

    def backward(self, needs: Sequence[bool], *dys: Array) -> tuple[Any, ...]:
        """Return the gradients of `arrays`, given those of the first few `results`."""
        dy, dh, dc = (*dys, None, None)[:3] if self._every else (None, *dys, None)[:3]
        split = self._split
        wanted = needs[0], *(*needs[split:], False)[:3], True in needs[1:split]
        dx, *dweights, dh, dc = kernels.recurrent_backward(
            *self._given, self._shape, self._history, dy, dh, dc, wanted
        )
        return *(dx, dh, dc)[:split], *dweights[: len(needs) - split]


def _draw(loop: Loop, x: Array) -> Sequence[Noise]:
    if not loop.noisy:
        return [], []
    with one_sequence():
        states = loop.cell.get_initial_state(len(x))
        return tuple(loop.cell._begin(wrap(x[:, 0]), states, training=True)[1:])


class LoopNode(LayerNode):
    """From (x, *states, *weights) to the outputs of every step, if it has them, and the states.

    Args:
        definition: Does the same to `x` and a list of states, and returns what `inner_loop` does.
    """

    def __init__(
        self,
        loop: Loop,
        mask: Tensor | None,
        noises: Sequence[Noise],
        definition: Callable[[Tensor, States], Any],
    ) -> None:
        self._loop, self._mask, self._noises, self._definition = loop, mask, noises, definition
        self._num_weights, self._every = len(loop.weights), loop.settings[3] != "last"

    @property
    def label(self) -> str:
        return f"the loop of {self._loop.cell.label}"

    def call(self, x: Tensor, *states: Tensor) -> Any:
        _, outputs, final = self._definition(x, list(states))
        return [outputs, *final] if self._every else final

    def forward_node(self, *arrays: Array) -> Any:
        mask = None if self._mask is None else self._mask.data.astype("float32")
        self._run = Run(self._loop, arrays, self.needs_grad, mask, self._noises)
        return self._run.results

    def backward_node(self, *dys: Array) -> Any:
        return self._run.backward(self.needs_grad, *dys)
