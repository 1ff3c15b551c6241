"""Checks of what callers pass. Kernels trust the shapes that they are given."""

from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.runtime.cuda.launch import Card
from dnn.runtime.kernels.types import ACTIVATIONS, Activation
from dnn.xumo import Array

Shape = tuple[int, ...]


def read(card: Card, name: str, array: Array, shape: Shape | None = None) -> Array:
    """Check a float32 input, and return it in C order."""
    card.check(name, array)
    if shape is not None:
        expect_shape(card, name, array, shape)
    return array if array.flags.c_contiguous else array.copy(order="C")


def read_optional(card: Card, name: str, array: Array | None, shape: Shape) -> Array | None:
    """As `read`, but None passes."""
    return None if array is None else read(card, name, array, shape)


def expect_shape(card: Card, name: str, array: Array, shape: Shape) -> None:
    """Raise unless `array` has this shape."""
    if array.shape != shape:
        raise DNNShapeError(f"{card.owner}: {name} must have shape {shape}; got {array.shape}.")


def expect_rank(card: Card, name: str, shape: Shape, rank: int) -> None:
    """Raise unless `shape` has this many axes."""
    if len(shape) != rank:
        raise DNNShapeError(f"{card.owner}: {name} must have {rank} axes; got shape {shape}.")


def activation_code(card: Card, activation: Activation) -> tuple[int, float]:
    """The number by which the kernels know an activation, and its slope."""
    name, slope = activation if isinstance(activation, tuple) else (activation, 0.0)
    if name not in ACTIVATIONS or (name == "leaky_relu") != (slope > 0):
        raise DNNValueError(
            f"{card.owner}: activation must be a name in ACTIVATIONS, or ('leaky_relu', slope); "
            f"got {activation!r}."
        )
    return ACTIVATIONS.index(name), slope
