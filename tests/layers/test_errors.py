"""A wrong shape, type or argument names the layer, what it expected and what it got."""

import numpy as np
import pytest

import dnn
from dnn import layers
from tests.layers.cases import CASES

ONE_EACH = list({case.layer: case for case in CASES}.values())
every_layer = pytest.mark.parametrize("case", ONE_EACH, ids=lambda case: case.layer)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Dense", {"units": 0}, "`units` must be an integer of at least 1, but got 0"),
        ("Dense", {"units": 2.0}, "`units`.*got 2.0"),
        ("Dense", {"units": 2, "activation": "rleu"}, "activation 'rleu'.*Did you mean 'relu'"),
        ("Dense", {"units": 2, "activaton": "relu"}, "`activaton`.*Did you mean 'activation'"),
        ("Dense", {"units": 2, "use_bias": "no"}, "`use_bias` must be True or False.*'no'"),
        ("Dense", {"units": 2, "kernel_regularizer": 0.1}, "regularizer as a name.*got 0.1"),
        ("Dense", {"units": 2, "lora_rank": 4}, "does not support `lora_rank`"),
        ("Dense", {"units": 2, "dtype": "int32"}, "`dtype` must be a float type.*'int32'"),
        ("Dense", {"units": 2, "autocast": "no"}, "`autocast` must be True or False.*'no'"),
        ("Dense", {"units": 2, "input_shape": 3}, "`input_shape` must be a tuple.*got 3"),
        ("Dense", {"units": 2, "batch_input_shape": 3}, "`batch_input_shape` must be.*got 3"),
        ("Dense", {"units": 2, "input_shape": (3,), "input_dim": 4}, "one of `input_shape`"),
        ("Conv2D", {"filters": 2, "kernel_size": (3,)}, r"`kernel_size`.*2 of them.*\(3,\)"),
        ("Conv2D", {"filters": 2, "kernel_size": 3, "padding": "full"}, "'same'.*'full'"),
        ("Conv2D", {"filters": 3, "kernel_size": 3, "groups": 2}, "multiple of groups=2.*3"),
        ("Conv2D", {"filters": 1, "kernel_size": 3, "strides": 2, "dilation_rate": 2}, "only one"),
        ("MaxPooling2D", {"pool_size": 0}, "`pool_size` must be a positive.*got 0"),
        ("AveragePooling2D", {"pool_size": 2, "strides": -1}, "`strides`.*got -1"),
        ("GlobalMaxPooling2D", {"data_format": "NHWC"}, "'channels_last'.*got 'NHWC'"),
        ("GlobalAveragePooling2D", {"keepdims": 2}, "`keepdims`.*got 2"),
        ("BatchNormalization", {"momentum": 9}, "`momentum`.*at most 1.*got 9"),
        ("Dropout", {"rate": 50}, "`rate`.*at most 1.*got 50"),
        ("ReLU", {"negative_slope": -1}, "`negative_slope`.*at least 0.*got -1"),
        ("Activation", {"activation": 3}, "activation as a name.*got 3"),
        ("Flatten", {"data_format": 1}, "`data_format`.*got 1"),
        ("Reshape", {"target_shape": (-1, -1)}, r"one may be -1.*\(-1, -1\)"),
        ("Concatenate", {"axis": None}, "`axis` must be an integer.*None"),
        ("Split", {"dim": 0}, "`dim`.*got 0"),
        ("LSTM", {"units": 2, "bias_initializer": None}, "`bias_initializer` must be given"),
        ("Masking", {"mask_value": []}, "`mask_value` must be a number"),
        ("EinsumDense", {"equation": "ab,bc->ac", "output_shape": 2, "bias_axes": 1}, "letters"),
        ("InputLayer", {"shape": 3}, "`shape` must be a tuple.*got 3"),
    ],
)
def test_wrong_arguments(name, options, message):
    with pytest.raises(dnn.DNNError, match=rf"^{name}\b.*{message}"):
        getattr(layers, name)(**options)


@every_layer
@pytest.mark.parametrize("options", [{"colour": 1}, {"dtype": "text"}, {"name": 7}])
def test_wrong_common_arguments(case, options):
    ((key, value),) = options.items()
    # InputLayer has no catch-all keywords, so Python itself refuses one that it does not know.
    with pytest.raises((TypeError, ValueError), match=rf"{case.layer}.*({key}|{value})"):
        case._replace(options=case.options | options).make(layers)


