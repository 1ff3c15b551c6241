"""Randomness that would be the same in every worker, call or step."""

import copy
import multiprocessing
import os
import pickle

import numpy as np
import pytest

import dnn
from dnn import layers, ops, random
from dnn.core import seeds

X = np.linspace(-1, 1, 160, dtype="float32").reshape(40, 4)
forks = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def no_seed(monkeypatch):
    monkeypatch.setattr(seeds, "_seed_is_set", False)


def in_fork(work):
    reader, writer = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            writer.send_bytes(np.asarray(work()).tobytes())
        finally:
            os._exit(0)
    writer.close()
    try:
        return reader.recv_bytes()
    finally:
        os.waitpid(child, 0)


def stack(*middle):
    model = dnn.Sequential([dnn.Input((4,)), layers.Dense(4), *middle])
    model.compile("sgd", "mse")
    return model


def noisy(model):
    return model(X, training=True).numpy().tobytes()


def jitter(x):
    return x + random.normal(x.shape)


def trained(model):
    model.fit(X, X, batch_size=4, verbose=0)
    return model.get_weights()[0]


def used(model):
    for _ in range(3):
        noisy(model)
    return model


# What the parent makes, and what a worker does with it.
WORK = {
    "new_model": (stack, lambda _: stack().get_weights()[0]),
    "unbuilt_layer": (lambda: layers.Dense(3), lambda layer: layer(X)),
    "draw": (lambda: None, lambda _: random.normal((4,))),
    "generator": (random.SeedGenerator, lambda seed: random.normal((4,), seed=seed)),
    "dropout": (lambda: used(stack(layers.Dropout(0.5))), noisy),
    "copied_model": (lambda: copy.deepcopy(stack(layers.Dropout(0.5))), noisy),
    "stream": (lambda: stack(layers.Lambda(jitter)), noisy),
    "order_of_fit": (stack, trained),
    "dataset": (lambda: dnn.data.Dataset.from_tensor_slices(X).shuffle(40), list),
}


@forks
@pytest.mark.cpu_only
@pytest.mark.parametrize("seeded", [False, True])
@pytest.mark.parametrize(("make", "work"), WORK.values(), ids=WORK)
def test_workers_differ_unless_a_seed_was_set(make, work, seeded, no_seed):
    if seeded:
        dnn.utils.set_random_seed(3)
    made = make()
    assert len({in_fork(lambda: work(made)) for _ in range(2)}) == 2 - seeded


@forks
@pytest.mark.cpu_only
def test_workers_keep_given_seeds_and_fixed_orders(no_seed):
    model = stack(layers.Dropout(0.5, seed=1))
    fixed = dnn.data.Dataset.from_tensor_slices(X).shuffle(40, reshuffle_each_iteration=False)
    assert in_fork(lambda: noisy(model)) == noisy(model)
    assert in_fork(lambda: list(fixed)) == np.asarray(list(fixed)).tobytes()


@forks
@pytest.mark.cpu_only
def test_a_model_that_is_sent_to_a_pool_draws_anew_for_each_task(no_seed):
    model = stack(layers.Dropout(0.5))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert len(set(pool.map(noisy, [model] * 3, chunksize=1))) == 3
    assert noisy(pickle.loads(pickle.dumps(model))) == noisy(model)


@pytest.mark.parametrize(
    "wire",
    [
        lambda x: x + random.normal((4,)),
        lambda x: 0.1 * ops.tanh(random.uniform((1, 4))) * x,
        lambda x: x * random.dropout(np.ones(4, "float32"), 0.5),
        lambda x: x * ops.cast(random.randint((4,), 0, 9) > 4, "float32"),
        lambda x: x + ops.stop_gradient(random.normal((4,), seed=random.SeedGenerator(1))),
        lambda x: ops.take(x, random.shuffle(ops.arange(4)), axis=1),
        lambda x: x + dnn.Param(np.ones(4)) * random.normal((4,)),
        lambda x: x + layers.Dense(4)(random.normal((1, 3))),
        lambda x: layers.Add()([x, random.normal((1, 4))]),
        lambda x: x + layers.GaussianNoise(1.0)(ops.zeros((1, 4)), training=True),
        lambda x: x * layers.Dropout(0.5)(X[:1], training=True),
        lambda x: x + stack(layers.Dropout(0.5))(X[:1], training=True),
    ],
)
def test_a_draw_cannot_be_wired_into_a_model(wire):
    with pytest.raises(dnn.DNNError, match="random draw is being wired"):
        wire(dnn.Input((4,)))


def test_a_constant_may_be_drawn_on_purpose():
    x, tables = dnn.Input((4,)), [random.normal((4, 4), seed=1), random.normal((4, 4)).numpy()]
    model = dnn.Model(x, x @ tables[0] @ tables[1])
    np.testing.assert_allclose(model(X), X @ tables[0].numpy() @ tables[1], atol=1e-5)


class Drawing(layers.Layer):
    def __init__(self, draw):
        super().__init__()
        self.draw, self.calls = draw, 0

    def call(self, x):
        self.calls += 1
        return self.draw(x, self.calls)


class OwnStep(dnn.Sequential):
    def train_step(self, data):
        x, y = data
        return super().train_step((x + random.normal(x.shape, seed=7), y))


def with_own_step():
    model = OwnStep([dnn.Input((4,)), layers.Dense(4)])
    model.compile("sgd", "mse")
    return model


def with_wired_dropout():
    model = dnn.Model(x := dnn.Input((4,)), random.dropout(layers.Dense(4)(x), 0.5, seed=7))
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: stack(Drawing(lambda x, _: random.dropout(x, 0.5, seed=7))),
        lambda: stack(Drawing(lambda x, _: x * random.uniform((len(x), 1), seed=7))),
        lambda: stack(layers.Lambda(lambda x: ops.gaussian(x, x * 0, seed=7))),
        lambda: stack(Drawing(lambda x, _: layers.Dropout(0.5, seed=7)(x))),
        with_own_step,
        with_wired_dropout,
    ],
)
def test_training_refuses_noise_that_is_the_same_at_every_step(make):
    model = make()
    model.evaluate(X, X, batch_size=5, verbose=0)
    with pytest.raises(dnn.DNNError, match=r"SeedGenerator\(7\)"):
        model.fit(X, X, batch_size=5, verbose=0)


def test_an_own_loop_is_refused_once_it_updates_the_weights():
    model = stack(Drawing(lambda x, _: random.dropout(x, 0.5, seed=7)))
    weights = model.trainable_weights
    for _ in range(6):
        weights[0].assign_add(0.01)
        model(X, training=True)
    with pytest.raises(dnn.DNNError, match="same noise"):  # noqa: PT012
        for _ in range(6):
            model.optimizer.apply(dnn.grad(ops.mean(model(X, training=True)), weights), weights)


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize(
    "draw",
    [
        lambda x, _: x @ random.normal((4, 4), seed=7),
        lambda x, _: random.shuffle(x, 1, seed=7),
        lambda x, calls: x + random.normal(x.shape, seed=calls),
    ],
)
def test_training_accepts_fixed_tables_and_changing_seeds(draw, size):
    stack(Drawing(draw)).fit(X, X, batch_size=size, verbose=0)
