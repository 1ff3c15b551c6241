"""The recurrent layers: cuBLAS products, and one launch a step for the gates.

Inside, time is the first axis and is in running order, so that each step is contiguous.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn.core.errors import DNNValueError
from dnn.runtime.cuda.columns import column_totals
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import Shape, activation_code, expect_rank, read, read_optional
from dnn.runtime.kernels.types import CELLS, KEEP_INPUT, OUTPUTS, Recurrence
from dnn.xumo import Array

# For each of CELLS: its gates, and how many values its formula keeps for a unit.
_PARTS = (1, 1), (4, 5), (3, 5), (3, 4)
_RESET = len(CELLS)


class _Share:
    """`(operand * noise) @ weights` along the last axis, for some gates."""

    def __init__(
        self, xp: Any, weights: Array, noise: Array | None, gates: range, units: int
    ) -> None:
        if noise is not None and len(noise) > 1:
            groups = [(noise[gate], slice(gate * units, (gate + 1) * units)) for gate in gates]
        else:
            columns = slice(gates.start * units, gates.stop * units)
            groups = [(None if noise is None else noise[0], columns)]
        # cuBLAS would otherwise be given a fresh contiguous copy at every step.
        self._groups = [(n, own, xp.ascontiguousarray(weights[:, own])) for n, own in groups]
        self._xp, self._width = xp, weights.shape[1]

    def forward(self, operand: Array, sums: Array | None = None) -> Array:
        """Return all gates' sums. Those of other shares are left as they were in `sums`."""
        for factors, columns, weights in self._groups:
            product = self._dot(_scaled(operand, factors), weights)
            if product.shape[-1] == self._width:
                return product
            if sums is None:
                sums = self._xp.zeros((*operand.shape[:-1], self._width), np.float32)
            sums[..., columns] = product
        return sums

    def backward(self, dsums: Array) -> Array:
        parts = [_scaled(self._dot(dsums[..., own], w.T), n) for n, own, w in self._groups]
        return sum(parts[1:], parts[0])

    def weight_gradients(self, operands: Array, dsums: Array) -> list[Array]:
        """Return the gradient of each group's columns."""
        return [
            self._xp.dot(_rows(_scaled(operands, factors)).T, _rows(dsums)[:, columns])
            for factors, columns, _ in self._groups
        ]

    def _dot(self, a: Array, matrix: Array) -> Array:
        return self._xp.dot(_rows(a), matrix).reshape(*a.shape[:-1], matrix.shape[1])


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _scaled(x: Array, factors: Array | None) -> Array:
    return x if factors is None else x * factors


class _Loop:
    """The checked arguments that both passes take."""

    def __init__(self, card: Card, shape: Shape, settings: Recurrence, *arrays: Any) -> None:
        cell, activation, self.backwards, self.outputs = settings
        if cell not in CELLS or self.outputs not in OUTPUTS or activation in KEEP_INPUT:
            raise DNNValueError(f"{card.owner}: there is no kernel for settings {settings!r}.")
        kernel, recurrent_kernel, mask, noise, recurrent_noise = arrays
        expect_rank(card, "x", shape, 3)
        expect_rank(card, "recurrent_kernel", recurrent_kernel.shape, 2)
        self.card, self.cell, self.code = card, CELLS.index(cell), activation_code(card, activation)
        (self.batch, self.steps, features), self.units = shape, len(recurrent_kernel)
        self.gates, parts = _PARTS[self.cell]
        self.width, self.kept = self.gates * self.units, parts * self.units
        self.lstm, self.after, self.before = (cell == name for name in CELLS[1:])
        mask = read_optional(card, "mask", mask, shape[:2])
        self.mask = None if mask is None else self.in_running_order(mask)
        self.input = self._share(kernel, features, noise, range(self.gates))
        weights = recurrent_kernel, self.units, recurrent_noise
        self.state = self._share(*weights, range(self.gates - self.before))
        self.candidate: Any = self._share(*weights, range(2, 3)) if self.before else None

    def in_running_order(self, x: Array) -> Array:
        return (x.swapaxes(0, 1)[::-1] if self.backwards else x.swapaxes(0, 1)).copy(order="C")

    def unmasked(self, x: Array) -> Array:
        """Zero the masked steps, where a NaN would otherwise reach the weights' gradients."""
        return x if self.mask is None else self.card.cupy.where(self.mask[..., None] != 0, x, 0)

    def own_state(self, name: str, state: Array | None) -> Array:
        shape = self.batch, self.units
        if state is None:
            return self.card.cupy.zeros(shape, np.float32)
        return read(self.card, name, state, shape).copy()

    def launch(self, name: str, cell: int, step: int, *arrays: Any) -> None:
        mask = None if self.mask is None else self.mask[step]
        sizes = self.batch, self.units, self.width, self.kept
        arguments = cell, *self.code, *sizes, mask, *arrays, self.outputs == "zeroed"
        self.card.launch(name, self.batch * self.units, *arguments)

    def _share(self, weights: Array, depth: int, noise: Array | None, gates: range) -> _Share:
        weights = read(self.card, "a kernel", weights, (depth, self.width))
        if noise is not None:
            sets = 1 if noise.shape[:1] == (1,) else self.gates
            noise = read(self.card, "noise", noise, (sets, self.batch, depth))
        return _Share(self.card.cupy, weights, noise, gates, self.units)


