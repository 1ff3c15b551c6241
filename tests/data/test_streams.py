"""Sources that give whole batches."""

import functools
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import dnn
from dnn.callbacks import BackupAndRestore, LambdaCallback
from dnn.data import Dataset
from tests.callbacks.helpers import Crash, CrashAfter
from tests.data.helpers import (  # noqa: F401
    BATCHES,
    Numbered,
    Spy,
    X,
    Y,
    loader_threads,
    no_thread_is_left,
    trained,
)
from tests.training.helpers import assert_close, stateful

on_cpu = functools.partial(pytest.param, marks=pytest.mark.cpu_only)
forks = pytest.mark.filterwarnings("ignore:.*fork.*")


class Foreign:
    """Converts as a PyTorch tensor that requires a gradient does."""

    def __init__(self, array):
        self.numpy = lambda: array

    def detach(self):
        return self

    cpu = detach

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("Detach it first.")


class Loader:
    """As a DataLoader: it yields lists, and its length may be only an estimate."""

    def __len__(self):
        return 4

    def __iter__(self):
        return ([Foreign(x), Foreign(y)] for x, y in BATCHES)


def generate():
    yield from BATCHES


SOURCES = {
    "list": lambda: BATCHES,
    "list of lists": lambda: list(Loader()),
    "function": lambda: generate,
    "loader": Loader,
    "PyDataset": Numbered,
    "threads": lambda: Numbered(workers=3, max_queue_size=2),
    "Dataset": lambda: Dataset.from_tensor_slices((X, Y)).batch(8).prefetch(2),
    "streamed Dataset": lambda: Dataset.from_generator(generate).prefetch(2),
}
every_source = pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)


@every_source
@pytest.mark.parametrize(
    "options",
    [
        on_cpu({"class_weight": {1: 3.0}}),
        on_cpu({"steps_per_epoch": 3, "epochs": 4, "validation_steps": 2, "validation_freq": 2}),
        on_cpu({"steps_per_epoch": 5, "validation_steps": 9}),
        {"steps_per_epoch": 7, "initial_epoch": 1, "batch_size": 8},
    ],
)
def test_every_source_trains_as_arrays_do(make, options):
    options = {"shuffle": False, **options}
    expected = trained(X, Y, validation_data=(X, Y), **options | {"batch_size": 8})
    history, weights = trained(make(), validation_data=make(), **options)
    assert history == expected[0]
    assert_close(weights, expected[1], 0, 0)


@pytest.mark.parametrize("make", [SOURCES[name] for name in SOURCES if name != "list of lists"])
def test_evaluate_and_predict(make):
    model, source = stateful(), make()
    for steps in (2, None):
        options = {"steps": steps, "verbose": 0}
        assert model.evaluate(source, **options) == model.evaluate(X, Y, 8, **options)
        assert_close(model.predict(source, **options), model.predict(X, 8, **options), 0, 0)


def test_an_endless_generator_loses_no_batch_to_a_look_ahead():
    source = (BATCHES[step % 5] for step in itertools.count())
    options = {"steps_per_epoch": 3, "shuffle": False, "class_weight": {0: 2.0}}
    watching = [dnn.callbacks.EarlyStopping("loss", patience=9)]
    expected = trained(X, Y, batch_size=8, **options)
    assert_close(trained(source, callbacks=watching, **options), expected, 0, 0)
    assert next(source) is BATCHES[1]


def test_a_spent_generator_raises_as_early_as_can_be_known():
    model, once = stateful(), generate()
    for options in ({"x": generate()}, {"x": generate, "validation_data": generate()}):
        with pytest.raises(ValueError, match="function that makes"):
            model.fit(epochs=2, **options)
    assert model.optimizer.iterations.item() == 0
    for source in (iter(BATCHES), lambda: once):
        with pytest.raises(ValueError, match=r"spent.*function that makes"):
            model.fit(source, epochs=2, verbose=0)
        assert model.history.epoch == [0]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_py_dataset_hears_of_each_epoch_and_is_shuffled(workers):
    source, spy = Numbered(workers=workers), Spy()
    spy.fit(source, epochs=2, verbose=0)
    assert source.events[0::7] + source.events[6::7] == ["begin", "begin", "end", "end"]
    assert sorted(spy.trained[:5]) == sorted(x[:, 0].tolist() for x, _ in BATCHES)
    assert spy.trained[:5] != spy.trained[5:]


