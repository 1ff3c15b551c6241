import codecs
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dnn
from dnn.core.errors import DNNValueError, DNNWarning
from dnn.utils import image_dataset_from_directory, text_dataset_from_directory

PHOTO = np.random.default_rng(0).integers(256, size=(6, 12, 3), dtype=np.uint8)


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            (root / name).write_bytes(content)
        else:
            content.save(root / name)
    return root


def whole(dataset):
    batches = list(dataset.as_numpy_iterator())
    if isinstance(batches[0], tuple):
        return [np.concatenate(column) for column in zip(*batches, strict=True)]
    return np.concatenate(batches)


@pytest.fixture
def notes(tmp_path):
    """Twenty files in two classes. Each holds its own path."""
    names = [f"{c}/{sub}{n}.txt" for c in "ba" for sub in ("", "x/") for n in (1, 2, 3, 10, "Z")]
    return write(tmp_path, {name: str(tmp_path / name).encode() for name in names})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("color_mode", "channels"), [("rgb", 3), ("rgba", 4), ("grayscale", 1)])
def test_a_real_folder_of_images(tmp_path, capsys, color_mode, channels):
    gray, palette = Image.new("RGB", (7, 5), (100, 100, 100)), Image.new("P", (3, 3))
    palette.putpalette([100, 100, 100, 0, 0, 0])
    palette.info["transparency"] = b"\xff\x80"
    accented = unicodedata.normalize("NFD", "éclair")
    pictures = {
        "zebra/A.JPG": gray,
        "zebra/cmyk.jpeg": gray.convert("CMYK"),
        "zebra/deep.png": Image.fromarray(np.full((9, 2), 100 * 257, np.uint16)),
        "zebra/more/gray.bmp": gray.convert("L"),
        f"{accented}/alpha é.png": gray.convert("RGBA"),
        f"{accented}/b.gif": gray,
        f"{accented}/c.webp": gray,
        f"{accented}/palette.png": palette,
    }
    litter = "zebra/._A.JPG zebra/Thumbs.db zebra/.thumbs/a.png __MACOSX/zebra/a.png .git/a.png"
    write(tmp_path, pictures | dict.fromkeys(litter.split(), b"litter"))
    dataset = image_dataset_from_directory(
        tmp_path, color_mode=color_mode, image_size=4, shuffle=False
    )
    x, y = whole(dataset)
    assert capsys.readouterr().out == "Found 8 files belonging to 2 classes.\n"
    assert dataset.class_names == ["zebra", "éclair"]
    assert dataset.file_paths == [str(tmp_path / name) for name in pictures]
    np.testing.assert_array_equal(y, np.int32([0] * 4 + [1] * 4), strict=True)
    expected = np.broadcast_to(np.float32([100, 100, 100, 255][:channels]), (8, 4, 4, channels))
    np.testing.assert_allclose(x, expected, atol=1, strict=True)


def resized(tmp_path, size, exif=b"", **options):
    Image.fromarray(PHOTO).save(tmp_path / "a.png", exif=exif)
    return whole(image_dataset_from_directory(tmp_path, None, image_size=size, **options))[0]


@pytest.mark.cpu_only
@pytest.mark.parametrize("method", ["bilinear", "nearest", "lanczos3"])
def test_resizing_as_keras(tmp_path, method):
    import keras

    expected = np.asarray(keras.ops.image.resize(PHOTO.astype("float32"), (11, 5), method))
    actual = resized(tmp_path, (11, 5), interpolation=method)
    np.testing.assert_allclose(actual, expected, atol=1e-3, strict=True)


