"""Between files, Pillow's images and arrays."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnn.core import arguments, files
from dnn.core.dtypes import as_dtype
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError, warn
from dnn.ops.nn.windows import check_data_format
from dnn.preprocessing._arrays import on_host
from dnn.preprocessing._modes import ImageFileError, Picture, for_lower_bytes, is_deep, pillow

File: TypeAlias = str | bytes | os.PathLike[str] | IO[bytes]

MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}
_FILTERS = ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")


def load_img(
    path: File,
    color_mode: str = "rgb",
    target_size: Sequence[int] | None = None,
    interpolation: str = "nearest",
    keep_aspect_ratio: bool = False,
) -> Any:
    """Return a file as a Pillow image, turned upright as its EXIF data says.

    Args:
        path: A path, or a binary file such as `io.BytesIO`.
        color_mode: "rgb", "rgba" or "grayscale". Only "grayscale" keeps more than 8 bits.
        target_size: (height, width), or None for the image's own.
        interpolation: "nearest", "bilinear", "bicubic", "hamming", "box" or "lanczos".
        keep_aspect_ratio: Crop the middle of the image instead of stretching it.
    """
    mode = MODES[arguments.choice("load_img", "color_mode", color_mode, tuple(MODES))]
    interpolation = arguments.choice("load_img", "interpolation", interpolation, _FILTERS)
    picture = decode("load_img", path)
    image = picture.image if mode == "L" and is_deep(picture.image) else picture.in_mode(mode)
    if target_size is None:
        return image
    # Scripts often pass a model's input shape, with its channels.
    pair = target_size[:2] if np.ndim(target_size) and len(target_size) == 3 else target_size
    height, width = arguments.positive_integers("load_img", "target_size", pair, 2)
    box = middle(image.height, image.width, (height, width)) if keep_aspect_ratio else None
    return image.resize((width, height), pillow("load_img").Resampling[interpolation.upper()], box)


def middle(height: int, width: int, size: Sequence[int]) -> tuple[int, int, int, int]:
    """Return (left, top, right, bottom) of the largest middle part shaped like `size`."""
    rows = min(height, max(width * size[0] // size[1], 1))
    columns = min(width, max(height * size[1] // size[0], 1))
    top, left = (height - rows) // 2, (width - columns) // 2
    return left, top, left + columns, top + rows


def decode(owner: str, file: File) -> Picture:
    """Return the upright image in a file, or the first if there are several."""
    pillow(owner)
    if isinstance(file, str | bytes | os.PathLike):
        content: IO[bytes] = io.BytesIO(Path(os.fsdecode(file)).read_bytes())
    elif hasattr(file, "read"):
        content = file
    else:
        raise DNNTypeError(f"{owner} expects a path or a binary file, got {type(file).__name__}.")
    image, lower_tiles = _loaded(owner, content, _title(file))

    def lower() -> Any:
        values = np.asarray(_loaded(owner, content, _title(file), lower_tiles)[0])
        return values[..., 1:2] if lower_tiles[0].args == "RGBA" else values[..., :3]

    return Picture(image, _title(file), lower if any(lower_tiles) else None)


def _loaded(owner: str, content: IO[bytes], title: str, tiles: Any = None) -> tuple[Any, Any]:
    """Return the image, and the tiles with which to read the bytes that it leaves out."""
    images, transforms = pillow(owner), pillow(owner, "ImageOps")
    try:
        image = images.open(content)
        image.tile = tiles or image.tile
        lower_tiles = list(map(for_lower_bytes, image.tile or ()))
        image.load()
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        unknown = isinstance(error, images.UnidentifiedImageError)
        reason = "it is in no format that Pillow knows" if unknown else str(error).rstrip(".")
        raise ImageFileError(
            f"Could not read {title} as an image: {reason}. Replace or remove it."
        ) from error
    # Faulty metadata does not spoil the pixels. Pillow turns them before it rewrites the tags.
    with suppress(Exception):
        transforms.exif_transpose(image, in_place=True)
    # Pillow opens the 16 bits of these formats as 32, or in the byte order of the file.
    if image.mode == "I;16B" or (image.mode == "I" and image.format in ("PNG", "PPM")):
        image = images.fromarray(np.asarray(image).astype(np.uint16))
    return image, lower_tiles


def _title(file: File) -> str:
    named = isinstance(file, str | bytes | os.PathLike)
    return os.fsdecode(file) if named else str(getattr(file, "name", "the data"))  # type: ignore[arg-type]


def img_to_array(img: Any, data_format: str | None = None, dtype: Any = None) -> NDArray[Any]:
    """Return a Pillow image as a new array of three axes; float32 unless `dtype` says otherwise."""
    first = check_data_format("img_to_array", data_format) == "channels_first"
    x = on_host(img)
    if x.ndim not in (2, 3):
        raise DNNShapeError(f"img_to_array expects one image, but got shape {x.shape}.")
    x = np.atleast_3d(x)
    return np.array(x.transpose(2, 0, 1) if first else x, as_dtype(dtype), order="C")


def array_to_img(
    x: Any, data_format: str | None = None, scale: bool = True, dtype: Any = None
) -> Any:
    """Return an array with 1, 3 or 4 channels as a Pillow image.

    Args:
        scale: Stretch the values to fill 0 to 255. Without it they are clipped to that range,
            except that a grey image with larger values keeps them.
        dtype: The type that the values are cast to first; float32 by default.
    """
    first = check_data_format("array_to_img", data_format) == "channels_first"
    x = on_host(x).astype(as_dtype(dtype))
    if x.ndim != 3 or x.shape[0 if first else 2] not in (1, 3, 4) or not x.size:
        raise DNNShapeError(
            f"array_to_img expects one image with 1, 3 or 4 channels {'first' if first else 'last'}"
            f", but got shape {x.shape}.{' Add an axis: x[..., None].' * (x.ndim == 2)}"
        )
    if not np.isfinite(x).all():
        raise DNNValueError("array_to_img: the image holds NaN or infinity.")
    x = x.transpose(1, 2, 0) if first else x
    if arguments.flag("array_to_img", "scale", scale):
        x = x.astype(np.result_type(x.dtype, np.float32)) - x.min()
        x = x / (x.max() or 1) * 255
    x = x[..., 0] if x.shape[2] == 1 else x
    deep = x.ndim == 2 and x.max() > 255
    values = x.astype(np.int32) if deep else np.clip(x, 0, 255).astype(np.uint8)
    return pillow("array_to_img").fromarray(values)


def save_img(
    path: File,
    x: Any,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **kwargs: Any,
) -> None:
    """Write `array_to_img(x)` to a path or a binary file.

    Args:
        file_format: Such as "png". By default the path's extension decides.
        kwargs: Options of Pillow's `Image.save`, such as `quality`.
    """
    known = pillow("save_img").registered_extensions()
    name = file_format or Path(_title(path)).suffix[1:]
    chosen = known.get(f".{name.lower()}", name.upper())
    if chosen not in known.values():
        raise DNNValueError(
            f"save_img: {name!r} is not an image format. End the path with an extension such as "
            "'.png', or pass `file_format`."
        )
    image = array_to_img(x, data_format, scale)
    if image.mode == "RGBA" and chosen == "JPEG":
        warn("save_img: JPEG has no transparency, so the alpha channel is dropped.")
        image = Picture(image, _title(path)).in_mode("RGB")
    elif image.mode == "I" and chosen == "PNG":
        if (largest := image.getextrema()[1]) > 0xFFFF:
            raise DNNValueError(
                f"save_img: PNG holds values up to 65535, but got {largest}. Save it as TIFF."
            )
        image = image.convert("I;16")
    # Encoded first, so that a failure leaves an existing file as it was.
    encoded = io.BytesIO()
    image.save(encoded, chosen, **kwargs)
    if isinstance(path, str | bytes | os.PathLike):
        files.replace(path, encoded.getvalue(), sync=False)
    else:
        path.write(encoded.getvalue())
