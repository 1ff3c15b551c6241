"""Which device a layer runs on."""

from typing import TYPE_CHECKING, Any

from dnn.core import revision, tree
from dnn.graph import Tensor
from dnn.graph.transfer import gpu_among, move
from dnn.xumo import Device

if TYPE_CHECKING:
    from dnn.layers.base.layer import Layer


def device_of(layer: "Layer", inputs: Any = ()) -> Device:
    """Return the device of a layer's weights.

    With none, that is where it was last moved, else the GPU of its inputs, else the current one.
    """
    if layer._placed is None or layer._placed[0] != revision.current:
        weights = layer.weights
        layer._placed = revision.current, Device.of(weights[0]) if weights else None
    return layer._placed[1] or layer._home or gpu_among(tree.flatten(inputs)) or Device.current()


def move_arguments(args: tuple[Any, ...], kwargs: dict[str, Any], device: Device) -> Any:
    """Return a call's arguments with their Tensors on `device`."""

    def moved(value: Any) -> Any:
        if not any(isinstance(leaf, Tensor) for leaf in tree.flatten(value)):
            return value
        return tree.map_structure(lambda x: move(x, device) if isinstance(x, Tensor) else x, value)

    return tuple(map(moved, args)), {name: moved(value) for name, value in kwargs.items()}
