"""Moving Tensors between devices without losing their gradients."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dnn import xumo
from dnn.core import journal, revision
from dnn.graph.link import Link, record
from dnn.graph.tensor import Tensor

if TYPE_CHECKING:
    from dnn.graph.node import Gradients


class _Transfer:
    """The node of a move."""

    label = "a transfer between devices"
    _routes = _sum_of_pieces = None

    def _pull_back(self, link: Link, dys: "Gradients", needs: tuple[bool, ...]) -> "Gradients":
        assert dys[0] is not None
        return [move(dys[0], xumo.Device.of(link.inputs[0]))]


_TRANSFER: Any = _Transfer()


def move(x: Tensor, device: xumo.Device) -> Tensor:
    """Return `x` on `device`, with its mask and its logits. Strings stay on the host."""
    if xumo.Device.of(x) == device or x.dtype.hasobject:
        return x
    (y,) = record(_TRANSFER, (x,), (device.put(x._data),), {})
    if x.mask is not None:
        y.mask = move(x.mask, device) if isinstance(x.mask, Tensor) else x.mask
    if x._logits is not None:
        y._logits = (*x._logits[:2], move(x._logits[2], device))
    return y


def gpu_among(values: Sequence[Any]) -> xumo.Device | None:
    """Return the device of the first of these Tensors or arrays that is on a GPU."""
    return next((device for device in map(xumo.Device.of, values) if device.is_gpu), None)


def gather_on(device: xumo.Device, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Move the operands of one operation. A NumPy scalar or a random key needs no move."""
    return [
        x if x._stays_on_host or isinstance(x._array, np.generic) else move(x, device)
        for x in tensors
    ]


def relocate(tensors: Iterable[Tensor], device: xumo.Device) -> None:
    """Move these very Tensors. All are copied before any changes, in case memory runs out."""
    held = [part for x in tensors for part in (x, x.grad) if part is not None]
    strays = [x for x in dict.fromkeys(held) if xumo.Device.of(x) != device]
    strays = [x for x in strays if not x.dtype.hasobject]
    copies = [device.put(x._data) for x in strays]
    for tensor, array in zip(strays, copies, strict=True):
        if tensor._is_weight:
            with journal.suspended():
                tensor._adopt(array)  # type: ignore[attr-defined]
            revision.advance()
        else:
            tensor._leave_tape()
            tensor._array = array
