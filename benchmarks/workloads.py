"""The workloads: their data, and the arithmetic in one step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks import everyday_sizes as sizes

SEED = 0
CLASSES = 10
VOCABULARY = 5000

Data = tuple[np.ndarray, np.ndarray]
# Draws the inputs, whose shape it is given, and their targets.
Draw = Callable[[np.random.Generator, tuple[int, ...]], Data]


def labelled_values(rng: np.random.Generator, shape: tuple[int, ...]) -> Data:
    return rng.random(shape, np.float32), rng.integers(CLASSES, size=shape[0], dtype=np.int32)


def labelled_tokens(rng: np.random.Generator, shape: tuple[int, ...]) -> Data:
    x = rng.integers(VOCABULARY, size=shape, dtype=np.int32)
    return x, rng.integers(CLASSES, size=len(x), dtype=np.int32)


def next_tokens(vocabulary: int) -> Draw:
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Data:
        text = rng.integers(vocabulary, size=(shape[0], shape[1] + 1), dtype=np.int32)
        return text[:, :-1].copy(), text[:, 1:].copy()

    return draw


def own_pixels(rng: np.random.Generator, shape: tuple[int, ...]) -> Data:
    images = rng.random(shape, np.float32)
    return images, images


def labelled_pixels(rng: np.random.Generator, shape: tuple[int, ...]) -> Data:
    images = rng.random(shape, np.float32)
    return images, rng.integers(sizes.PIXEL_CLASSES, size=shape[:-1], dtype=np.int32)


def ratings(rng: np.random.Generator, shape: tuple[int, ...]) -> Data:
    pairs = rng.integers(sizes.CATALOGUE, size=shape, dtype=np.int32)
    return pairs, rng.random((len(pairs), 1), np.float32)


def burgers_points(rng: np.random.Generator, shape: tuple[int, ...]) -> Data:
    """Draw points (x, t) in [-1, 1] by [0, 1], and as many (x, t, u) at its start and its walls."""
    inside, edge = rng.uniform((-1, 0), (1, 1), (2, *shape)).astype(np.float32)
    edge[::2, 1] = 0
    edge[1::2, 0] = np.sign(edge[1::2, 0])
    return inside, np.hstack([edge, -np.sin(np.pi * edge[:, :1])])


@dataclass(frozen=True)
class Workload:
    """A training task, whose model has the same name in the modules for dnn and PyTorch."""

    name: str
    input_shape: tuple[int, ...]
    batch_size: int
    # Enough to hide an epoch's fixed costs, few enough that the data is a small part of memory.
    steps_per_epoch: int
    # Multiply-adds per sample in the forward pass: those on the raw input, and all the others.
    # They are counted for the stacks only.
    input_macs: int = 0
    hidden_macs: int = 0
    tokens: bool = False
    draw: Draw = labelled_values
    # Keras has no `grad` that works on every backend.
    runs_on_keras: bool = True

    @property
    def flops(self) -> int:
        """The floating-point operations in the matrix products of one training step.

        Backward repeats each product once for each operand that needs a gradient, and the data
        needs none. Element-wise work and the optimizer are not counted.
        """
        return 2 * self.batch_size * (2 * self.input_macs + 3 * self.hidden_macs)

    def make_data(self) -> Data:
        """Return one epoch of random inputs (channels last) and targets, the same at every call."""
        shape = (self.steps_per_epoch * self.batch_size, *self.input_shape)
        return self.draw(np.random.default_rng(SEED), shape)


def conv_macs(side: int, kernel: int, channels: int, filters: int) -> int:
    """Count the multiply-adds of a convolution whose output is `side` by `side`."""
    return side**2 * kernel**2 * channels * filters


def residual_macs(side: int, channels: int, filters: int) -> int:
    """Count two 3x3 convolutions, and the 1x1 shortcut of a block that widens."""
    shortcut = conv_macs(side, 1, channels, filters) if channels != filters else 0
    return conv_macs(side, 3, channels, filters) + conv_macs(side, 3, filters, filters) + shortcut


def gate_macs(steps: int, width: int, units: int) -> int:
    """Count one projection, of the input or of the state, onto an LSTM's four gates."""
    return steps * width * 4 * units


def encoder_macs(tokens: int, width: int, hidden: int) -> int:
    """Count a transformer block: four projections, scores and mixing, and two dense layers."""
    return tokens * (4 * width**2 + 2 * tokens * width + 2 * width * hidden)


_STACKS = (
    Workload(
        "tabular",
        input_shape=(32,),
        batch_size=32,
        steps_per_epoch=256,
        input_macs=32 * 64,
        hidden_macs=64 * 64 + 64 * CLASSES,
    ),
    Workload(
        "mlp",
        input_shape=(784,),
        batch_size=128,
        steps_per_epoch=48,
        input_macs=784 * 256,
        hidden_macs=256 * 256 + 256 * CLASSES,
    ),
    Workload(
        "cnn",
        input_shape=(28, 28, 1),
        batch_size=128,
        steps_per_epoch=16,
        input_macs=conv_macs(26, 3, 1, 16),
        hidden_macs=conv_macs(11, 3, 16, 32) + 11 * 11 * 32 * 256 + 256 * CLASSES,
    ),
    Workload(
        "lstm",
        input_shape=(28, 28),
        batch_size=128,
        steps_per_epoch=8,
        input_macs=gate_macs(28, 28, 200),
        hidden_macs=3 * gate_macs(28, 200, 200) + 200 * CLASSES,
    ),
    Workload(
        "resnet",
        input_shape=(32, 32, 3),
        batch_size=64,
        steps_per_epoch=8,
        input_macs=conv_macs(32, 3, 3, 16),
        hidden_macs=(
            residual_macs(32, 16, 16)
            + residual_macs(16, 16, 32)
            + residual_macs(8, 32, 64)
            + 64 * CLASSES
        ),
    ),
    Workload(
        "transformer",
        input_shape=(64,),
        batch_size=32,
        steps_per_epoch=8,
        input_macs=0,
        hidden_macs=2 * encoder_macs(64, 128, 512) + 128 * CLASSES,
        tokens=True,
        draw=labelled_tokens,
    ),
)
_EVERYDAY = (
    Workload("gpt", (sizes.CONTEXT,), 8, 4, tokens=True, draw=next_tokens(sizes.GPT_VOCABULARY)),
    Workload(
        "llama", (sizes.CONTEXT,), 8, 4, tokens=True, draw=next_tokens(sizes.LLAMA_VOCABULARY)
    ),
    Workload("vae", (28, 28, 1), 128, 8, draw=own_pixels),
    Workload("unet", (64, 64, 3), 8, 8, draw=labelled_pixels),
    Workload("mobilenet", (96, 96, 3), 16, 4),
    Workload("recommender", (2,), 256, 32, tokens=True, draw=ratings),
    Workload("textbook", (784,), 128, 48),
    Workload("own_cell", (60, 16), 32, 48),
    Workload("pinn", (2,), 512, 16, draw=burgers_points, runs_on_keras=False),
    Workload("augmented", (32, 32, 3), 64, 16),
)
WORKLOADS = {workload.name: workload for workload in _STACKS + _EVERYDAY}
GROUPS = {
    "stacks": [workload.name for workload in _STACKS],
    "everyday": [workload.name for workload in _EVERYDAY],
}
