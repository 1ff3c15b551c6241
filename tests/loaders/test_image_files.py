import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dnn
from dnn.core.errors import DNNError, DNNValueError, DNNWarning
from dnn.preprocessing import image
from dnn.utils import array_to_img, img_to_array, load_img, save_img

rng = np.random.default_rng(0)
RGBA = rng.integers(256, size=(6, 10, 4), dtype=np.uint8)
RGB = RGBA[..., :3]
cpu_only = pytest.mark.cpu_only


def encoded(array, format="png", mode=None, **options):
    picture = Image.fromarray(array)
    (picture.convert(mode) if mode else picture).save(file := io.BytesIO(), format, **options)
    return io.BytesIO(file.getvalue())


def assert_same_image(ours, theirs):
    assert ours.mode == theirs.mode
    np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


@cpu_only
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize(
    "arguments",
    [(), ("rgba", (4, 7)), ("grayscale", (9, 4, 1), "bicubic", True), ("rgb", (2, 9), "box", True)],
)
def test_load_img_as_keras(mode, arguments):
    import keras

    ours, theirs = (
        f(encoded(RGBA, "tiff", mode), *arguments) for f in (load_img, keras.utils.load_img)
    )
    assert_same_image(ours, theirs)
    for layout in ("channels_last", "channels_first"):
        expected = keras.utils.img_to_array(theirs, layout)
        np.testing.assert_array_equal(img_to_array(ours, layout), expected, strict=True)


@cpu_only
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("x", "arguments"),
    [
        (rng.normal(size=(4, 5, 3)), ()),
        (rng.normal(size=(1, 4, 5)), ("channels_first",)),
        (np.ones((2, 2, 3)), ()),
        (RGBA, (None, False)),
        (RGB[..., :1] * 100.0, (None, False)),
    ],
)
def test_array_to_img_as_keras(x, arguments):
    import keras

    assert_same_image(array_to_img(x, *arguments), keras.utils.array_to_img(x, *arguments))


def test_unscaled_values_are_clipped_and_not_wrapped():
    x = dnn.ops.convert_to_tensor([[[-3.0, 256.0, 300.0]]])
    assert np.asarray(array_to_img(x, scale=False)).tolist() == [[[0, 255, 255]]]


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_rotation(orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    np.testing.assert_array_equal(load_img(encoded(RGB, exif=exif)), np.rot90(RGB, turns))


def test_faulty_exif_data_does_not_spoil_an_image():
    # An orientation, and a resolution that is text where it should be a fraction.
    tags = struct.pack("<HHI4sHHI4s", 0x112, 3, 1, b"\6", 0x11A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)
    np.testing.assert_array_equal(load_img(encoded(RGB, exif=exif)), np.rot90(RGB, -1))
    np.testing.assert_array_equal(load_img(encoded(RGB, exif=b"not exif data")), RGB)


@pytest.mark.parametrize(("format", "dtype"), [("png", "<u2"), ("ppm", "<u2"), ("tiff", ">u2")])
def test_sixteen_bits_are_scaled_to_colour_and_kept_in_grey(format, dtype):
    deep = (RGB[..., 0] * np.uint16(257)).astype(dtype)
    np.testing.assert_array_equal(load_img(encoded(deep, format)), RGB[..., [0, 0, 0]])
    np.testing.assert_array_equal(load_img(encoded(deep, format), "grayscale"), deep)


def test_a_float_image_is_not_rounded_to_black():
    x = rng.random((3, 3), "float32")
    np.testing.assert_array_equal(load_img(encoded(x, "tiff"), "grayscale"), x)
    with pytest.raises(DNNValueError, match="no agreed 8-bit form"):
        load_img(encoded(x, "tiff"))


@pytest.mark.parametrize("name", ["é.PNG", "a.tif", "a.bmp", "a.tga"])
def test_saving_and_loading(tmp_path, name):
    save_img(tmp_path / name, RGB, scale=False)
    np.testing.assert_array_equal(load_img(str(tmp_path / name)), RGB)
    with pytest.raises(OSError, match="cannot write mode I"):
        save_img(tmp_path / name, np.full((2, 2, 1), 999), file_format="jpg", scale=False)
    np.testing.assert_array_equal(load_img(tmp_path / name), RGB)


def test_jpeg_drops_alpha_with_a_warning():
    with pytest.warns(DNNWarning, match="alpha"):
        save_img(file := io.BytesIO(), np.full((8, 8, 4), 99), None, "jpg", False, quality=100)
    assert np.unique(load_img(file)).tolist() == [99]


def test_operations_on_arrays():
    np.testing.assert_array_equal(image.array_from_bytes(RGB.tobytes(), 6, 10), RGB, strict=True)
    np.testing.assert_array_equal(image.crop_img(RGB, 1, 2, 5, 3), RGB[1:, 2:5], strict=True)
    picture = Image.fromarray(RGB)
    for ours, pillows in [
        (image.to_grayscale(RGBA[None])[0, ..., 0], picture.convert("L")),
        (image.resize_img(RGB, (4, 3)), picture.resize((3, 4), Image.Resampling.BILINEAR)),
    ]:
        np.testing.assert_allclose(ours, np.asarray(pillows), atol=1, strict=True)


@cpu_only
def test_smart_resize_as_keras():
    import keras

    x = RGB.astype("float32")
    expected = keras.preprocessing.image.smart_resize(x, (4, 3))
    np.testing.assert_allclose(image.smart_resize(x, (4, 3)), expected, atol=1e-3, strict=True)
    assert isinstance(image.smart_resize(dnn.Tensor(x), (4, 3)), dnn.Tensor)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: load_img(RGB), "a path or a binary file"),
        (lambda: load_img(encoded(RGB), "gray"), "`color_mode`"),
        (lambda: load_img(encoded(RGB), interpolation="cubic"), "`interpolation`"),
        (lambda: load_img(encoded(RGB), target_size=(0, 3)), "`target_size`"),
        (lambda: img_to_array(RGB[None]), "one image"),
        (lambda: array_to_img(RGB[..., 0]), "Add an axis"),
        (lambda: array_to_img(RGB * np.nan), "NaN"),
        (lambda: save_img(io.BytesIO(), RGB), "`file_format`"),
        (lambda: image.crop_img(RGB, -1, 0, 2, 2), "`top`"),
        (lambda: image.crop_img(RGB, 5, 0, 2, 2), "do not fit"),
        (lambda: image.to_grayscale(RGB.T), "1 to 4 channels"),
        (lambda: image.array_from_bytes(b"1234", 1, 1), "takes 3 bytes"),
    ],
)
def test_errors(call, message):
    with pytest.raises(DNNError, match=message):
        call()