def test_geometry(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    thirds = PHOTO.repeat(2, 0).reshape(4, 3, 4, 3, 3).mean((1, 3))
    for actual, expected in [
        (resized(tmp_path, (12, 6), exif), np.rot90(PHOTO, -1)),
        (resized(tmp_path, 6, crop_to_aspect_ratio=True), PHOTO[:, 3:9]),
        (resized(tmp_path, 12, pad_to_aspect_ratio=True), np.pad(PHOTO, [(3, 3), (0, 0), (0, 0)])),
        (resized(tmp_path, (6, 12), data_format="channels_first"), PHOTO.transpose(2, 0, 1)),
        (resized(tmp_path, 4, interpolation="area"), thirds),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("kept", [0, 20, -80])
def test_a_damaged_image_is_named(tmp_path, kept):
    path = write(tmp_path, {"a/b.jpg": Image.fromarray(PHOTO)}) / "a/b.jpg"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DNNValueError, match=f"Could not read {path} as an image"):
        whole(image_dataset_from_directory(tmp_path))


def test_a_model_learns_from_a_folder(tmp_path):
    colors = {
        f"{c}/{n}.png": Image.new("RGB", (n, 5), c) for c in ("red", "blue") for n in range(1, 9)
    }
    options = {"image_size": 2, "batch_size": 4, "validation_split": 0.5, "subset": "both"}
    train, test = image_dataset_from_directory(write(tmp_path, colors), seed=0, **options)
    layers = dnn.layers
    model = dnn.Sequential(
        [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(2, "softmax")]
    )
    model.compile(dnn.optimizers.Adam(0.1), "sparse_categorical_crossentropy")
    assert model.fit(train, validation_data=test, epochs=5, verbose=0).history["val_loss"][-1] < 0.1


TEXT = "Café ☕\nsecond line\n"
SAVED = {
    "plain": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "windows": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "big end": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "old mac": TEXT.replace("\n", "\r").encode(),
    "wide": TEXT.encode("utf-32"),
}


@pytest.mark.parametrize("max_length", [None, 6])
def test_text_however_it_was_saved(tmp_path, max_length):
    write(tmp_path, {f"{name}.TXT": content for name, content in SAVED.items()} | {"z.txt": b""})
    dataset = text_dataset_from_directory(tmp_path, None, max_length=max_length, shuffle=False)
    assert whole(dataset).tolist() == [TEXT[:max_length]] * len(SAVED) + [""]


def test_a_legacy_encoding_is_not_guessed(tmp_path):
    write(tmp_path, {"a.txt": "café".encode("cp1252"), "b.txt": "café".encode("utf-8-sig")})
    with pytest.raises(DNNValueError, match=r"a\.txt is not utf-8 text.*`encoding`"):
        whole(text_dataset_from_directory(tmp_path, None))
    assert (
        whole(text_dataset_from_directory(tmp_path, None, encoding="cp1252")).tolist()
        == ["café"] * 2
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize("class_names", [None, ["b", "a"]])
def test_the_split_is_that_of_keras(notes, class_names):
    from keras.src.utils import dataset_utils

    paths, labels, names = dataset_utils.index_directory(
        str(notes), "inferred", (".txt",), class_names, seed=7
    )
    options = {"class_names": class_names, "seed": 7, "validation_split": 0.34, "subset": "both"}
    train, validation = text_dataset_from_directory(notes, **options)
    assert (train.file_paths, train.class_names) == (paths[:14], names)
    assert [column.tolist() for column in whole(validation)] == [paths[14:], labels[14:].tolist()]


def test_each_pass_has_a_new_order_and_the_same_pairs(notes):
    dataset = text_dataset_from_directory(notes, batch_size=3)
    first, second = (list(zip(*whole(dataset), strict=True)) for _ in range(2))
    assert first != second
    assert (
        set(first)
        == set(second)
        == {(str(p), "ab".index(p.relative_to(notes).parts[0])) for p in notes.rglob("*.txt")}
    )


def test_subsets_of_one_seed_never_overlap(notes):
    options = {"seed": 1, "validation_split": 0.4}
    train = text_dataset_from_directory(notes, subset="training", **options)
    test = text_dataset_from_directory(notes, subset="validation", shuffle=False, **options)
    assert len({*train.file_paths, *test.file_paths}) == 20
    assert whole(test)[0].tolist() == test.file_paths


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"label_mode": "binary"}, np.float32([[0]] * 10 + [[1]] * 10)),
        ({"label_mode": "categorical"}, np.float32([[1, 0]] * 10 + [[0, 1]] * 10)),
        ({"labels": list(range(20))}, np.arange(20, dtype="int32")),
        ({"labels": np.arange(20) / 2}, np.arange(20, dtype="float32") / 2),
        ({"labels": [1, 0] * 10, "label_mode": "categorical"}, np.float32([[0, 1], [1, 0]] * 10)),
    ],
)
def test_labels(notes, options, expected):
    _, y = whole(text_dataset_from_directory(notes, shuffle=False, **options))
    np.testing.assert_array_equal(y, expected, strict=True)


