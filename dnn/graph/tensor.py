"""`Tensor`: an array, or the promise of one, together with the Link that made it."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnn import xumo
from dnn.core import arguments, foreign, frames
from dnn.core.dtypes import FLOATX, NUMERIC_KINDS, STRING_KINDS, as_dtype
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError, GraphError
from dnn.core.members import fields
from dnn.core.sizes import OpenSize
from dnn.graph.context import context
from dnn.graph.operand import Operand
from dnn.graph.read_only import copy_of, read_only
from dnn.graph.strings import as_strings
from dnn.ir.types import ArrayType
from dnn.xumo import Array

if TYPE_CHECKING:
    from dnn.graph.link import Link

TensorLike: TypeAlias = Any
"""A Tensor, a symbolic tensor, an array, a number or nested lists of numbers."""


_new = object.__new__

traces: set[Any] = set()
"""The calls that are being traced or watched, in any thread. Hot paths test first if any is."""


class Tensor(Operand):
    """An array whose history can be differentiated. It keeps a copy of the values that it is given.

    Arrays keep their type; Python floats become float32 and Python integers int32. Values
    from the host go to the current device, except for an array of strings, which stays there.

    Attributes:
        index: Which output of `link` this is.
        grad: The gradient that `backward` has summed so far, or None.
        mask: Which positions are not padding, or None. If a layer or an op has lost track of
            them, it is a string that says which.
    """

    # Every op reads these, and the extension finds them by their offsets.
    __slots__ = ("_array", "_logits", "_requires_grad", "_slot", "_tape", "_type", "mask")

    # None until the `_tape` that has recorded it in `_slot`, with `_type`, has computed it.
    _array: Array
    _tape: Any
    _slot: int
    _type: ArrayType
    _requires_grad: bool
    mask: Any
    # For the output of softmax, sigmoid or one_hot, that function's name, axis and input.
    _logits: "tuple[str, int | None, Tensor] | None"
    # For a tensor that was computed at once. A tape makes the Links of its own on demand.
    _link: "Link | None" = None
    index = 0
    grad: "Tensor | None" = None
    # Whether it is the `sample_weight` that a user's metric is given for a mask.
    _stands_for_mask = False
    # For integers and booleans, which have no Link, the node that made them.
    _maker = ""
    # Whether its array is one that a user has passed to the running call, and may go on to change.
    _borrowed = False
    # The Links with a lower serial have read the values from before an assignment to `data`.
    _assigned_at = -1
    # Whether an op on a GPU is given the host's array, as with a random key.
    _stays_on_host = False
    # Whether it comes from a draw, outside any layer or in training, that would differ next time.
    _is_drawn = False
    # As in `Param`.
    _is_weight = _exposed = False
    _version = 0
    # Installed by `graph.operation`.
    _detached: ClassVar[Callable[["Tensor"], "Tensor"]]

    def __init__(self, data: TensorLike, requires_grad: bool = False) -> None:
        array = as_data(data) if isinstance(data, np.ndarray) else as_array(data)
        if isinstance(data, Tensor):
            data._check_conversion()
        _fill(self, array)
        if not (isinstance(data, Tensor) or xumo.on_gpu(array) or array.dtype.hasobject):
            self._array = xumo.Device.current().put(array)
        if self._array is array and _may_change(data, array):
            self._array = copy_of(array)
        if requires_grad and arguments.flag(self, "requires_grad", requires_grad):
            if self.dtype.kind != "f":
                raise DNNTypeError(
                    f"Only a float tensor can require a gradient, but got {self.dtype}. "
                    "Write 1.0 for 1, or cast the array."
                )
            self._requires_grad = True

    @property
    def data(self) -> Array:
        """The values as an array of their device: a read-only view, or on a GPU a copy.

        A leaf can be given new values by assigning to it.
        """
        context.reads += 1
        self._tell_watch()
        return read_only(self._data)

    @data.setter
    def data(self, value: TensorLike) -> None:
        self._assign_data(value)

    def _assign_data(self, value: TensorLike) -> None:
        from dnn.graph.link import next_serial  # It needs this class.

        if self.link is not None:
            raise GraphError(
                f"This tensor is a result of {self.link.label}, whose gradient needs its values. "
                "Edit the copy that `numpy()` returns, or compute a new tensor with `dnn.ops`."
            )
        with xumo.Device.of(self):
            array = Tensor(value)._array
        self._leave_tape()
        self._array, self._logits, self._assigned_at = array, None, next_serial()

    @property
    def _data(self) -> Array:
        """The raw array, never to be written to. Reading it runs the ops that it waits for."""
        array = self._array
        if array is None:
            array = self._tape.read(self)
        if traces:
            self._tell_trace()
        return array

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to this tensor."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        if value != self._requires_grad:
            self._leave_tape()
            if not self._requires_grad and self._tape is not None:
                self._tape = None
            self._requires_grad = value

    @property
    def link(self) -> "Link | None":
        """The Link that made this tensor; None for a leaf."""
        if self._tape is None or not self._requires_grad:
            return self._link
        return self._tape.link_of(self._slot)  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        array = self._array
        return self._type[0] if array is None else array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        array = self._array
        return self._type[1] if array is None else array.dtype

    @property
    def ndim(self) -> int:
        array = self._array
        return len(self._type[0]) if array is None else array.ndim

    @property
    def size(self) -> int:
        array = self._array
        return self._type.size if array is None else array.size

    @property
    def _array_type(self) -> ArrayType:
        array = self._array
        return self._type if array is None else ArrayType(array.shape, array.dtype)

    def _tell_trace(self) -> None:
        tape = context.tape()
        if tape is not None and tape.trace is not None:
            tape.trace.saw_values(self)

    def _tell_watch(self) -> None:
        if traces and context.watch is not None:
            context.watch.converted(self)

    def _leave_tape(self) -> None:
        """Run what has been recorded with this tensor, before something about it changes."""
        tape = context.tape()
        if tape is not None and (self._tape is tape or id(self) in tape.slots):
            tape.flush()
        if self._array is None:
            self._tape.read(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the values, and is a leaf."""
        state = {"data": self._data, "requires_grad": self._requires_grad}
        return state | {k: v for k, v in fields(self).items() if k not in _NOT_COPIED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"data": "_array", "requires_grad": "_requires_grad"}
        if not self._is_weight:
            _fill(self, None)
        for name, value in state.items():
            if name not in ("link", "index", "version"):  # These are in the pickles of 0.1.0.
                object.__setattr__(self, renamed.get(name, name), value)

    @property
    def _keras_mask(self) -> "Tensor | None":
        """Keras's name for `mask`, which its guides teach. It is None if the mask is lost."""
        return self.mask if isinstance(self.mask, Tensor) else None

    @_keras_mask.setter
    def _keras_mask(self, mask: TensorLike) -> None:
        self.mask = None if mask is None else as_tensor(mask).astype("bool")

    @_keras_mask.deleter
    def _keras_mask(self) -> None:
        self.mask = None

    def backward(
        self, grad: TensorLike = None, *, retain_graph: bool = False, create_graph: bool = False
    ) -> None:
        """Add this tensor's gradient to the `grad` of every leaf that it depends on.

        Args:
            grad: The gradient with respect to this tensor; ones by default.
            retain_graph: Keep the graph for another pass, instead of freeing it on the way.
            create_graph: Record the pass, so that the gradients can be differentiated.
        """
        from dnn.graph.gradients import accumulate_into_leaves  # It needs this class.

        accumulate_into_leaves(self, grad, retain_graph=retain_graph, create_graph=create_graph)

    def detach(self) -> "Tensor":
        """Return the same values without their history."""
        return self._detached()

    def unchain(self) -> None:
        """Forget how this tensor was made; gradients then stop here."""
        if self._tape is not None or self._link is not None:
            self._leave_tape()
        if self._tape is not None:
            self._tape.cut(self)
        self._link, self._tape, self.index, self._logits = None, None, 0, None

    def numpy(self) -> NDArray[Any]:
        """Return a copy of the values, as a NumPy array."""
        self._check_conversion()
        context.reads += 1
        array = self._data
        return array.copy() if type(array) is np.ndarray else xumo.to_cpu(array)

    def _check_conversion(self) -> None:
        self._tell_watch()
        if (
            self.requires_grad
            and context.caller is not None
            and context.recording
            and not context.lenient
        ):
            raise GraphError(
                f"{context.caller.label} converts a tensor to NumPy, to a Python number or to a "
                "new Tensor, which would cut its gradient. Compute with `dnn.ops`, or call "
                "`.detach()` first if no gradient should flow."
            )

    def item(self) -> Any:
        """Return the only element as a Python number."""
        if self.size != 1:
            raise DNNShapeError(f"Expected a tensor of one element, but got shape {self.shape}.")
        return self.numpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = np.asarray(self.numpy(), dtype)
        if copy is False:  # Whoever counts on sharing the memory must not write in vain.
            array.flags.writeable = False
        return array

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(wrap(self._data).item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise DNNTypeError(f"Only an integer scalar can be an index, but got {self!r}.")
        return int(self)

    def __bool__(self) -> bool:
        return bool(wrap(self._data).item())

    def __format__(self, spec: str) -> str:
        return format(wrap(self._data).item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        values = np.array2string(xumo.to_cpu(self._data), separator=", ", prefix="Tensor(")
        suffix = ", requires_grad=True" if self.requires_grad else ""
        return f"Tensor({values}, dtype={self.dtype}{suffix})"


_NOT_COPIED = (
    *("_array", "_requires_grad", "_tape", "_slot", "_type", "_link", "index"),
    *("_derived", "_ledger", "_is_drawn", "_assigned_at"),
)
_NEVER_SHARED = (Tensor, int, float, list, tuple, np.generic)


def wrap(data: Array) -> Tensor:
    """Make a Tensor of what is known to be a numeric array, at the least cost."""
    tensor = _new(Tensor)
    tensor._array, tensor._requires_grad = data, False
    tensor._tape = tensor.mask = tensor._logits = None
    return tensor


def _fill(tensor: Tensor, data: Array) -> None:
    tensor._array, tensor._requires_grad = data, False
    tensor._tape = tensor.mask = tensor._logits = None


def as_tensor(value: TensorLike) -> Tensor:
    """Return `value` itself if it is a Tensor, and a constant Tensor otherwise."""
    return value if isinstance(value, Tensor) else borrow(value)


def borrow(value: TensorLike, dtype: Any = None) -> Tensor:
    """Make a Tensor of a user's values, which are copied only if a Link comes to need them."""
    tensor = wrap(as_array(value, dtype))
    tensor._borrowed = _may_change(value, tensor._array)
    return tensor


def _may_change(value: TensorLike, array: Array) -> bool:
    """Tell whether `array`, which was made from `value`, may be the memory of that."""
    if array is value or array.base is not None:
        return not isinstance(value, Tensor)
    return not (isinstance(value, _NEVER_SHARED) or xumo.is_array(value))


def own(tensors: Iterable[Tensor]) -> None:
    """Replace borrowed arrays with copies, which backward will find unchanged."""
    for tensor in tensors:
        if tensor._borrowed:
            with xumo.Device.of(tensor._data):
                tensor._array, tensor._borrowed = tensor._array.copy(), False


def owned(x: Tensor) -> Tensor:
    """Return `x`, to be kept by a user. A trace goes on following the array of a setting."""
    if x._borrowed and not ((tape := context.tape()) is not None and tape.trace):
        own((x,))
    return x


def as_array(value: TensorLike, dtype: Any = None) -> Array:
    """Return the numbers in `value` as an array, without a copy where none is needed."""
    if isinstance(value, Tensor):
        array = value._data
        if dtype is None:
            return array
    elif xumo.is_array(value) and not hasattr(value, "mask"):
        array = value if xumo.on_gpu(value) else np.asarray(value)
    elif isinstance(value, OpenSize):
        array = value.tensor()._data
    else:
        array = _from_host_values(value, dtype)
    if array.dtype.kind not in NUMERIC_KINDS:
        raise not_numbers(value, array.dtype)
    if dtype is None or array.dtype == (dtype := as_dtype(dtype)):
        return array
    rounded = dtype.kind in "iu" and array.dtype.kind == "f"
    if rounded and type(array) is np.ndarray and np.isnan(array).any():
        raise not_an_integer(dtype, np.nan)
    with xumo.Device.of(array):
        return array.astype(dtype)


def as_data(value: TensorLike) -> Array:
    """`as_array`, for a place where strings are welcome too."""
    if type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS:
        return value
    strings = as_strings(value)
    return as_array(value) if strings is None else strings


def not_numbers(value: Any, dtype: np.dtype[Any]) -> DNNTypeError:
    if value is None:
        return DNNTypeError(
            "Expected numbers, but got None. `dnn.grad` gives None for an input that the outputs "
            "do not depend on, or that was not made as `dnn.Tensor(values, requires_grad=True)`."
        )
    hint = "; StringLookup and TextVectorization do so for strings" * (dtype.kind in STRING_KINDS)
    return DNNTypeError(
        f"Expected numbers, but got {type(value).__name__} with elements of type {dtype}. "
        f"Convert the data to floats or integers first{hint}."
    )


def not_an_integer(dtype: np.dtype[Any], value: float) -> DNNValueError:
    return DNNValueError(
        f"Cannot cast {value} to {dtype}, which would make a number of it. Fill in such values "
        "first, as with `ops.nan_to_num`."
    )


def gather_numbers(structure: Any) -> Any:
    """Return `structure` with each nested list of plain numbers or strings made into one array."""
    if isinstance(structure, dict):
        return {key: gather_numbers(item) for key, item in structure.items()}
    if not isinstance(structure, (list, tuple)):
        return structure
    first = structure
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    if isinstance(first, (str, bytes)):
        return as_data(structure)
    return as_array(structure) if np.isscalar(first) else structure


def _from_host_values(value: Any, dtype: Any) -> NDArray[Any]:
    if hasattr(value, "to_numpy"):
        value = frames.values(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        foreign.refuse(value)
        raise DNNShapeError(
            f"Expected rows of equal length, but this {type(value).__name__} is ragged: {error}"
        ) from None
    if array.ndim > 1 or isinstance(value, np.ndarray):
        frames.reject_masked(value)
    if dtype is None and isinstance(value, (int, float, list, tuple)):
        if array.dtype == np.float64 and not isinstance(value, np.generic):
            return array.astype(FLOATX)
        if array.dtype == np.int64 and np.array_equal(narrow := array.astype(np.int32), array):
            return narrow
    return array
