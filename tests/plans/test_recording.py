"""When recorded work runs, what it may reuse, and what a failure leaves behind."""

import copy
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops
from dnn.ir import steps

pytestmark = pytest.mark.cpu_only

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(16, 4)).astype("float32"), RNG.integers(3, size=16)
LOSS = dnn.losses.SparseCategoricalCrossentropy()


def leaf(values):
    return dnn.Tensor(np.array(values, "float32"), requires_grad=True)


def stack(*middle):
    return [layers.Dense(8, "relu"), *middle, layers.Dense(3, "softmax")]


class Subclassed(dnn.Model):
    def __init__(self):
        super().__init__()
        self.parts, self.beta = stack(), 1.0

    def call(self, x):
        return self.parts[1](self.parts[0](x) * self.beta)


class OwnStep(Subclassed):
    def train_step(self, data):
        loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
        self.optimizer.apply(dnn.grad(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def own_step(model, optimizer, labels=LABELS):
    loss = LOSS(labels, model(X, training=True))
    optimizer.apply(dnn.grad(loss, model.trainable_weights), model.trainable_weights)
    return loss


def warmed_up(model, optimizer="adam", **options):
    model.compile(optimizer, LOSS, **options)
    model.fit(X, LABELS, batch_size=4, verbose=0, epochs=2)
    return model


def test_a_plain_op_runs_at_once_and_one_with_a_gradient_when_it_is_read(work):
    assert ops.exp(X)._array is not None
    y = ops.exp(leaf([0, 1])) * 2
    assert (y.shape, y.dtype, work["flushes"]) == ((2,), "float32", 0)
    assert_allclose(y.numpy(), [2, 2 * np.e], rtol=1e-6)
    assert work["flushes"] == 1


def test_a_wrong_shape_raises_at_its_line():
    y = leaf([1, 2]) * 2
    with pytest.raises(dnn.DNNShapeError, match=r"ops.add cannot take.*\(2,\).*\(3,\)"):
        y + np.ones(3)
    assert y.numpy().tolist() == [2, 4]


@pytest.mark.parametrize(
    "optimizer",
    [
        *("adam", "adamw", "sgd", "rmsprop", "adagrad", "adadelta", "adamax", "nadam", "lion"),
        lambda: dnn.optimizers.Adam(global_clipnorm=1.0, use_ema=True),
        lambda: dnn.optimizers.SGD(dnn.optimizers.schedules.CosineDecay(0.1, 50), clipvalue=1.0),
    ],
)
def test_a_built_in_step_is_one_plan_and_no_python_ops(optimizer, work):
    middle = layers.BatchNormalization(), layers.Dropout(0.1)
    penalised = layers.Dense(8, kernel_regularizer="l2", kernel_constraint="max_norm")
    model = dnn.Sequential([layers.Rescaling(0.5), *stack(*middle, penalised)])
    warmed_up(model, optimizer() if callable(optimizer) else optimizer, metrics=["accuracy"])
    counts = []
    watch = dnn.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_: work.clear(),
        on_train_batch_end=lambda *_: counts.append(work.copy()),
    )
    model.fit(X, LABELS, batch_size=4, verbose=0, callbacks=[watch])
    if not callable(optimizer) or model.optimizer._rate_schedule is None:
        assert counts[-1] == {"flushes": 1}
    assert [count["plans"] for count in counts] == [0] * 4


@pytest.mark.parametrize("kind", [Subclassed, OwnStep])
def test_a_new_float_is_a_new_input_and_not_a_new_plan(kind, work):
    model = warmed_up(kind())
    model.train_on_batch(X, LABELS)
    model.train_on_batch(X, LABELS)
    work.clear()
    for beta in (0.5, 0.25, 0.0):
        model.beta = beta
        model.optimizer.learning_rate = beta / 100
        loss = model.train_on_batch(X, LABELS)
    assert work["plans"] == 0
    assert_allclose(loss, LOSS(LABELS, ops.softmax(np.tile(model.parts[1].bias, (16, 1)))), 1e-5)


def test_an_own_loop_is_one_plan_without_a_decorator(work):
    model, optimizer = dnn.Sequential(stack()), dnn.optimizers.RMSprop()
    for _ in range(4):
        work.clear()
        float(own_step(model, optimizer))
    assert (work["flushes"], work["plans"]) == (1, 0)
    assert work["ops"] < 10


def test_an_array_may_change_after_it_has_been_recorded():
    array, w = np.ones(3, "float32"), leaf([1, 2, 3])
    shared = dnn.Tensor(array)
    results = [w * array, w * shared, w * shared[::-1]]
    array[:] = 5
    results.append(w * shared)
    array[:] = 7
    assert [y.numpy().tolist() for y in results] == [[1, 2, 3]] * 4


def test_a_weight_may_change_after_it_has_been_recorded():
    w = dnn.Param(np.ones(2, "float32"))
    before = w * 2
    w.assign([3, 3])
    after = w * 2
    assert (before.numpy().tolist(), after.numpy().tolist()) == ([2, 2], [6, 6])
    with pytest.raises(dnn.GraphError, match="has changed since"):
        dnn.grad(before * after, w)


def test_an_update_spares_every_array_that_somebody_holds():
    model, optimizer = dnn.Sequential(stack()), dnn.optimizers.Adam(0.1)
    own_step(model, optimizer)
    kernel, bias = model.layers[0].weights
    address = model.layers[1].kernel._array.ctypes.data
    expected = kernel.numpy(), bias.numpy(), kernel.numpy().T
    held = kernel.data, bias.detach(), ops.transpose(kernel)
    for _ in range(2):
        own_step(model, optimizer)
    for actual, wanted in zip(held, expected, strict=True):
        assert_array_equal(actual, wanted)
    assert not np.array_equal(kernel.numpy(), expected[0])
    assert model.layers[1].kernel._array.ctypes.data == address  # Nobody held this one.


def test_a_second_graph_outlives_the_update_of_the_first():
    """An actor's loss is scaled by a critic's value, and the critic is updated first."""
    critic, actor = dnn.Param(np.full(4, 0.5, "float32")), dnn.Param(np.ones(4, "float32"))
    value = X @ critic
    actor_loss = ops.sum(ops.tanh(X @ actor) * (1 - value.detach()))
    dnn.optimizers.SGD(1.0).apply(dnn.grad(ops.sum(value**2), critic), [critic])
    del value
    expected = X.T @ ((1 - np.tanh(X.sum(1)) ** 2) * (1 - X.sum(1) / 2))
    assert_allclose(dnn.grad(actor_loss, actor)[0], expected, rtol=1e-4, atol=1e-5)


def test_a_value_that_was_fused_away_is_computed_when_asked_for():
    dense = layers.Dense(3, "relu")
    y = dense(X)
    y.numpy()
    (before_activation,) = y.link.inputs
    assert_allclose(before_activation, X @ dense.kernel.numpy(), rtol=1e-5, atol=1e-6)


def test_a_bad_label_raises_where_it_is_given():
    model = dnn.Sequential(stack())
    scores = model(X)
    with pytest.raises(IndexError, match="got label 9"):
        LOSS(np.full(16, 9), scores)
    assert_allclose(scores.numpy().sum(1), 1, rtol=1e-6)


def test_a_deferred_error_names_the_layer_and_the_line_and_changes_nothing(both_paths):
    class LookUp(layers.Layer):
        def call(self, x):
            return ops.take(x, ops.cast(x[0, :1] * 0 + 99, "int32"), axis=1) + x

    model = dnn.Sequential([dnn.Input((4,)), *stack(layers.BatchNormalization(), LookUp())])
    model.compile("adam", LOSS)
    before = model.get_weights()
    with pytest.raises(IndexError, match=r"LookUp.*index 99") as caught:
        model.train_on_batch(X, LABELS)
    assert any(__file__ in note for note in caught.value.__notes__)
    for actual, expected in zip(model.get_weights(), before, strict=True):
        assert_array_equal(actual, expected)


def test_a_train_step_may_catch_the_error_of_its_update(both_paths):
    class Forgiving(Subclassed):
        def train_step(self, data):
            loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
            self.calls.assign_add(ops.ones_like(loss) + loss * 0)
            try:
                grads = dnn.grad(loss * np.inf, self.trainable_weights)
                self.optimizer.apply(grads, self.trainable_weights)
            except dnn.NonFiniteError:
                return {"skipped": loss}
            return {}

    model = Forgiving()
    model.calls = model.add_weight((), "zeros", trainable=False)
    expected, before = float(LOSS(LABELS, model(X))), model.parts[0].get_weights()
    model.compile("adam", LOSS)
    for _ in range(3):
        assert_allclose(
            model.train_on_batch(X, LABELS, return_dict=True)["skipped"], expected, 1e-6
        )
    assert (float(model.calls), int(model.optimizer.iterations)) == (3, 0)
    assert_array_equal(model.parts[0].kernel, before[0])


def test_a_step_that_fails_after_its_update_is_undone():
    class Failing(OwnStep):
        fails = False

        def train_step(self, data):
            logs = super().train_step(data)
            if self.fails:
                raise KeyError
            return logs

    model = warmed_up(Failing())
    model.fails = True
    before = [w._array.copy() for w in model.weights + model.optimizer.variables]
    with pytest.raises(KeyError):
        model.train_on_batch(X, LABELS)
    for actual, expected in zip(model.weights + model.optimizer.variables, before, strict=True):
        assert_array_equal(actual, expected)


def test_work_that_nobody_can_read_is_dropped_without_the_cycle_collector(work):
    gc.disable()
    try:
        w = dnn.Param(np.ones(4, "float32"))
        y, weight = ops.tanh(X @ w), weakref.ref(w)
        del w, y
        assert weight() is None
        assert work["flushes"] == 0
    finally:
        gc.enable()


def test_pending_work_is_bounded(monkeypatch, work):
    steps.cache.clear()
    monkeypatch.setattr(steps, "MOST_SLOTS", 100)
    y = x = leaf(1)
    for _ in range(500):
        y = y * 1.001
    assert work["flushes"] >= 9
    assert_allclose(dnn.grad(y, x)[0], 1.001**500, rtol=1e-4)
    steps.cache.clear()


def test_the_cache_of_plans_is_bounded(monkeypatch):
    steps.cache.clear()
    monkeypatch.setattr(steps, "_CAPACITY", 2000)
    model, sizes = warmed_up(dnn.Sequential(stack())), []
    for rows in range(1, 60):
        model.train_on_batch(np.ones((rows, 4)), np.zeros(rows))
        sizes.append(steps.cache.size)
    gc.collect()
    assert max(sizes) < 3000
    assert sum(type(thing) is steps.Step for thing in gc.get_objects()) < 3000


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_pending_tensor_can_be_copied(duplicate):
    assert duplicate(leaf([1, 2]) * 2).numpy().tolist() == [2, 4]


def test_another_thread_can_read_and_differentiate_what_one_has_recorded():
    model = dnn.Sequential([dnn.Input((4,)), *stack()])
    expected = model(X)
    slopes = dnn.grad(ops.sum(expected**2), model.weights)
    with ThreadPoolExecutor(2) as pool:
        for y in list(pool.map(model, [X] * 4)):
            assert_array_equal(y, expected)
            assert_allclose(dnn.grad(ops.sum(y**2), model.weights)[0], slopes[0], 1e-4, 1e-6)


def test_a_reader_never_sees_half_of_an_update():
    """All elements move alike, so a mixture of two steps would show as unequal outputs."""
    model = dnn.Sequential([dnn.Input((300,)), layers.Dense(300, None, False, "zeros")])
    optimizer, done, spreads = dnn.optimizers.SGD(1.0), threading.Event(), []

    def read():
        while not done.is_set():
            spreads.append(np.ptp(model.predict_on_batch(np.ones((2, 300), "float32"))))
            spreads.append(np.ptp(model.get_weights()[0]))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for _ in range(200):
            optimizer.apply(
                dnn.grad(ops.sum(model(np.ones((1, 300)))), model.weights), model.weights
            )
    finally:
        done.set()
        reader.join()
    assert_array_equal(model.get_weights()[0], -200)
    assert spreads
    assert not any(spreads)


def test_the_records_of_a_loop_do_not_keep_each_other_alive():
    """Each step's record begins with a use of the last step's output, which has a Link."""
    model, optimizer = dnn.Sequential(stack()), dnn.optimizers.SGD()
    scores, seen = model(X), []
    for _ in range(5):
        with dnn.no_grad():
            unread = ops.sum(model(X) - scores)
        scores = model(X * ops.mean(unread.detach()) + X)
        weights = model.trainable_weights
        optimizer.apply(dnn.grad(ops.sum(scores**2), weights), weights)
        seen.append(weakref.ref(scores))
    assert [weak() is None for weak in seen] == [True] * 4 + [False]


@pytest.mark.parametrize("by_backward", [False, True])
def test_a_gradient_goes_on_through_an_input_whose_like_was_a_leaf(by_backward):
    def slope(x, h):
        y = ops.sum(h * h)
        if not by_backward:
            return dnn.grad(y + ops.sum(x), [x])[0].numpy() - 1
        y.backward()
        return 0 if x.grad is None else x.grad.numpy()

    for _ in range(3):
        assert_array_equal(slope(leaf([1, 2]), leaf([3, 6])), 0)
    x = leaf([1, 2])
    h = x * 3
    h.numpy()
    assert_array_equal(slope(x, h), [18, 36])


@pytest.mark.parametrize("make", [dnn.Variable, lambda x: dnn.Tensor(x, requires_grad=True)])
def test_an_edit_through_data_leaves_earlier_results_alone(make):
    x, sums = make([1.0, 2.0]), []
    for _ in range(3):
        sums.append(ops.sum(x * x))
        x.data += 1
    assert [*map(float, sums)] == [5, 13, 25]


def test_a_setting_that_is_edited_in_place_takes_effect():
    x = np.array([[-1, 2]], "float32")
    rescaling, leaky = layers.Rescaling([1, 1]), layers.Lambda(ops.leaky_relu)
    model = dnn.Sequential([dnn.Input((2,)), rescaling, leaky])
    focal = dnn.losses.CategoricalFocalCrossentropy(alpha=[1.0, 1.0], gamma=0)
    for value in (2, 2, 2, 3, 3, 4):
        rescaling.scale[1] = leaky.arguments["negative_slope"] = focal.alpha[0] = value
        assert_array_equal(model(x).numpy(), [[-value, 2 * value]])
        assert_array_equal(model.predict(x, verbose=0), [[-value, 2 * value]])
        loss = focal(np.float32([[1, 0]]), np.float32([[0.5, 0.5]]))
        assert_allclose(float(loss), value * np.log(2), rtol=1e-6)


def test_a_loop_that_never_reads_a_value_repeats_its_plans(work):
    dense, x, total = dnn.layers.Dense(2, "relu"), np.ones((1, 3), "float32"), 0
    dense.build(x.shape)
    dense.set_weights([np.ones((3, 2)), np.zeros(2)])
    for _ in range(3000):
        total = total + dnn.ops.sum(dense(x)).detach()
    assert work["flushes"] > 4 > work["plans"]
    assert float(total) == 3000 * 6


def test_a_known_call_of_ops_is_not_run_again_and_follows_its_arguments(work):
    weight = dnn.Variable(np.zeros((2, 3), "float32"))
    for step, axis in enumerate([0, 1, 0, 1, -1, 0]):
        values = np.arange(6, dtype="float32").reshape(2, 3) + step
        weight.assign(values)
        x, before = weight * 1.0, work["ops"]
        y = ops.concatenate([x, ops.square(x)], axis=axis)
        assert step not in (2, 3, 5) or work["ops"] == before
        (slope,) = dnn.grad(ops.sum(y), weight)
        np.testing.assert_array_equal(y.numpy(), np.concatenate([values, values**2], axis))
        np.testing.assert_array_equal(slope.numpy(), 1 + 2 * values)
        with dnn.no_grad():
            assert not ops.square(x * 1.0).requires_grad
