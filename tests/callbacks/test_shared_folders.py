"""Fits that share a backup's folder, scripts that are edited, and folders that are deleted."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import dnn
from dnn import callbacks
from dnn.callbacks import BackupAndRestore, CSVLogger, LambdaCallback, backup_folder
from tests.callbacks.helpers import Crash, CrashAfter, X, Y, fit, scripted, seeded, weights
from tests.training.helpers import stateful

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def phases(train):
    model = seeded()
    return [train(model, X), train(model, X), train(model, X)]


def folds(train):
    return [train(seeded(), X + shift) for shift in range(3)]


def sweep(train):
    return [train(seeded(dnn.optimizers.SGD(rate)), X) for rate in (0.1, 0.2, 0.3)]


def widths(train):
    dnn.utils.set_random_seed(0)
    return [train(seeded(middle=[dnn.layers.Dense(width)]), X) for width in (2, 3, 4)]


def unseeded(train):
    return [train(stateful(), X) for _ in range(3)]


@pytest.mark.parametrize("script", [phases, folds, sweep, widths, unseeded])
@pytest.mark.parametrize(("new_process", "delete"), [(True, True), (False, True), (True, False)])
def test_only_the_fit_that_was_interrupted_resumes(script, new_process, delete):
    def run(backed_up, crash_at=None):
        begun = []

        def begin(epoch, logs):
            if len(begun) == crash_at:
                raise Crash
            begun.append(epoch)

        def train(model, x):
            backup = [BackupAndRestore("b", delete_checkpoint=delete)] * backed_up
            fit(model, LambdaCallback(on_epoch_begin=begin), *backup, x=x, epochs=2, batch_size=40)
            return weights(model)

        return script(train), begun

    with pytest.raises(Crash):
        run(True, crash_at=3)
    if new_process:
        backup_folder._folders.clear()
    result, epochs = run(True)
    assert epochs == [0, 1] * delete + [1, 0, 1]
    assert script is unseeded or result == run(False)[0]
    assert Path("b").exists() != delete


def test_other_data_and_other_layers_are_refused_but_another_order_is_not():
    with pytest.raises(Crash):
        fit(seeded(), CrashAfter(7), BackupAndRestore("b"), epochs=2)
    with pytest.raises(dnn.DNNError, match=r"on other data.*delete"):
        fit(seeded(), BackupAndRestore("b"), x=-X, epochs=2)
    other = seeded()
    other.layers[0].activation = dnn.activations.softplus
    with pytest.raises(dnn.DNNError, match="from another model"):
        fit(other, BackupAndRestore("b"), epochs=2)
    seeded().fit(X[::-1], Y[::-1], 8, 2, 0, [CrashAfter(3), BackupAndRestore("b")])


@pytest.mark.parametrize("save_freq", ["epoch", 3])
def test_what_the_script_edits_wins_and_all_else_is_restored(save_freq):
    def run(rate, edit, *listed):
        model = seeded(dnn.optimizers.SGD(rate), middle=[dropout := dnn.layers.Dropout(0.5)])
        dropout.rate = 0.25 if edit else 0.125
        model.layers[0].trainable = not edit
        model.layers[-1].learning_rate_multiplier = 0.5 if edit else 2.0

        def halve(*_):
            model.optimizer.learning_rate = float(model.optimizer.learning_rate) / 2

        backup = BackupAndRestore("b", save_freq)
        fit(model, LambdaCallback(on_epoch_end=halve), backup, *listed, epochs=4)
        settings = model.layers[0].trainable, model.weights[-1].learning_rate_multiplier
        return float(model.optimizer.learning_rate), dropout.rate, *settings

    with pytest.raises(Crash):
        run(0.5, False, CrashAfter(7))
    with pytest.raises(Crash):
        run(0.125, True, CrashAfter(14))
    assert run(0.125, True) == (0.125 / 8, 0.25, False, 0.5)


@pytest.mark.parametrize(("edited", "rate"), [(None, 0.5 / 8), (0.25, 0.25 / 4)])
def test_a_rate_that_is_set_after_ctrl_c(edited, rate):
    model = seeded(dnn.optimizers.SGD(0.5))
    listed = callbacks.LearningRateScheduler(lambda _, rate: rate / 2), BackupAndRestore("b")
    with pytest.raises(KeyboardInterrupt):
        fit(model, *listed, CrashAfter(7, KeyboardInterrupt), epochs=3)
    if edited:
        model.optimizer.learning_rate = edited
    assert fit(model, *listed, epochs=3)["learning_rate"][-1] == rate


def test_training_outlives_the_folder_of_its_files():
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    wipe = LambdaCallback(on_epoch_begin=lambda epoch, _: epoch == 2 and shutil.rmtree("run"))
    listed = [
        callbacks.TensorBoard("run/board", update_freq=2, histogram_freq=1),
        CSVLogger("run/table/log.csv"),
        callbacks.ModelCheckpoint("run/models/{epoch}.h5", keep_last=2),
        BackupAndRestore("run/backup", double_checkpoint=True),
    ]
    losses = fit(seeded(), wipe, *listed, epochs=3, validation_data=(X, Y))["loss"]
    assert [float(row["loss"]) for row in table("run/table/log.csv")] == losses
    events = reader.EventAccumulator("run/board/train").Reload()
    assert [event.step for event in events.Scalars("epoch_loss")] == [2]
    assert [path.name for path in Path("run/models").iterdir()] == ["3.h5"]


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return [
            {key.strip().lower(): cell for key, cell in row.items()} for row in csv.DictReader(file)
        ]


@pytest.mark.parametrize(
    "content",
    [
        "epoch,loss,note\r\n0,0.5,naïve\r\n".encode("utf-8-sig"),
        'Epoch , LOSS, "note"\n0,0.5,naïve'.encode(),
        "note,loss,epoch\rnaïve,0.5,0\r,,\r".encode(),
        "epoch,note,loss,more\n0,naïve,0.5\n".encode(),
    ],
)
def test_a_table_that_another_program_has_saved_is_continued(content):
    Path("log.csv").write_bytes(content)
    history = fit(seeded(), CSVLogger("log.csv", append=True), BackupAndRestore("b"))
    old, new = table("log.csv")
    assert (old["note"], old["loss"], old["accuracy"]) == ("naïve", "0.5", "NA")
    np.testing.assert_equal([float(new[key]) for key in history], np.ravel([*history.values()]))


def test_a_log_named_epoch_gets_a_column_of_its_own():
    fit(seeded(), scripted([7, 8], "epoch"), CSVLogger("log.csv"), epochs=2)
    assert [(row["epoch"], row["epoch_1"]) for row in table("log.csv")] == [("0", "7"), ("1", "8")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_table_in_another_encoding_is_refused_and_kept(encoding):
    Path("log.csv").write_bytes(content := "epoch,précision\n0,0.5\n".encode(encoding))
    with pytest.raises(dnn.DNNError, match=r"log\.csv.*UTF-8"):
        fit(seeded(), CSVLogger("log.csv", append=True))
    assert Path("log.csv").read_bytes() == content


def test_an_old_table_outlives_a_fit_that_fails_before_its_first_row():
    fit(seeded(), CSVLogger("log.csv"), epochs=3)
    with pytest.raises(ZeroDivisionError):
        fit(seeded(), CSVLogger("log.csv"), LambdaCallback(on_epoch_begin=lambda *_: 1 / 0))
    assert len(table("log.csv")) == 3
    fit(seeded(), CSVLogger("log.csv"), epochs=2)
    assert [row["epoch"] for row in table("log.csv")] == ["0", "1"]


@pytest.mark.parametrize("new_model", [True, False])
def test_each_fold_gets_its_own_best_model_from_one_callback(new_model):
    model, best = seeded(), callbacks.ModelCheckpoint("best.h5", "loss", save_best_only=True)
    for fold in (1, 2):
        model = seeded() if new_model else model
        score = LambdaCallback(on_epoch_end=lambda _, logs, fold=fold: logs.update(loss=1.0 * fold))
        model.fit(X * fold, Y, verbose=0, callbacks=[score, best])
        np.testing.assert_equal(weights(dnn.saving.load_model("best.h5")), weights(model))
