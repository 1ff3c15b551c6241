"""Convolution, pooling and resampling: what a row of the shared table cannot say."""

import itertools
import tracemalloc

import numpy as np
import pytest

import dnn
from dnn import layers, ops
from dnn.ops.nn import correlation
from dnn.runtime import kernels
from dnn.testing import check_layer
from tests.layers.case import FIRST, case
from tests.layers.parity import close, compare, cotangent


def results(layer, x, **options):
    """Return the output, and the gradients of the input and of the weights."""
    x = dnn.Tensor(x, requires_grad=True)
    y = layer(x, **options)
    gradients = dnn.grad(ops.sum(y * cotangent(y.shape, 1)), [x, *layer.weights])
    return [part.numpy() for part in (y, *gradients)]


def all_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        close(ours, theirs)


@pytest.mark.parametrize(
    "row",
    [
        case("Conv1D", (3, 9, 2), None, filters=3, kernel_size=3, padding="causal"),
        case("Conv3D", (3, 5, 2, 3, 4), None, filters=6, kernel_size=2, groups=2, padding="same"),
        case("Conv2DTranspose", (3, 5, 2, 2), None, filters=2, kernel_size=3, strides=2),
        case("DepthwiseConv1D", (3, 9, 2), None, kernel_size=3, strides=2),
        case("DepthwiseConv2D", (3, 5, 3, 2), None, kernel_size=3, padding="same"),
    ],
    ids=str,
)
def test_results_do_not_depend_on_how_windows_are_cut_into_blocks(row, monkeypatch):
    layer, (x,) = row.make(layers), row.data()
    with kernels.use("portable"):
        whole = results(layer, x)
        for size in (1, 20, 120, 600, 2000):
            monkeypatch.setattr(correlation, "_CPU_BLOCK", size)
            monkeypatch.setattr(correlation, "_GPU_BLOCK", size)
            all_close(results(layer, x), whole)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (layers.Conv3D(8, 3, padding="same"), (1, 64, 32, 32, 8)),
        (layers.Conv3DTranspose(8, 3, padding="same"), (1, 64, 32, 32, 8)),
        (layers.DepthwiseConv2D(5, padding="same"), (4, 64, 64, 32)),
    ],
)
def test_the_windows_are_never_all_in_memory(layer, shape):
    x = cotangent(shape)
    tracemalloc.start()
    try:
        results(layer, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15 * x.nbytes  # The windows alone would take 25 times the input.


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_fused_transposed_convolution_in_every_small_geometry(padding):
    x = cotangent((2, 3, 2))
    steps = [(1, 1), (2, 1), (3, 1), (1, 2)]
    for size, (stride, dilation) in itertools.product((1, 2, 3, 4), steps):
        for extra in (None, *range(stride)):
            layer = layers.Conv1DTranspose(3, size, stride, padding, extra, None, dilation, "tanh")
            with kernels.use("portable"):
                expected = results(layer, x)
            all_close(results(layer, x), expected)
            assert layer.compute_output_shape(x.shape) == expected[0].shape


def test_a_transposed_bias_counts_once_where_windows_overlap(both_paths):
    layer = layers.Conv2DTranspose(1, 3)
    (dbias,) = dnn.grad(ops.sum(layer(np.ones((1, 2, 2, 1)))), [layer.bias])
    assert dbias.numpy().tolist() == [16]


def test_causal_convolution_reads_only_the_past(both_paths):
    layer = layers.Conv1D(1, 3, padding="causal", dilation_rate=2, use_bias=False)
    layer.build((None, None, 1))
    layer.set_weights([np.reshape([100, 10, 1], (3, 1, 1))])
    y = layer(np.arange(1, 7).reshape(1, 6, 1))
    assert y.numpy().ravel().tolist() == [1, 2, 13, 24, 135, 246]


@pytest.mark.parametrize(
    ("cls", "padding"),
    [(layers.Conv1D, "causal"), (layers.Conv2D, "same"), (layers.Conv3D, "same")],
)
def test_an_overridden_convolution_op_runs(cls, padding):
    class Doubled(cls):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, 2 * kernel)

    plain, doubled = (kind(2, 2, padding=padding) for kind in (cls, Doubled))
    x = cotangent((3,) * (cls.rank + 2))
    expected = 2 * plain(x).numpy()
    doubled.build(x.shape)
    doubled.set_weights(plain.get_weights())
    close(doubled(x).numpy(), expected)


def test_each_kernel_has_its_own_initializer_and_constraint():
    layer = layers.SeparableConv1D(
        2, 3, depthwise_initializer="ones", pointwise_initializer="zeros", pointwise_constraint=abs
    )
    layer.build((None, 4, 2))
    found = [(w.numpy().mean(), w.constraint) for w in layer.weights]
    assert found == [(1, None), (0, abs), (0, None)]


@pytest.mark.parametrize(
    "cls", [layers.MaxPool1D, layers.AvgPool1D, layers.MaxPool3D, layers.AvgPool3D]
)
def test_padding_takes_no_part_in_pooling(cls, both_paths):
    y = cls(3, 1, "same")(np.full((2,) * (cls.rank + 2), -5.0))
    close(y.numpy(), np.full(y.shape, -5, "float32"))


@pytest.mark.cpu_only
def test_ties_in_a_volume_go_to_the_cell_that_keras_picks():
    tied = case("MaxPooling3D", (1, 4, 3, 3, 2), None, pool_size=2, strides=1, padding="same")
    compare(tied, [np.round(x) for x in tied.data()], training=False)


MASK = np.array([[True, True, False], [False, True, False], [False, False, False]])


