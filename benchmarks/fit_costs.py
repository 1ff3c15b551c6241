"""What `fit` costs beside the arithmetic: memory for data on disk, and time for the bar and checks.

Run `python -m benchmarks.fit_costs`, on Linux. Memory is the peak of a new process's anonymous
pages, which leaves out the file cache. Each round of timing runs both variants, in alternating
order, and the ratio is the median over the rounds.
"""

import io
import multiprocessing
import re
import tempfile
import threading
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from statistics import median, quantiles
from unittest import mock

import numpy as np

import dnn
from benchmarks import keras_models
from benchmarks.keras_trainer import KerasTrainer
from benchmarks.workloads import CLASSES, WORKLOADS
from dnn.core import revision

TABULAR = WORKLOADS["tabular"]
ROWS = (100_000, 1_000_000)
ROUNDS = 121
# Long enough for the bar to be redrawn several times within an epoch.
REPEATS = 24


class Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def anonymous_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_of_fit(folder: Path) -> int:
    """Train on the files in `folder` for two epochs, while a thread samples the memory."""
    x, y = (np.load(folder / name, mmap_mode="r") for name in ("x.npy", "y.npy"))
    peak, done = anonymous_bytes(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, anonymous_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        model = KerasTrainer(dnn, keras_models.build(dnn, TABULAR), TABULAR.batch_size).model
        model.fit(x, y, epochs=2, validation_split=0.1, class_weight={0: 2.0}, verbose=0)
    finally:
        done.set()
        watcher.join()
    return peak


def peak_memory(rows: int) -> int:
    random = np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as name,
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        np.save(Path(name, "x.npy"), random.random((rows, *TABULAR.input_shape), "float32"))
        np.save(Path(name, "y.npy"), random.integers(CLASSES, size=rows))
        return pool.apply(peak_of_fit, (Path(name),))


def skip(*_: object) -> None:
    pass


def epoch_seconds(model: dnn.Model, x: np.ndarray, y: np.ndarray, bare: bool) -> float:
    """Time an epoch with the bar and the checks, or `bare` of both.

    The check of the gradients is taken out. Those of the labels and the loss stay, since they are
    a comparison of the labels and one of a number.
    """
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(Terminal()))
        if bare:
            stack.enter_context(mock.patch("dnn.optimizers.gradients.check_finite", skip))
        revision.advance()  # Or the step would repeat what it recorded for the other variant.
        model.train_on_batch(x[: TABULAR.batch_size], y[: TABULAR.batch_size])
        start = time.perf_counter()
        model.fit(x, y, TABULAR.batch_size, verbose=0 if bare else 1)
        return time.perf_counter() - start


def main() -> None:
    small, large = map(peak_memory, ROWS)
    print(
        f"Peak memory for a memmap of {ROWS[0]:,} rows: {small / 2**20:.1f} MiB; "
        f"of {ROWS[1]:,}: {large / 2**20:.1f} MiB ({large / small - 1:+.1%})"
    )
    model = KerasTrainer(dnn, keras_models.build(dnn, TABULAR), TABULAR.batch_size).model
    x, y = (np.concatenate([part] * REPEATS) for part in TABULAR.make_data())
    epoch_seconds(model, x, y, bare=False)
    rounds = [
        {bare: epoch_seconds(model, x, y, bare) for bare in (number % 2 == 0, number % 2 == 1)}
        for number in range(ROUNDS)
    ]
    low, middle, high = quantiles([times[False] / times[True] - 1 for times in rounds])
    step = median(times[False] for times in rounds) * TABULAR.batch_size / len(x)
    print(
        f"The bar and the checks on `tabular`: {middle:+.1%} (quartiles {low:+.1%} to {high:+.1%}) "
        f"of {step * 1e6:.0f} µs a step"
    )


if __name__ == "__main__":
    main()
