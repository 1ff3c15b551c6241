"""Fused plans give what the same layers give in float64, and run the kernels that they should."""

import copy
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers
from dnn.graph import flushing
from dnn.ir.steps import cache
from dnn.runtime import kernels
from dnn.runtime.cpu import packing, program


@pytest.fixture(autouse=True)
def programs_do_not_fail(monkeypatch):
    """The interpreter would take over, and give the right values."""
    run = kernels.dispatch.cpu.run_program
    monkeypatch.setattr(flushing, "_try", lambda program, arrays: run(program.code, arrays))


class Doubler(layers.Layer):
    def forward_node(self, x):
        return 2 * x

    def backward_node(self, dy):
        return 2 * dy


def random_model(seed, dtype):
    """Return a graph of convolutions, normalisations, sums and activations, with shared parts."""
    rng, own = np.random.default_rng(seed), {"dtype": dtype}
    dnn.utils.set_random_seed(seed)
    unary = [
        lambda: layers.Conv2D(4, 3, padding="same", use_bias=bool(rng.integers(2)), **own),
        lambda: layers.Dense(4, str(rng.choice(["linear", "gelu", "sigmoid"])), **own),
        lambda: layers.BatchNormalization(momentum=0.5, scale=bool(rng.integers(2)), **own),
        lambda: layers.BatchNormalization(**own),
        lambda: layers.Activation(str(rng.choice(["relu", "silu", "tanh"])), **own),
        lambda: layers.LeakyReLU(**own),
        lambda: layers.Dropout(0.25, seed=1, **own),
        lambda: Doubler(**own),
    ]
    values, made = [dnn.Input((5, 5, 4), dtype=dtype)], []
    for _ in range(12):
        x = values[-1] if rng.random() < 0.8 else values[rng.integers(len(values))]
        if rng.random() < 0.25:
            pair = [x, values[rng.integers(len(values))]][:: rng.choice([1, -1])]
            values.append(layers.Add(**own)(pair))
            continue
        shared = made and rng.random() < 0.1
        made.append(made[rng.integers(len(made))] if shared else unary[rng.integers(8)]())
        values.append(made[-1](x))
    joined = layers.Concatenate(**own)([values[-1], values[rng.integers(len(values))]])
    model = dnn.Model(values[0], [layers.Dense(2, **own)(joined), values[rng.integers(1, 13)]])
    for layer in made[: rng.integers(len(made))] if seed % 2 else ():
        layer.trainable = False
    model.set_weights([w + rng.uniform(0, 0.2, w.shape) for w in model.get_weights()])
    return model


def outputs_and_gradients(model, x, call):
    ys = call(x)
    loss = sum(dnn.ops.sum(dnn.ops.sin(y)) for y in ys)
    found = dnn.grad(
        loss, [x, *model.trainable_weights] if x.requires_grad else model.trainable_weights
    )
    return [*ys, *found, *model.non_trainable_weights]


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(seed):
    model, exact = random_model(seed, "float32"), random_model(seed, "float64")
    exact.set_weights(model.get_weights())
    data = np.random.default_rng(seed).normal(size=(3, 5, 5, 4)).astype("float32")
    for training in (True, False):
        x = dnn.Tensor(data, requires_grad=seed % 3 == 0)
        actual = outputs_and_gradients(model, x, lambda x: model(x, training=training))  # noqa: B023
        expected = outputs_and_gradients(exact, x, lambda x: exact(x, training=training))  # noqa: B023
        for ours, theirs in zip(actual, expected, strict=True):
            scale = 1 + abs(theirs.numpy()).max()
            assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-4 * scale)
    for ours, theirs in zip(model.predict(data), exact(data), strict=True):
        assert_allclose(ours, theirs.numpy(), atol=2e-5 * (1 + abs(ours).max()))


def residual_model():
    x = dnn.Input((6, 6, 3))
    y = layers.BatchNormalization(momentum=0.5)(layers.Conv2D(3, 3, padding="same")(x))
    y = layers.Dropout(0.5)(layers.Activation("tanh")(layers.Add()([x, y])))
    return dnn.Model(x, layers.Dense(2)(layers.Flatten()(y)))


X = np.random.default_rng(0).normal(size=(4, 6, 6, 3)).astype("float32")


def test_second_derivatives_go_through_fused_ops():
    def curvature():
        dnn.utils.set_random_seed(0)
        model, x = residual_model(), dnn.Tensor(X, requires_grad=True)
        (dx,) = dnn.grad(dnn.ops.sum(model(x, training=True) ** 2), [x], create_graph=True)
        return dnn.grad(dnn.ops.sum(dx**2), model.trainable_weights[:1])[0].numpy()

    with kernels.use("portable"):
        expected = curvature()
    assert_allclose(curvature(), expected, 1e-3, 1e-3)


