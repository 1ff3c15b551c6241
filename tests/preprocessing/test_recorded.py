"""Layers on numbers are recorded without a flush, and their Python is skipped."""

import numpy as np
import pytest
from scipy import ndimage

import dnn
from dnn import layers
from dnn.graph.context import overriding
from dnn.graph.tape import Tape
from dnn.layers.preprocessing.warping import FILL_MODES, warp

rng = np.random.default_rng(0)
IMAGES = rng.uniform(0, 255, (4, 6, 7, 3)).astype("float32")
ROWS = rng.normal(size=(4, 3)).astype("float32")
IDS = rng.integers(0, 5, (4, 3))


def adapted(layer, data):
    layer.adapt(data)
    return layer


LAYERS = {
    "Normalization": (lambda: adapted(layers.Normalization(), ROWS), ROWS),
    "given statistics": (lambda: layers.Normalization(mean=1, variance=4), ROWS),
    "Rescaling": (lambda: layers.Rescaling([1, 2, 3], 0.5), ROWS),
    "Discretization": (lambda: layers.Discretization([-1, 0, 1], output_mode="one_hot"), ROWS),
    "CategoryEncoding": (lambda: layers.CategoryEncoding(5), IDS),
    "IntegerLookup": (lambda: adapted(layers.IntegerLookup(output_mode="tf_idf"), IDS), IDS),
    "hashed": (
        lambda: layers.IntegerLookup(
            vocabulary=[1], num_oov_indices=3, oov_method="farmhash", output_mode="count"
        ),
        IDS,
    ),
    "Resizing": (lambda: layers.Resizing(4, 9, pad_to_aspect_ratio=True), IMAGES),
    "nearest": (lambda: layers.Resizing(4, 9, "nearest"), IMAGES),
    "CenterCrop": (lambda: layers.CenterCrop(4, 4), IMAGES),
    "RandomCrop": (lambda: layers.RandomCrop(4, 4, seed=1), IMAGES),
    "RandomFlip": (lambda: layers.RandomFlip(seed=1), IMAGES),
    "RandomRotation": (lambda: layers.RandomRotation(0.2, seed=1), IMAGES),
    "RandomZoom": (lambda: layers.RandomZoom(0.2, seed=1), IMAGES),
    "RandomTranslation": (lambda: layers.RandomTranslation(0.2, 0.3, seed=1), IMAGES),
    "RandomContrast": (lambda: layers.RandomContrast(0.5, seed=1), IMAGES),
    "RandomBrightness": (lambda: layers.RandomBrightness(0.5, seed=1), IMAGES),
    "GaussianNoise": (lambda: layers.GaussianNoise(0.5, seed=1), ROWS),
    "AlphaDropout": (lambda: layers.AlphaDropout(0.5, seed=1), ROWS),
    "SpatialDropout2D": (lambda: layers.SpatialDropout2D(0.5, seed=1), IMAGES),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_skipped_call_equals_one_that_runs_op_by_op(name):
    make, x = LAYERS[name]
    skipped, plain = make(), make()
    for shift in range(5):
        batch = np.roll(x, shift, 0)
        with overriding(debugging=True):
            expected = plain(batch, training=True).numpy()
        np.testing.assert_allclose(skipped(batch, training=True).numpy(), expected, 1e-5, 1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_step_flushes_once_and_records_no_op_anew(name, monkeypatch):
    if dnn.xumo.Device.current().is_gpu:
        pytest.skip("A GPU runs each op at once.")
    make, x = LAYERS[name]
    inputs = dnn.Input(x.shape[1:], dtype=x.dtype.name)
    model = dnn.Sequential([inputs, make(), layers.Flatten(), layers.Dense(1)])
    model.compile("adam", "mse")
    y, calls = np.zeros((4, 1), "float32"), []
    for _ in range(4):
        model.train_on_batch(x, y)

    def count(name):
        method = getattr(Tape, name)
        monkeypatch.setattr(Tape, name, lambda *a, **k: calls.append(name) or method(*a, **k))

    count("apply")
    count("flush")
    model.train_on_batch(x, y)
    assert calls == ["flush"]


@pytest.mark.parametrize(
    ("layer", "first", "second"),
    [
        (lambda: layers.IntegerLookup(), [0, 0, 1], [1, 1, 0]),
        (lambda: layers.Discretization(num_bins=2), [-5, -4, -3], [3, 4, 5]),
        (lambda: layers.Normalization(axis=None), [1, 2, 3], [4, 6, 8]),
    ],
)
def test_new_state_reaches_a_skipped_call(layer, first, second):
    x, used = np.array([[0, 1]], "float32"), adapted(layer(), first)
    before = [used(x).numpy() for _ in range(3)][-1]
    state, weights = used.saved_state(), used.get_weights()
    used.adapt(second)
    for _ in range(3):
        np.testing.assert_array_equal(used(x).numpy(), adapted(layer(), second)(x).numpy())
    assert (used(x).numpy() != before).any()
    used.restore_state(state)
    used.set_weights(weights)
    np.testing.assert_array_equal(used(x).numpy(), before)


@pytest.mark.parametrize("fill_mode", FILL_MODES)
@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize("shape", [(3, 5, 7, 3), (2, 1, 1, 1), (40, 9, 131, 2)])
@pytest.mark.parametrize("with_gradient", [False, True], ids=["kernel", "ops"])
def test_warp_equals_scipys(fill_mode, nearest, shape, with_gradient):
    random = np.random.default_rng(1)
    images = random.uniform(size=shape).astype("float32")
    # Sixteenths are exact in float32, and the shift keeps them from the edges of the pixels.
    maps = random.integers(-32, 32, (shape[0], 2, 3)) / 16 + [0, 0, 1 / 128]
    found = warp(dnn.Tensor(images, with_gradient), maps, fill_mode, 0.25, nearest).numpy()
    mode = {"wrap": "grid-wrap", "constant": "grid-constant"}.get(fill_mode, fill_mode)
    middle = (np.array(shape[1:3]) - 1) / 2
    for image, matrix, result in zip(images, maps, found, strict=True):
        offset = middle + matrix[:, 2] - matrix[:, :2] @ middle
        options = {"order": int(not nearest), "mode": mode, "cval": 0.25}
        expected = ndimage.affine_transform(image[..., -1], matrix[:, :2], offset, **options)
        np.testing.assert_allclose(result[..., -1], expected, atol=1e-5)


@pytest.mark.parametrize("fill_mode", range(len(FILL_MODES)))
@pytest.mark.parametrize("entry", [np.nan, np.inf, -np.inf, 1e30, -1e9])
def test_the_warp_kernel_reads_only_its_images_whatever_the_maps(fill_mode, entry):
    cpu = pytest.importorskip("dnn.runtime.cpu._cpu")
    images, maps = np.ones((2, 5, 6, 3), "float32"), np.full((2, 2, 3), entry, "float32")
    assert (cpu.warp(images, maps, fill_mode, 1.0, True) == 1).all()
    blended = cpu.warp(images, maps, fill_mode, 1.0, False)
    assert ((blended == 1) | np.isnan(blended)).all()
    with pytest.raises(ValueError, match="maps"):
        cpu.warp(images, maps[:1], fill_mode, 1.0, True)