def test_links_are_followed_on_request_and_never_in_a_circle(notes):
    (notes / "a/other").symlink_to(notes / "b/x")
    (notes / "a/x/up").symlink_to(notes / "a")
    options = [{"follow_links": follow, "batch_size": None} for follow in (False, True)]
    assert [len(text_dataset_from_directory(notes, **each)) for each in options] == [20, 25]


def test_warnings(notes):
    with pytest.warns(DNNWarning, match=r"validation files lack the classes \['a'\].*`seed`"):
        text_dataset_from_directory(notes, shuffle=False, validation_split=0.2, subset="both")
    write(
        notes,
        {
            "a/1.png": b"",
        },
    )
    with pytest.warns(DNNWarning, match=r"\['b'\] have no files"):
        assert image_dataset_from_directory(notes).class_names == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "infer"}, "`labels`"),
        ({"labels": [0, 1]}, "each of the 20 files"),
        ({"labels": [1, 2] * 10, "label_mode": "categorical"}, "from 0 without gaps"),
        ({"labels": None, "class_names": ["a"]}, "`class_names`"),
        ({"class_names": ["a", "c"]}, r"which has \['a', 'b'\]"),
        ({"class_names": ["a", "a"]}, "different folders"),
        ({"class_names": ["a"], "label_mode": "binary"}, "two classes"),
        ({"subset": "training"}, "or neither"),
        ({"subset": "training", "validation_split": 0.2}, "the same `seed`"),
        ({"subset": "both", "validation_split": 0.01}, "less than one"),
        ({"batch_size": 0}, "`batch_size`"),
        ({"format": "grain"}, "`format`"),
        ({"encoding": "ansi-x"}, "`encoding`"),
    ],
)
def test_errors(notes, options, message):
    with pytest.raises(DNNValueError, match=message):
        text_dataset_from_directory(notes, **options)


def test_a_folder_without_classes_says_what_to_do(notes):
    with pytest.raises(DNNValueError, match="pass `labels=None`"):
        text_dataset_from_directory(Path(notes, "a", "x"))
    with pytest.raises(FileNotFoundError, match="missing"):
        text_dataset_from_directory(notes / "missing")


def test_by_default_each_linked_folder_is_read_once(notes, tmp_path_factory):
    store = write(tmp_path_factory.mktemp("store"), {"1.txt": b"", "deep/2.TXT": b""})
    links = {"a/0": store / "deep", "a/1": store, "a/2": store, "a/b": notes / "b/x", "a/up": notes}
    for name, target in links.items():
        (notes / name).symlink_to(target)
    found = text_dataset_from_directory(notes).file_paths
    assert len(found) == len({Path(path).resolve() for path in found}) == 22
    (notes / "c").symlink_to(store / "unmounted")
    with pytest.raises(DNNValueError, match=r"c is a link to .*unmounted, which is not there"):
        text_dataset_from_directory(notes)


def test_every_format_that_pillow_reads_is_found(tmp_path):
    picture = Image.new("RGB", (16, 16), (9, 99, 199))
    write(tmp_path, {f"a.{x}": picture for x in ("ppm", "TGA", "pcx", "Jpe", "sgi", "ico", "dib")})
    png = write(tmp_path, {"b.png": picture}).joinpath("b.png").read_bytes()
    write(tmp_path, dict.fromkeys(["0417", "b.png.1", "b.png_large"], png))
    write(tmp_path, dict.fromkeys(["LICENSE", "boxes.xml", "features.h5", "film.mpg"], b"text"))
    x = whole(image_dataset_from_directory(tmp_path, None, image_size=1))
    np.testing.assert_allclose(x[:, 0, 0], [[9, 99, 199]] * 11, atol=2)
    with pytest.raises(DNNValueError, match=r"cannot read .*IMG\.HEIC"):
        image_dataset_from_directory(write(tmp_path, {"IMG.HEIC": b""}), None)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1, 3, 0], [1, 3, 0]), ([200, 1024, 51400], [0, 4, 200]), ([3, 4000], None)],
)
def test_the_images_of_16_bits_in_a_folder_share_a_scale(tmp_path, values, expected):
    planes = [Image.fromarray(np.full((2, 2), value, np.uint16)) for value in values]
    write(tmp_path, {f"{i}.png": plane for i, plane in enumerate(planes)})
    dataset = image_dataset_from_directory(tmp_path, None, image_size=1, shuffle=False)
    if expected:
        assert whole(dataset)[:, 0, 0, 0].tolist() == expected
    else:
        with pytest.raises(DNNValueError, match="only 9 to 12"):
            whole(dataset)
