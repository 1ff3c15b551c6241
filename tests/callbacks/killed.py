"""A user's training script with every kind of state. As a program, it kills and reruns that script.

Each run is a fork of this process. It gets SIGKILL at a seeded line of dnn's code, which is as
abrupt as a signal from outside, and can be repeated.
"""

import os
import pickle
import random
import signal
import sys
import traceback
from pathlib import Path

import dnn
from dnn import callbacks
from tests.callbacks.helpers import X, Y, fit, seeded, weights
from tests.training.helpers import state

# The modules that touch files or decide what happens next. Between their lines, all else runs.
TRACED = {
    *(f"dnn.callbacks.{name}" for name in ("backup", "checkpoint", "csv_logger", "callback_list")),
    *("dnn.models.persistent", "dnn.core.files", "dnn.saving.checkpoint.hdf5", "dnn.training.loop"),
}


class Score(callbacks.Callback):
    """Logs a score from a count of its own. It is best in the third epoch."""

    epochs = 0

    def on_epoch_begin(self, epoch, logs=None):
        self.epochs += 1

    def on_epoch_end(self, epoch, logs=None):
        logs["score"] = abs(self.epochs - 3) + 0.5

    def saved_state(self):
        return {"epochs": self.epochs}

    def restore_state(self, state):
        self.epochs = state["epochs"]


def script(folder, save_freq, more=(), **options):
    """Train until the score stops it, and return all that the run leaves behind."""
    model, logger = seeded(dnn.optimizers.Adam(0.01, use_ema=True)), callbacks.Logger()
    score = {"monitor": "score", "mode": "min"}
    listed = [
        callbacks.BackupAndRestore(folder / "backup", save_freq),
        Score(),
        callbacks.SwapEMAWeights(swap_on_epoch=True),
        callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        callbacks.ReduceLROnPlateau(patience=1, **score),
        callbacks.EarlyStopping(patience=2, restore_best_weights=True, **score),
        callbacks.ModelCheckpoint(folder / "{epoch}.h5", save_best_only=True, keep_last=2, **score),
        callbacks.CSVLogger(folder / "log.csv", append=True),
        logger,
    ]
    history = fit(model, *listed, *more, epochs=9, validation_data=(X[:8], Y[:8]), **options)
    result = {"state": state(model), "history": history, "files": sorted(os.listdir(folder))}
    model.load_weights(max(folder.glob("*.h5")))
    return result | {
        "best": weights(model),
        "steps": len(logger.get_log("step")),
        "losses": logger.get_log("train_loss").tolist(),
        "table": (folder / "log.csv").read_text(),
    }


class Tracer(callbacks.Callback):
    """Counts the lines that `fit` runs, inside saves and outside, and kills at one of them."""

    def __init__(self, moment=None):
        self.moment, self.lines, self.place = moment, {"saving": 0, "training": 0}, "training"

    def on_train_begin(self, logs=None):
        sys.settrace(self.call)

    def on_train_end(self, logs=None):
        sys.settrace(None)

    def call(self, frame, event, arg):
        if frame.f_code is dnn.Model._save.__code__:
            self.place = "saving"
        return self.line if frame.f_globals.get("__name__") in TRACED else None

    def line(self, frame, event, arg):
        self.lines[self.place] += 1
        if (self.place, self.lines[self.place]) == self.moment:
            os.kill(os.getpid(), signal.SIGKILL)
        if event == "return" and frame.f_code is dnn.Model._save.__code__:
            self.place = "training"
        return self.line


def forked(folder, save_freq, tracer=None):
    """Run the script in a child. Return its exit code, its result and the lines that it ran."""
    output = folder.with_suffix(".pickle")
    if not (child := os.fork()):
        try:
            result = script(folder, save_freq, [tracer] if tracer else [])
            output.write_bytes(pickle.dumps((result, tracer and tracer.lines)))
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code, *((None, None) if code else pickle.loads(output.read_bytes()))


def main(root):
    rng = random.Random(0)
    for save_freq in ("epoch", 4):
        expected = script(root / f"whole-{save_freq}", save_freq)
        _, _, lines = forked(root / f"counted-{save_freq}", save_freq, Tracer())
        for number, place in enumerate(["saving", "training"] * 5):
            folder, moment = root / f"{save_freq}-{number}", (place, rng.randint(1, lines[place]))
            code, _, _ = forked(folder, save_freq, Tracer(moment))
            _, result, _ = forked(folder, save_freq)
            differing = [key for key in expected if result is None or result[key] != expected[key]]
            ending = "killed" if code == -signal.SIGKILL else code
            print(f"{place}:{moment[1]}", ending, *differing or ["same"], flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