@pytest.fixture
def planned(monkeypatch):
    """The ops of the plans that are made, after all passes."""
    names, emit = [], program._emit

    def spy(flow, kept):
        names.extend(node.op.name for node in flow.nodes)
        return emit(flow, kept)

    monkeypatch.setattr(program, "_emit", spy)
    cache.clear()
    return names


def heavy(names):
    marks = "conv", "norm", "pool", "matmul", "activate", "relu", "tanh"
    return [name for name in names if any(mark in name for mark in marks)]


def step(model, planned):
    model.compile("sgd", "mse")
    targets = np.zeros((len(X), *model.output_shape[1:]), "float32")
    planned.clear()
    model.train_on_batch(X, targets)
    return heavy(planned)


@pytest.mark.cpu_only
def test_normalisation_addition_and_activation_are_one_pass(planned):
    assert step(residual_model(), planned) == [
        *["conv", "batch_norm", "matmul"],
        *["matmul", "matmul", "batch_norm_backward", "conv_kernel_gradient"],
    ]


@pytest.mark.cpu_only
@pytest.mark.parametrize("activation", ["relu", "relu6", "silu"])
def test_a_residual_block_has_one_kernel_for_each_layer_with_weights(activation, planned):
    x = dnn.Input(X.shape[1:])
    h = layers.Activation(activation)(layers.BatchNormalization()(x))
    y = layers.BatchNormalization()(layers.Conv2D(3, 3, padding="same", use_bias=False)(h))
    model = dnn.Model(x, layers.Activation(activation)(layers.Add()([h, y])))
    assert step(model, planned) == [
        *["batch_norm", "conv", "batch_norm"],
        *["batch_norm_backward", "conv_backward", "batch_norm_backward"],
    ]


@pytest.mark.cpu_only
def test_pooling_goes_before_the_normalisation(planned):
    first = dnn.Input(X.shape[1:]), layers.BatchNormalization(), layers.ReLU()
    model = dnn.Sequential([*first, layers.MaxPooling2D()])
    assert step(model, planned) == ["pooled_batch_norm", "pooled_batch_norm_backward"]


@pytest.mark.cpu_only
def test_inference_packs_once_for_all_batch_sizes_and_folds(planned, monkeypatch):
    packed, pack = [], packing._Packing.pack
    spy = lambda self, *weights: packed.append(self.op) or pack(self, *weights)  # noqa: E731
    monkeypatch.setattr(packing._Packing, "pack", spy)
    model = residual_model()
    planned.clear()
    model.predict(X, batch_size=3)
    model.predict(X[:2])
    assert (packed, heavy(planned)) == (["conv", "matmul"], ["conv", "matmul"] * 3)


@pytest.mark.cpu_only
def test_a_kernel_before_two_normalisations_is_packed_for_each():
    x, shared = dnn.Input(X.shape[1:]), layers.Conv2D(2, 1)
    norms = [
        layers.BatchNormalization(gamma_initializer=dnn.initializers.Constant(g)) for g in (2, 5)
    ]
    model = dnn.Model(x, [norms[0](shared(x)), norms[1](shared(-x))])
    product = X @ shared.kernel.numpy()[0, 0] / np.sqrt(1.001)
    for _ in range(2):
        assert_allclose(model.predict(X), [2 * product, -5 * product], atol=1e-5)
    assert len(shared.kernel._derived) == 2


@pytest.mark.cpu_only
def test_weights_that_are_trained_are_not_packed():
    model = residual_model()
    for early in (False, True):
        y = model(dnn.Tensor(X, requires_grad=True))
        if early:
            y.numpy()
        dnn.grad(dnn.ops.sum(y), model.trainable_weights)[0].numpy()
    assert not any(weight._derived for weight in model.weights)