def recurrent(*arguments: Any) -> tuple[Any, ...]:
    *common, x, bias, h, c, need_history = arguments
    with Card("recurrent", x) as card:
        card.check("x", x)
        loop = _Loop(card, x.shape, *common)
        bias = read_optional(card, "bias", bias, (2, loop.width) if loop.after else (loop.width,))
        h, c = loop.own_state("h", h), loop.own_state("c", c)
        y, history = _forward(
            loop, loop.unmasked(loop.in_running_order(x)), bias, h, c, need_history
        )
        y = None if y is None else y.swapaxes(0, 1).copy(order="C")
        return y, h, c if loop.lstm else None, history if need_history else None


def _forward(loop: _Loop, x: Array, bias: Any, h: Array, c: Array, need_history: bool) -> Any:
    card, inputs = loop.card, loop.input.forward(x)
    if bias is not None:
        inputs += bias[0] if loop.after else bias
    y = None if loop.outputs == "last" else card.empty((loop.steps, *h.shape))
    length = loop.steps if need_history else 1
    kept = card.empty((length, loop.batch, loop.kept))
    operands = card.empty((1 + loop.before, length, *h.shape))
    for step in range(loop.steps):
        sums, place = loop.state.forward(h), step % length
        if bias is not None and loop.after:
            sums += bias[1]
        arrays = kept[place], h, c, inputs[step], sums, sums
        if loop.before:
            loop.launch("cell_step", _RESET, step, *arrays, None)
            loop.candidate.forward(c, sums)
        if need_history:
            for operand, state in zip(operands, (h, c), strict=False):
                operand[step] = state
        loop.launch("cell_step", loop.cell, step, *arrays, None if y is None else y[step])
    return y, (x, kept, operands)


def recurrent_backward(*arguments: Any) -> tuple[Any, ...]:
    *common, shape, history, dy, dh, dc, needs = arguments
    with Card("recurrent_backward", common[1]) as card:
        loop, (x, kept, operands) = _Loop(card, tuple(shape), *common), history
        kept = read(card, "history", kept, (loop.steps, loop.batch, loop.kept))
        dy = read_optional(card, "dy", dy, (loop.batch, loop.steps, loop.units))
        dh, dc = loop.own_state("dh", dh), loop.own_state("dc", dc)
        dinputs, dsums = _backward(loop, kept, dy, dh, dc)
        dx = loop.input.backward(dinputs) if needs[0] else None
        if dx is not None:
            dx = (dx[::-1] if loop.backwards else dx).swapaxes(0, 1).copy(order="C")
        dweights = _weight_gradients(loop, x, operands, dinputs, dsums, needs[1:4])
        return dx, *dweights, dh if needs[4] else None, dc if needs[4] and loop.lstm else None


def _backward(loop: _Loop, kept: Array, dy: Any, dh: Array, dc: Array) -> tuple[Array, Array]:
    """Take dh and dc back to the start, and return the gradients of both shares of the gates."""
    dinputs = loop.card.cupy.zeros((loop.steps, loop.batch, loop.width), np.float32)
    dsums = dinputs.copy() if loop.after else dinputs
    dys = [None] * loop.steps if dy is None else dy.swapaxes(0, 1).copy(order="C")
    for step in reversed(range(loop.steps)):
        arrays = kept[step], dh, dc, dinputs[step], dsums[step]
        loop.launch("cell_step_backward", loop.cell, step, *arrays, dys[step])
        if loop.before:
            dc[...] = loop.candidate.backward(dsums[step])
            loop.launch("cell_step_backward", _RESET, step, *arrays, None)
        dh += loop.state.backward(dsums[step])
    return dinputs, dsums


def _weight_gradients(
    loop: _Loop, x: Array, operands: Array, dinputs: Array, dsums: Array, needs: Sequence[bool]
) -> tuple[Any, ...]:
    xp, dkernel, drecurrent, dbias = loop.card.cupy, None, None, None
    if needs[0]:
        dkernel = xp.concatenate(loop.input.weight_gradients(x, dinputs), 1)
    if needs[1]:
        shares = zip((loop.state, loop.candidate), map(loop.unmasked, operands), strict=False)
        drecurrent = xp.concatenate([g for s, a in shares for g in s.weight_gradients(a, dsums)], 1)
    if needs[2]:
        dbias = column_totals(loop.card, dinputs)
        dbias = xp.stack([dbias, column_totals(loop.card, dsums)]) if loop.after else dbias
    return dkernel, drecurrent, dbias