WRONG_SHAPES = [
    ("Dense", {"units": 2}, None, (3,), r"at least 2 axes.*\(3,\)"),
    ("Dense", {"units": 2}, (2, 3), (2, 4), r"size 3 on axis -1.*\(2, 4\)"),
    ("Conv2D", {"filters": 2, "kernel_size": 3}, None, (2, 5, 5), r"4 axes.*\(2, 5, 5\)"),
    ("Conv2D", {"filters": 2, "kernel_size": 3}, (1, 3, 3, 2), (1, 3, 3, 1), "size 2 on axis -1"),
    ("Conv2D", {"filters": 2, "kernel_size": 3}, None, (1, 2, 5, 1), r"\(3, 3\).*\(2, 5\)"),
    ("Conv2D", {"filters": 2, "kernel_size": 3}, (1, 3, 3, 1), (1, 2, 5, 1), r"\(3, 3\).*\(2, 5\)"),
    ("Conv2D", {"filters": 2, "kernel_size": 1, "groups": 2}, None, (1, 2, 2, 3), "groups=2.*3"),
    ("MaxPooling2D", {}, None, (2, 5, 5), r"4 axes.*\(2, 5, 5\)"),
    ("MaxPooling2D", {}, None, (2, 1, 5, 1), r"\(2, 2\).*\(1, 5\)"),
    ("AveragePooling2D", {"pool_size": 2}, None, (2, 1, 5, 1), r"\(2, 2\).*\(1, 5\)"),
    ("GlobalMaxPooling2D", {}, None, (2, 5), r"4 axes.*\(2, 5\)"),
    ("GlobalAveragePooling2D", {}, None, (2, 5), r"4 axes.*\(2, 5\)"),
    ("BatchNormalization", {}, (2, 3), (2, 4), r"size 3 on axis -1.*\(2, 4\)"),
    ("BatchNormalization", {"axis": 2}, None, (2, 4), "axis.*2"),
    ("Dropout", {"rate": 0.5, "noise_shape": (1, 3)}, None, (2, 4), r"\(2, 4\).*\(1, 3\)"),
    ("Reshape", {"target_shape": (5,)}, None, (2, 4), r"\(5,\).*\(2, 4\)"),
    ("Split", {"dim": 4}, None, (2, 4), r"more than dim=4.*\(2, 4\)"),
    ("Add", {}, None, [(2, 3), (2, 4)], r"equal or 1.*\(2, 3\), \(2, 4\)"),
    ("Add", {}, None, (2, 3), r"a list of tensors.*\(2, 3\)"),
    ("Concatenate", {}, None, [(2, 3), (1, 3)], r"differ only on axis -1.*\(2, 3\), \(1, 3\)"),
    ("Concatenate", {}, None, [(2, 3), (2, 3, 1)], r"differ only.*\(2, 3\), \(2, 3, 1\)"),
    *[
        (name, options, None, [(2, 3), (2, 3)], "one tensor, but got a list of 2")
        for name, options in [("ReLU", {}), ("Activation", {"activation": "tanh"}), ("Flatten", {})]
    ],
]


def other_inputs(case):
    """Yield the case's inputs with an axis more or fewer, another width, or another count."""
    *others, x = case.data()
    for changed in (x[..., None], x[..., 0], x.ravel(), np.concatenate([x, x], -1)):
        if changed.ndim:
            yield [*others, changed] if case.spread else [case.pack([*others, changed])]
    yield [x] if isinstance(case.shape, list) and not case.spread else [[x, x], *others]


@every_layer
@pytest.mark.parametrize("built", [False, True])
def test_an_input_of_another_shape_works_or_is_refused_by_name(case, built):
    for arguments in other_inputs(case):
        layer = case.make(layers)
        if built:
            case.call(layer, case.data())
        refusal = None
        try:
            layer(*arguments, **(case.keywords or {}), training=True)
        except dnn.DNNError as error:
            refusal = str(error)
        # An operation's own complaint would mean that the layer has checked nothing.
        assert refusal is None or (" '" in refusal and "ops." not in refusal), refusal


