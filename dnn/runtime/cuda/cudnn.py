"""The three convolutions through NVIDIA's cuDNN frontend, when `DNN_USE_CUDNN=1` asks for it."""

import importlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core.errors import DNNError, warn
from dnn.runtime.cuda import im2col
from dnn.runtime.cuda.elementwise import dropout
from dnn.runtime.cuda.geometry import Sliding
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import Shape
from dnn.xumo import Array

Convolution = Callable[[Card, Sliding, Array, Array], Array]

# The frontend's method and its two inputs. Of those and the result, which one is the kernel.
_OPERATIONS: dict[Convolution, tuple[str, tuple[str, str], int]] = {
    im2col.forward: ("conv_fprop", ("image", "weight"), 1),
    im2col.input_gradient: ("conv_dgrad", ("loss", "filter"), 1),
    im2col.kernel_gradient: ("conv_wgrad", ("image", "loss"), 2),
}
# Tensor cores would round float32 inputs to TF32.
_REFUSED = ("TENSOR_CORE", "DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION", "NONDETERMINISTIC")
# TF32 rounds this to 1, which makes a product wrong by four times the tolerance.
_PROBE = 1.0004
_TOLERANCE = 2e-4
_MAX_PLANS = 512
_ALIGNMENT = 16


class _PerThread(threading.local):
    """A handle must not be used by two threads at once."""

    def __init__(self) -> None:
        self.handles: dict[int, Any] = {}
        self.plans: dict[tuple[Any, ...], _Plan] = {}


_cache = _PerThread()
_failed = False


def convolve(
    card: Card, default: Convolution, sliding: Sliding, a: Array, b: Array, shape: Shape
) -> Array | None:
    """What `default` would return, an array of `shape`; or None if cuDNN is not in use."""
    global _failed
    if _failed or not xumo.cudnn_requested():
        return None
    key = (card.id, default, sliding, a.shape, b.shape)
    try:
        plan = _cache.plans.pop(key, None)
        if plan is None:
            plan = _Plan(card, default, sliding, (a.shape, b.shape, shape))
            _compare(card, plan, default, sliding, (a.shape, b.shape))
        _cache.plans[key] = plan
        if len(_cache.plans) > _MAX_PLANS:
            del _cache.plans[next(iter(_cache.plans))]
        return plan.run(card, a, b)
    except MemoryError:
        raise
    except Exception as error:  # The frontend's errors share no narrower base.
        _failed = True
        warn(
            f"DNN_USE_CUDNN is set, but cuDNN cannot be used ({type(error).__name__}: {error}). "
            "Convolutions take the default GPU path from now on. Install or update "
            "nvidia-cudnn-frontend and cuDNN, or unset DNN_USE_CUDNN."
        )
        return None


class _Plan:
    """One convolution, built for one card and one set of shapes."""

    def __init__(
        self, card: Card, default: Convolution, sliding: Sliding, shapes: tuple[Shape, ...]
    ) -> None:
        self._frontend = frontend = importlib.import_module("cudnn")
        if card.id not in _cache.handles:
            _cache.handles[card.id] = frontend.create_handle()
        self._handle = _cache.handles[card.id]
        method, keywords, self._kernel_at = _OPERATIONS[default]
        # cuDNN's channels-last kernel is (filters, height, width, channels).
        self._shapes = [
            (shape[3], *shape[:3]) if at == self._kernel_at else shape
            for at, shape in enumerate(shapes)
        ]
        single = frontend.data_type.FLOAT
        self._graph = graph = frontend.pygraph(
            io_data_type=single,
            intermediate_data_type=single,
            compute_data_type=single,
            handle=self._handle,
        )
        *layouts, (dim, stride) = map(_channels_last, self._shapes)
        inputs = [graph.tensor(dim=d, stride=s, data_type=single) for d, s in layouts]
        axes = (sliding.rows, sliding.columns)
        output = getattr(graph, method)(
            **dict(zip(keywords, inputs, strict=True)),
            pre_padding=[axis.pad_before for axis in axes],
            post_padding=[axis.pad_after for axis in axes],
            stride=[axis.stride for axis in axes],
            dilation=[axis.dilation for axis in axes],
        )
        output.set_output(True).set_dim(dim).set_stride(stride).set_data_type(single)
        self._tensors = (*inputs, output)
        self._build()

    def _build(self) -> None:
        graph, frontend = self._graph, self._frontend
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([frontend.heur_mode.A, frontend.heur_mode.FALLBACK])
        graph.deselect_numeric_notes([getattr(frontend.numerical_note, n) for n in _REFUSED])
        graph.check_support()
        graph.build_plans()
        self._workspace_bytes = max(graph.get_workspace_size(), 1)

    def run(self, card: Card, a: Array, b: Array) -> Array:
        """Queue the convolution on CuPy's current stream."""
        if self._kernel_at == 1:
            b = b.transpose(3, 0, 1, 2).copy(order="C")
        inputs = [array.copy() if array.data.ptr % _ALIGNMENT else array for array in (a, b)]
        result = card.empty(self._shapes[2])
        workspace = card.cupy.empty((self._workspace_bytes,), np.uint8)
        addresses = [array.data.ptr for array in (*inputs, result)]
        self._frontend.set_stream(self._handle, card.cupy.cuda.get_current_stream().ptr)
        self._graph.execute(
            dict(zip(self._tensors, addresses, strict=True)),
            workspace.data.ptr,
            handle=self._handle,
        )
        return result.transpose(1, 2, 3, 0).copy(order="C") if self._kernel_at == 2 else result


def _channels_last(shape: Shape) -> tuple[list[int], list[int]]:
    """The sizes and strides of a channels-last array, in cuDNN's channels-first order."""
    batch, height, width, depth = shape
    return [batch, depth, height, width], [height * width * depth, 1, width * depth, depth]


def _compare(
    card: Card, plan: _Plan, default: Convolution, sliding: Sliding, shapes: tuple[Shape, Shape]
) -> None:
    """Raise if the plan disagrees with the default path. This waits for the card.

    The inputs are random signs, since the caller's might be all zero, or not finite.
    """
    a, b = (
        dropout(card.cupy.full(shape, _PROBE, np.float32), 0.5, key, 0) - _PROBE
        for key, shape in enumerate(shapes, start=0x9E3779B9)
    )
    expected = default(card, sliding, a, b)
    error = float(abs(plan.run(card, a, b) - expected).max())
    scale = max(float(abs(expected).max()), 1.0)
    if not error <= _TOLERANCE * scale:
        raise DNNError(f"it disagrees with the default path by {error:.3g} in {scale:.3g}")
