"""The one way to start a kernel. CuPy itself checks no argument, and ignores strides."""

import operator
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.runtime.cuda import program
from dnn.runtime.cuda.program import BLOCK, SLOTS
from dnn.xumo import Array

MAX_BLOCKS = 4096
"""Several times what the largest card holds at once. Kernels loop over the rest."""

_ELEMENTS = {"float*": "float32", "double*": "float64", "Index*": "int64", "bool*": "bool"}
_DTYPES = {kind: np.dtype(name) for kind, name in _ELEMENTS.items()}
_INTEGERS = {"int": np.int32, "unsigned": np.uint32, "Index": np.int64, "Counter": np.uint64}
# Each field of these structs is 8 bytes wide. CuPy passes an array of one record by value.
_STRUCTS = {
    name: np.dtype([("words", np.int64, (words,))])
    for name, words in {"Sliding": 15, "Slots": 7 * SLOTS}.items()
}
_NULL = np.uint64(0)


class Card:
    """The card that holds an array. Within `with`, allocations and launches go to it.

    `owner` is the function that errors name.
    """

    def __init__(self, owner: str, array: Array) -> None:
        self.owner = owner
        self.cupy = xumo.get_array_module(array)
        self.id: int = array.device.id
        self._device = self.cupy.cuda.Device(self.id)

    def __enter__(self) -> "Card":
        self._device.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._device.__exit__(*error)

    def empty(self, shape: tuple[int, ...]) -> Array:
        """A new float32 array."""
        return self.cupy.empty(shape, np.float32)

    def launch(self, name: str, threads: int, *arguments: Any) -> None:
        """Queue a kernel on the current stream, unless there is no work for any thread.

        None is a null pointer, and a struct is given as the list of its words.
        """
        parameters = program.signatures()[name]
        if len(arguments) != len(parameters):
            raise DNNTypeError(
                f"{self.owner}: the kernel {name} takes {len(parameters)} arguments; "
                f"got {len(arguments)}."
            )
        values = tuple(map(self._convert, parameters, arguments))
        if threads:
            blocks = min(-(-threads // BLOCK), MAX_BLOCKS)
            _kernel(self.cupy, name)((blocks,), (BLOCK,), values)

    def check(self, name: str, array: Array, kind: str = "float*") -> None:
        """Raise unless `array` is on this card, with the elements that `kind` points to."""
        on_gpu = isinstance(array, self.cupy.ndarray)
        if not on_gpu or array.dtype != _DTYPES[kind]:
            got = array.dtype if on_gpu else type(array)
            raise DNNTypeError(
                f"{self.owner}: {name} must be a CuPy array of {_DTYPES[kind]}; got {got}."
            )
        if array.device.id != self.id:
            raise DNNValueError(
                f"{self.owner}: {name} must be on gpu:{self.id} with the other arrays; "
                f"it is on gpu:{array.device.id}."
            )

    def check_pointer(self, name: str, array: Array, kind: str = "float*") -> None:
        """Raise unless a kernel can take the address of `array` as a `kind`."""
        self.check(name, array, kind)
        if not array.flags.c_contiguous:
            raise DNNValueError(f"{self.owner}: {name} must be C-contiguous.")

    def _convert(self, parameter: tuple[str, str], value: Any) -> Any:
        kind, name = parameter
        if kind in _DTYPES:
            if value is None:
                return _NULL
            self.check_pointer(name, value, kind)
            return value
        try:
            return _by_value(kind, value)
        except (TypeError, OverflowError) as error:
            family = DNNTypeError if isinstance(error, TypeError) else DNNValueError
            raise family(f"{self.owner}: {name} must fit the type {kind}; got {value!r}.") from None


def _by_value(kind: str, value: Any) -> Any:
    if kind in _INTEGERS:
        return _INTEGERS[kind](operator.index(value))
    # A device scalar is not a Real, which matters because converting one would synchronise.
    if kind == "float" and isinstance(value, Real):
        return np.float32(float(value))
    if kind == "bool" and isinstance(value, bool | np.bool_):
        return np.bool_(value)
    if kind in _STRUCTS and 8 * len(value) == _STRUCTS[kind].itemsize:
        return np.array(value, np.int64).view(_STRUCTS[kind])
    raise TypeError


@cache
def _module(cupy: Any) -> Any:
    return cupy.RawModule(code=program.source(), options=program.OPTIONS)


@cache
def _kernel(cupy: Any, name: str) -> Any:
    # CuPy loads the kernel on each card that it is launched on.
    return _module(cupy).get_function(name)
