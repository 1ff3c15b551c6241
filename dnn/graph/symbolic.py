"""Symbolic tensors: shapes without values, from which a functional model is wired."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.graph.operand import Operand, Shape
from dnn.graph.read_only import copy_of
from dnn.graph.tensor import Tensor


class Spec:
    """The shape and type of a tensor; None is a size that is not known until it runs."""

    def __init__(self, shape: Sequence[int | None], dtype: Any) -> None:
        self.shape: Shape = tuple(None if size is None else int(size) for size in shape)
        self.dtype: np.dtype[Any] = np.dtype(dtype)


class Invocation(NamedTuple):
    """The arguments of one call on symbolic tensors, and the Specs of what it returns."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    specs: Any


class SymbolicLink:
    """One call of a layer or an operation on symbolic tensors, to be replayed on real ones."""

    def __init__(self, layer_node: Callable[..., Any], invocation: Invocation) -> None:
        self.layer_node = layer_node
        self.invocation = invocation
        self.inputs = symbolic_in(invocation.args, invocation.kwargs)
        self.num_outputs = len(tree.flatten(invocation.specs))

    @property
    def prevs(self) -> list["SymbolicLink"]:
        return [x.link for x in self.inputs]

    def outputs(self) -> Any:
        """Return the outputs, arranged as the call returns them."""
        specs = self.invocation.specs
        tensors = [
            None if spec is None else SymbolicTensor(spec, self, index)
            for index, spec in enumerate(tree.flatten(specs))
        ]
        return tree.pack_as(specs, tensors)


class RememberedLink:
    """Lets a layer remember its own symbolic call without a reference cycle."""

    def __init__(self, link: SymbolicLink) -> None:
        self.invocation = link.invocation
        self._link: Callable[[], SymbolicLink | None] = weakref.ref(link)

    def link(self, layer_node: Callable[..., Any]) -> SymbolicLink:
        link = self._link()
        if link is None:  # Nobody holds the old one, so nobody can tell the new one from it.
            link = SymbolicLink(layer_node, self.invocation)
            self._link = weakref.ref(link)
        return link

    def __getstate__(self) -> tuple[Invocation, SymbolicLink | None]:
        return self.invocation, self._link()

    def __setstate__(self, state: tuple[Invocation, SymbolicLink | None]) -> None:
        self.invocation, link = state
        self._link = (lambda: None) if link is None else weakref.ref(link)


class SymbolicTensor(Operand):
    """What `Input` returns, and what layers and operations return when they are given one."""

    _unrelated = frozenset({"link"})

    def __init__(self, spec: Spec, link: SymbolicLink, index: int) -> None:
        self._spec = spec
        self.link = link
        self.index = index

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._spec.dtype

    @property
    def name(self) -> str:
        """The name of the layer or operation that makes this tensor."""
        node = self.link.layer_node
        return str(getattr(node, "name", getattr(node, "__name__", type(node).__name__)))

    @property
    def _keras_mask(self) -> Any:
        from dnn.graph.symbolic_masks import symbolic_mask  # It needs this class.

        return symbolic_mask(self)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DNNTypeError(
            f"{self!r} has no values, so it cannot be used with NumPy or in a condition. Pass it "
            "to layers and `dnn.ops`, or move the code into the `call` of a layer."
        )

    __array__ = __bool__ = __float__ = __int__ = numpy = _refuse

    def __repr__(self) -> str:
        return f"<SymbolicTensor from {self.name!r} shape={self.shape} dtype={self.dtype}>"


_LEAVES = frozenset({Tensor, int, float, bool, str, type(None)})


def has_symbolic(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Tell whether any argument is, or holds, a symbolic tensor."""
    for value in (*args, *kwargs.values()) if kwargs else args:
        if (kind := type(value)) in _LEAVES:
            continue
        if kind is list or kind is tuple:
            if not _LEAVES.issuperset(map(type, value)) and has_symbolic(value, {}):
                return True
        elif kind is SymbolicTensor or (
            isinstance(value, tree.CONTAINERS)
            and (has_symbolic((), value) if isinstance(value, dict) else has_symbolic(value, {}))
        ):
            return True
    return False


def link_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], specs: Any
) -> SymbolicLink:
    # The caller may go on to change its arrays and lists: `features.append(layer(features))`.
    args, kwargs = tree.map_structure(
        lambda leaf: copy_of(leaf) if xumo.is_array(leaf) else leaf, (tuple(args), kwargs)
    )
    if _come_from_a_draw([x for x in tree.flatten((args, kwargs)) if type(x) is Tensor]):
        raise DNNValueError(
            "A random draw is being wired into a model, which would keep these same numbers for "
            "every call. For new ones at each call, draw in a layer, as in `layers.Lambda(lambda "
            "x: x + dnn.random.normal(ops.shape(x)))`. For a constant, give the draw an integer "
            "`seed`, or pass its `.numpy()`."
        )
    return SymbolicLink(function, Invocation(args, kwargs, specs))


def _come_from_a_draw(tensors: list[Tensor]) -> bool:
    """What was computed from a draw and a weight has no mark of its own, but it has a history."""
    seen = set()
    while tensors:
        x = tensors.pop()
        if x._is_drawn:
            return True
        if (link := x.link) is not None and link not in seen:
            seen.add(link)
            tensors += link.inputs
    return False


def walk(
    roots: list[SymbolicLink], parents: Callable[[SymbolicLink], list[SymbolicLink]]
) -> tuple[list[SymbolicLink], list[SymbolicLink]]:
    """Return the Links in the order in which a depth-first walk enters them, and leaves them."""
    entered: dict[SymbolicLink, None] = {}
    finished = []
    stack = [(link, False) for link in reversed(roots)]
    while stack:
        link, leaving = stack.pop()
        if leaving:
            finished.append(link)
        elif link not in entered:
            entered[link] = None
            stack.append((link, True))
            stack += [(parent, False) for parent in reversed(parents(link))]
    return list(entered), finished


def symbolic_in(args: Sequence[Any], kwargs: dict[str, Any]) -> list[SymbolicTensor]:
    return [x for x in tree.flatten((args, kwargs)) if isinstance(x, SymbolicTensor)]