def test_without_pillow_the_install_line_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    for function in (load_img, dnn.utils.image_dataset_from_directory):
        with pytest.raises(ImportError, match=r'pip install "\.\[image\]"'):
            function("a")


@cpu_only
def test_importing_dnn_loads_no_loader():
    script = (
        "import sys, dnn; "
        "lazy = 'PIL', 'dnn.datasets.', 'dnn.preprocessing.'; "
        "print(*[m for m in sys.modules if m.startswith(lazy)]); "
        "assert dnn.preprocessing.image.load_img is dnn.utils.load_img; "
        "assert dnn.preprocessing.sequence.pad_sequences is dnn.utils.pad_sequences; "
        "from dnn.preprocessing import *; from dnn.datasets import *"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True) == "\n"


def png_of_16_bits(x):
    """Pillow writes 16 bits only in grey."""
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[x.shape[2]]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in x)
    head = struct.pack(">2I5B", x.shape[1], x.shape[0], 16, kind, 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n"
    for name, data in {b"IHDR": head, b"IDAT": zlib.compress(rows), b"IEND": b""}.items():
        content += len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
    return io.BytesIO(content)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_small_values_of_16_bits_are_not_black(channels):
    colors = RGB[..., : 1 if channels < 3 else 3].astype(int)

    def loaded(x):
        opaque = np.full((6, 10, channels - x.shape[2]), 0xFFFF)
        return load_img(png_of_16_bits(np.concatenate([x, opaque], 2)))

    for stored, expected in [(colors % 4,) * 2, (0 * colors,) * 2, (colors * 256 + 7, colors)]:
        np.testing.assert_array_equal(loaded(stored), np.broadcast_to(expected, RGB.shape))
    with pytest.raises(DNNValueError, match="only 9 to 12"):
        loaded(colors * 16)


def test_white_in_a_mask_of_16_bits_does_not_blacken_its_labels():
    mask = load_img(encoded(np.uint16([[0, 1, 2, 0xFFFF]])))
    assert np.asarray(mask)[0, :, 0].tolist() == [0, 1, 2, 255]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_that_is_all_in_the_alpha_is_seen(mode, ink):
    alpha = np.uint8(255 * np.eye(6))
    drawing = np.dstack([np.full((6, 6, 3), ink, np.uint8), alpha])
    for color_mode in ("rgb", "grayscale"):
        x = img_to_array(load_img(encoded(drawing, mode=mode), color_mode))
        np.testing.assert_allclose(x[..., 0], alpha if ink else 255 - alpha, atol=1)


def test_black_ink_is_seen_beside_a_little_colour_and_a_cutout_is_as_in_keras():
    drawing = np.zeros((8, 8, 4), np.uint8)
    drawing[1, :, 3], drawing[4, 4] = 255, (255, 0, 0, 255)
    x = np.asarray(load_img(encoded(drawing)))
    assert [x[i, i].tolist() for i in (0, 1, 4)] == [[255] * 3, [0] * 3, [255, 0, 0]]
    drawing[1, :, 1] = 200
    np.testing.assert_array_equal(load_img(encoded(drawing)), drawing[..., :3])


def test_values_that_png_cannot_hold_are_not_clipped():
    with pytest.raises(DNNValueError, match="up to 65535"):
        save_img(io.BytesIO(), np.full((2, 2, 1), 70000), file_format="png", scale=False)