class Noise(dnn.utils.Sequence):
    num_batches = None

    def __getitem__(self, index):
        return np.array([[np.random.rand()], [os.getpid()]]), np.zeros(2)


@forks
@pytest.mark.cpu_only
def test_worker_processes_draw_their_own_random_numbers():
    spy = Spy()
    spy.fit(Noise(2, use_multiprocessing=True), epochs=2, steps_per_epoch=4, verbose=0)
    for _ in range(2):
        spy.fit(Noise(2, use_multiprocessing=True), steps_per_epoch=2, shuffle=False, verbose=0)
    numbers, processes = map(set, zip(*spy.trained, strict=True))
    assert len(numbers) == 12
    assert os.getpid() not in processes
    assert not multiprocessing.active_children()


KILLED = """
import os, dnn, numpy as np
class Rows(dnn.utils.PyDataset):
    num_batches = 9
    def __getitem__(self, index):
        return np.ones((1, 1))
die = dnn.callbacks.LambdaCallback(on_predict_batch_end=lambda *_: os.kill(os.getpid(), 9))
dnn.Sequential([dnn.layers.Dense(1)]).predict(Rows(2, True), callbacks=[die])
"""


@forks
@pytest.mark.cpu_only
def test_worker_processes_end_with_a_parent_that_is_killed():
    # Its output ends only when the workers, which share it, have ended too.
    done = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, timeout=60)
    assert done.returncode == -9, done.stderr


class Broken(Numbered):
    def __getitem__(self, index):
        return {0: BATCHES[0], 1: BATCHES[1]}[index]


@forks
@pytest.mark.parametrize(
    "make",
    [
        Broken,
        lambda: Broken(workers=2),
        lambda: Broken(use_multiprocessing=True),
        lambda: Dataset.from_generator(Broken().__iter__).prefetch(3),
    ],
)
def test_a_loaders_error_reaches_the_caller(make):
    with pytest.raises(KeyError, match="2") as kept:
        trained(make(), shuffle=False)
    assert kept.traceback
    assert not loader_threads() + multiprocessing.active_children()


@pytest.mark.parametrize("name", ["threads", "Dataset", "streamed Dataset"])
@pytest.mark.parametrize("error", [None, Crash, KeyboardInterrupt])
def test_no_thread_outlives_a_fit_that_is_cut_short(name, error):
    def cut(batch, logs):
        if batch == 1:
            running.extend(loader_threads())
            model.stop_training = True
            if error is KeyboardInterrupt:
                signal.raise_signal(signal.SIGINT)
            elif error:
                raise error

    model, running, source, raised = stateful(), [], SOURCES[name](), None
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        model.fit(source, callbacks=[LambdaCallback(on_train_batch_end=cut)], verbose=0)
    except (Crash, KeyboardInterrupt) as caught:
        raised = caught  # Its traceback keeps the loop's frames alive.
    finally:
        signal.signal(signal.SIGINT, previous)
    assert isinstance(raised, error or type(None))
    assert running
    assert not loader_threads()


class Reshuffled(Numbered):
    def __init__(self):
        super().__init__(workers=2)
        self.random, self.order = np.random.default_rng(0), np.arange(38)

    def __getitem__(self, index):
        rows = self.order[index * 8 :][:8]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        self.random.shuffle(self.order)


def augmented():
    noise = dnn.layers.GaussianNoise(0.1, seed=1)
    rows = Dataset.from_tensor_slices((X, Y)).shuffle(38, seed=2)
    return rows.map(lambda x, y: (noise(x, training=True), y))


@pytest.mark.parametrize(
    ("make", "steps", "crash"),
    [
        on_cpu(Reshuffled, None, 8),
        (Reshuffled, 3, 7),
        on_cpu(lambda: augmented().batch(8).prefetch(2), None, 8),
        on_cpu(lambda: augmented().repeat().shuffle(9, seed=3).batch(8), 4, 7),
        (lambda: augmented().filter(lambda x, y: True).batch(8), None, 10),
    ],
)
def test_a_backup_resumes_exactly(make, steps, crash, tmp_path):
    options = {"epochs": 3, "steps_per_epoch": steps}
    backup = BackupAndRestore(tmp_path, save_freq=2 if crash % 2 else crash)
    crashing = LambdaCallback(on_epoch_end=lambda epoch, logs: epoch and 1 / 0)
    with pytest.raises((Crash, ZeroDivisionError)):
        trained(make(), callbacks=[backup, CrashAfter(crash + 1), crashing], **options)
    resumed = trained(make(), callbacks=[BackupAndRestore(tmp_path, save_freq=99)], **options)
    assert_close(resumed, trained(make(), **options), 0, 0)


