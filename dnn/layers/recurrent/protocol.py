"""Keras's cell protocol, and the cell that stacks others.

A cell is a layer with `state_size` and `call(inputs, states) -> (output, states)`, and
optionally `get_initial_state(batch_size)`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from dnn import ops
from dnn.core import arguments, tree
from dnn.core.errors import DNNShapeError, DNNTypeError
from dnn.graph import Shape, Tensor
from dnn.graph.probing import probe
from dnn.layers.base import building
from dnn.layers.base.layer import Layer
from dnn.ops.nn.scan import States


def checked_cell(owner: Layer, name: str, cell: Any) -> Any:
    sizes = tree.flatten(getattr(cell, "state_size", None))
    if not isinstance(cell, Layer) or not all(map(arguments.is_integer, sizes)):
        expected = "a layer whose `state_size` is an integer or a list of them, such as LSTMCell(8)"
        raise arguments.invalid(owner, name, expected, cell)
    return cell


def as_list(states: Any) -> States:
    return list(states) if isinstance(states, (list, tuple)) else [states]


def initial_state(cell: Any, batch_size: Any) -> States:
    if hasattr(cell, "get_initial_state"):
        return as_list(cell.get_initial_state(batch_size=batch_size))
    sizes = as_list(cell.state_size)
    return as_list(tree.map_structure(lambda n: ops.zeros((batch_size, n), cell.dtype), sizes))


def arranged_like(states: States, given: Any, what: str) -> States:
    """Return the tensors in `given`, nested as `states` are."""
    flat, count = tree.flatten(given), len(tree.flatten(states))
    if len(flat) != count or not all(isinstance(state, Tensor) for state in flat):
        raise DNNShapeError(
            f"{what} must be {count} tensor{'s' * (count != 1)}, one for each of the cell's "
            f"states, but got {building.shapes_of(given)}."
        )
    return list(tree.pack_as(states, flat))


def advance(
    cell: Any, x: Tensor, states: States, training: bool | None = None
) -> tuple[Tensor, States]:
    """Run one step of any cell."""
    result = cell(x, states, training=training)
    if type(result) is tuple and len(result) == 2 and type(result[0]) is Tensor:
        y, new = result
        # The usual answer, a flat list of tensors, needs no rearranging.
        if type(new) is list and len(new) == len(states):
            for state in (*new, *states):
                if type(state) is not Tensor:
                    break
            else:
                return y, new.copy()
    if not (isinstance(result, (list, tuple)) and len(result) == 2 and ops.is_tensor(result[0])):
        raise DNNTypeError(
            f"The `call` of {cell.label} must return `(output, states)`, with one tensor as the "
            f"output, but returned shapes {building.shapes_of(result)}."
        )
    return result[0], arranged_like(states, result[1], f"The states that {cell.label} returns")


def build_cell(cell: Any, shape: Shape) -> None:
    """Run a cell's own `build`. The default one would call the cell without states."""
    if not cell.built and cell._forms.has_build:
        cell.build(shape)


def step_shapes(cell: Any, shape: Shape, start: Callable[[int], Any] | None = None) -> Any:
    """Return the shapes of a step's output and states, by building the cell and running it.

    `start` gives the states for a batch size; by default the cell does.
    """

    def first_step(x: Tensor) -> Any:
        batch = x.shape[0]
        return advance(cell, x, as_list(start(batch)) if start else initial_state(cell, batch))

    build_cell(cell, shape)
    return building.shapes_of(probe(first_step, (building.placeholders(shape, cell.dtype),), {}))


class StackedRNNCells(Layer):
    """Several cells as one: each feeds the next, and the states are a list for each."""

    def __init__(self, cells: Sequence[Layer], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(cells, (list, tuple)) or not cells:
            raise arguments.invalid(self, "cells", "a list of one cell or more", cells)
        self.cells = [checked_cell(self, f"cells[{i}]", cell) for i, cell in enumerate(cells)]

    @property
    def state_size(self) -> list[Any]:
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> Any:
        last = self.cells[-1]
        return getattr(last, "output_size", None) or tree.flatten(last.state_size)[0]

    def get_initial_state(self, batch_size: int | None = None) -> States:
        """Return a list with the initial state of each cell."""
        return [initial_state(cell, batch_size) for cell in self.cells]

    def build(self, input_shape: Shape) -> None:
        for cell in self.cells:
            input_shape, _ = step_shapes(cell, input_shape)

    def call(self, inputs: Tensor, states: Any, training: bool | None = None) -> Any:
        if not isinstance(states, (list, tuple)) or len(states) != len(self.cells):
            raise DNNShapeError(
                f"{self.label} expects a list with the states of each of its {len(self.cells)} "
                f"cells, but got shapes {building.shapes_of(states)}."
            )
        new_states = []
        for cell, own in zip(self.cells, states, strict=True):
            inputs, new = advance(cell, inputs, as_list(own), training=training)
            new_states.append(tree.pack_as(own, tree.flatten(new)))
        return inputs, new_states
