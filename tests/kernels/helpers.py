"""Seeded data, comparisons, and fresh interpreters."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from dnn.runtime import kernels

ROOT = Path(__file__).parents[2]
ACTIVATIONS = ("linear", "relu", "tanh")
EVERY_ACTIVATION = (*ACTIVATIONS, "relu6", ("leaky_relu", 0.25), "elu", "gelu", "silu")
NO_PADS = ((0, 0), (0, 0))
SAME_PADS = ((1, 1), (1, 1))

on_every_instruction_set = pytest.mark.usefixtures("instruction_set")
needs_extension = pytest.mark.skipif(not kernels.instruction_sets(), reason="no extension")


def normal(*shapes, seed=0):
    """A float32 array for each shape."""
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.standard_normal(shape), np.float32) for shape in shapes]


def assert_close(actual, expected, tolerance=1e-5):
    """Equal to within `tolerance` of the largest expected value."""
    expected = np.asarray(expected)
    assert actual.dtype == np.float32
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-30)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def run_python(code, **variables):
    """Run a script with only the given kernel settings in its environment."""
    settings = ("DNN_KERNELS", "DNN_NUM_THREADS", "OMP_NUM_THREADS")
    environment = {name: value for name, value in os.environ.items() if name not in settings}
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=environment | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )


def output_of(code, **variables):
    result = run_python(code, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def sample_calls(batch=3, side=6, channels=5):
    """Valid arguments for every kernel that returns its results."""
    image, half = (batch, side, side, channels), (batch, side // 2, side // 2, channels)
    x, dy, filters, vector, pooled_dy = normal(
        image, image, (3, 3, channels, channels), channels, half
    )
    rows = x.reshape(-1, channels)
    sequences = x.reshape(batch, side * side, channels)
    sliding, pooling = ((1, 1), SAME_PADS, (1, 1)), ((2, 2), (2, 2), NO_PADS)
    pooled = x.reshape(batch, side // 2, 2, side // 2, 2, channels).max(axis=(2, 4))
    needs = ("relu", True, True, True)
    normalization = (x, vector, vector**2, vector, vector, 1e-3, dy, "silu")
    packed = kernels.pack(filters)
    attention = x, dy, x, 0.5, [], (3, None), (0.2, 7, 11)
    labels = np.arange(len(rows)) % channels
    return {
        **recurrent_calls(batch, side, channels),
        "attention": attention,
        "attention_backward": (*attention, *kernels.attention(*attention), dy),
        "layer_norm": (vector, vector, 1e-3, True, x),
        "layer_norm_backward": (vector, 1e-3, True, x, dy, True),
        "softmax": (x,),
        "gather_rows": (filters[0, 0], labels),
        "scatter_rows": (rows, labels, channels),
        "pack": (filters,),
        "packed_conv2d": (packed, vector, "relu", *sliding, dy, x),
        "conv2d": (x, filters, vector, *sliding, "relu"),
        "conv2d_backward": (x, filters, x, dy, *sliding, *needs),
        "conv2d_transpose": (x, filters, vector, (side, side), *sliding, "relu"),
        "packed_conv2d_transpose": (packed, vector, "relu", (side, side), *sliding, dy, x),
        "depthwise_conv2d": (x, filters[..., :1], vector, *sliding, "relu"),
        "depthwise_conv2d_backward": (x, filters[..., :1], x, dy, *sliding, *needs),
        "max_pool2d": (x, *pooling),
        "max_pool2d_backward": (x, pooled, pooled_dy, *pooling, filters[0, :, 0]),
        "average_pool2d": (x, *pooling),
        "average_pool2d_backward": (image, pooled_dy, *pooling),
        "global_max_pool_backward": (sequences, sequences.max(axis=1), dy[:, 0, 0].copy()),
        "moments": (x,),
        "batch_norm": normalization,
        "batch_norm_backward": (*normalization, dy, True, True),
        "activate": (x, "linear", dy),
        "activate_backward": (x, dy, "tanh"),
        "dropout": (x, 0.3, 7, 11),
        "softmax_cross_entropy": (rows, labels),
        "sigmoid_cross_entropy": (x, dy),
        "all_finite": ([x, dy],),
    }


def recurrent_calls(batch, steps, units):
    shape, width, settings = (batch, steps, units), 4 * units, ("lstm", "tanh", True, "zeroed")
    x, h, noise = normal(shape, (batch, units), (4, batch, units))
    kernel, bias = (array / units for array in normal((units, width), width))
    common = settings, kernel, kernel, (x[..., 0] > -1).astype(np.float32), noise[:1], noise
    history, packed = kernels.recurrent(*common, x, bias, h, h, True)[-1], kernels.pack(kernel)
    return {
        "recurrent": (*common, x, bias, h, h, True),
        "recurrent_backward": (*common, shape, history, x, h, h, [True] * 5),
        "packed_recurrent": (settings, packed, packed, bias, x),
    }


def call(name, arguments):
    """A kernel's results, always as a tuple."""
    home = kernels.dispatch.cpu if name.startswith("packed_conv") else kernels
    results = getattr(home, name)(*arguments)
    return results if isinstance(results, tuple) else (results,)


def values_of_every_kernel(calls):
    """Leaves out a recurrence's history, which each thread count orders in its own way."""
    results = {name: call(name, arguments) for name, arguments in calls.items()}
    results["recurrent"] = results["recurrent"][:-1]
    return [result for each in results.values() for result in each]


def bits_of_every_kernel(calls):
    return [np.asarray(result).tobytes() for item in calls.items() for result in call(*item)]