@pytest.mark.parametrize(("name", "options", "first", "shape", "message"), WRONG_SHAPES)
@pytest.mark.parametrize("make", [np.ones, lambda shape: dnn.Input(batch_shape=shape)])
def test_wrong_shapes(name, options, first, shape, message, make, both_paths):
    layer = getattr(layers, name)(**options, name="it")
    if first:
        layer(np.ones(first))
    x = [*map(make, shape)] if isinstance(shape, list) else make(shape)
    with pytest.raises(ValueError, match=rf"{name} 'it'.*{message}"):
        layer(x, training=True)


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (layers.Dense(2), (None, None), r"Dense.*known.*axis -1.*\(None, None\)"),
        (layers.Dense(2), 3, "Dense.*a shape.*3"),
        (layers.Conv2D(2, 1), (None, 5, 3), r"Conv2D.*4 axes.*\(None, 5, 3\)"),
    ],
)
def test_wrong_shapes_for_build(layer, shape, message):
    with pytest.raises(dnn.DNNError, match=message):
        layer.build(shape)
    assert (layer.built, layer.weights) == (False, [])


@pytest.mark.parametrize("layer", [layers.GlobalMaxPool2D(), layers.GlobalAvgPool2D()])
def test_global_pooling_needs_a_pixel(layer, both_paths):
    with pytest.raises(dnn.DNNShapeError, match=rf"{layer.label}.*\(2, 0, 3, 1\)"):
        layer(np.ones((2, 0, 3, 1)))


@every_layer
@pytest.mark.parametrize(
    ("value", "message"),
    [(np.array([["a"]]), "numbers.*<U1"), ([[1, 2], [3]], "ragged"), (np.ones(2) * 1j, "complex")],
)
def test_wrong_types(case, value, message):
    layer = case.make(layers)
    if message.startswith("numbers") and case.layer in ("Flatten", "Identity", "Lambda", "Reshape"):
        pytest.skip("It hands strings on.")
    if message.startswith("numbers") and case.data()[0].dtype.kind not in "biuf":
        value, message = np.ones((2, 1)), "string"
    with pytest.raises(dnn.DNNError, match=rf"{layer.label}.*{message}"):
        case.call(layer, [value, value])


@every_layer
def test_wrong_calls(case):
    layer, x = case.make(layers), case.data()
    with pytest.raises(TypeError, match=f"{layer.label} expects an input"):
        layer()
    with pytest.raises(TypeError, match=rf"{layer.label} takes \d+ positional .* but got 12"):
        layer(*[case.pack(x)] * 12)
    with pytest.raises(TypeError, match="trainig") as caught:
        case.call(layer, x, trainig=True)
    assert layer.label in caught.value.__notes__[0]
    with pytest.raises(ValueError, match=rf"{layer.label}: `training` must be True or False.*'no'"):
        case.call(layer, x, training="no")


@every_layer
def test_a_misspelt_keyword_raises_in_a_symbolic_call(case):
    inputs = [dnn.Input(batch_shape=x.shape, dtype=x.dtype) for x in case.data()]
    with pytest.raises(TypeError, match="trainig"):
        case.call(case.make(layers), inputs, trainig=True)


def test_the_innermost_layer_is_the_one_named():
    class Outer(layers.Layer):
        def call(self, x):
            return layers.Reshape((5,), name="inner")(x)

    with pytest.raises(dnn.DNNShapeError, match=r"^Reshape 'inner' expects"):
        Outer()(np.ones((2, 3)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bias_constraint": dnn.constraints.MaxNorm(axis=1)}, r"MaxNorm.*\(2,\).*axis 1"),
        ({"bias_regularizer": "orthogonal_regularizer"}, r"two axes, but got \(2,\)"),
        ({"units": 3, "activation": "glu"}, "even last axis"),
    ],
)
def test_what_cannot_suit_the_shapes_fails_before_any_data(options, message):
    with pytest.raises(dnn.DNNError, match=rf"Dense.*{message}"):
        layers.Dense(**{"units": 2} | options)(dnn.Input((3,)))


def test_a_regularizer_that_comes_after_build_raises():
    layer = layers.Dense(2)
    layer.kernel_regularizer = dnn.regularizers.L2(1.0)
    layer.build((None, 3))
    layer.activity_regularizer = None
    assert len(layer.losses) == 1
    with pytest.raises(dnn.DNNError, match=r"`bias_regularizer` .* has no effect"):
        layer.bias_regularizer = dnn.regularizers.L2(1.0)
    layer.bias.regularizer = dnn.regularizers.L2(1.0)
    assert len(layer.losses) == 2
