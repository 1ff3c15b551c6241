"""`Param`: a weight, whose every change is counted."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dnn import xumo
from dnn.core import absent, catalogue, checks, ignored, journal, revision, sharing
from dnn.core.dtypes import FLOATX, as_dtype
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.core.names import Name
from dnn.core.weak import WeakSet
from dnn.graph.context import context, no_grad, overriding
from dnn.graph.flushing import UPDATING
from dnn.graph.retention import Ledger
from dnn.graph.tape import flush, tape_for
from dnn.graph.tensor import Tensor, TensorLike, as_array, borrow, traces, wrap
from dnn.xumo import Array

followers: WeakSet[Any] = WeakSet()
"""The moving averages, whose `follow` hears of each write to a weight that is not training."""


def _augmented(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`weight += x` makes a new tensor, as in Keras. It is marked for `replacement.refuse`."""

    def apply(weight: "Param", other: Any) -> Any:
        result = operation(weight, other)
        if isinstance(result, Tensor) and result is not weight:
            vars(result)["_augments"] = id(weight)
        return result

    return apply


def _is_outside_training() -> bool:
    """Tell whether no step, no layer and no optimizer is running."""
    return context.stream is None and context.caller is None and not context.updating


@absent.members
class Param(Tensor, sharing.Shared):
    """A leaf tensor that `assign` and optimizers change. Keras calls it `Variable`.

    Args:
        initializer: The first value, an initializer's name, or a function of `shape` and `dtype`.

    Attributes:
        learning_rate_multiplier: Optimizers multiply their rate by this, for this weight.
    """

    _is_weight = True
    # In place of a Tensor's slots, since the undo log and the plans write to a weight's `vars`.
    _array: Array = None
    _tape = _logits = mask = None
    _requires_grad = False
    # Whether anybody else may hold the array. If not, a plan overwrites it with the next value.
    _exposed = True
    # Whether the `grad` of a `custom_gradient` keeps a statistic in it.
    _follows_gradients = False
    # What `Tracked` has, which a Tensor could not afford.
    _watched = False
    # Whether any of the `followers` may know it.
    _is_followed = False
    _unrelated = frozenset({"grad", "_derived", "_ledger", "_array"})

    initializer: Callable[..., Any] | None = None
    regularizer: Callable[[Tensor], Tensor] | None = None
    constraint: Callable[[Tensor], Tensor] | None = None
    learning_rate_multiplier: float = 1.0
    _owner: Name | None = None
    _first_version = 0
    # A short path that another weight of a model has too, and the one to use for it.
    _full_path = ("", "")

    def __init__(
        self,
        initializer: Any,
        shape: tuple[int, ...] | None = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        self.name = name or "variable"
        if isinstance(initializer, str):
            initializer = catalogue.look_up("dnn.initializers", initializer)
        value = initializer
        if callable(initializer):
            if shape is None:
                raise DNNValueError(f"Weight {self.name!r} needs a `shape` for its initializer.")
            value = initializer(tuple(shape), dtype=as_dtype(dtype).name)
            self.initializer = initializer
        array = as_array(value, dtype)
        if shape is not None and array.shape != tuple(shape):
            raise DNNShapeError(
                f"Weight {self.name!r} has shape {tuple(shape)}, "
                f"but its initializer gave {array.shape}."
            )
        if dtype is None and array.dtype == np.float64:
            dtype = FLOATX
        with xumo.Device.of(array) if xumo.on_gpu(array) else xumo.Device.current() as device:
            dtype = array.dtype if dtype is None else as_dtype(dtype)
            vars(self)["_array"] = device.xm.array(array, dtype=dtype, order="C")
        self._version = self._first_version = journal.clock.tick()
        if context.watch is not None:
            context.watch.assigned(self)
        self._created_trainable = self._requires_grad = bool(trainable) and self.dtype.kind == "f"
        if self._created_trainable:
            revision.advance()

    @property
    def _data(self) -> Array:
        """The raw array, which no later update will overwrite."""
        self._catch_up()
        return self._expose()

    def _assign_data(self, value: TensorLike) -> None:
        self.assign(value)

    @property
    def version(self) -> int:
        """Changes with every write, so that backward can refuse a stale graph."""
        if self._has_pending_write():
            flush()
        return self._version

    @cached_property
    def _derived(self) -> dict[Any, Any]:
        """What plans have computed from this weight, such as a packed copy."""
        return {}

    @cached_property
    def _ledger(self) -> Ledger:
        """The activations that are held by the tapes whose first weight this is."""
        return Ledger()

    def _has_pending_write(self) -> bool:
        tape = context.tape()
        return tape is not None and id(self) in tape.written

    def _expose(self) -> Array:
        with UPDATING:
            self.__dict__["_exposed"] = True
            return self._array

    def _catch_up(self) -> None:
        """Make `_array` the current value, for Python to read."""
        if self._has_pending_write():
            flush()
        if traces:
            self._tell_trace()
            if context.watch is not None:
                context.watch.read_weight(self)

    @property
    def trainable(self) -> bool:
        return self.requires_grad

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self.requires_grad = bool(value) and self.dtype.kind == "f"

    @property
    def path(self) -> str:
        """The layer's name and the weight's, as in `dense_1/kernel`; longer where two collide."""
        short, (stands_for, full) = self._short_path, self._full_path
        return full if stands_for == short else short

    @property
    def _short_path(self) -> str:
        return f"{self._owner.text}/{self.name}" if self._owner else self.name

    @property
    def value(self) -> Self:
        return self

    def assign(self, value: TensorLike) -> Self:
        """Replace the values with a copy of `value`, which must have the same shape."""
        if self._is_followed and _is_outside_training():
            return self._tell_followers(lambda: self.assign(value))
        if traces and context.watch is not None:
            context.watch.assigned(self)
        if isinstance(value, Tensor) and self._is_recorded(value):
            with no_grad():
                new = value.astype(self.dtype)
            self._check_shape(new.shape)
            if (tape := tape_for((self, new))) is not None:
                tape.write((self,), (new,))
                return self
        elif not isinstance(value, Tensor) and self._is_recorded(self):
            return self.assign(wrap(np.array(self._checked(value))))
        array = self._checked(value)
        with xumo.Device.of(self) as device:
            self._adopt(device.xm.array(device.put(array), order="C"), exposed=False)
        return self

    def _load(self, array: Array) -> None:
        """Like `_adopt`, for values that take the place of trained ones."""
        if self._is_followed:
            self._tell_followers(lambda: self._adopt(array))
        else:
            self._adopt(array)

    def _tell_followers(self, write: Callable[[], Any], *, relative: bool = False) -> Self:
        old = self._data
        with journal.Transaction(), overriding(updating=True):
            write()
            for follower in list(followers):
                follower.follow(self, old, relative)
        return self

    def _is_recorded(self, value: Tensor) -> bool:
        """Tell whether assigning `value` has to wait for the tape."""
        tape = context.tape()
        if tape is None or type(self._array) is not np.ndarray:
            return False
        waits = tape.trace is not None or id(self) in tape.written or id(value) in tape.written
        return waits or value._tape is tape

    def assign_add(self, value: TensorLike) -> Self:
        """Add `value`, which may broadcast, to the values. No gradient is recorded."""
        return self._combine(operator.add, value)

    def assign_sub(self, value: TensorLike) -> Self:
        """Subtract `value`, which may broadcast, from the values. No gradient is recorded."""
        return self._combine(operator.sub, value)

    def _combine(self, function: Callable[[Array, Array], Array], value: TensorLike) -> Self:
        if self._is_followed and _is_outside_training():
            return self._tell_followers(lambda: self._combine(function, value), relative=True)
        if not isinstance(value, Tensor):
            array = as_array(value, self.dtype)
            # A number from the host goes to a GPU as an argument, with no copy.
            value = (
                wrap(array[()]) if type(array) is np.ndarray and not array.ndim else borrow(array)
            )
        with no_grad():
            return self.assign(function(self, value.astype(self.dtype)))

    def _checked(self, value: TensorLike) -> Array:
        """Return `value` as an array that `assign` will accept, or raise."""
        array = as_array(value, self.dtype)
        self._check_shape(array.shape)
        return array

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise DNNShapeError(
                f"Weight {self.path!r} has shape {self.shape}, but got a value of shape {shape}."
            )

    def _adopt(self, array: Array, *, exposed: bool = True) -> None:
        """Like `assign`, for a fresh contiguous array of the right shape and type: no copy."""
        if self._has_pending_write():
            flush()
        # An array that the journal brings back may be held by whoever read it in between.
        self.__dict__["_exposed"] = True
        journal.write(self, "_exposed", exposed)
        journal.write(self, "_array", array)
        journal.write(self, "_version", journal.clock.tick())

    def numpy(self) -> NDArray[Any]:
        checks.read()  # A callback must not see weights without the error that stopped them.
        self._check_conversion()
        context.reads += 1
        self._catch_up()
        with UPDATING:
            return xumo.to_cpu(self._array).copy()

    def __setattr__(self, name: str, value: Any) -> None:
        settings = ("requires_grad", "regularizer", "constraint", "learning_rate_multiplier")
        if name == "overwrite_with_gradient" and value:
            ignored.check_assignment(self, name, value)
        changes = name in settings and getattr(self, name) is not value
        object.__setattr__(self, name, value)
        if changes or (name == "name" and self._watched):
            revision.advance()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if sharing.is_whole(self):
            return
        super().__setstate__(state)
        vars(self).update(_version=journal.clock.tick(), _exposed=True)

    __iadd__ = _augmented(operator.add)
    __isub__ = _augmented(operator.sub)
    __imul__ = _augmented(operator.mul)
    __itruediv__ = _augmented(operator.truediv)
    __ifloordiv__ = _augmented(operator.floordiv)
    __imod__ = _augmented(operator.mod)
    __ipow__ = _augmented(operator.pow)

    def __repr__(self) -> str:
        return f"<Param {self.path} shape={self.shape} dtype={self.dtype}>"
