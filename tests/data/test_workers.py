"""Workers that fail, die, wait, or draw random numbers."""

import multiprocessing
import os
import random
import signal
import threading

import numpy as np
import pytest

import dnn
from dnn.data import Dataset, background
from tests.data.helpers import BATCHES, Spy, loader_threads

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore:.*fork.*")]
MODULE_GENERATOR = np.random.default_rng(0)


class TwoPartError(Exception):
    def __init__(self, row, state):
        super().__init__(f"row {row} is {state}")


class WordyError(Exception):
    def __init__(self, row):
        super().__init__(f"row {row} is bad")


class LockedError(Exception):
    def __init__(self):
        super().__init__("row 3 is bad")
        self.lock = threading.Lock()


def local_error():
    class LocalError(Exception):
        pass

    return LocalError("row 3 is bad")


class Failing(dnn.utils.PyDataset):
    num_batches = 6

    def __init__(self, fail):
        super().__init__(2, use_multiprocessing=True)
        self.fail = fail

    def __getitem__(self, index):
        if index == 3:
            raise self.fail()
        if index == 5:
            threading.Event().wait()
        return BATCHES[0]


@pytest.mark.parametrize(
    ("fail", "kind", "message"),
    [
        (lambda: TwoPartError(3, "bad"), TwoPartError, "^row 3 is bad$"),
        (lambda: WordyError(3), WordyError, "^row 3 is bad$"),
        (LockedError, LockedError, "^row 3 is bad$"),
        (local_error, dnn.DNNError, "LocalError: row 3 is bad"),
        (lambda: open("/no/such/row"), FileNotFoundError, "/no/such/row"),  # noqa: SIM115
        (
            lambda: os.kill(os.getpid(), signal.SIGKILL),
            dnn.DNNError,
            "batch 3 was killed by signal 9",
        ),
        (lambda: os._exit(7), dnn.DNNError, "batch 3 exited with code 7"),
    ],
)
def test_a_failure_arrives_with_its_text_while_another_worker_is_stuck(fail, kind, message):
    spy = Spy()
    with pytest.raises(kind, match=message):
        spy.fit(Failing(fail), shuffle=False, verbose=0)
    assert len(spy.trained) == 3
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    "ahead",
    [
        lambda d: d.prefetch(2),
        lambda d: d.map(lambda *batch: batch, 3),
        lambda d: d.prefetch(1).map(lambda *batch: batch, 2).prefetch(4),
    ],
)
def test_fit_ends_while_its_source_waits(ahead, monkeypatch):
    monkeypatch.setattr(background, "PATIENCE", 0.01)
    release, closed, spy = threading.Event(), threading.Event(), Spy()

    def waiting():
        try:
            yield from BATCHES
            release.wait(30)
            yield from BATCHES
        finally:
            closed.set()

    spy.fit(ahead(Dataset.from_generator(waiting)), steps_per_epoch=5, verbose=0)
    assert len(spy.trained) == 5
    assert all(thread.daemon for thread in loader_threads())
    release.set()
    assert closed.wait(30)
    for thread in loader_threads():
        thread.join()


class Drawing(dnn.utils.PyDataset):
    num_batches = 4

    def __init__(self):
        super().__init__(2, use_multiprocessing=True)
        self.own, self.legacy = np.random.default_rng(1), np.random.RandomState(2)
        self.seeds = dnn.random.SeedGenerator(3)

    def __getitem__(self, index):
        draws = [each.random() for each in (random, np.random, self.own, self.legacy)]
        draws += [MODULE_GENERATOR.random(), float(dnn.random.uniform(()))]
        draws += [
            float(dnn.random.uniform((), seed=s)) for s in (self.seeds, dnn.random.SeedGenerator())
        ]
        return np.array(draws)[:, None], np.zeros(8)


@pytest.mark.parametrize(("method", "epochs"), [("fork", 2), ("spawn", 1)])
def test_workers_never_repeat_a_draw(method, epochs, monkeypatch):
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context(method).Process)

    def draws(**options):
        dnn.utils.set_random_seed(0)
        spy = Spy()
        spy.fit(Drawing(), epochs=epochs, verbose=0, **options)
        return np.ravel(spy.trained + spy.tested).tolist()

    first = draws()
    assert len(set(first)) == 32 * epochs
    if method == "fork":
        assert draws() == first
        assert len(set(draws(shuffle=False, validation_data=Drawing()))) == 128
