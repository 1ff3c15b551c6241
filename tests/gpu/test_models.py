"""Models on a GPU: moving them, and steps that never wait for the card."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops, xumo
from tests.gpu import shim, standin
from tests.training.helpers import SPARSE, labelled, normal, state, stateful

pytestmark = pytest.mark.gpu_only
needs_standin = pytest.mark.skipif(not standin.installed(), reason="asks the stand-in for counts")
X, Y = labelled(64)
GPU, CPU = dnn.Device("gpu"), dnn.Device("cpu")


@pytest.fixture
def cpu_default():
    with CPU:
        yield


def seeded(build=stateful, **options):
    dnn.utils.set_random_seed(0)
    return build(**options)


def devices(model):
    metrics = [variable for metric in model.metrics for variable in metric.variables]
    compiled = [variable for m in model._compiled.metrics.metrics for variable in m.variables]
    tensors = model.weights + model.optimizer.variables[2:] + metrics + compiled
    return {dnn.Device.of(tensor) for tensor in tensors}


def assert_same_state(model, reference):
    pairs = zip(*(m.weights + m.optimizer.variables for m in (model, reference)), strict=True)
    for actual, expected in pairs:
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_a_script_gives_on_the_gpu_what_it_gives_on_the_cpu(both_paths):
    def script():
        model = seeded(optimizer=dnn.optimizers.SGD(0.1, 0.9))
        history = model.fit(X, Y, 10, epochs=2, validation_split=0.25, verbose=0).history
        return model, history, model.predict(X)

    model, history, outputs = script()
    with CPU:
        reference, expected_history, expected = script()
    assert (devices(model), devices(reference)) == ({GPU}, {CPU})
    assert type(outputs) is type(model.get_weights()[0]) is np.ndarray
    assert type(history["loss"][0]) is float
    assert_allclose(outputs, expected, atol=1e-5)
    assert_allclose(list(history.values()), list(expected_history.values()), rtol=1e-5)
    assert_same_state(model, reference)


@pytest.mark.usefixtures("cpu_default")
def test_moving_there_and_back_changes_no_bit():
    model = seeded()
    model.fit(X, Y, 8, verbose=0)
    before, scores = state(model), model.get_metrics_result()
    assert model.to_gpu() is model
    assert (model.device, devices(model)) == (GPU, {GPU})
    assert (state(model), model.get_metrics_result()) == (before, scores)
    assert model.to_cpu() is model
    assert (model.device, devices(model), state(model)) == (CPU, {CPU}, before)


@pytest.mark.parametrize("default", ["cpu", "gpu"])
@pytest.mark.parametrize("card", [0, pytest.param(1, marks=needs_standin)])
def test_training_goes_on_where_it_was(default, card, both_paths):
    with dnn.Device(default):
        model, reference = (seeded(optimizer=dnn.optimizers.Adam(epsilon=0.01)) for _ in range(2))
        for move in (model.to_cpu, lambda: model.to_gpu(card), model.to_cpu):
            move().fit(X, Y, 8, verbose=0)
            assert devices(model) == {model.device}
        reference.to_cpu().fit(X, Y, 8, epochs=3, verbose=0)
    assert_same_state(model, reference)


@needs_standin
@pytest.mark.usefixtures("cpu_default")
@pytest.mark.parametrize("allocations", [0, 5, 20])
def test_a_move_that_runs_out_of_memory_moves_nothing(allocations):
    model = seeded()
    model.fit(X, Y, verbose=0)
    before = state(model)
    with standin.out_of_memory_after(allocations), pytest.raises(MemoryError):
        model.to_gpu()
    assert (model.device, devices(model), state(model)) == (CPU, {CPU}, before)


@pytest.mark.usefixtures("cpu_default")
def test_what_is_made_after_a_move_is_made_there():
    class Late(dnn.Model):
        def __init__(self):
            super().__init__()
            self.offset = dnn.Tensor(np.ones(4, np.float32))
            self.dense = layers.Dense(3, "softmax")

        def call(self, x):
            return self.dense(x + self.offset)

    grown = dnn.Sequential([dnn.Input((4,))]).to_gpu() << layers.Dense(3, "softmax")
    late = Late().to_gpu()
    for model in (grown, late):
        model.compile("adam", SPARSE, metrics=[dnn.metrics.SparseCategoricalAccuracy()])
        model.fit(X, Y, verbose=0)
        assert devices(model) == {GPU}
    assert dnn.Device.of(late.offset) == GPU


@pytest.mark.usefixtures("cpu_default")
def test_models_that_share_layers_follow_each_other():
    model = seeded()
    twin = dnn.Model(model.inputs, model.outputs)
    twin.compile("adam", SPARSE, metrics=["accuracy"])
    twin.fit(X, Y, verbose=0)
    model.to_gpu()
    twin.fit(X, Y, verbose=0)
    assert devices(twin) == {GPU}


@pytest.mark.usefixtures("cpu_default")
def test_a_model_on_two_devices_predicts_but_says_how_to_train():
    base = seeded().to_gpu()
    model = dnn.Model(base.inputs, layers.Dense(3, "softmax", name="head")(base.output))
    expected = model.get_layer("head")(base.predict(X))
    assert_allclose(model.predict(X), expected, atol=1e-6)
    model.compile("sgd", SPARSE)
    with pytest.raises(ValueError, match=r"'head/kernel' on cpu.*to_gpu"):
        model.fit(X, Y, verbose=0)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_data_may_be_on_either_device(device):
    with dnn.Device(device):
        model, reference = seeded(), seeded()
        model.fit(xumo.to_gpu(X), xumo.to_gpu(Y), 10, validation_split=0.25, verbose=0)
        reference.fit(X, Y, 10, validation_split=0.25, verbose=0)
        assert state(model) == state(reference)
        assert_array_equal(model.predict1(xumo.to_gpu(X[0])), reference.predict1(X[0]))


@pytest.mark.usefixtures("cpu_default")
@pytest.mark.parametrize("card", [0, pytest.param(1, marks=needs_standin)])
def test_a_bare_loop_on_host_data(card):
    model, reference = seeded(optimizer="sgd").to_gpu(card), seeded(optimizer="sgd")
    slopes = []
    for each in (model, reference):
        x = dnn.Tensor(X, requires_grad=True)
        loss = dnn.losses.SparseCategoricalCrossentropy()(Y, each(x, training=True))
        slope, *gradients = dnn.grad(loss, [x, *each.trainable_weights])
        each.optimizer.apply(gradients, each.trainable_weights)
        slopes.append(slope.data)
    assert_allclose(*slopes, atol=1e-6)
    assert_same_state(model, reference)


def test_the_device_is_shown(capsys):
    model = seeded()
    model.summary()
    model.fit(X, Y)
    assert capsys.readouterr().out.count("on gpu:0") == 2


def test_to_gpu_refuses_what_is_no_usable_gpu():
    with pytest.raises(dnn.DeviceError, match="to_cpu"):
        seeded().to_gpu("cpu")
    with pytest.raises(dnn.DeviceError, match="no gpu:99"):
        dnn.Sequential().to_gpu(99)


def convolutional():
    x = dnn.Input((6, 6, 2))
    h = layers.Conv2D(4, 3, padding="same", kernel_regularizer="l2", kernel_constraint="non_neg")(x)
    h = layers.ReLU()(layers.BatchNormalization()(h))
    h = layers.Add()([layers.MaxPooling2D()(h), layers.AveragePooling2D(2)(h)])
    h = layers.Conv2D(4, 1, groups=2)(layers.Dropout(0.2)(h))
    h = layers.Concatenate()([layers.GlobalMaxPooling2D()(h), layers.Flatten()(h)])
    return dnn.Model(x, [layers.Dense(3, "softmax")(h), ops.clip(layers.Dense(1)(h), 0, 1)])


class OwnStep(dnn.Sequential):
    def train_step(self, data):
        x, y = data
        y_pred = self(x, training=True)
        loss = self.compute_loss(y=y, y_pred=y_pred)
        self.optimizer.apply(dnn.grad(loss, self.trainable_weights), self.trainable_weights)
        return self.compute_metrics(x, y, y_pred)


def waits_by_step(model, step, run):
    """Return the copies to the host and the waits that each call of a step method makes."""
    waits, method = [], getattr(type(model), step)

    def counted(self, data):
        with standin.counting() as counts:
            logs = method(self, data)
        waits.append((counts.to_host, counts.syncs))
        return logs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(next(c for c in type(model).__mro__ if step in vars(c)), step, counted)
        run()
    return waits


@needs_standin
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: dnn.optimizers.Adam(global_clipnorm=0.1, weight_decay=0.1),
        lambda: dnn.optimizers.SGD(momentum=0.9, clipnorm=0.1),
        lambda: dnn.optimizers.RMSprop(clipvalue=0.1),
    ],
)
@pytest.mark.parametrize("step", ["train_step", "test_step"])
def test_no_step_copies_to_the_host_or_waits(optimizer, step, both_paths):
    model, x, y = convolutional(), normal(12, 6, 6, 2), [Y[:12], Y[:12] % 2]
    losses = [SPARSE, "binary_crossentropy"]
    model.compile(
        optimizer(), losses, metrics=["accuracy", "mse"], weighted_metrics=[[], "accuracy"]
    )
    options = {"sample_weight": np.arange(12), "validation_data": (x, y), "verbose": 0}
    assert waits_by_step(model, step, lambda: model.fit(x, y, 4, **options)) == [(0, 0)] * 3


@needs_standin
@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_an_update_is_one_launch_and_spares_what_was_handed_out(name):
    optimizer, weights = dnn.optimizers.get(name), [dnn.Param(normal(3)) for _ in range(4)]
    optimizer.apply([normal(3)] * 4, weights)
    held = [param.detach() for param in (*weights, *optimizer.variables[2:])]
    values, before = [x.numpy().copy() for x in held], shim.launches.copy()
    optimizer.apply([normal(3)] * 4, weights)
    assert shim.launches - before == {"all_finite": 1, f"{name}_update": 1}
    assert_array_equal([x.numpy() for x in held], values)


@needs_standin
@pytest.mark.parametrize("kind", [dnn.Sequential, OwnStep])
def test_an_epoch_reads_the_card_as_seldom_whatever_its_length(kind):
    copies = []
    for batch_size in (32, 2):
        model = seeded(kind=kind)
        with standin.counting() as counts:
            model.fit(X, Y, batch_size, verbose=2)
        copies.append(counts.to_host)
    assert copies[0] == copies[1] <= 4


@needs_standin
def test_only_a_few_batches_are_on_the_card_at_once_and_one_is_sent_ahead(monkeypatch):
    events, send = [], xumo.staging.Stager.send
    monkeypatch.setattr(
        xumo.staging.Stager, "send", lambda *args: events.append(len(args[1][0])) or send(*args)
    )
    callback = dnn.callbacks.Callback()
    callback.on_train_batch_begin = lambda number, logs: events.append("step")
    seeded().fit(X, Y, 24, verbose=0, callbacks=[callback])
    assert events == [24, 24, "step", 16, "step", "step"]


@pytest.mark.parametrize("kind", [dnn.Sequential, OwnStep])
@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("fault", ["nan", "label"])
def test_a_deferred_error_leaves_the_model_as_before_its_step(fault, watched, kind, both_paths):
    x, y = X.copy(), Y.copy()
    if fault == "nan":
        x[27, 2], error, message = np.nan, dnn.NonFiniteError, r"Batch 4 .* x\[27, 2\] is nan"
    else:
        y[27], y[50], error, message = 7, 9, IndexError, "0 to 2.*label 7"
    seen, callback = [], dnn.callbacks.Callback()
    callback.on_train_batch_end = lambda number, logs: seen.append(number)
    model, reference = seeded(kind=kind), seeded(kind=kind)
    with pytest.raises(error, match=message):
        model.fit(x, y, 8, shuffle=False, verbose=0, callbacks=[callback] * watched)
    reference.fit(X[:24], Y[:24], 8, shuffle=False, verbose=0)
    assert state(model) == state(reference)
    assert model.get_metrics_result() == reference.get_metrics_result()
    assert seen == [0, 1, 2] * watched
    for each in (model, reference):
        each.fit(X, Y, 8, shuffle=False, verbose=0)
    assert state(model) == state(reference)


def test_a_callback_that_reads_weights_hears_of_an_earlier_error():
    x, seen, callback = X.copy(), [], dnn.callbacks.Callback()
    x[9] = np.inf
    model = seeded()
    callback.on_train_batch_begin = lambda number, logs: seen.append(model.get_weights())
    with pytest.raises(dnn.NonFiniteError, match="Batch 2 "):
        model.fit(x, Y, 8, shuffle=False, verbose=0, callbacks=[callback])
    assert len(seen) == 2


def test_a_deferred_warning_arrives():
    model = dnn.Sequential([dnn.Input((4,)), layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", "binary_crossentropy")
    with pytest.warns(dnn.DNNWarning, match="outside 0 to 1"):
        model.fit(X, Y % 2, verbose=0)


def on_both_devices(script):
    """Assert that a script leaves its models the same on the GPU as on the CPU."""
    with CPU:
        expected = seeded(script)
    for model, reference in zip(seeded(script), expected, strict=True):
        assert_same_state(model, reference)


def spoilt():
    x = X.copy()
    x[20] = np.nan
    return x


def steady():
    return dnn.optimizers.SGD(0.1, 0.9)


@pytest.mark.parametrize("where", ["step", "callback"])
@pytest.mark.parametrize("card", [0, pytest.param(1, marks=needs_standin)])
def test_a_loop_inside_a_failing_loop(where, card):
    def script():
        other, callback = stateful(steady()), dnn.callbacks.Callback()
        if xumo.use_cupy():
            other.to_gpu(card)

        class Outer(dnn.Sequential):
            def train_step(self, data):
                logs = super().train_step(data)
                if where == "step":
                    other.train_on_batch(X, Y)
                return logs

        if where == "callback":
            callback.on_train_batch_begin = lambda number, logs: other.train_on_batch(X, Y)
        model = stateful(steady(), kind=Outer)
        with pytest.raises(dnn.NonFiniteError, match="Batch 2 "):
            model.fit(spoilt(), Y, 16, shuffle=False, verbose=0, callbacks=[callback])
        return model, other

    on_both_devices(script)


def test_what_a_callback_changes_after_a_failed_step_is_undone():
    def script():
        model, callback = stateful(steady()), dnn.callbacks.Callback()

        def halve(number, logs):
            for variable in (model.weights[0], model.optimizer.learning_rate):
                variable.assign(variable * 0.5)

        callback.on_train_batch_begin = halve
        with pytest.raises(dnn.NonFiniteError):
            model.fit(spoilt(), Y, 16, shuffle=False, verbose=0, callbacks=[callback])
        return [model]

    on_both_devices(script)


def test_sending_ahead_does_not_change_later_shuffles():
    def script():
        model, callback = stateful(steady()), dnn.callbacks.Callback()
        callback.on_train_batch_end = lambda n, logs: setattr(model, "stop_training", n == 3)
        model.fit(X, Y, 16, steps_per_epoch=9, verbose=0, callbacks=[callback])
        with pytest.raises(dnn.NonFiniteError):
            model.fit(spoilt(), Y, 16, steps_per_epoch=9, verbose=0)
        model.fit(X, Y, 16, verbose=0)
        return [model]

    on_both_devices(script)


def test_a_move_takes_gradients_and_a_losss_tensors_along():
    model, loss = seeded(), dnn.losses.SparseCategoricalCrossentropy()
    loss.table, factor = dnn.Tensor([1.0, 2.0]), dnn.Tensor(2.0)
    model.compile("sgd", loss, loss_weights=factor)
    model(X).backward()
    model.to_cpu()
    assert {dnn.Device.of(x) for x in (loss.table, factor, model.weights[0].grad.data)} == {CPU}


@needs_standin
def test_only_the_batches_are_uploaded():
    model = seeded()
    model.fit(X, Y, verbose=0)
    with standin.counting() as counts:
        model.fit(X, Y, 8, verbose=0)
    assert counts.to_device == 8
