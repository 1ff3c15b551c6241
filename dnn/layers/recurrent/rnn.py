"""`RNN`: a cell, run over time."""

import functools
from typing import Any

from dnn import ops
from dnn.core import arguments, tree
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.core.sizes import tried
from dnn.graph import Param, Shape, Tensor
from dnn.layers.base import conversion
from dnn.layers.base.input_spec import InputSpec, check_shape
from dnn.layers.base.layer import Layer, is_training
from dnn.layers.base.masks import Rules
from dnn.layers.recurrent import protocol
from dnn.layers.recurrent.fused import fused_cell
from dnn.layers.recurrent.projecting import ProjectingCell
from dnn.layers.recurrent.scan import one_sequence, step_mask
from dnn.ops.nn.recurrent import recurrent
from dnn.ops.nn.scan import States, scan


class RNN(Layer):
    """Run a cell over the second axis of (batch, steps, ...).

    Args:
        cell: A layer with `state_size` and `call(inputs, states) -> (output, states)`, or a list
            of them to stack.
        return_sequences: Whether to return the output of every step, or only of the last.
        return_state: Whether the final states follow the output, in one tuple.
        go_backwards: Whether to start at the last step. The outputs, and their mask, are in the
            order in which they were computed.
        stateful: Whether each row starts from the final state of that row in the batch before.
            The batch size is then fixed, and no gradient flows between batches.
        unroll: A hint for other runtimes, which changes nothing.
        zero_output_for_mask: Whether a returned sequence is zero at masked steps, instead of
            repeating the step before.

    Attributes:
        states: In a stateful layer that is built, the states as Params; otherwise None.
    """

    def __init__(
        self,
        cell: Any,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(cell, (list, tuple)):
            cell = protocol.StackedRNNCells(cell, dtype=self.dtype)
        self.cell = protocol.checked_cell(self, "cell", cell)
        self.return_sequences = arguments.flag(self, "return_sequences", return_sequences)
        self.return_state = arguments.flag(self, "return_state", return_state)
        self.go_backwards = arguments.flag(self, "go_backwards", go_backwards)
        self.stateful = arguments.flag(self, "stateful", stateful)
        self.unroll = arguments.flag(self, "unroll", unroll)
        self.zero_output_for_mask = arguments.flag(
            self, "zero_output_for_mask", zero_output_for_mask
        )
        self.state_size = protocol.as_list(self.cell.state_size)
        self.states: States | None = None
        self.input_spec = self._spec_of_cell()

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        batch = sequences_shape[0]
        if self.stateful and batch is None:
            raise DNNShapeError(
                f"{self.label} is stateful, so it needs a fixed batch size, but got shape "
                f"{tuple(sequences_shape)}. Give one, as in `Input(shape, batch_size=32)`."
            )
        protocol.build_cell(self.cell, _one_step(sequences_shape))
        if initial_state_shape is None and not all(part.built for part in self.cell._family()):
            self._step_shapes(sequences_shape)
        self.input_spec = self._spec_of_cell()
        if self.stateful:
            self.states = tree.map_structure(
                lambda state: Param(state, None, state.dtype, trainable=False, name="rnn_state"),
                protocol.as_list(self.get_initial_state(batch)),
            )

    def compute_output_shape(self, sequences_shape: Shape, initial_state_shape: Any = None) -> Any:
        check_shape(self, self._spec_of_cell(), sequences_shape)
        self._check_sizes(sequences_shape)
        output, states = self._step_shapes(sequences_shape)
        if self.return_sequences:
            output = *sequences_shape[:2], *output[1:]
        return (output, *states) if self.return_state else output

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        mask = step_mask(previous_mask, inputs) if self.return_sequences else None
        rules = self._mask_rules
        if mask is not None and self.go_backwards and not (rules and rules.is_keras):
            mask = ops.flip(mask, 1)
        return [mask, *[None] * len(self.state_size)] if self.return_state else mask

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Any = None,
        training: bool | None = None,
    ) -> Any:
        self._check_sizes(sequences.shape)
        mask = step_mask(mask, sequences)
        kind = (
            initial_state is None
            # The product with a first state of zeros is left out, and would hide a NaN weight.
            and tried(sequences.shape[1]) != 1
            and self._has_no_states(training)
            and fused_cell(self.cell, sequences)
        )
        if kind:
            return in_own_type(self, self._as_one_op(kind, sequences, [], mask, [[], []])[0])
        start = self._starting_states(sequences.shape[0], initial_state)
        with one_sequence():
            last, outputs, states = self.inner_loop(sequences, start, mask, training)
        if self.states is not None:
            for held, state in zip(tree.flatten(self.states), tree.flatten(states), strict=True):
                held.assign(state)
        output = outputs if self.return_sequences else last
        return in_own_type(self, (output, *states) if self.return_state else output)

    def _drops_mask_under(self, rules: Rules) -> bool:
        return rules.drops_after_sequences

    def inner_loop(
        self, sequences: Tensor, initial_state: States, mask: Any, training: bool | None = None
    ) -> tuple[Tensor, Tensor, States]:
        """Return the last output, the outputs as (batch, steps or 1, ...), and the final states."""
        cell = self.cell
        loop = functools.partial(scan, backwards=self.go_backwards, outputs=self._outputs())
        if not (isinstance(cell, ProjectingCell) and cell._is_plain()):
            step = functools.partial(protocol.advance, cell, training=training)
            return loop(step, sequences, mask, initial_state)
        x = conversion.cast(sequences, cell._dtype) if cell.autocast else sequences
        states, noise, recurrent_noise = cell._begin(x.detach()[:, 0], initial_state, training)
        kind = fused_cell(cell, x)
        if kind is None:
            project = functools.partial(cell._project, noise=noise)
            return loop(cell._stepper(recurrent_noise), x, mask, states, project=project)
        results = self._as_one_op(kind, x, states, mask, [noise, recurrent_noise])
        states = results[-len(states) :]
        return states[0], results[0] if self.return_sequences else states[0][:, None], states

    def get_initial_state(self, batch_size: int | None) -> States:
        """Return the states that a sequence starts from: zeros, unless the cell says otherwise."""
        return protocol.initial_state(self.cell, batch_size)

    def reset_state(self) -> None:
        """Make the next batch of a stateful layer start from `get_initial_state`."""
        if self.states is not None:
            self._assign_states(self.get_initial_state(self._batch_size()))

    def reset_states(self) -> None:
        """Another name for `reset_state`."""
        self.reset_state()

    def saved_state(self) -> dict[str, Any]:
        return {"states": [s.numpy() for s in tree.flatten(self.states)]} if self.states else {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Take back the states. They belong to rows, so at another batch size they are reset."""
        saved = state.get("states")
        if self.states and saved and len(saved[0]) == self._batch_size():
            self._assign_states(saved)
        else:
            self.reset_state()

    def _require_resumable(self, state: dict[str, Any]) -> None:
        saved, batch = state.get("states"), self._batch_size()
        if batch and saved and len(saved[0]) != batch and any(part.any() for part in saved):
            raise DNNShapeError(
                f"{self.label} was saved in the middle of {len(saved[0])} sequences, so it cannot "
                f"go on with batches of {batch}. Use that batch size, or `load_weights` to start "
                "new sequences."
            )

    def _assign_states(self, values: Any) -> None:
        pairs = zip(tree.flatten(self.states), tree.flatten(values), strict=True)
        for held, array in [(held, held._checked(value)) for held, value in pairs]:
            held.assign(array)

    def _has_no_states(self, training: bool | None) -> bool:
        """Tell whether the states start at zero, and nothing but the loop itself looks at them."""
        cell = self.cell
        if self.stateful or self.return_state or not isinstance(cell, ProjectingCell):
            return False
        noisy = is_training(training) and (cell.dropout or cell.recurrent_dropout)
        return not (
            noisy
            or any(
                getattr(getattr(self, name), "__func__", None) is not method
                for name, method in _OWN_METHODS.items()
            )
        )

    def _as_one_op(self, kind: Any, x: Tensor, states: States, mask: Any, noises: Any) -> States:
        cell, settings = self.cell, (kind[0], kind[1], self.go_backwards, self._outputs())
        weights = cell.kernel, cell.recurrent_kernel, cell.bias
        return recurrent(settings, x, *weights, states, mask, noises)

    def _outputs(self) -> str:
        every = "zeroed" if self.zero_output_for_mask else "every"
        return every if self.return_sequences else "last"

    def _not_weights(self) -> set[Any]:
        return set(tree.flatten(vars(self).get("states")))

    def _batch_size(self) -> int | None:
        return tree.flatten(self.states)[0].shape[0] if self.states else None

    def _spec_of_cell(self) -> InputSpec:
        """Return what a built-in cell requires, with the steps; other cells check at each step."""
        spec = self.cell.input_spec
        if not isinstance(self.cell, ProjectingCell) or not isinstance(spec, InputSpec):
            return InputSpec(min_ndim=2)
        if spec.shape is not None:
            return InputSpec(shape=(None, None, *spec.shape[1:]))
        return InputSpec(ndim=spec.ndim and spec.ndim + 1)

    def _check_sizes(self, shape: Shape) -> None:
        if shape[1] == 0:
            raise DNNShapeError(f"{self.label} expects one step or more, but got shape {shape}.")
        if self.built and self.stateful != (self.states is not None):
            raise DNNValueError(
                f"{self.label} was built with stateful={not self.stateful}. Make a new layer, and "
                "copy the weights with `set_weights`."
            )
        if (batch := self._batch_size()) is not None and shape[0] not in (None, batch):
            raise DNNShapeError(
                f"{self.label} is stateful, with a state for each of {batch} rows, but got a batch "
                f"of {shape[0]}. Pass `batch_size={batch}`, and a multiple of {batch} rows."
            )

    def _step_shapes(self, sequences_shape: Shape) -> Any:
        return protocol.step_shapes(self.cell, _one_step(sequences_shape), self.get_initial_state)

    def _starting_states(self, batch: int, given: Any) -> States:
        if self.states is None:
            states = protocol.as_list(self.get_initial_state(batch))
        else:  # Detached, since backward refuses a Param that has been written to since.
            states = tree.map_structure(Tensor.detach, self.states)
        if given is None:
            return states
        states = protocol.arranged_like(states, given, "`initial_state`")
        shapes = [state.shape for state in tree.flatten(states)]
        if any(shape[:1] != (batch,) for shape in shapes):
            raise DNNShapeError(
                f"{self.label} expects an `initial_state` with a row for each of its {batch} "
                f"sequences, but got shapes {shapes}."
            )
        return states


# As they are written, so that one which is replaced on `RNN` itself is noticed too.
_OWN_METHODS = {name: vars(RNN)[name] for name in ("inner_loop", "get_initial_state")}


def _one_step(sequences_shape: Shape) -> Shape:
    return sequences_shape[0], *sequences_shape[2:]


def in_own_type(layer: Layer, outputs: Any) -> Any:
    """Cast the floats that a layer's parts return, which may have other types than it has."""
    return tree.map_structure(
        lambda y: conversion.cast(y, layer._dtype) if layer.autocast and y.dtype.kind == "f" else y,
        outputs,
    )