CHANGES = {
    "assign": lambda model: model.weights[0].assign(model.weights[0] * 2),
    "statistics": lambda model: model(X, training=True),
    "fit": lambda model: model.fit(X, X[:, 0, 0, :2], batch_size=1, verbose=0),
    "epsilon": lambda model: setattr(model.layers[2], "epsilon", 3.0),
    "activation": lambda model: setattr(model.layers[-1], "activation", dnn.activations.relu),
    "other weight": lambda model: setattr(model.layers[-1], "bias", dnn.Param([5.0, 6.0])),
    "patch": lambda model: setattr(model.layers[4], "call", dnn.ops.sin),
    "own call": lambda model: setattr(model, "call", lambda x: x[:, 0, 0, :2]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_predictions_follow_a_change(change):
    model = residual_model()
    model.compile("adam", "mse")
    before = [model.predict(X) for _ in range(3)]
    CHANGES[change](model)
    after = model.predict(X)
    assert_array_equal(before[0], before[2])
    assert abs(after - before[0]).max() > 1e-3
    assert_allclose(after, model(X).numpy(), atol=1e-5)


@pytest.mark.cpu_only
def test_a_frozen_layer_that_gradients_also_pass_through_follows_a_change():
    x, frozen = dnn.Input((3,)), layers.Dense(3, trainable=False)
    model, rows = dnn.Model(x, frozen(layers.Dense(3)(frozen(x)))), X[:, 0, 0]
    model(rows, training=True)
    frozen.kernel.assign(frozen.kernel * 3)
    assert_allclose(model(rows, training=True).numpy(), model(rows).numpy(), atol=1e-5)


@pytest.mark.cpu_only
def test_another_thread_does_not_pack_weights_in_the_middle_of_an_update(monkeypatch):
    model, rows = dnn.Sequential([dnn.Input((3,)), layers.Dense(3)]), X[:, 0, 0]
    model.compile(dnn.optimizers.SGD(0.5), "mse")
    model.predict_on_batch(rows)
    other, run = threading.Thread(target=model.predict_on_batch, args=[rows]), flushing._try

    def interrupted(program, arrays):
        if program.written and other.ident is None:
            other.start()
            other.join(0.05)
        return run(program, arrays)

    monkeypatch.setattr(flushing, "_try", interrupted)
    model.train_on_batch(rows, rows)
    other.join()
    assert_allclose(model.predict_on_batch(rows), model(rows).numpy(), atol=1e-5)


@pytest.mark.cpu_only
def test_a_copy_trains_on_its_own_weights():
    model, rows = dnn.Sequential([dnn.Input((3,)), layers.Dense(3)]), X[:, 0, 0]
    model(rows, training=True)
    twin = copy.deepcopy(model)
    twin.weights[0].assign(twin.weights[0] * 3)
    assert_allclose(twin(rows, training=True).numpy(), twin(rows).numpy(), atol=1e-5)


@pytest.mark.cpu_only
def test_a_write_that_packed_weights_would_miss_raises():
    model = residual_model()
    model.predict(X)
    twin = copy.deepcopy(model)
    twin.predict(X)
    for each in (model, twin):
        with pytest.raises(ValueError, match="read-only"):
            each.weights[0].data[...] = 0


def decoder(rank, dtype):
    """Return a model of the less common convolutions, each before a normalisation and a sum."""

    def make(name, *args, **kwargs):
        return getattr(layers, name.format(f"{rank}D"))(*args, **kwargs, dtype=dtype)

    x = inputs = dnn.Input((*(4, 3)[:rank], 6), dtype=dtype)
    for path in (
        [make("ZeroPadding{}", 1), make("DepthwiseConv{}", 3)],
        [make("UpSampling{}"), make("SeparableConv{}", 6, 3, 2, "same", depth_multiplier=2)],
        [make("Conv{}", 6, 1, groups=2), make("Conv{}Transpose", 6, 3, padding="same")],
        [make("Conv{}", 6, 2, padding="same", groups=6)],
    ):
        y = x
        for layer in (*path, make("BatchNormalization")):
            y = layer(y)
        x = make("Activation", "tanh")(make("Add")([x, y]))
    return dnn.Model(inputs, x)


@pytest.mark.parametrize("rank", [1, 2])
def test_every_kind_of_convolution_is_fused(rank):
    dnn.utils.set_random_seed(rank)
    model, exact, rng = decoder(rank, "float32"), decoder(rank, "float64"), np.random.default_rng(0)
    model.set_weights([w + rng.uniform(0, 0.2, w.shape) for w in model.get_weights()])
    exact.set_weights(model.get_weights())
    x = dnn.Tensor(rng.normal(size=(3, *model.input_shape[1:])).astype("float32"))
    actual = outputs_and_gradients(model, x, lambda x: [model(x, training=True)])
    expected = outputs_and_gradients(exact, x, lambda x: [exact(x, training=True)])
    for ours, theirs in zip(actual, expected, strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), 2e-4, 2e-4)
    assert_allclose(model.predict(x.numpy()), exact(x).numpy(), atol=1e-5)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("least_gamma", [0.5, 0, -1])
@pytest.mark.parametrize(
    ("activation", "pool"),
    [("relu", (2,)), ("tanh", (3, 2, "same")), ("linear", (4,)), ("elu", (2,)), ("silu", (2,))],
)
def test_normalisation_before_max_pooling(activation, pool, least_gamma, frozen):
    def results(dtype):
        own = {"dtype": dtype}
        norm = layers.BatchNormalization(trainable=not frozen, **own)
        tail = layers.MaxPooling2D(*pool, **own), layers.Activation("tanh", **own)
        first = dnn.Input(X.shape[1:], **own), norm, layers.Activation(activation, **own)
        model, x = dnn.Sequential([*first, *tail]), dnn.Tensor(X.astype(dtype), requires_grad=True)
        norm.gamma.assign([2, least_gamma, 1])
        return outputs_and_gradients(model, x, lambda x: [model(x, training=True)])

    for ours, theirs in zip(results("float32"), results("float64"), strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), 1e-4, 1e-5)


