"""`python -m dnn doctor`: what this installation can use, and whether it computes rightly."""

import importlib.metadata
import platform
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dnn import layers, losses, optimizers, xumo
from dnn.core.seeds import set_random_seed
from dnn.models import Sequential
from dnn.runtime import kernels
from dnn.testing.contract import check_layer
from dnn.testing.failures import CheckError
from dnn.testing.specimens import specimens

# Finite differences and files test what is the same on every machine.
_SKIPPED = ("gradients", "second_derivatives", "symbolic_shapes", "config", "round_trip")


def describe() -> Iterator[tuple[str, str]]:
    """Yield each topic, and what there is to say about it."""
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for package in ("numpy", "scipy"):
        try:
            yield package, importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            yield package, "not installed"
    yield "CPU kernels", _describe_kernels()
    yield "Threads", str(kernels.num_threads())
    for line in xumo.describe_gpu():
        yield "GPU", line
    for topic, ask in (("cuDNN", _describe_cudnn), ("Device", xumo.Device.current)):
        try:
            yield topic, str(ask())
        except xumo.DeviceError as error:
            yield topic, str(error)


def _describe_kernels() -> str:
    if reason := kernels.missing_reason():
        return f"missing ({reason}). Reinstall dnn with GCC or Clang, on Linux or macOS."
    return f"{kernels.selected()} (this processor has {', '.join(kernels.instruction_sets())})"


def _describe_cudnn() -> str:
    requested = xumo.cudnn_requested()
    if xumo.cudnn_available():
        return "on" if requested else "off; set DNN_USE_CUDNN=1 to use it"
    if not xumo.gpu_available():
        return "not available without a GPU"
    return 'not available: the module `cudnn` does not import. Run: pip install ".[cudnn]"'


def checks() -> Iterator[tuple[str, Callable[[], None]]]:
    """Yield each check of the current device: its name, and a function that raises if it fails."""
    for layer, inputs in specimens():
        yield type(layer).__name__, partial(check_layer, layer, **inputs, skip=_SKIPPED, atol=1e-3)
    for optimizer, loss in (
        (partial(optimizers.SGD, 0.1, 0.9), losses.SparseCategoricalCrossentropy),
        (partial(optimizers.Adam, 0.01, epsilon=0.01), losses.CategoricalCrossentropy),
        (partial(optimizers.RMSprop, 0.01, epsilon=0.01), losses.BinaryCrossentropy),
    ):
        name = f"fit with {optimizer.func.__name__} and {loss.__name__}"
        yield name, partial(_check_training, optimizer, loss)


def _check_training(optimizer: Callable[[], Any], loss: Any) -> None:
    """Train here, and on the CPU's portable path, and compare the weights."""
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(200, 13, 11, 17)), rng.integers(3, size=200)
    y = labels if loss is losses.SparseCategoricalCrossentropy else np.eye(3)[labels]

    def train() -> list[Any]:
        set_random_seed(0)
        model = Sequential([layers.Conv2D(8, 3, use_bias=False), layers.BatchNormalization()])
        model << layers.Activation("tanh") << layers.Dropout(0.2)
        model << layers.GlobalAveragePooling2D() << layers.Dense(3)
        model.compile(optimizer(), loss(from_logits=True))
        model.fit(x, y, verbose=0)
        return model.get_weights()

    actual = train()
    with xumo.Device("cpu"), kernels.use("portable"):
        expected = train()
    error = np.max([np.abs(a - b).max() for a, b in zip(actual, expected, strict=True)])
    if not error < 1e-4:
        raise CheckError(f"The weights differ from those of the portable CPU path by {error:.1e}.")
