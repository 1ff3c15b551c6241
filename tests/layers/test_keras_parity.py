"""From the same weights, the built-in layers give what Keras 3 gives."""

import jax
import keras
import numpy as np
import pytest
from keras.src.backend.common import masking

import dnn
from dnn import layers
from dnn.core import tree
from dnn.layers.base.masks import KERAS_3_16
from tests.layers.case import case
from tests.layers.cases import CASES
from tests.layers.parity import close, compare, cotangent

SHARED = [c for c in CASES if c.like_keras]
# The contract holds a GPU to the CPU, so Keras need not run twice.
pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("case", SHARED, ids=str)
def test_outputs_penalties_and_gradients(case):
    compare(case, case.data(), training=False)


@pytest.mark.parametrize("case", [c for c in SHARED if c.layer == "BatchNormalization"], ids=str)
def test_batch_normalization_in_training(case):
    compare(case, [2 * x + 1 for x in case.data()], training=True)


def test_masked_batch_normalization():
    masked = case("BatchNormalization", (2, 3, 5), None, momentum=0.5)
    mask = np.array([[True, True, False], [True, False, False]])
    compare(masked, masked.data(), training=True, mask=mask)


@pytest.mark.parametrize(
    "tied",
    [
        case("MaxPooling2D", (2, 5, 5, 3), None, pool_size=3, strides=1, padding="same"),
        case("GlobalMaxPooling2D", (2, 5, 5, 3), None),
        case("ReLU", (9, 9), None),
        case("ReLU", (9, 9), None, negative_slope=0.1),
        case("ReLU", (9, 9), None, max_value=1.0),
        case("ReLU", (9, 9), None, threshold=1.0, negative_slope=0.1),
    ],
    ids=str,
)
def test_gradients_at_ties_and_kinks(tied):
    compare(tied, [np.round(x) for x in tied.data()], training=False)


@pytest.mark.parametrize("case", SHARED, ids=str)
def test_symbolic_shapes_and_weight_layouts(case):
    def describe(module):
        layer, pairs = case.make(module), zip(case.shapes, case.data(), strict=True)
        ys = case.call(layer, [module.Input(batch_shape=s, dtype=x.dtype) for s, x in pairs])
        weights = [(w.name, tuple(w.shape), w.trainable) for w in layer.weights]
        outputs = [(y.shape, str(y.dtype)) for y in tree.flatten(ys)]
        return outputs, weights, layer.supports_masking

    assert describe(layers) == describe(keras.layers)


A = np.array([[True, True, False], [True, False, False]])
B = np.array([[True, False, False], [False, False, True]])


@pytest.mark.parametrize(
    ("name", "options", "masks"),
    [
        ("Dense", {"units": 2, "activation": "softmax"}, [A]),
        ("BatchNormalization", {}, [A]),
        ("Dropout", {"rate": 0.5}, [A]),
        ("ReLU", {}, [A]),
        ("Activation", {"activation": "tanh"}, [A]),
        ("Add", {}, [A, A]),
        ("Add", {}, [A, B]),
        ("Add", {}, [A, None]),
        ("Concatenate", {}, [A, B]),
        ("Concatenate", {}, [None, B]),
        ("Concatenate", {"axis": 1}, [A, B]),
        ("Concatenate", {"axis": 1}, [A, None]),
    ],
)
def test_masks(name, options, masks):
    data = [cotangent((2, 3, 4)) + i for i in range(len(masks))]
    ours, theirs = [dnn.Tensor(x) for x in data], [jax.numpy.asarray(x) for x in data]
    for x, other, mask in zip(ours, theirs, masks, strict=True):
        if mask is not None:
            x.mask = dnn.Tensor(mask)
            masking.set_keras_mask(other, jax.numpy.asarray(mask))
    if len(masks) == 1:
        ours, theirs = ours[0], theirs[0]
    layer = getattr(layers, name)(**options)
    if len(masks) > 1 and masks[0] is not masks[1] and not options:
        layer._mask_rules = KERAS_3_16  # Otherwise it keeps padding out, where Keras does not.
    y, expected = layer(ours), getattr(keras.layers, name)(**options)(theirs)
    mask = masking.get_keras_mask(expected)
    assert (None if y.mask is None else y.mask.numpy().tolist()) == (
        None if mask is None else mask.tolist()
    )
    if name in ("Add", "Concatenate"):
        close(y.numpy(), np.asarray(expected))


def test_split_is_two_slices():
    x = cotangent((2, 5, 3))
    for actual, expected in zip(
        tree.flatten(layers.Split(2)(x)), (x[:, :2], x[:, 2:]), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
