"""From the many modes of image files to 8 bits a channel, without losing the picture."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dnn.core import extras
from dnn.core.errors import DNNValueError

DIM = 1 << 12
"""A 16-bit image that stays below this is black, or nearly, in its upper 8 bits."""

# Pillow keeps the upper bytes of 16-bit colours. Told the other byte order, it keeps the lower.
_OTHER_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}


class ImageFileError(DNNValueError, OSError):
    """A file is not an image that can be read. Pillow's own errors are OSErrors."""


def pillow(needed_by: str, module: str = "Image") -> Any:
    return extras.require(f"PIL.{module}", "image", needed_by)


def is_deep(image: Any) -> bool:
    return image.mode[0] in "IF"


def for_lower_bytes(tile: Any) -> Any:
    """Return what makes Pillow read the lower bytes of a tile, if it has colours of 16 bits."""
    layout, *others = tile[3] if isinstance(tile[3], tuple) and tile[3] else (tile[3],)
    channels, _, order = str(layout).partition(";")
    if order not in _OTHER_ORDER or channels not in ("RGB", "RGBA", "RGBX", "LA"):
        return None
    layout = "RGBA" if channels == "LA" else f"{channels};{_OTHER_ORDER[order]}"
    return tile._replace(args=(layout, *others) if others else layout)


class Picture:
    """A decoded file.

    Args:
        title: How messages refer to the file.
        lower: For colours of 16 bits, returns their lower bytes. `image` has the upper ones.

    Attributes:
        peak: The largest value if there are 16 bits, and otherwise 0. White does not count in a
            grey image, since masks use it for the pixels to ignore.
    """

    def __init__(self, image: Any, title: str, lower: Callable[[], Any] | None = None) -> None:
        self.image, self.title, self.peak = image, title, 0
        if lower:
            self.peak = max(high for _, high in image.getextrema()[:3]) << 8
            if not self.peak:
                self._small = np.array(image)
                self._small[..., :3] = lower()
                self.peak = int(self._small[..., :3].max())
        elif image.mode.startswith("I;16"):
            values = np.asarray(image)
            self.peak = int(values.max())
            if self.peak == 0xFFFF:
                self.peak = int(values.max(where=values < 0xFFFF, initial=0))

    def in_mode(self, mode: str, peak: int | None = None) -> Any:
        """Return the image with 8 bits a channel.

        Args:
            peak: That of all the images that must share a scale with this one.
        """
        image = self._narrowed(self.peak if peak is None else peak)
        if image.mode in ("P", "PA", "LAB"):  # These have no direct way to every other mode.
            image = image.convert("RGB" if image.mode == "LAB" else "RGBA")
        if image.mode in ("LA", "RGBA") and mode != "RGBA":
            image = _flattened(image)
        return image if image.mode == mode else image.convert(mode)

    def _narrowed(self, peak: int) -> Any:
        image, images = self.image, pillow("load_img")
        if 256 <= peak < DIM:
            raise self._misfit("has 16 bits a channel but uses only 9 to 12 of them")
        if not is_deep(image):
            return images.fromarray(self._small) if 0 < peak < 256 else image
        values = np.asarray(image)
        if image.mode.startswith("I;16"):
            values = values >> 8 if peak >= DIM else np.minimum(values, 255)
        elif not np.array_equal(values, np.clip(np.rint(values), 0, 255)):
            raise self._misfit(f"holds {values.dtype} values from {values.min()} to {values.max()}")
        return images.fromarray(values.astype(np.uint8))

    def _misfit(self, what: str) -> ImageFileError:
        reader = 'load_img(color_mode="grayscale")' if is_deep(self.image) else "a 16-bit reader"
        return ImageFileError(
            f"{self.title} {what}, so it has no agreed 8-bit form. Read it with {reader}, and "
            "scale it yourself."
        )


def _flattened(image: Any) -> Any:
    """Put a drawing on a background if its alpha alone sets it apart from what is transparent."""
    *colors, (least, most) = image.getextrema()
    if least == most:
        return image
    images, rgba = pillow("load_img"), image.convert("RGBA")
    sample = np.asarray(rgba.resize((128, 128), images.Resampling.NEAREST), int).reshape(-1, 4)
    alpha = sample[:, 3]
    hidden = sample[alpha.argmin(), :3]
    lost = alpha[abs(sample[:, :3] - hidden).max(1) <= 8].sum()
    uniform = all(high - low <= 8 for low, high in colors)
    if not uniform and (2 * lost <= alpha.sum() or alpha.mean() >= 128):
        return image
    paper = images.new("RGBA", image.size, "white" if hidden.mean() < 128 else "black")
    return images.alpha_composite(paper, rgba)
