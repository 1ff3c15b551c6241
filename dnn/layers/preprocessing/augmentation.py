"""Layers that change each image at random in training."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import ops
from dnn.core import arguments
from dnn.core.seeds import SeedGenerator
from dnn.graph import Tensor
from dnn.layers.preprocessing.image import ImageLayer
from dnn.layers.preprocessing.warping import FILL_MODES, has_warp_kernel, pick, warp
from dnn.ops.conversion import to_tensor
from dnn.ops.random.draws import draw_key
from dnn.ops.random.primitives import BITS

_Factor = float | Sequence[float]
_Range = tuple[float, float]


class RandomImageLayer(ImageLayer):
    """Its plan is two uniform fractions for each image, in float64; None at inference."""

    def __init__(self, seed: int | None, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.seed = None if seed is None else arguments.integer(self, "seed", seed)
        self.generator = SeedGenerator(self.seed)

    def _plan(self, shape: tuple[int, ...], training: bool) -> Any:
        if not training:
            return None
        sizes = shape[0], 2
        bits = BITS(draw_key(self.generator, sizes), shape=sizes, dtype=np.dtype("float64"))
        return ops.unstack((bits + 0.5) * 2.0**-32, axis=1)

    def _transform(self, images: Tensor, plan: Any, *, nearest: bool) -> Any:
        return images if plan is None else self._change(images, plan, nearest)

    def _change(self, images: Tensor, fractions: Sequence[Any], nearest: bool) -> Any:
        raise NotImplementedError

    def _pair(self, name: str, value: Any, *limits: float) -> _Range:
        if not isinstance(value, (list, tuple)) or len(value) != 2:
            raise arguments.invalid(self, name, "a pair of numbers", value)
        first, second = (arguments.number(self, name, item, *limits) for item in value)
        return first, second

    def _range(self, name: str, factor: Any) -> _Range:
        """Accept two bounds from -1 to 1, or one number that stands for both signs."""
        if not isinstance(factor, (list, tuple)):
            factor = arguments.number(self, name, factor, -1, 1), -factor
        bounds = self._pair(name, factor, -1, 1)
        return min(bounds), max(bounds)


def _within(bounds: _Range, fractions: Any) -> Any:
    return bounds[0] + (bounds[1] - bounds[0]) * fractions


def _maps(count: int, entries: Sequence[Any]) -> Any:
    """Return the matrices for `warp`, from six entries that are numbers or one for each image."""
    columns = [ops.broadcast_to(ops.cast(entry, "float64"), (count,)) for entry in entries]
    return ops.reshape(ops.stack(columns, -1), (count, 2, 3))


class RandomFlip(RandomImageLayer):
    """Mirror half of the images: "horizontal", "vertical", or each way independently."""

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        modes = ("horizontal", "vertical", "horizontal_and_vertical")
        self.mode = arguments.choice(self, "mode", mode, modes)

    def _change(self, images: Tensor, fractions: Sequence[Any], nearest: bool) -> Any:
        signs = [
            ops.where(share < 0.5, -1, 1) if direction in self.mode else 1
            for share, direction in zip(fractions, ("vertical", "horizontal"), strict=True)
        ]
        count, height, width, _ = images.shape
        if has_warp_kernel(images):
            return warp(
                images, _maps(count, (signs[0], 0, 0, 0, signs[1], 0)), "nearest", 0.0, True
            )

        def order(sign: Any, size: int) -> Any:
            plain = ops.arange(size)
            return ops.where(ops.reshape(sign, (-1, 1)) < 0, size - 1 - plain, plain)

        return pick(images, order(signs[0], height), order(signs[1], width))


class RandomCrop(RandomImageLayer):
    """Keep `height` by `width` pixels from a random place in each image.

    At inference, and if the images are smaller, their largest middle part is resized instead.
    """

    def __init__(
        self,
        height: int,
        width: int,
        seed: int | None = None,
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format, name=name, **kwargs)
        self._set_size(height, width)

    def _transform(self, images: Tensor, plan: Any, *, nearest: bool) -> Any:
        spare = images.shape[1] - self.height, images.shape[2] - self.width
        if plan is None or min(spare) < 0:
            return self._fitted(images, nearest)
        rows, columns = (
            to_tensor(share * (room + 1), "int64")[:, None] + ops.arange(size)
            for share, room, size in zip(plan, spare, (self.height, self.width), strict=True)
        )
        return pick(images, rows, columns)


class RandomWarp(RandomImageLayer):
    """Resamples each image through an affine map.

    Args:
        fill_mode: What lies beyond the edges: "reflect", "wrap", "nearest", or "constant", which
            is `fill_value`.
        interpolation: "bilinear" or "nearest".
    """

    def __init__(
        self,
        fill_mode: str,
        interpolation: str,
        seed: int | None,
        fill_value: float,
        data_format: str | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.fill_mode = arguments.choice(self, "fill_mode", fill_mode, FILL_MODES)
        options = ("bilinear", "nearest")
        self.interpolation = arguments.choice(self, "interpolation", interpolation, options)
        self.fill_value = arguments.number(self, "fill_value", fill_value)

    def _change(self, images: Tensor, fractions: Sequence[Any], nearest: bool) -> Any:
        maps = _maps(len(images), self._map(fractions, *images.shape[1:3]))
        nearest = nearest or self.interpolation == "nearest"
        return warp(images, maps, self.fill_mode, self.fill_value, nearest)

    def _map(self, fractions: Sequence[Any], height: int, width: int) -> tuple[Any, ...]:
        """Return the six entries of the matrices that `warp` takes, row by row."""
        raise NotImplementedError


class RandomTranslation(RandomWarp):
    """Shift each image down and right, by shares of its height and its width.

    A factor is a pair of bounds, or one number `f` for (-f, f).
    """

    def __init__(
        self,
        height_factor: _Factor,
        width_factor: _Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.height_factor, self.width_factor = height_factor, width_factor
        self._down = self._range("height_factor", height_factor)
        self._right = self._range("width_factor", width_factor)

    def _map(self, fractions: Sequence[Any], height: int, width: int) -> tuple[Any, ...]:
        down, right = _within(self._down, fractions[0]), _within(self._right, fractions[1])
        return 1, 0, -down * height, 0, 1, -right * width


class RandomRotation(RandomWarp):
    """Turn each image anticlockwise about its middle, by a share of a full turn.

    `factor` is a pair of bounds, or one number `f` for (-f, f).
    """

    def __init__(
        self,
        factor: _Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.factor = self._range("factor", factor)

    def _map(self, fractions: Sequence[Any], height: int, width: int) -> tuple[Any, ...]:
        angles = 2 * math.pi * _within(self.factor, fractions[0])
        cosine, sine = ops.cos(angles), ops.sin(angles)
        return cosine, sine, 0, -sine, cosine, 0


class RandomZoom(RandomWarp):
    """Show 1 + factor times the height and the width of each image; so positive ones zoom out.

    A factor is a pair of bounds, or one number `f` for (-f, f). Without `width_factor`, the
    proportions are kept.
    """

    def __init__(
        self,
        height_factor: _Factor,
        width_factor: _Factor | None = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.height_factor, self.width_factor = height_factor, width_factor
        self._tall = self._range("height_factor", height_factor)
        self._wide = None if width_factor is None else self._range("width_factor", width_factor)

    def _map(self, fractions: Sequence[Any], height: int, width: int) -> tuple[Any, ...]:
        tall = 1 + _within(self._tall, fractions[0])
        wide = tall if self._wide is None else 1 + _within(self._wide, fractions[1])
        return tall, 0, 0, 0, wide, 0


class RandomTone(RandomImageLayer):
    """Changes the values of each image, and clips them to `value_range`."""

    _moves_pixels = False

    def __init__(self, value_range: Sequence[float], seed: int | None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.value_range = low, high = self._pair("value_range", value_range)
        if low >= high:
            raise arguments.invalid(self, "value_range", "in rising order", value_range)

    def _change(self, images: Tensor, fractions: Sequence[Any], nearest: bool) -> Any:
        per_image = ops.reshape(fractions[0], (len(images), 1, 1, 1))
        return ops.clip(self._toned(images, per_image), *self.value_range)

    def _toned(self, images: Any, fractions: Any) -> Any:
        raise NotImplementedError


class RandomContrast(RandomTone):
    """Scale each channel's distances from its mean, by between 1 - lower and 1 + upper.

    `factor` is (lower, upper), or one number for both.
    """

    def __init__(
        self,
        factor: _Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(value_range, seed, **kwargs)
        pair = factor if isinstance(factor, (list, tuple)) else (factor, factor)
        self.factor = self._pair("factor", pair, 0)
        arguments.number(self, "factor", self.factor[0], 0, 1)

    def _toned(self, images: Any, fractions: Any) -> Any:
        gains = ops.cast(_within((1 - self.factor[0], 1 + self.factor[1]), fractions), images.dtype)
        # One axis at a time, and with the offset a whole row, the inner loops are long ones.
        means = ops.mean(ops.mean(images, 1, keepdims=True), 2, keepdims=True)
        return images * gains + ops.repeat(means * (1 - gains), images.shape[2], 2)


class RandomBrightness(RandomTone):
    """Add a share of the width of `value_range` to all values of each image.

    `factor` is a pair of bounds, or one number `f` for (-f, f).
    """

    def __init__(
        self,
        factor: _Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(value_range, seed, **kwargs)
        self.factor = self._range("factor", factor)

    def _toned(self, images: Any, fractions: Any) -> Any:
        low, high = self.value_range
        return images + ops.cast(_within(self.factor, fractions) * (high - low), images.dtype)
