"""How masks travel. Each Tensor carries its own, and a layer call hands it on or warns."""

from typing import TYPE_CHECKING, Any

from dnn import ops
from dnn.core import tree
from dnn.core.errors import DNNShapeError, warn
from dnn.graph import Tensor
from dnn.graph.context import context
from dnn.graph.operation import alias
from dnn.graph.tensor import as_tensor, owned

if TYPE_CHECKING:
    from dnn.layers.base.layer import Layer


def is_mask(keyword: str) -> bool:
    return keyword == "mask" or keyword.endswith("_mask")


def masks_of(inputs: Any) -> Any:
    """Return the masks of `inputs`, arranged like them, or None if there is none at all."""
    if isinstance(inputs, Tensor):
        return inputs.mask
    masks = tree.map_structure(lambda x: x.mask if isinstance(x, Tensor) else None, inputs)
    return masks if any(mask is not None for mask in tree.flatten(masks)) else None


def spread(mask: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast a mask of the leading axes to `shape`."""
    return ops.broadcast_to(ops.reshape(mask, mask.shape + (1,) * (len(shape) - mask.ndim)), shape)


def select(mask: Any, x: Any, otherwise: Any) -> Any:
    """Take `x` where a mask of its leading axes holds."""
    return ops.where(spread(mask, x.shape), x, otherwise)


def with_masks(tensors: Any, masks: Any) -> Any:
    """Return `tensors` under `masks`, in order; any that are left over get none."""
    flat_masks = iter(tree.flatten(masks))
    return tree.map_structure(lambda x: _with_mask(x, next(flat_masks, None)), tensors)


def _with_mask(x: Any, mask: Any) -> Any:
    """Return `x` under `mask`. It may be someone's input, so it is not changed."""
    if not isinstance(x, Tensor) or x.mask is mask:
        return x
    y = alias(x)
    y.mask = None if mask is None else owned(as_tensor(mask).astype("bool"))
    if y.mask is not None and y.mask.shape != x.shape[: y.mask.ndim]:
        raise DNNShapeError(
            f"A mask must cover the leading axes of its tensor, of shape {x.shape}, but has shape "
            f"{y.mask.shape}. Define `compute_mask` for a layer that changes those axes."
        )
    return y


def notice_dropped(layer: "Layer", operation: str) -> None:
    """Warn, once, that an operation in a user's `call` has been given a masked tensor."""
    # A cast may be that of a sublayer's inputs, which keeps the mask.
    if layer._warned_of_mask or operation == "cast":
        return
    if not (layer._forms.takes_mask or layer._forms.makes_masks or layer.supports_masking):
        layer._warned_of_mask = True
        warn(
            f"{layer.label} does not support masking: its operation {operation!r} drops the mask "
            "of its input, so what follows will treat padding as data. Use a layer that keeps "
            "masks, such as `Add` for `+`. If the padding is dealt with, set its "
            "`supports_masking = True`."
        )


def hand_on(layer: "Layer", inputs: Any, mask: Any, outputs: Any, received: int) -> Any:
    """Return `outputs` with their masks.

    `received` is `context.masks_received` from before the layer ran: if that has grown, a
    sublayer has taken charge of the mask.
    """
    forms = layer._forms
    if not forms.makes_masks and masks_of(outputs) is not None:
        return outputs
    if forms.makes_masks or layer.supports_masking:
        computed = layer.compute_mask(inputs, mask)
        return outputs if computed is None and mask is None else with_masks(outputs, computed)
    consumed = forms.takes_mask or received != context.masks_received
    if not consumed and not layer._warned_of_mask:
        layer._warned_of_mask = True
        warn(
            f"{layer.label} was given a mask but does not support masking, so the layers after "
            "it will treat padding as data. If it keeps positions as they are, set its "
            "`supports_masking = True`."
        )
    return outputs
