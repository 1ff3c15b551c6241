"""`Movable`: the part of a model that goes from one device to another."""

from typing import Any, Self

from dnn import optimizers, xumo
from dnn.core import checks
from dnn.core.members import Default, members
from dnn.graph import Tensor
from dnn.graph.transfer import relocate
from dnn.layers import Layer
from dnn.layers.base.placement import device_of
from dnn.losses import Loss
from dnn.metrics import Metric
from dnn.models.compilable import Compilable


class Movable(Compilable):
    """The methods that place a model; `Model` is the class to use."""

    @Default
    def device(self) -> xumo.Device:
        """Where the model computes: the device of its weights."""
        return device_of(self)

    def to_gpu(self, device: xumo.DeviceLike = None) -> Self:
        """Move the weights and all other state to a GPU, and return the model.

        Training goes on exactly where it was. If memory runs out, nothing has moved.
        """
        if device is None:
            current = xumo.Device.current()
            device = next((d for d in (current, device_of(self)) if d.is_gpu), "gpu")
        target = xumo.Device(device)
        if not target.is_gpu:
            raise xumo.DeviceError(f"to_gpu expects a GPU, but got {device!r}. Use `to_cpu()`.")
        with target:  # Raises if there is no such card, even for a model with no weights yet.
            return self._move_to(target)

    def to_cpu(self) -> Self:
        """Move the weights and all other state to the CPU, and return the model."""
        return self._move_to(xumo.Device("cpu"))

    def _move_to(self, device: xumo.Device) -> Self:
        checks.read()
        family = self._family()
        relocate([tensor for layer in family for tensor in _state_of(layer)], device)
        for layer in family:
            layer._home = device
        return self


def _state_of(layer: Layer) -> list[Tensor]:
    """Return the Tensors that a layer holds, itself or in its losses, metrics and optimizers."""
    counters = layer.metrics if isinstance(layer, Compilable) else members(layer, Metric)
    holders: list[Any] = [layer, *counters, *members(layer, Loss)]
    if isinstance(layer, Compilable) and layer._compiled:
        holders.append(layer._compiled.loss)
    state = [x for holder in holders for x in members(holder, Tensor) if x.link is None]
    state += [variable for metric in counters for variable in metric.variables]
    return state + [slot for opt in members(layer, optimizers.Optimizer) for slot in opt._state()]
