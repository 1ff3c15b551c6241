"""Pooling layers. Padding never takes part in a maximum or a mean."""

from typing import Any, ClassVar

from dnn import ops
from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph import Shape, Tensor
from dnn.graph.masking import lost_mask_error
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer
from dnn.layers.base.masks import with_masks
from dnn.layers.convolution import masks
from dnn.ops.conversion import to_float
from dnn.ops.masks import fill, spread
from dnn.ops.nn.pooling import GLOBAL_AVERAGE_POOL, GLOBAL_MAX_POOL
from dnn.ops.nn.windows import (
    Size,
    Sizes,
    Window,
    check_data_format,
    join_shape,
    split_shape,
    to_channels_last,
)


def _pooled_shape(layer: Any, shape: Shape, sizes: Sizes) -> Shape:
    """Return `shape` with these spatial sizes, unless there is nothing in it to pool."""
    batch, given, channels = split_shape(shape, layer.data_format)
    if 0 in given:
        raise DNNShapeError(f"{layer.label} expects no empty spatial axis, but got shape {shape}.")
    return join_shape(batch, sizes, channels, layer.data_format)


class _Pooling(Layer):
    _casts_integers = True
    rank: ClassVar[int]

    def __init__(self, data_format: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = check_data_format(self, data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)


class _LocalPooling(_Pooling):
    def __init__(
        self,
        pool_size: Size,
        strides: Size | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, name=name, **kwargs)
        self.pool_size, self.strides, self.padding, _ = Window.checked(
            self, self.rank, "pool_size", pool_size, strides, padding, 1
        )

    def _output_shape(self, input_shape: Shape) -> Shape:
        batch, sizes, channels = split_shape(input_shape, self.data_format)
        return join_shape(batch, self._window().output_sizes(sizes), channels, self.data_format)

    def _window(self) -> Window:
        return Window(self.pool_size, self.strides, self.padding, (1,) * len(self.strides))

    def _under_mask(self, x: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        if mask is None or self._forms.makes_masks:
            return None

        def pool(x: Tensor) -> Any:
            return self._compute((x,), kwargs, training, None)

        return masks.slide(
            self, x, mask, lambda x, m: pool(x) if m is None else self._of(pool, x, m)
        )

    def _of(self, pool: Any, x: Tensor, mask: Any) -> Any:
        """Pool the steps that `mask` keeps. A window without any gives zeros."""
        raise NotImplementedError


class _MaxPooling(_LocalPooling):
    compute_output_shape = _LocalPooling._output_shape

    def __init__(
        self,
        pool_size: Size = 2,
        strides: Size | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, data_format, name, **kwargs)

    def call(self, inputs: Tensor) -> Any:
        return ops.max_pool(inputs, self.pool_size, self.strides, self.padding, self.data_format)

    def _of(self, pool: Any, x: Tensor, mask: Any) -> Any:
        seen = pool(ops.cast(mask, x.dtype)[..., None]) > 0
        return ops.where(seen, pool(fill(x, mask, "lowest")), 0)


class _AveragePooling(_LocalPooling):
    compute_output_shape = _LocalPooling._output_shape

    def call(self, inputs: Tensor) -> Any:
        settings = self.pool_size, self.strides, self.padding, self.data_format
        return ops.average_pool(inputs, *settings)

    def _of(self, pool: Any, x: Tensor, mask: Any) -> Any:
        return ops.divide_no_nan(pool(fill(x, mask, 0)), pool(ops.cast(mask, x.dtype)[..., None]))


class _GlobalPooling(_Pooling):
    def __init__(self, data_format: str | None = None, keepdims: bool = False, **kwargs: Any):
        super().__init__(data_format, **kwargs)
        self.keepdims = arguments.flag(self, "keepdims", keepdims)

    def _output_shape(self, input_shape: Shape) -> Shape:
        return _pooled_shape(self, input_shape, (1,) * (len(input_shape) - 2) * self.keepdims)

    def _pooled(self, pool: Any, x: Tensor) -> Any:
        shape: Any = self._output_shape(x.shape)
        y = pool(to_channels_last(to_float(x), self.data_format))
        return ops.reshape(y, shape) if self.keepdims else y

    def _under_mask(self, x: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        if lost:
            raise lost_mask_error(self.label, lost)
        if self._forms.takes_mask and mask.ndim == 2:
            return None
        if mask.ndim == 1:
            return with_masks(self._compute((x,), kwargs, training, None), mask)
        self._output_shape(x.shape)
        first = 1 if self.data_format == "channels_last" else 2
        return self._of(
            x, spread(ops.cast(mask, "bool"), x.shape), (*range(first, first + self.rank),)
        )

    def _of(self, x: Tensor, kept: Any, axes: tuple[int, ...]) -> Any:
        """Pool the entries that are `kept`. A sample with none gives zeros."""
        raise NotImplementedError


class _GlobalMaxPooling(_GlobalPooling):
    compute_output_shape = _GlobalPooling._output_shape

    def call(self, inputs: Tensor) -> Any:
        return self._pooled(GLOBAL_MAX_POOL, inputs)

    def _of(self, x: Tensor, kept: Any, axes: tuple[int, ...]) -> Any:
        peaks = ops.max(fill(x, kept, "lowest"), axes, self.keepdims)
        return ops.where(ops.any(kept, axes, self.keepdims), peaks, 0)


class _GlobalAveragePooling(_GlobalPooling):
    compute_output_shape = _GlobalPooling._output_shape

    def call(self, inputs: Tensor) -> Any:
        return self._pooled(GLOBAL_AVERAGE_POOL, inputs)

    def _of(self, x: Tensor, kept: Any, axes: tuple[int, ...]) -> Any:
        total = ops.sum(ops.where(kept, x, 0), axes, self.keepdims)
        return total / ops.maximum(ops.sum(kept, axes, self.keepdims), 1)


class _AdaptivePooling(Layer):
    rank: ClassVar[int]
    _pool: ClassVar[Any]
    _casts_integers = True

    def __init__(self, output_size: Size, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.output_size = arguments.positive_integers(self, "output_size", output_size, self.rank)
        self.data_format = check_data_format(self, data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return _pooled_shape(self, input_shape, self.output_size)

    def call(self, inputs: Tensor) -> Any:
        _pooled_shape(self, inputs.shape, self.output_size)
        return self._pool(inputs, self.output_size, self.data_format)

    def _under_mask(self, x: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        """The windows depend on the padded length."""
        if lost or mask.ndim > 1:
            raise lost_mask_error(self.label, lost or "its windows, which span the padding too")
        return with_masks(self._compute((x,), kwargs, training, None), mask)


class MaxPooling1D(_MaxPooling):
    """`MaxPooling2D` for (batch, steps, channels)."""

    rank = 1


class MaxPooling2D(_MaxPooling):
    """The maximum of each window of (batch, height, width, channels).

    `strides` default to `pool_size`. The first of equal maxima takes the gradient.
    """

    rank = 2


class MaxPooling3D(_MaxPooling):
    """`MaxPooling2D` for (batch, depth, height, width, channels)."""

    rank = 3


class AveragePooling1D(_AveragePooling):
    """`AveragePooling2D` for (batch, steps, channels)."""

    rank = 1


class AveragePooling2D(_AveragePooling):
    """The mean of each window of (batch, height, width, channels).

    `strides` default to `pool_size`.
    """

    rank = 2


class AveragePooling3D(_AveragePooling):
    """`AveragePooling2D` for (batch, depth, height, width, channels)."""

    rank = 3


class GlobalMaxPooling1D(_GlobalMaxPooling):
    """`GlobalMaxPooling2D` for (batch, steps, channels)."""

    rank = 1


class GlobalMaxPooling2D(_GlobalMaxPooling):
    """The maximum of each channel of (batch, height, width, channels).

    The result is (batch, channels), unless `keepdims`. Equal maxima share the gradient.
    """

    rank = 2


class GlobalMaxPooling3D(_GlobalMaxPooling):
    """`GlobalMaxPooling2D` for (batch, depth, height, width, channels)."""

    rank = 3


class GlobalAveragePooling1D(_GlobalAveragePooling):
    """`GlobalAveragePooling2D` for (batch, steps, channels).

    Under a mask of shape (batch, steps), only the steps that it keeps count. A sample with none
    gives zeros, where Keras gives NaN.
    """

    rank = 1
    supports_masking = True
    compute_output_shape = _GlobalPooling._output_shape

    def call(self, inputs: Tensor, mask: Any = None) -> Any:
        if mask is None:
            return super().call(inputs)
        self._output_shape(inputs.shape)
        axis = 1 if self.data_format == "channels_last" else 2
        if mask.shape != (expected := (inputs.shape[0], inputs.shape[axis])):
            raise DNNShapeError(
                f"{self.label} expects a mask of shape (batch, steps), which is {expected}, "
                f"but got {mask.shape}."
            )
        return self._of(inputs, ops.expand_dims(ops.cast(mask, "bool"), 3 - axis), (axis,))

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        return None


class GlobalAveragePooling2D(_GlobalAveragePooling):
    """The mean of each channel of (batch, height, width, channels).

    The result is (batch, channels), unless `keepdims`.
    """

    rank = 2


class GlobalAveragePooling3D(_GlobalAveragePooling):
    """`GlobalAveragePooling2D` for (batch, depth, height, width, channels)."""

    rank = 3


class AdaptiveMaxPooling1D(_AdaptivePooling):
    """`AdaptiveMaxPooling2D` for (batch, steps, channels)."""

    rank = 1
    _pool = staticmethod(ops.adaptive_max_pool)


class AdaptiveMaxPooling2D(_AdaptivePooling):
    """`MaxPooling2D`, with windows that bring an image of any size to `output_size`."""

    rank = 2
    _pool = staticmethod(ops.adaptive_max_pool)


class AdaptiveMaxPooling3D(_AdaptivePooling):
    """`AdaptiveMaxPooling2D` for (batch, depth, height, width, channels)."""

    rank = 3
    _pool = staticmethod(ops.adaptive_max_pool)


class AdaptiveAveragePooling1D(_AdaptivePooling):
    """`AdaptiveAveragePooling2D` for (batch, steps, channels)."""

    rank = 1
    _pool = staticmethod(ops.adaptive_average_pool)


class AdaptiveAveragePooling2D(_AdaptivePooling):
    """`AveragePooling2D`, with windows that bring an image of any size to `output_size`."""

    rank = 2
    _pool = staticmethod(ops.adaptive_average_pool)


class AdaptiveAveragePooling3D(_AdaptivePooling):
    """`AdaptiveAveragePooling2D` for (batch, depth, height, width, channels)."""

    rank = 3
    _pool = staticmethod(ops.adaptive_average_pool)
