"""The layer that sorts numbers into bins."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import ops
from dnn.core import absent, arguments
from dnn.core.errors import DNNValueError
from dnn.graph import Tensor, checks
from dnn.layers.preprocessing.adapting import AdaptedLayer, finite_parts, nothing_seen
from dnn.layers.preprocessing.encoding import Encoder
from dnn.layers.preprocessing.values import constant, finite_array, with_current


@absent.members
class Discretization(Encoder, AdaptedLayer):
    """Replace each number with its bin. A bin includes its lower boundary, and NaN raises.

    Args:
        bin_boundaries: In rising order. The first and the last bin are open.
        num_bins: Instead, the number of equally full bins that `adapt` is to find.
        epsilon: The share of the data by which `adapt` may misplace a boundary.
        output_mode: "int", "one_hot", "multi_hot" or "count".
    """

    _index_dtype = np.dtype("int32")

    _in_saved_state = ("bin_boundaries",)

    def __init__(
        self,
        bin_boundaries: Any = None,
        num_bins: int | None = None,
        epsilon: float = 0.01,
        output_mode: str = "int",
        sparse: bool = False,
        dtype: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        modes = ("int", "one_hot", "multi_hot", "count")
        super().__init__(output_mode, modes, sparse, dtype=dtype, name=name, **kwargs)
        self.autocast = self._dtype.kind == "f" and kwargs.get("autocast", True)
        self.num_bins = num_bins
        if num_bins is not None or bin_boundaries is None:
            self.num_bins = arguments.integer(self, "num_bins", num_bins, 1)
        self.epsilon = arguments.number(self, "epsilon", epsilon, 1e-12, 1)
        self.bin_boundaries: list[float] | None = None
        self.restore_state({"bin_boundaries": bin_boundaries})
        self.reset_state()

    def get_config(self) -> dict[str, Any]:
        return with_current(super().get_config(), **self.saved_state())

    def saved_state(self) -> dict[str, Any]:
        given = self.bin_boundaries
        return {"bin_boundaries": None if given is None else list(given)}

    def restore_state(self, state: dict[str, Any]) -> None:
        if (given := state["bin_boundaries"]) is not None:
            boundaries = finite_array(self, "bin_boundaries", given)
            if boundaries.ndim != 1 or (np.diff(boundaries) < 0).any():
                raise arguments.invalid(self, "bin_boundaries", "a list in rising order", given)
            if self.num_bins not in (None, len(boundaries) + 1):
                expected = f"one fewer than num_bins={self.num_bins}"
                raise arguments.invalid(self, "bin_boundaries", expected, given)
            self.bin_boundaries = boundaries.tolist()

    def call(self, inputs: Tensor) -> Any:
        if self.bin_boundaries is None:
            raise DNNValueError(f"{self.label} has no boundaries yet. Call its `adapt` first.")
        x = inputs.detach() if inputs.dtype.kind == "f" else ops.cast(inputs, "float64")
        checks.reject(ops.isnan(x), x, partial(_no_bin, self.label))
        boundaries = constant(np.asarray(self.bin_boundaries, x.dtype))
        return self._encode(ops.searchsorted(boundaries, x, "right"))

    def reset_state(self) -> None:
        self._sketch = _Sketch(max(math.ceil(1000 / self.epsilon), 10 * (self.num_bins or 0)))

    def update_state(self, data: Any) -> None:
        if self.num_bins is None:
            raise DNNValueError(f"{self.label} can adapt only if it is given `num_bins`.")
        for part in finite_parts(data):
            self._sketch.add(part.flatten())

    def finalize_state(self) -> None:
        if not self._sketch.held:
            raise nothing_seen(self)
        shares = np.arange(1, self._depth()) / self._depth()
        self.bin_boundaries = self._sketch.quantiles(shares).tolist()

    def _depth(self) -> int:
        return self.num_bins or len(self.bin_boundaries or ()) + 1


class _Sketch:
    """Values that stand for a stream: all of them at first, later `size` evenly spaced ones."""

    def __init__(self, size: int) -> None:
        self.size, self.held, self._total = size, 0, 0
        # Arrays of values, each with the number of samples that one of its values stands for.
        self._parts: list[tuple[NDArray[Any], float]] = []

    def add(self, values: NDArray[Any]) -> None:
        self._parts.append((values, 1.0))
        self.held += len(values)
        self._total += len(values)
        if self.held > 10 * self.size:
            middles = self.quantiles((np.arange(self.size) + 0.5) / self.size)
            self._parts, self.held = [(middles, self._total / self.size)], self.size

    def quantiles(self, shares: NDArray[Any]) -> NDArray[Any]:
        """Interpolate the inverse of the cumulative distribution."""
        values = np.concatenate([part for part, _ in self._parts])
        weights = np.concatenate([np.full(len(part), weight) for part, weight in self._parts])
        order = np.argsort(values)
        ranks = weights[order].cumsum() - (weights[order] - 1) / 2
        return np.asarray(np.interp(shares * self._total, ranks, values[order]))


def _no_bin(label: str, value: float) -> DNNValueError:
    return DNNValueError(f"{label} got {value}, which belongs in no bin. Fill in such values.")
