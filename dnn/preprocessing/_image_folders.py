"""`image_dataset_from_directory`."""

import functools
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import ops
from dnn.core import arguments
from dnn.core.dtypes import FLOATX
from dnn.core.errors import DNNValueError
from dnn.data import AUTOTUNE
from dnn.graph.tensor import wrap
from dnn.ops.image import INTERPOLATIONS
from dnn.ops.nn.windows import check_data_format
from dnn.preprocessing._folders import Folder
from dnn.preprocessing._modes import DIM, pillow
from dnn.preprocessing._pillow import MODES, decode, middle

_OWNER = "image_dataset_from_directory"
# Pillow recognises these, but has no decoder of its own for them.
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
_NEED_A_PLUGIN = (".avif", ".heic", ".heif", ".jxl")


def image_dataset_from_directory(
    directory: str | os.PathLike[str],
    labels: Any = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    color_mode: str = "rgb",
    batch_size: int | None = 32,
    image_size: int | Sequence[int] = (256, 256),
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    interpolation: str = "bilinear",
    follow_links: bool | None = None,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: str | None = None,
    format: str = "tf",
    verbose: bool = True,
) -> Any:
    """Return a `Dataset` of `(images, labels)` from a folder with a subfolder for each class.

    Images are float32 from 0 to 255, and are read as they are needed. The dataset has
    `class_names` and `file_paths`.

    Args:
        labels: "inferred", None for images alone, or a list in the order of the files' paths.
        label_mode: "int", "categorical" for one-hot rows, "binary" for a float column, or None.
        class_names: The subfolders to read, in the order of their labels; by default all, sorted.
        subset: "training", "validation", or "both" for a list of the two.
        interpolation: "area", or one of those of `ops.image.resize`.
        follow_links: Whether to enter links to folders inside a class. By default a link is
            entered unless that would read files twice.
    """
    known = pillow(_OWNER).registered_extensions()
    readable = pillow(_OWNER).OPEN.keys() - _NOT_DECODED | {"MPO"}
    suffixes = {suffix for suffix, name in known.items() if name in readable}
    arguments.choice(_OWNER, "format", format, ("tf",))
    mode = MODES[arguments.choice(_OWNER, "color_mode", color_mode, tuple(MODES))]
    size = arguments.positive_integers(_OWNER, "image_size", image_size, 2)
    method = arguments.choice(_OWNER, "interpolation", interpolation, (*INTERPOLATIONS, "area"))
    first = check_data_format(_OWNER, data_format) == "channels_first"
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise arguments.invalid(_OWNER, "pad_to_aspect_ratio", "False when cropping", True)

    @functools.cache
    def common_peak() -> int:
        """A dim 16-bit image is a dark one beside bright ones, and a mask beside other masks."""
        peak = 0
        for path in folder.paths:
            if (peak := max(peak, decode(_OWNER, path).peak)) >= DIM:
                break
        return peak

    def read(path: str) -> NDArray[Any]:
        picture = decode(_OWNER, path)
        image = picture.in_mode(mode, common_peak() if 0 < picture.peak < DIM else None)
        if crop_to_aspect_ratio:
            image = image.crop(middle(image.height, image.width, size))
        pixels = np.atleast_3d(np.asarray(image))
        x = (_padded if pad_to_aspect_ratio else _resized)(pixels, size, method)
        return x.transpose(2, 0, 1) if first else x

    folder = Folder(
        _OWNER,
        directory,
        labels=labels,
        label_mode=label_mode,
        class_names=class_names,
        batch_size=batch_size,
        shuffle=shuffle,
        seed=seed,
        validation_split=validation_split,
        subset=subset,
        follow_links=follow_links,
        verbose=verbose,
        kind="image",
        wanted=lambda path: _is_image(path, suffixes, readable),
    )
    return folder.load(read, AUTOTUNE)


def _is_image(path: str, suffixes: set[str], formats: set[str]) -> bool:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in suffixes:
        return True
    if suffix in _NEED_A_PLUGIN:
        raise DNNValueError(
            f"{_OWNER}: this Pillow cannot read {path}. Convert such files or move them away, or "
            "register a plugin for them, such as pillow-heif."
        )
    # Scrapers leave names such as "0417", "a.jpg.1" and "a.jpg_large". Their content decides.
    if not suffix[1:].isalpha() and os.path.isfile(path):
        with suppress(pillow(_OWNER).UnidentifiedImageError), open(path, "rb") as file:
            return pillow(_OWNER).open(file).format in formats
    return False


def _padded(x: NDArray[Any], size: Sequence[int], method: str) -> NDArray[Any]:
    """Fit the whole image in `size`, between black margins."""
    ratio = np.divide(x.shape[:2], size, dtype=FLOATX).max()
    exact = np.divide(x.shape[:2], ratio, dtype=FLOATX)  # In float32, to round as Keras does.
    height, width = (max(math.floor(side), 1) for side in exact)
    top, left = (max(int((full - side) / 2), 0) for full, side in zip(size, exact, strict=True))
    result = np.zeros((*size, x.shape[2]), FLOATX)
    result[top : top + height, left : left + width] = _resized(x, (height, width), method)
    return result


def _resized(x: NDArray[Any], size: Sequence[int], method: str) -> NDArray[Any]:
    if method not in ("bilinear", "area"):
        exact = x if method == "nearest" else x.astype(FLOATX)
        x = ops.image.resize(wrap(exact), size, method)._data
    else:
        for axis in (0, 1):
            if x.shape[axis] != size[axis]:
                x = (_bilinear if method == "bilinear" else _area)(x, axis, size[axis])
    return np.asarray(x, FLOATX)


def _bilinear(x: NDArray[Any], axis: int, size: int) -> Any:
    """As `ops.image.resize`, but reading only the two lines of a photo that an output needs."""
    last = x.shape[axis] - 1
    places = np.clip((np.arange(size) + 0.5) * (x.shape[axis] / size) - 0.5, 0, last)
    before = places.astype(int)
    share = (places - before).astype(FLOATX).reshape(-1, *[1] * (2 - axis))
    low, high = (x.take(i, axis).astype(FLOATX) for i in (before, np.minimum(before + 1, last)))
    return low + (high - low) * share


def _area(x: NDArray[Any], axis: int, size: int) -> Any:
    """Average the lines that each output covers, each by the share of it that is covered."""
    step = x.shape[axis] / size
    reached = np.clip(np.arange(size + 1)[:, None] * step - np.arange(x.shape[axis]), 0, 1)
    weights = (np.diff(reached, axis=0) / step).astype(FLOATX)
    return np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
