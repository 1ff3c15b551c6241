"""`retention` for ops that run at once, as on a GPU: their Links drop their arrays."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import ref

from dnn import xumo
from dnn.core import tree
from dnn.core.weak import WeakKeyDictionary
from dnn.graph.context import context
from dnn.graph.link import Link
from dnn.graph.operation import Operation
from dnn.graph.retention import Ledger
from dnn.graph.tensor import Tensor
from dnn.xumo import Array

_Links = list[Callable[[], Any]]


class _Calls:
    """The calls of one model. The latest is looked at only if it outlives the next."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.latest: _Links = []
        self.floor = -1


_calls: WeakKeyDictionary[Any, _Calls] = WeakKeyDictionary()


def note_call(layer: Any, outputs: Any) -> None:
    """Hear of an outermost call outside a step."""
    if not (xumo.gpu_in_use() or context.debugging):
        return
    ends = [y._link for y in tree.flatten(outputs) if isinstance(y, Tensor) and y._link is not None]
    if ends:
        calls = _calls.get(layer) or _calls.setdefault(layer, _Calls())
        earlier, floor = _alive(calls.latest), calls.floor
        calls.latest, calls.floor = list(map(ref, ends)), context.last_call_end
        context.last_call_end = max(link._serial for link in ends)
        if links := _behind(earlier, lambda link: link._serial > floor):
            drop = functools.partial(_drop, list(map(ref, links)), calls.ledger)
            calls.ledger.called(links[-1], drop, _size(links), latest=False)


def _alive(links: _Links) -> list[Link]:
    return [link for weak in links if (link := weak()) is not None and link.layer_node is not None]


def _behind(ends: Iterable[Link], belongs: Callable[[Link], bool]) -> list[Link]:
    """Return `ends` and the Links that lead to them through those that belong, earliest first."""
    found = set(ends)
    stack = list(found)
    while stack:
        for x in stack.pop().inputs:
            link = x._link
            if link is not None and link not in found and belongs(link):
                found.add(link)
                stack.append(link)
    return sorted(found, key=lambda link: link._serial)


def _size(links: Sequence[Link]) -> int:
    held = [link for link in links if type(link.outputs) is not _Dropped and _can_repeat(link)]
    return sum(y.nbytes for link in held for y in link.outputs)


def _can_repeat(link: Link) -> bool:
    """A user's code is never run again, nor an op that may fail or whose weights move on."""
    node = link.layer_node
    if not isinstance(node, Operation) or node.infer is None or node.outlives_writes:
        return False
    return all(weight._version == version for weight, version in link._versions)


def _drop(weak_links: _Links, ledger: Ledger, _: Link) -> None:
    """Let go of each output that only these Links hold."""
    links = _alive(weak_links)
    spare = {link for link in links if type(link.outputs) is not _Dropped and _can_repeat(link)}
    places = [
        (link, position, ref(x))
        for link in links
        for position, x in enumerate(link.inputs)
        if type(x) is Tensor and x._link in spare
    ]
    for link, position, _weak in places:
        inputs = link.inputs = list(link.inputs)
        inputs[position] = _Promise(inputs[position])
    for link, position, weak in places:
        if (x := weak()) is not None:  # Somebody else holds it, and may yet unchain it.
            link.inputs[position] = x  # type: ignore[index]
            spare.discard(x._link)
    promised = {x._link for reader in links for x in reader.inputs if type(x) is _Promise}
    for link in spare & promised:
        link.outputs = _Dropped(link, ledger)


class _Dropped(Sequence[Array]):
    """Stands for the outputs of a Link, and computes them again when one is read."""

    def __init__(self, link: Link, ledger: Ledger) -> None:
        self._link: Any = ref(link)
        self._ledger = ledger

    def __len__(self) -> int:
        return int(self._link().num_outputs)

    def __getitem__(self, index: Any) -> Array:
        last = self._link()
        if last.outputs is self:
            links = _behind([last], lambda link: type(link.outputs) is _Dropped)
            for link in links:
                link.outputs = _compute(link)
            drop = functools.partial(_drop_again, list(map(ref, links)), self._ledger)
            self._ledger.restored(last, drop, _size(links))
        return last.outputs[index]


def _compute(link: Link) -> list[Array]:
    link._check_versions()
    arrays = [x._data for x in link.inputs]
    device = next((d for d in map(xumo.Device.of, arrays) if d.is_gpu), xumo.Device("cpu"))
    with device:
        found = link.layer_node.forward(device.xm, *arrays, **link.options)  # type: ignore[union-attr]
        return [
            device.xm.asarray(y) for y in (found if isinstance(found, tuple | list) else [found])
        ]


def _drop_again(weak_links: _Links, ledger: Ledger, _: Link) -> None:
    for link in filter(_can_repeat, _alive(weak_links)):
        link.outputs = _Dropped(link, ledger)


class _Promise(Tensor):
    """An input of a Link that has no array of its own, and asks the Link that made it."""

    def __init__(self, x: Tensor) -> None:
        self._link, self.index, self._requires_grad = x._link, x.index, True
        self._type = x._array_type
        self._tape = self.mask = self._logits = None

    @property
    def _array(self) -> Array:
        assert self._link is not None
        self._link._check_not_freed()
        return self._link.outputs[self.index]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._type.shape

    @property
    def dtype(self) -> Any:
        return self._type.dtype
