"""What a layer computes with while it is exported: arrays and sizes that record their making.

Nothing here yields a Python value that holds only for some inputs. Asking for one is refused.
"""

import itertools
import math
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from dnn.core import tree
from dnn.core.errors import DNNError
from dnn.core.sizes import OpenSize
from dnn.graph.context import context
from dnn.graph.tensor import Tensor, wrap

SAMPLES = 3
"""At how many sets of input sizes each size is followed."""

FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""NumPy's functions by name, for Values."""

_serials = itertools.count()


class _Running(threading.local):
    users_code = False


_running = _Running()


@contextmanager
def running(*, users_code: bool) -> Iterator[None]:
    """Say whether a block may run a user's code, which is not trusted to compare Sizes."""
    outer, _running.users_code = _running.users_code, users_code
    try:
        yield
    finally:
        _running.users_code = outer


class Refusal(DNNError):
    """Says what a layer does that an ONNX file cannot."""


def refuse_open_axis(what: str) -> NoReturn:
    raise Refusal(
        f"{what} the size of an axis that is None. Compute with `ops`, or fix that size in "
        "`input_signature`"
    )


def lacking(what: str) -> Refusal:
    return Refusal(f"uses {what}, for which there is no translation")


class Node:
    """One use of an ONNX operator. Its inputs are Values, NumPy arrays and None for an omission.

    Attributes:
        depth: In how many loops it has to run.
        fast: A Node that may take its place where small values need not keep their digits.
    """

    def __init__(self, kind: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> None:
        self.kind, self.inputs, self.attributes = kind, inputs, attributes
        self.serial, self.count = next(_serials), 0
        self.depth: int = max((x.node.depth for x in inputs if isinstance(x, Value)), default=0)
        self.owner = getattr(context.caller, "name", "model")
        self.fast: Node | None = None

    def output(self, shape: Sequence[Any], dtype: Any) -> Any:
        """Return the next output."""
        self.count += 1
        return Value(self, self.count - 1, tuple(shape), np.dtype(dtype))


def emit(kind: str, inputs: Sequence[Any], shape: Any, dtype: Any = None, **attributes: Any) -> Any:
    """Apply an operator with one output, by default of the first input's type."""
    return Node(kind, inputs, attributes).output(shape, inputs[0].dtype if dtype is None else dtype)


def placeholder(shape: Sequence[Any], dtype: Any, depth: int = 0) -> Any:
    """Return an input of the graph, or of the body of a loop."""
    node = Node("", (), {})
    node.depth = depth
    return node.output(shape, dtype)


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """An output of a Node, with the operators and methods of an array."""

    def __init__(self, node: Node, index: int, shape: tuple[Any, ...], dtype: Any) -> None:
        self.node, self.index, self.shape, self.dtype = node, index, shape, dtype
        self.ndim, self.itemsize, self.base = len(shape), dtype.itemsize, None

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if not all(isinstance(x, Value | Size | np.ndarray) or np.isscalar(x) for x in args):
            return NotImplemented
        if method != "__call__" or kwargs:
            raise Refusal("writes into an array, or uses a special form of a NumPy function")
        return function_named(ufunc.__name__)(*args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function_named(function.__name__)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in FUNCTIONS or not hasattr(np.ndarray, name):
            raise AttributeError(f"The data of a tensor has no `{name}` while it is exported")
        return lambda *args, **kwargs: FUNCTIONS[name](self, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return FUNCTIONS["get_item"](self, key)

    def __len__(self) -> int:
        return int(self.shape[0])

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Refusal(
            "converts a tensor to NumPy or to a Python number, or branches on its value. Compute "
            "with `ops`, and choose with `ops.where`"
        )

    __array__ = __bool__ = __float__ = __int__ = __index__ = _refuse


def function_named(name: str) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise lacking(f"`{name}`")
    return FUNCTIONS[name]


def _arithmetic(function: Any, neutral: int | None = None, *, swap: bool = False) -> Any:
    def apply(self: "Size", other: Any) -> Any:
        if isinstance(other, tree.CONTAINERS):
            refuse_open_axis("repeats a list by")
        whole = isinstance(other, Size | int | np.integer)
        if not whole or function in (operator.truediv, operator.pow):
            a, b = self._beside(other), other._beside(self) if isinstance(other, Size) else other
            a = a.astype("float32") if function is operator.pow else a
            return function(b, a) if swap else function(a, b)
        if not isinstance(other, Size) and other == neutral:
            return self
        pair = (other, self) if swap else (self, other)
        vector = function(*(x.vector if isinstance(x, Size) else np.int64(x) for x in pair))
        result = Size(vector, tuple(map(function, *map(samples, pair))))
        result.positive = function in (operator.add, operator.mul) and all(map(_positive, pair))
        return result

    return apply


def _ordering(function: Any) -> Any:
    def compare(self: "Size", other: Any) -> Any:
        if not isinstance(other, Size | int | np.integer):
            return function(self._beside(other), other)
        if not self.positive or isinstance(other, Size) or other > 1:
            refuse_open_axis("branches on")
        answers = {bool(function(n, other)) for n in (1, 2)}
        return answers.pop() if len(answers) == 1 else refuse_open_axis("branches on")

    return compare


class Size(OpenSize):
    """The size of an axis that is None, or a number that is computed from such sizes.

    Sizes that agree in all their samples count as equal.

    Attributes:
        vector: The Value of shape (1,) that holds it.
        positive: Whether it is 1 or more unless an input is empty.
    """

    __array_ufunc__ = None

    def __init__(self, vector: Value, samples: tuple[int, ...]) -> None:
        self.vector, self.samples, self.positive = vector, samples, False

    @classmethod
    def of(cls, x: Value, axis: int, samples: Sequence[int]) -> "Size":
        """Return the size that is read from `x` when the file runs."""
        size = cls(emit("Shape", [x], (1,), "int64", start=axis, end=axis + 1), tuple(samples))
        size.positive = True
        return size

    def tensor(self) -> Tensor:
        return wrap(self.scalar())

    def scalar(self) -> Any:
        return self.vector.reshape(()).astype("int32")

    def _beside(self, other: Any) -> Any:
        """Return it as an operand: raw beside raw data, and otherwise as a Tensor."""
        return self.scalar() if isinstance(other, Value) else self.tensor()

    __add__ = __radd__ = _arithmetic(operator.add, 0)
    __mul__ = __rmul__ = _arithmetic(operator.mul, 1)
    __sub__ = _arithmetic(operator.sub, 0)
    __rsub__ = _arithmetic(operator.sub, swap=True)
    __floordiv__ = _arithmetic(operator.floordiv, 1)
    __rfloordiv__ = _arithmetic(operator.floordiv, swap=True)
    __mod__ = _arithmetic(operator.mod)
    __rmod__ = _arithmetic(operator.mod, swap=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, swap=True)
    __pow__ = _arithmetic(operator.pow)
    __rpow__ = _arithmetic(operator.pow, swap=True)
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)

    def __hash__(self) -> int:
        if _asked_by_user():
            refuse_open_axis("looks something up by")
        if len(set(self.samples)) == 1:
            return hash(self.samples[0])
        # No cache may hand one recording the Sizes of another.
        return hash((self.samples, getattr(context.exporter, "serial", None)))

    def __neg__(self) -> Any:
        return 0 - self

    def __eq__(self, other: object) -> Any:
        return self._beside(other) == other if _is_array(other) else self._equals(other)

    def __ne__(self, other: object) -> Any:
        return self._beside(other) != other if _is_array(other) else not self._equals(other)

    def __bool__(self) -> bool:
        return not self._equals(0)

    def _equals(self, other: Any) -> bool:
        """dnn asks in order to check shapes or to take a shortcut. A user's code might branch."""
        if not isinstance(other, Size | int | float | np.number):
            return False
        equal = self.samples == samples(other)
        certain = equal if isinstance(other, Size) else self.positive and other < 1
        if not certain and _asked_by_user():
            refuse_open_axis("branches on")
        return equal

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        refuse_open_axis("loops over, or needs a Python number for,")

    __array__ = __float__ = __int__ = __index__ = _refuse

    def __repr__(self) -> str:
        return "None"


def _is_array(x: Any) -> bool:
    return isinstance(x, Value | Tensor | np.ndarray)


def _asked_by_user() -> bool:
    return _running.users_code and not context.differentiating


def samples(size: Any) -> tuple[Any, ...]:
    return size.samples if isinstance(size, Size) else (size,) * SAMPLES


def _positive(size: Any) -> bool:
    return bool(size.positive if isinstance(size, Size) else size > 0)


def is_traced(*values: Any) -> bool:
    """Tell whether any of these, or of the items, bounds and data in them, is traced."""
    for x in tree.flatten(values):
        parts = (x.start, x.stop, x.step) if isinstance(x, slice) else (x,)
        if any(isinstance(part, Value | Size) for part in parts):
            return True
    return False


def integers(sizes: Sequence[Any]) -> Any:
    """Return numbers and Sizes as the vector of int64 that an operator takes."""
    if not is_traced(sizes):
        return np.array(sizes, "int64")
    parts = [n.vector if isinstance(n, Size) else np.array([n], "int64") for n in sizes]
    return emit("Concat", parts, (len(parts),), axis=0)
