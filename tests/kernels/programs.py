"""Builds the extension's programs from NumPy arrays."""

import math

import numpy as np

from dnn.runtime.kernels.dispatch import cpu

TYPES = ("float32", "float64", "int32", "int64", "bool", "uint8")


def whole(buffer, shape, dtype="float32"):
    """The contiguous view of a buffer."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (buffer, np.dtype(dtype).name, 0, tuple(shape), strides)


class Number:
    """A buffer's number, which is known only once all the inputs are."""

    def __index__(self):
        return self.value


class Builder:
    """Collects the buffers and instructions of a program."""

    def __init__(self):
        self.inputs, self.others, self.instructions, self.results = [], [], [], []

    def input(self, array):
        """The view that `array` is of its base, which becomes an input."""
        array = np.asarray(array)
        base = array.base if isinstance(array.base, np.ndarray) else array
        offset = (array.ctypes.data - base.ctypes.data) // array.itemsize
        strides = [stride // array.itemsize for stride in array.strides]
        self.inputs.append(base.ravel("K"))
        return (len(self.inputs) - 1, array.dtype.name, offset, array.shape, strides)

    def temporary(self, shape, dtype="float32"):
        self.others.append((Number(), math.prod(shape) * np.dtype(dtype).itemsize))
        return whole(self.others[-1][0], shape, dtype)

    def result(self, shape, dtype="float32"):
        self.results.append(self.temporary(shape, dtype))
        return self.results[-1]

    def map(self, shape, reads, code, writes, reductions=()):
        self.instructions.append(("map", shape, list(reads), code, writes, reductions))

    def call(self, function, arguments, results):
        numbers = [view and view[0] for view in results]
        self.instructions.append(("call", function, arguments, numbers))

    def make(self):
        for value, (number, _) in enumerate(self.others, len(self.inputs)):
            number.value = value
        sizes = [x.nbytes for x in self.inputs] + [size for _, size in self.others]
        return cpu.make_program(sizes, len(self.inputs), self.instructions, self.results)

    def run(self):
        return cpu.run_program(self.make(), self.inputs)


def multiply(a, b, bias=None, addend=None, activation="linear", columns=None):
    """Run one matmul instruction. With `columns`, `b` is packed."""
    builder = Builder()
    out = builder.result((*a.shape[:-1], columns or b.shape[-1]))
    views = [None if x is None else builder.input(x) for x in (a, b, bias, addend)]
    builder.instructions.append(("matmul", out, *views, activation, columns is not None))
    return builder.run()[0]


def draw(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(*((0, 2) if dtype == "bool" else (-100, 100)), shape).astype(dtype)


def scattered(rng, shape, dtype, broadcast=False):
    """A view of a flat array, often transposed, sliced or reversed."""
    rank, plain = len(shape), rng.random() < 0.4
    own = [1 if broadcast and rng.random() < 0.5 else size for size in shape]
    order = np.arange(rank) if plain or rng.random() < 0.5 else rng.permutation(rank)
    steps = [1 if plain else rng.choice([1, 1, 1, 1, -1, 2]) for _ in own]
    margins = [0 if plain else rng.choice([0, 0, 1]) for _ in own]
    outer = [own[axis] * abs(steps[axis]) + margins[axis] for axis in order]
    x = draw(rng, math.prod(outer), dtype).reshape(outer).transpose(np.argsort(order))
    x = x[(*(slice(margin, None) for margin in margins), ...)]
    x = x[(*(slice(None, None, step) for step in steps), ...)]
    return np.broadcast_to(x, shape) if broadcast else x
