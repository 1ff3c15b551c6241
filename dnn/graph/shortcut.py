"""A loss that is computed from logits, without hiding the probabilities that it was given."""

from collections.abc import Callable, Sequence
from typing import Any

from dnn.graph.context import context, overriding
from dnn.graph.link import Link
from dnn.graph.node import Gradients
from dnn.graph.operation import Identity
from dnn.graph.tensor import Tensor


def shortcut(
    value: Tensor, long_way: Callable[..., Any], skipped: Tensor, other: Tensor, *settings: Any
) -> Any:
    """Return `value`: `long_way(skipped, other, *settings)`, computed from the logits of `skipped`.

    Backward takes the long way if the gradient of `skipped` is asked for, hooked or cut.
    `long_way` is part of the key of a plan, so it must not be made anew for each call.
    """
    if not (context.recording and skipped.requires_grad):
        return value
    return _SHORTCUT(value, skipped, other, long_way=long_way, settings=settings)


class _Shortcut(Identity):
    @property
    def label(self) -> str:
        return "cross-entropy"

    def _routes(self, link: Link, watched: Callable[[Tensor], bool]) -> Sequence[bool]:
        x = link.inputs[1]
        # Between the activation and the loss there may be reshapes and moves.
        while (earlier := x.link) is not None and earlier.inputs and not watched(x):
            if getattr(earlier.layer_node, "name", None) in ("softmax", "sigmoid"):
                return True, False, False
            x = earlier.inputs[0]
        return False, True, True

    def _pull_back(self, link: Link, dys: Gradients, needs: tuple[bool, ...]) -> Gradients:
        if needs[0]:
            return dys[0], None, None
        create_graph = context.recording
        with overriding(recording=True):
            dxs = self._pull_back_by_replay(link, dys, needs)
        return dxs if create_graph else [None if dx is None else dx.detach() for dx in dxs]

    def _has_definition(self) -> bool:
        return True

    def _replay(self, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        return options["long_way"](*inputs[1:], *options["settings"])


_SHORTCUT = _Shortcut("shortcut")