@pytest.mark.parametrize("activation", ["relu", "elu", "tanh"])
def test_a_second_backward_pass_finds_the_maxima_again(activation):
    first = dnn.Input(X.shape[1:]), layers.BatchNormalization(trainable=False)
    model = dnn.Sequential([*first, layers.Activation(activation), layers.MaxPooling2D()])
    x = dnn.Tensor(X, requires_grad=True)
    loss = dnn.ops.sum(model(x))
    once, again = (dnn.grad(loss, [x])[0].numpy() for _ in range(2))
    assert_allclose(again, once, atol=1e-6)


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("name", ["conv", "conv_transpose", "depthwise_conv"])
def test_an_addition_after_a_convolution_by_a_computed_kernel(name, bias, rank):
    def results(dtype):
        rng = np.random.default_rng(0)
        shapes = (2, *(5, 6)[:rank], 4), (*(3, 2)[:rank], 4, 1 if "depth" in name else 4), (4,)
        x, kernel, row = (
            dnn.Tensor(rng.normal(size=s).astype(dtype), requires_grad=True) for s in shapes
        )
        y = getattr(dnn.ops, name)(x, kernel * 0.5, padding="same")
        y = dnn.ops.tanh((y + row if bias else y) + x)
        return [y, *dnn.grad(dnn.ops.sum(y * y), [x, kernel])]

    for ours, theirs in zip(results("float32"), results("float64"), strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), 1e-4, 1e-4)


def own_normalization(x, kernel):
    mean, variance = dnn.ops.moments(x, (0, 1, 2))
    return dnn.ops.batch_normalization(
        x, mean * 0.5, variance, -1, kernel[0, 0, 0], kernel[1, 1, 1]
    )


OPS = {
    "conv": lambda x, kernel: dnn.ops.conv(x, kernel, 2, "same"),
    "grouped": lambda x, kernel: dnn.ops.conv(x, kernel[:, :, :2], dilation_rate=2, padding="same"),
    "conv_transpose": lambda x, kernel: dnn.ops.conv_transpose(x, kernel, 2),
    "depthwise_conv": lambda x, kernel: dnn.ops.depthwise_conv(x[:, 0], kernel[0], 2, "same"),
    "two convolutions": lambda x, kernel: dnn.ops.conv(x, kernel) + dnn.ops.conv(x * x, -kernel),
    "max_pool": lambda x, kernel: dnn.ops.max_pool(x[..., None] * kernel[0, 0, 0], 2, 1, "same"),
    "average_pool": lambda x, kernel: dnn.ops.average_pool(x[:, 0] * kernel[0, 0, 0], 3, 2, "same"),
    "batch_normalization": own_normalization,
    "activations": lambda x, kernel: dnn.ops.elu(
        dnn.ops.gelu(x, False) - dnn.ops.silu(x @ kernel[0, 0])
    ),
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", OPS)
def test_the_ops_of_a_users_layer_agree_with_their_definitions(name, order):
    def results(dtype):
        rng = np.random.default_rng(0)
        arrays = rng.normal(size=(2, 5, 6, 4)), rng.normal(size=(3, 2, 4, 4)) / 4
        sources = [dnn.Tensor(array.astype(dtype), requires_grad=True) for array in arrays]
        y = OPS[name](*sources)
        found = dnn.grad(dnn.ops.mean(dnn.ops.sin(y)), sources, create_graph=order == 2)
        if order == 2:
            found = dnn.grad(sum(dnn.ops.sum(dx * dx) for dx in found), sources)
        return [y, *found]

    for ours, theirs in zip(results("float32"), results("float64"), strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-5 * abs(theirs.numpy()).max())