@pytest.mark.cpu_only
def test_a_generator_resumes_only_between_epochs(tmp_path):
    for period, crash in (("epoch", 7), (2, 7)):
        with pytest.raises(Crash):
            trained(generate, callbacks=[BackupAndRestore(tmp_path, period), CrashAfter(crash)])
        if period == "epoch":
            resumed = trained(generate, callbacks=[BackupAndRestore(tmp_path)])
            assert_close(resumed, trained(generate), 0, 0)
    with pytest.warns(dnn.DNNWarning, match="cannot seek"):
        trained(generate, callbacks=[BackupAndRestore(tmp_path)])


def test_two_and_two_epochs_of_a_dataset_equal_four():
    dnn.utils.set_random_seed(0)
    model = stateful()
    for _ in range(2):
        model.fit(augmented().batch(8), epochs=2, verbose=0)
    assert_close(model.get_weights(), trained(augmented().batch(8), epochs=4)[1], 0, 0)


def test_a_users_step_may_get_batches_of_any_form():
    spy = Spy()
    spy.fit([(X[:2], X[:3], 1, 2)], verbose=0)
    assert spy.trained == [X[:2, 0].tolist()]


NAN = np.where(np.arange(4) == 2, np.nan, X[:8])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": generate, "y": Y}, "`y` and `sample_weight` must come in those"),
        ({"x": generate, "validation_split": 0.2}, "needs arrays"),
        ({"x": Dataset.from_tensor_slices((X, Y))}, "call `batch`"),
        ({"x": Dataset.from_tensor_slices((X, Y)).batch(8).repeat()}, "`steps_per_epoch`"),
        ({"x": generate, "validation_data": Noise()}, "`validation_steps`"),
        ({"x": Dataset.range(0)}, "empty"),
        ({"x": lambda: iter([]), "steps_per_epoch": 2}, "empty"),
        ({"x": generate, "validation_data": iter([])}, "validation data.*empty"),
        ({"x": [BATCHES[0], (X, Y[:3])]}, "batch 2.*38 in `x`, 3 in `y`"),
        ({"x": [(X, Y, Y, Y)]}, "4 items"),
        ({"x": [BATCHES[0], (NAN, Y[:8]), BATCHES[1]]}, r"Batch 2.*Its x\[0, 2\] is nan"),
        ({"x": generate, "class_weight": {7: 2.0}}, "0 to 2"),
        ({"x": lambda: (X, Y)}, "must yield batches"),
        ({"x": Numbered}, "Call it first"),
        ({"x": (X, Y)}, "two arguments"),
        ({"x": object()}, "but got object"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(dnn.DNNError, match=message):
        stateful().fit(**options, shuffle=False, verbose=0)


def test_what_is_doubtful_warns():
    with pytest.warns(dnn.DNNWarning, match="`batch_size=32` has no effect"):
        trained(generate, batch_size=32)


def test_predictions_in_an_unknown_order_are_refused():
    assert len(stateful().predict(augmented().batch(8).cache())) == 38
    with pytest.raises(dnn.DNNError, match="shuffle=False"):
        stateful().predict(augmented().batch(8))
    loader = Loader()
    loader.sampler = type("RandomSampler", (), {})()
    with pytest.raises(dnn.DNNError, match="shuffle=False"):
        stateful().predict(loader)


def test_each_predict_augments_anew_but_validation_repeats():
    noise, model, spy = dnn.layers.GaussianNoise(1.0), stateful(), Spy()
    batches = Dataset.from_tensors((X, Y)).map(lambda x, y: (noise(x, training=True), y))
    assert (model.predict(batches) != model.predict(batches)).any()
    spy.fit(batches, validation_data=batches, epochs=2, verbose=0)
    assert spy.tested[0] == spy.tested[1]
