"""Long runs of small instructions, which two threads share by halves."""

import numpy as np
import pytest

from dnn.runtime.kernels.dispatch import cpu
from tests.kernels.programs import Builder, draw

ROWS, WIDTH = 32, 48
SHAPE = ROWS, WIDTH


def transposed(view):
    return (*view[:3], view[3][::-1], view[4][::-1])


def upside_down(view):
    return (*view[:2], (ROWS - 1) * WIDTH, SHAPE, (-WIDTH, 1))


class Loop:
    """Steps like a recurrent cell's. A call after each instruction keeps them `apart`."""

    def __init__(self, seed, apart):
        self.rng, self.builder, self.apart = np.random.default_rng(seed), Builder(), apart
        self.kernel = self.builder.input(draw(self.rng, (WIDTH, WIDTH), "float32") / 5)
        self.bias = self.builder.input(draw(self.rng, (WIDTH,), "float32"))
        self.states = [self.builder.input(draw(self.rng, SHAPE, "float32"))]
        self.gradient = self.total = None
        rare = [self.mix_rows, self.overwrite]
        common = [self.product, self.product, self.gate, self.add_gradient, self.add_sum]
        for _ in range(400):
            kinds = rare if self.rng.random() < 0.01 * (seed % 3) else common
            kinds[self.rng.integers(len(kinds))]()
        for view in (self.states[-1], self.gradient, self.total):
            self.emit("map", view[3], [view], [], [(0, self.builder.result(view[3]))], [])

    def emit(self, *instruction):
        self.builder.instructions.append(instruction)
        if self.apart:
            self.builder.call(lambda: None, [], [])

    def state(self):
        return self.states[-1 - self.rng.integers(min(4, len(self.states)))]

    def new_state(self):
        make = self.builder.result if self.rng.random() < 0.03 else self.builder.temporary
        self.states.append(make(SHAPE))
        return self.states[-1]

    def product(self):
        x, addend = self.state(), self.state() if self.rng.random() < 0.5 else None
        kernel = self.kernel if self.rng.random() < 0.5 else transposed(self.kernel)
        self.emit("matmul", self.new_state(), x, kernel, self.bias, addend, "tanh", False)

    def gate(self, reads=None):
        reads = reads or [self.state(), self.state()]
        code = [("sigmoid", "float32", (0,), None), ("multiply", "float32", (2, 1), None)]
        self.emit("map", SHAPE, reads, code, [(3, self.new_state())], [])

    def mix_rows(self):
        self.gate([upside_down(self.state()), self.state()])

    def overwrite(self):
        if len(self.states) > 4:
            x = self.state()
            self.emit("map", SHAPE, [x], [("negative", "float32", (0,), None)], [(1, x)], [])

    def add_gradient(self):
        earlier, self.gradient = self.gradient, self.builder.temporary((WIDTH, WIDTH))
        x, dy = transposed(self.state()), self.state()
        self.emit("matmul", self.gradient, x, dy, None, earlier, "linear", False)

    def add_sum(self):
        x, column = self.state(), self.builder.temporary((WIDTH,))
        writes = [(1, self.new_state())] if self.rng.random() < 0.97 else []
        code = [("negative", "float32", (0,), None)]
        self.emit("map", SHAPE, [x], code, writes, [(1, "sum", (0,), column)])
        reads, self.total = [column, self.total or self.bias], self.builder.temporary((WIDTH,))
        self.emit("map", (WIDTH,), reads, [("add", "float32", (0, 1), None)], [(2, self.total)], [])


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("seed", range(12))
def test_sharing_changes_no_bit(seed):
    expected, builder = Loop(seed, apart=True).builder.run(), Loop(seed, apart=False).builder
    program = builder.make()
    assert all(np.isfinite(y).all() for y in expected)
    for _ in range(5):
        for actual, wanted in zip(cpu.run_program(program, builder.inputs), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


def test_times_go_to_the_instructions_that_were_given():
    builder = Loop(0, apart=False).builder
    seconds = cpu.time_program(builder.make(), builder.inputs)[1]
    assert len(seconds) == len(builder.instructions)
    assert min(seconds) > 0
