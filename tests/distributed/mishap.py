"""A program whose last rank meets with a mishap in the middle of the second epoch."""

import os
import signal
import sys
import time
from pathlib import Path

import dnn
from dnn import callbacks, layers
from tests.distributed import jobs
from tests.distributed.parity import Batches, classifier, fitted, table


def in_step():
    raise RuntimeError("The disk is on fire.")


def die():
    if not os.fork():  # As a loader's worker does, it holds copies of the rank's descriptors.
        time.sleep(170)
    os.kill(os.getpid(), signal.SIGKILL)


MISHAPS = {
    "kill": die,
    "raise": in_step,
    "exit": lambda: sys.exit(3),
}


def train(folder, mishap=None, data=None):
    """Return the result, and how many steps this process took."""
    model, steps = classifier(layers.Dropout(0.2), optimizer="adam", metrics=["accuracy"]), []

    def count(batch, logs):
        steps.append(batch)
        if mishap and len(steps) == 7 and dnn.distributed.rank() == dnn.distributed.size() - 1:
            mishap()

    hooks = [
        callbacks.LambdaCallback(on_train_batch_begin=count),
        callbacks.BackupAndRestore(Path(folder, "backup"), save_freq=2),
    ]
    if dnn.distributed.rank() == 0:
        hooks.append(callbacks.ModelCheckpoint(Path(folder, "model.h5")))
    given = {"x": data, "batch_size": None} if data else dict(zip("xy", table(), strict=True))
    return fitted(model, **given, epochs=3, callbacks=hooks), len(steps)


def resume_alone(ranks, folder):
    """Stop a PyDataset in its seventh step, and go on in one process."""
    try:
        train(folder, in_step, Batches(3 if ranks == 2 else 2))
    except RuntimeError:
        data = Batches(3 if ranks == 2 else 2)
        with dnn.distributed.alone():
            return dnn.distributed.rank() or train(folder, None, data)[1]


if __name__ == "__main__":
    folder, mishap = sys.argv[1:]
    dnn.distributed.init()
    dnn.utils.set_random_seed(0)
    if mishap == "none":
        jobs.run_all({"arrays": lambda *_: train(folder), "py_dataset": resume_alone}, folder)
    elif mishap == "leave":
        dnn.distributed.rank() or train(folder)
    else:
        train(folder, MISHAPS[mishap])
