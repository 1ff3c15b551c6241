"""Layers that pad, crop or enlarge the spatial axes."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from dnn import ops
from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.core.sizes import tried
from dnn.graph import Shape, Tensor
from dnn.layers.base.input_spec import InputSpec
from dnn.layers.base.layer import Layer
from dnn.layers.convolution import masks
from dnn.ops.nn.windows import Size, check_data_format, check_margins, join_shape, split_shape

_Margins = int | Sequence[Size]


class _Resampling(Layer):
    rank: ClassVar[int]
    _keeps_integers = True

    def __init__(self, data_format: str | None, /, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = check_data_format(self, data_format)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def _new_size(self, size: int, axis: int) -> int:
        raise NotImplementedError

    def _output_shape(self, input_shape: Shape) -> Shape:
        batch, sizes, channels = split_shape(input_shape, self.data_format)
        new = [None if n is None else self._new_size(n, axis) for axis, n in enumerate(sizes)]
        return join_shape(batch, new, channels, self.data_format)

    def _checked_margins(self, name: str, value: Any) -> Any:
        """Return (before, after) for a sequence, and such a pair for each axis otherwise."""
        if self.rank == 1:
            return check_margins(self, name, value, 2)
        items = tuple(value) if isinstance(value, Iterable) else (value,) * self.rank
        if len(items) != self.rank:
            expected = f"an integer, {self.rank} of them, or {self.rank} pairs (before, after)"
            raise arguments.invalid(self, name, expected, value)
        return tuple(check_margins(self, name, item, 2) for item in items)

    def _by_axis(self, setting: Any) -> Any:
        """As in Keras, the 1D layers hold their one axis's setting bare."""
        return (setting,) if self.rank == 1 else setting


class _ZeroPadding(_Resampling):
    compute_output_shape = _Resampling._output_shape

    def __init__(self, padding: _Margins = 1, data_format: str | None = None, **kwargs: Any):
        super().__init__(data_format, **kwargs)
        self.padding = self._checked_margins("padding", padding)

    def call(self, inputs: Tensor) -> Any:
        margins = self._by_axis(self.padding)
        return ops.pad(inputs, join_shape((0, 0), margins, (0, 0), self.data_format))

    def _new_size(self, size: int, axis: int) -> int:
        return size + int(sum(self._by_axis(self.padding)[axis]))


class _Cropping(_Resampling):
    compute_output_shape = _Resampling._output_shape

    def __init__(self, cropping: _Margins, data_format: str | None, /, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.cropping = self._checked_margins("cropping", cropping)

    def call(self, inputs: Tensor) -> Any:
        self._output_shape(inputs.shape)
        kept = [slice(before, -after or None) for before, after in self._by_axis(self.cropping)]
        return inputs[join_shape(slice(None), kept, slice(None), self.data_format)]

    def _new_size(self, size: int, axis: int) -> int:
        cut = int(sum(self._by_axis(self.cropping)[axis]))
        if tried(size) <= cut:
            raise DNNShapeError(
                f"{self.label} with cropping={self.cropping} expects a size of more than {cut} on "
                f"spatial axis {axis}, but got {size}."
            )
        return size - cut


class _UpSampling(_Resampling):
    compute_output_shape = _Resampling._output_shape
    interpolation = "nearest"

    def __init__(self, size: Size, data_format: str | None, /, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        factors = arguments.positive_integers(self, "size", size, self.rank)
        self.size: Any = factors[0] if self.rank == 1 else factors

    def call(self, inputs: Tensor) -> Any:
        if self.interpolation != "nearest":
            sizes = split_shape(self._output_shape(inputs.shape), self.data_format)[1]
            return ops.image.resize(inputs, sizes, self.interpolation, data_format=self.data_format)
        # Each spatial axis is followed by one of its copies, so that a single pass makes them all.
        factors = join_shape(None, self._by_axis(self.size), None, self.data_format)
        pairs = list(zip(inputs.shape, factors, strict=True))
        spaced = [n for size, factor in pairs for n in ((size, 1) if factor else (size,))]
        full = [n for pair in pairs for n in pair if n is not None]
        copies = ops.broadcast_to(ops.reshape(inputs, spaced), full)
        return ops.reshape(copies, [size * (factor or 1) for size, factor in pairs])

    def _new_size(self, size: int, axis: int) -> int:
        return size * int(self._by_axis(self.size)[axis])

    def _under_mask(self, x: Any, mask: Any, lost: Any, kwargs: Any, training: Any) -> Any:
        """The strides that it undoes have cut some steps off, and may have moved the others."""
        if mask is None or self._forms.makes_masks:
            return None
        return masks.lose(self, x, mask, self._compute((x,), kwargs, training, None))


class ZeroPadding1D(_ZeroPadding):
    """Add zeros to (batch, steps, channels). `padding` is a number, or (before, after)."""

    rank = 1


class ZeroPadding2D(_ZeroPadding):
    """Surround (batch, height, width, channels) with zeros.

    Args:
        padding: A number for all sides, one for each axis, or ((top, bottom), (left, right)).
    """

    rank = 2


class ZeroPadding3D(_ZeroPadding):
    """`ZeroPadding2D` for (batch, depth, height, width, channels)."""

    rank = 3


class Cropping1D(_Cropping):
    """Cut steps off (batch, steps, channels). `cropping` is a number, or (before, after)."""

    rank = 1

    def __init__(self, cropping: Size = (1, 1), **kwargs: Any) -> None:
        super().__init__(cropping, None, **kwargs)


class Cropping2D(_Cropping):
    """Cut the edges off (batch, height, width, channels).

    Args:
        cropping: A number for all sides, one for each axis, or ((top, bottom), (left, right)).
    """

    rank = 2

    def __init__(self, cropping: _Margins = 0, data_format: str | None = None, **kwargs: Any):
        super().__init__(cropping, data_format, **kwargs)


class Cropping3D(_Cropping):
    """`Cropping2D` for (batch, depth, height, width, channels)."""

    rank = 3

    def __init__(self, cropping: _Margins = 1, data_format: str | None = None, **kwargs: Any):
        super().__init__(cropping, data_format, **kwargs)


class UpSampling1D(_UpSampling):
    """Repeat each step of (batch, steps, channels) `size` times."""

    rank = 1

    def __init__(self, size: int = 2, **kwargs: Any) -> None:
        super().__init__(size, None, **kwargs)


class UpSampling2D(_UpSampling):
    """Enlarge (batch, height, width, channels) by the factors `size`.

    Args:
        interpolation: "nearest", which repeats each pixel, "bilinear", "bicubic", "lanczos3" or
            "lanczos5".
    """

    rank = 2

    def __init__(
        self,
        size: Size = 2,
        data_format: str | None = None,
        interpolation: str = "nearest",
        **kwargs: Any,
    ) -> None:
        super().__init__(size, data_format, **kwargs)
        methods = "nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"
        self.interpolation = arguments.choice(self, "interpolation", interpolation, methods)


class UpSampling3D(_UpSampling):
    """Repeat each cell of (batch, depth, height, width, channels) by the factors `size`."""

    rank = 3

    def __init__(self, size: Size = 2, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(size, data_format, **kwargs)
