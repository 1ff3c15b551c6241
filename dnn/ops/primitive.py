"""How an operation is defined: a forward formula on arrays, and derivatives written in `ops`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.core.errors import DNNIndexError
from dnn.graph.context import context
from dnn.graph.link import Link
from dnn.graph.node import Gradients
from dnn.graph.operation import Operation
from dnn.graph.probing import probe_widely
from dnn.graph.symbolic import Spec, SymbolicTensor, has_symbolic, link_call
from dnn.graph.tensor import Tensor, owned, wrap
from dnn.graph.transfer import gather_on, gpu_among
from dnn.ir.types import ArrayType, broadcast
from dnn.runtime import kernels

_P = ParamSpec("_P")
Rule = Callable[..., Any]


def operation(function: Callable[_P, Any]) -> Callable[_P, Any]:
    """Make a function of Tensors public: given a symbolic tensor, it joins the model instead."""
    return _dispatching(function, probe_widely)


def sized_by_values(function: Callable[_P, Any]) -> Callable[_P, Any]:
    """`operation`, for a function such as `nonzero` whose output's shape can depend on values."""
    return _dispatching(function, _open_specs)


def creation(function: Callable[_P, Any]) -> Callable[_P, Any]:
    """`operation`, for a function such as `zeros` that takes sizes and no tensor."""

    @functools.wraps(function)
    def dispatch(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        if context.exporter is not None:
            return context.exporter.operation(function, args, kwargs)
        return function(*args, **kwargs)

    return dispatch


def _dispatching(function: Callable[_P, Any], find_specs: Callable[..., Any]) -> Callable[_P, Any]:
    @functools.wraps(function)
    def dispatch(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        gpu_in_use = xumo.gpu_in_use()
        if not gpu_in_use and (recorder := kernels.dispatch.recorder) is not None:
            y = recorder.call_on_results(function, args, kwargs)
            if y is not NotImplemented:
                return y
        if has_symbolic(args, kwargs):
            return link_call(dispatch, args, kwargs, find_specs(dispatch, args, kwargs)).outputs()
        if context.exporter is not None:
            return context.exporter.operation(function, args, kwargs)
        y = _on_one_device(function, args, kwargs) if gpu_in_use else function(*args, **kwargs)
        # With nothing to do, a function returns the very array that it was given.
        return owned(y) if type(y) is Tensor and y._borrowed else y

    return dispatch


def _on_one_device(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call on the GPU of any operand; else on the CPU if there is a Tensor; else where we are."""
    leaves = tree.flatten((args, kwargs))
    placed = [x for x in leaves if isinstance(x, Tensor) or xumo.on_gpu(x)]
    device = gpu_among(placed) or xumo.Device("cpu" if placed else None)

    def moved(x: Any) -> Any:
        if isinstance(x, Tensor):
            return gather_on(device, [x])[0]
        return device.put(x) if xumo.on_gpu(x) else x

    with device:
        if any(xumo.Device.of(x) != device for x in placed):
            args, kwargs = tree.map_structure(moved, (args, kwargs))
        return function(*args, **kwargs)


def _open_specs(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Return the Specs of a call, with None for each size that differs between zeros and ones."""
    symbolic = [type(leaf) is SymbolicTensor for leaf in tree.flatten((args, kwargs))]

    def on_ones(*zeros: Any, **named: Any) -> Any:
        leaves = zip(tree.flatten((zeros, named)), symbolic, strict=True)
        ones = [(x == 0).astype(x.dtype) if replaced else x for x, replaced in leaves]
        zeros, named = tree.pack_as((zeros, named), ones)
        return function(*zeros, **named)

    specs = probe_widely(function, args, kwargs)
    try:
        others = probe_widely(on_ones, args, kwargs)
    except DNNIndexError:  # The ones were indices into an axis of size 1.
        return specs
    merged = [
        Spec([m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)], a.dtype)
        for a, b in zip(tree.flatten(specs), tree.flatten(others), strict=True)
    ]
    return tree.pack_as(specs, merged)


class Primitive(Operation):
    """An op with one output whose derivatives are ops too, so that it has every order.

    Args:
        forward: `(xp, *arrays, **options) -> array`.
        rules: For each input, `(dy, y, *inputs, **options) -> dx` on Tensors, or None. A rule
            may leave `dx` broadcast, or in the output's type. With no rules, the result is a
            constant. Inputs beyond the rules have no gradient.
        infer: The shape rule, as described under `Op`.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *rules: Rule | None,
        infer: Callable[..., Any] | None = None,
        label: str | None = None,
    ) -> None:
        super().__init__(name, forward, infer or self._default_rule(), label)
        self.rules = rules
        self.differentiable = bool(rules)

    if TYPE_CHECKING:

        def __call__(self, *inputs: Tensor, **options: Any) -> Tensor: ...

    def _default_rule(self) -> Callable[..., Any] | None:
        return None

    def _pull_back(self, link: Link, dys: Gradients, needs: tuple[bool, ...]) -> Gradients:
        (y,), xs = self._results(link), link.inputs
        return [
            like(rule(dys[0], y, *xs, **link.options), x) if needed and rule else None
            for rule, x, needed in itertools.zip_longest(self.rules, xs, needs)
        ]


class Elementwise(Primitive):
    """A primitive whose inputs broadcast, and whose formula treats each element alone."""

    kind = "elementwise"

    def _default_rule(self) -> Callable[..., Any]:
        return lambda *types, **options: ArrayType(
            broadcast([x.shape for x in types]),
            _dtype_of(self, 0, *[x.dtype for x in types], **options),
        )


class Reduction(Primitive):
    """A primitive of one input, with the options `axes` and `keepdims`."""

    kind = "reduction"

    def _default_rule(self) -> Callable[..., Any]:
        return self._reduced

    def _reduced(self, x: ArrayType, axes: tuple[int, ...], keepdims: bool) -> ArrayType | None:
        if not x.size:
            return None
        sizes = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
        return ArrayType(tuple(sizes), _dtype_of(self, 1, x.dtype, axes=(0,), keepdims=False))


class View(Primitive):
    """A primitive whose formula returns a view of its one input, whatever the strides of that."""

    kind = "view"

    def _default_rule(self) -> Callable[..., Any]:
        return lambda x, **options: x.with_shape(
            self.forward(np, x.without_values(), **options).shape
        )


@functools.lru_cache(4096)
def _dtype_of(op: Primitive, rank: int, /, *dtypes: Any, **options: Any) -> np.dtype[Any]:
    """Return the type that a formula gives, by running it on ones."""
    with np.errstate(all="ignore"):
        ones = [np.ones((1,) * rank, dtype) for dtype in dtypes]
        return np.asarray(op.forward(np, *ones, **options)).dtype


class JointPrimitive(Operation):
    """An op of any number of inputs and outputs, whose one rule returns all the gradients.

    Args:
        rule: `(dys, ys, xs, needs, **options)`, where `dys` has None for an output that is not
            used. It returns a gradient or None for each input, or for the first few.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        rule: Rule,
        *,
        infer: Callable[..., Any] | None,
        label: str | None = None,
    ) -> None:
        super().__init__(name, forward, infer, label)
        self.rule = rule

    def _pull_back(self, link: Link, dys: Gradients, needs: tuple[bool, ...]) -> Gradients:
        dxs = self.rule(dys, self._results(link), link.inputs, needs, **link.options)
        return [
            like(dx, x) if needed and dx is not None else None
            for dx, x, needed in itertools.zip_longest(dxs, link.inputs, needs)
        ]


class Fused(JointPrimitive):
    """A heavy op that runs on a kernel, and carries its decomposition into simpler ops.

    The decomposition stands for it where no kernel fits, and serves its higher derivatives.

    Args:
        forward: Calls the kernel. Outputs beyond those of `definition` are for `rule` alone.
        rule: As in `JointPrimitive`, for first derivatives, and so it may use kernels too.
        definition: `(*tensors, **options)`, in ops.
        fits: `(*tensors, **options)`, which tells from their types whether the kernel can run.
            By default it can if the kernels are on, and the first is float32 and not empty.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        rule: Rule,
        *,
        definition: Callable[..., Any],
        infer: Callable[..., Any],
        fits: Callable[..., bool] | None = None,
        label: str | None = None,
    ) -> None:
        super().__init__(name, forward, rule, infer=infer, label=label)
        self.definition, self._fits = definition, fits

    def __call__(self, *inputs: Tensor, **options: Any) -> Any:
        if has_kernels(inputs[0]) and (self._fits is None or self._fits(*inputs, **options)):
            return super().__call__(*inputs, **options)
        return self.definition(*inputs, **options)

    def _pull_back(self, link: Link, dys: Gradients, needs: tuple[bool, ...]) -> Gradients:
        if context.recording:
            return self._pull_back_by_replay(link, dys, needs)
        return super()._pull_back(link, dys, needs)

    def _has_definition(self) -> bool:
        return True

    def _replay(self, inputs: Sequence[Tensor], options: dict[str, Any]) -> Any:
        return self.definition(*inputs, **options)


def has_kernels(x: Tensor) -> bool:
    """Tell whether the kernels are on and can take `x`, without computing it."""
    if context.by_definition:
        return False
    array = x._array
    return kernels.fits(np.empty(0, x.dtype) if array is None else array) and x.size > 0


def or_zeros(dys: Gradients, ys: Sequence[Tensor]) -> list[Tensor]:
    """Return the gradients of an op's outputs, with zeros for those that were not used."""
    zeros: dict[ArrayType, Tensor] = {}
    for dy, y in zip(dys, ys, strict=True):
        if dy is None and y._array_type not in zeros:
            zero = wrap(xumo.Device.of(y).xm.zeros((), y.dtype))
            zeros[y._array_type] = BROADCAST_TO(zero, shape=y.shape)
    return [zeros[y._array_type] if dy is None else dy for dy, y in zip(dys, ys, strict=True)]


def like(dx: Tensor, x: Tensor) -> Any:
    """Undo the broadcasting and the promotion that `x` went through."""
    if dx.shape != x.shape:
        padded = (1,) * (dx.ndim - x.ndim) + x.shape
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        dx = RESHAPE(SUM(dx, axes=axes, keepdims=True), shape=x.shape)
    return dx if dx.dtype == x.dtype else CAST(dx, dtype=x.dtype)


def accurate_sum(x: xumo.Array, axes: tuple[int, ...], keepdims: bool) -> xumo.Array:
    """Sum floats. NumPy adds pairwise only along a row; down a long column it would lose digits."""
    if x.dtype.itemsize < 8 and math.prod([x.shape[axis] for axis in axes]) > 1024:
        return x.sum(axis=axes, dtype="float64", keepdims=keepdims).astype(x.dtype)
    return x.sum(axis=axes, keepdims=keepdims)


def total_dtype(x: xumo.Array) -> str | None:
    """The type in which to sum or multiply `x`, if not its own."""
    if x.dtype.kind == "f" or x.dtype.itemsize > 4:
        return None
    return "uint32" if x.dtype.kind == "u" else "int32"


def _sum(xp: Any, x: xumo.Array, axes: tuple[int, ...], keepdims: bool) -> xumo.Array:
    if x.dtype.kind == "f":
        return accurate_sum(x, axes, keepdims)
    return x.sum(axis=axes, dtype=total_dtype(x), keepdims=keepdims)


def with_axes(reduced: Tensor, x: Tensor, axes: tuple[int, ...]) -> Any:
    """Give a reduction of `x` its axes back, with size 1, so that it broadcasts against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return RESHAPE(reduced, shape=tuple(1 if i in axes else n for i, n in enumerate(x.shape)))


def spread(dy: Tensor, y: Tensor, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Any:
    return BROADCAST_TO(with_axes(dy, x, axes), shape=x.shape)


CAST = Elementwise("cast", lambda xp, x, dtype: x.astype(dtype), lambda dy, y, x, dtype: dy)
BROADCAST_TO = View(
    "broadcast_to", lambda xp, x, shape: xp.broadcast_to(x, shape), lambda dy, y, x, shape: dy
)
RESHAPE: View = View(
    "reshape",
    lambda xp, x, shape: x.reshape(shape),
    lambda dy, y, x, shape: RESHAPE(dy, shape=x.shape),
)
SUM = Reduction("sum", _sum, spread)