@pytest.mark.parametrize("options", [{}, {"keepdims": True, **FIRST}])
def test_global_average_leaves_out_masked_steps(options):
    x = cotangent((3, 3, 2))
    expected = np.stack([x[0, :2].mean(0), x[1, 1], np.zeros(2, "float32")])
    x[~MASK] = np.nan
    if options:
        x, expected = x.transpose(0, 2, 1), expected[..., None]
    layer = layers.GlobalAveragePooling1D(**options)
    y, dx = results(layer, x, mask=MASK)
    close(y, expected)
    assert np.array_equal(dx != 0, ~np.isnan(x))
    check_layer(layer, x.shape, call_kwargs={"mask": MASK})


def test_global_average_uses_up_the_mask_that_comes_with_its_input():
    model = dnn.Sequential([layers.Embedding(5, 2, mask_zero=True), layers.GlobalAvgPool1D()])
    padded = model(np.array([[1, 4, 0, 0]]))
    close(padded.numpy(), model(np.array([[1, 4]])).numpy())
    assert padded.mask is None


@pytest.mark.parametrize(
    "layer",
    [
        layers.ZeroPadding1D(),
        layers.Cropping1D(),
        layers.UpSampling1D(),
        layers.Permute((2, 1)),
        layers.AdaptiveAveragePooling1D(2),
    ],
)
def test_integer_inputs(layer):
    check_layer(layer, input_data=np.arange(12, dtype="uint8").reshape(2, 3, 2))


def test_a_chain_of_sequence_layers_trains_as_its_definitions_do():
    def trained():
        dnn.utils.set_random_seed(0)
        model = dnn.Sequential([dnn.Input((8, 2)), layers.Conv1D(4, 3, padding="causal")])
        model << layers.MaxPool1D() << layers.Conv1DTranspose(3, 3, 2, activation="relu")
        model << layers.DepthwiseConv1D(2) << layers.AvgPool1D(2) << layers.GlobalAvgPool1D()
        model.compile(dnn.optimizers.SGD(0.5), "mse")
        model.fit(cotangent((8, 8, 2)), cotangent((8, 3)), batch_size=4, verbose=0)
        return model.get_weights()

    with kernels.use("portable"):
        expected = trained()
    all_close(trained(), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Conv2D(1, 3, padding="causal"), "'valid', 'same', but got 'causal'"),
        (lambda: layers.SeparableConv1D(1, 3, padding="causal"), "but got 'causal'"),
        (lambda: layers.Conv3D(1, (3, 3)), r"`kernel_size`.*3 of them.*\(3, 3\)"),
        (lambda: layers.Conv2DTranspose(1, 3, 2, output_padding=2), r"less than strides=\(2, 2\)"),
        (lambda: layers.Conv1DTranspose(1, 3, 2, dilation_rate=2), "only one of"),
        (lambda: layers.DepthwiseConv2D(3, depth_multiplier=0), "`depth_multiplier`.*got 0"),
        (lambda: layers.DepthwiseConv2D(3, kernel_regularizer="l2"), "no argument `kernel_reg"),
        (lambda: layers.AdaptiveMaxPooling2D((2, 0)), r"`output_size`.*\(2, 0\)"),
        (lambda: layers.ZeroPadding2D((1, 2, 3)), r"2 pairs.*\(1, 2, 3\)"),
        (lambda: layers.Cropping1D(-1), "`cropping`.*at least 0.*got -1"),
        (lambda: layers.Cropping1D(**FIRST), "no argument `data_format`"),
        (lambda: layers.UpSampling2D(1.5), "`size`.*got 1.5"),
        (lambda: layers.UpSampling2D(interpolation="area"), "`interpolation`.*got 'area'"),
        (lambda: layers.Permute((0, 2, 1)), r"without the batch axis.*\(0, 2, 1\)"),
        (lambda: layers.RepeatVector(0), "`n`.*got 0"),
    ],
)
def test_impossible_arguments(make, message):
    with pytest.raises(dnn.DNNError, match=message):
        make()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case("Conv1D", (1, 4, 1), None, filters=1, kernel_size=3, dilation_rate=2), r"\(5,\)"),
        (case("DepthwiseConv2D", (1, 2, 5, 1), None, kernel_size=3), r"\(3, 3\).*\(2, 5\)"),
        (case("MaxPooling3D", (1, 1, 2, 2, 1), None), r"\(2, 2, 2\).*\(1, 2, 2\)"),
        (case("Cropping2D", (1, 5, 4, 1), None, cropping=2), "more than 4 on spatial axis 1"),
        (
            case("Conv1DTranspose", (1, 1, 1), None, filters=1, kernel_size=2, padding="same",
                 output_padding=0),
            "no output",
        ),
    ],
    ids=str,
)  # fmt: skip
@pytest.mark.parametrize("make", [np.ones, lambda shape: dnn.Input(batch_shape=shape)])
def test_impossible_shapes(row, message, make):
    with pytest.raises(dnn.DNNShapeError, match=rf"{row.layer} '.*{message}"):
        row.make(layers)(make(row.shape))


def test_pooling_refuses_an_empty_sequence_and_a_mask_of_another_shape():
    with pytest.raises(dnn.DNNShapeError, match=r"empty.*\(2, 0, 1\)"):
        layers.AdaptiveAveragePooling1D(2)(np.ones((2, 0, 1)))
    with pytest.raises(dnn.DNNShapeError, match=r"\(3, 1\), but got \(3, 3\)"):
        layers.GlobalAvgPool1D()(np.ones((3, 1, 2)), mask=MASK)
