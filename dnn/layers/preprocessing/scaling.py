"""Layers that shift and scale each feature."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from dnn import ops
from dnn.core import allowance, arguments, frames
from dnn.core.dtypes import EPSILON
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph import Shape, Tensor
from dnn.graph.skipping import follow
from dnn.layers.base.columns import adapt_to
from dnn.layers.base.input_spec import InputSpec, check_shape, known_size
from dnn.layers.base.layer import Layer
from dnn.layers.preprocessing.adapting import AdaptedLayer, finite_parts, nothing_seen
from dnn.layers.preprocessing.values import constant, finite_array, with_current


class Rescaling(Layer):
    """Compute `inputs * scale + offset`. Each is a number, or an array for the last axes."""

    supports_masking = True
    _casts_integers = True

    def __init__(self, scale: Any, offset: Any = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale = finite_array(self, "scale", scale).tolist()
        self.offset = finite_array(self, "offset", offset).tolist()
        self.input_spec = InputSpec()

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        for name, shape in (("scale", np.shape(self.scale)), ("offset", np.shape(self.offset))):
            pairs = zip(shape[::-1], input_shape[::-1], strict=False)
            if len(shape) > len(input_shape) or any(
                m != 1 and n not in (m, None) for m, n in pairs
            ):
                raise DNNShapeError(
                    f"{self.label} has a `{name}` of shape {shape}, which does not broadcast to "
                    f"the input's shape {input_shape}."
                )
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return with_current(super().get_config(), scale=self.scale, offset=self.offset)

    def call(self, inputs: Tensor) -> Any:
        self.compute_output_shape(inputs.shape)
        follow(self.scale)
        follow(self.offset)
        scaled = inputs * self.scale
        return scaled if self.offset == 0 else scaled + self.offset


class Normalization(AdaptedLayer):
    """Compute `(inputs - mean) / sqrt(variance)`, with statistics from `adapt` or given ones.

    A constant feature gets a variance of 1, so that it is shifted and not scaled.

    Args:
        axis: The axes along which each index has its own statistics; None for one pair in all.
        invert: Whether to map normalised values back instead.
    """

    supports_masking = True
    _casts_integers = True

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        axes = () if axis is None else axis if isinstance(axis, Sequence) else (axis,)
        self.axis = tuple(arguments.integer(self, "axis", item) for item in axes)
        self.invert = arguments.flag(self, "invert", invert)
        self.input_mean = self.input_variance = None
        if mean is not None or variance is not None:
            self.input_mean = finite_array(self, "mean", mean).tolist()
            self.input_variance = finite_array(self, "variance", variance).tolist()
            if np.shape(self.input_variance) != np.shape(self.input_mean):
                raise arguments.invalid(self, "variance", "of the shape of `mean`", variance)
            if np.min(self.input_variance) < 0:
                raise arguments.invalid(self, "variance", "at least 0", variance)
            deviation = np.sqrt(self.input_variance)
            rounding = np.minimum(1e-5 * np.abs(self.input_mean), EPSILON / 2)
            self.input_variance = np.where(deviation <= rounding, 1, self.input_variance).tolist()
        self.input_spec = InputSpec()
        self.reset_state()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """A variance of 0 comes from Keras or dnn 0.1, and goes on to mean what it meant there."""
        if isinstance(variance := config.get("variance"), (int, float, list, tuple, np.ndarray)):
            given = finite_array(cls.__name__, "variance", variance)
            floored = np.where((given >= 0) & (given < EPSILON**2), EPSILON**2, given)
            config = config | {"variance": floored.tolist()}
        return super().from_config(config)

    def build(self, input_shape: Shape) -> None:
        kept = self._kept_axes(input_shape)
        sizes = tuple(known_size(self, input_shape, axis) for axis in kept)
        if self.input_mean is None:
            self.adapt_mean = self.add_weight(sizes, "zeros", trainable=False, name="mean")
            self.adapt_variance = self.add_weight(sizes, "ones", trainable=False, name="variance")
            # Never read. Keras's weights have it.
            self.count = self.add_weight((), "zeros", "int32", trainable=False, name="count")
        else:
            self.adapt_mean = self._spread(self.input_mean, sizes)
            self.adapt_variance = self._spread(self.input_variance, sizes)
        self._broadcast_shape = self._aligned(input_shape)
        self.input_spec = InputSpec(axes={axis: input_shape[axis] for axis in self.axis})

    @property
    def mean(self) -> Any:
        """Shaped to broadcast against the inputs, as is `variance`; None until there is one."""
        return ops.reshape(self.adapt_mean, self._broadcast_shape) if self.built else None

    @property
    def variance(self) -> Any:
        return ops.reshape(self.adapt_variance, self._broadcast_shape) if self.built else None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return with_current(config, mean=self.input_mean, variance=self.input_variance)

    def call(self, inputs: Tensor) -> Any:
        shape = self._aligned(inputs.shape)
        mean = ops.reshape(self.adapt_mean.detach(), shape)
        deviation = ops.reshape(ops.maximum(ops.sqrt(self.adapt_variance.detach()), EPSILON), shape)
        return inputs * deviation + mean if self.invert else (inputs - mean) / deviation

    def reset_state(self) -> None:
        # The count, the mean, and the sum of squared deviations from it.
        self._seen: tuple[int, Any, Any] = 0, 0.0, 0.0
        self._range: tuple[Any, Any] = np.inf, -np.inf
        self._names: frames.Names = ()

    def update_state(self, data: Any) -> None:
        if self.input_mean is not None:
            raise DNNValueError(f"{self.label} cannot adapt: it was given `mean` and `variance`.")
        for part in finite_parts(self._in_column_order(data)):
            kept = self._kept_axes(part.shape)
            if 0 in kept:
                raise DNNShapeError(
                    f"{self.label} has axis={self.axis}, which in data of shape {part.shape} "
                    "counts the samples. For a single feature, pass `axis=None`."
                )
            self.build((None, *part.shape[1:]))
            check_shape(self, self.input_spec, part.shape)
            others = tuple(axis for axis in range(part.ndim) if axis not in kept)
            added = math.prod(part.shape[axis] for axis in others)
            count, mean, squares = self._seen
            shift, total = part.mean(others) - mean, count + added
            squares = squares + added * (part.var(others) + shift**2 * count / total)
            self._seen = total, mean + shift * added / total, squares
            low, high = self._range
            self._range = np.minimum(low, part.min(others)), np.maximum(high, part.max(others))

    def finalize_state(self) -> None:
        count, mean, squares = self._seen
        if not count:
            raise nothing_seen(self)
        self.adapt_mean.assign(np.asarray(mean))
        low, high = self._range
        is_constant = high - low <= 4 * np.spacing(abs(mean))
        self.adapt_variance.assign(np.where(is_constant, 1, squares / count))
        adapt_to(self, self._names)

    def _in_column_order(self, data: Any) -> Any:
        """Align a frame with the first batch, and that with a fitted model that holds the layer."""
        names = frames.column_names(data)
        if not names or not {-1, len(data.shape) - 1} & {*self.axis}:
            return data
        if not self._names:
            inherited = self._columns.inherited if self._columns else ()
            self._names = next((each for each in inherited if {*each} == {*names}), names)
        return frames.aligned(data, self._names, "the first batch has")

    def _kept_axes(self, shape: Shape) -> list[int]:
        kept = sorted({axis % len(shape) for axis in self.axis if -len(shape) <= axis < len(shape)})
        if len(kept) < len(self.axis):
            raise DNNShapeError(
                f"{self.label} has axis={self.axis}, which must be distinct axes of the input's "
                f"shape {tuple(shape)}."
            )
        return kept

    def _aligned(self, shape: Shape) -> tuple[Any, ...]:
        kept = self._kept_axes(shape)
        return tuple(size if axis in kept else 1 for axis, size in enumerate(shape))

    def _spread(self, values: Any, sizes: tuple[int, ...]) -> Any:
        allowance.claim(sizes, self._dtype)
        try:
            return constant(np.broadcast_to(values, sizes).astype(self._dtype))
        except ValueError:
            raise DNNShapeError(
                f"{self.label} has a `mean` of shape {np.shape(values)}, but the input has sizes "
                f"{sizes} on axis={self.axis}."
            ) from None
