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
    with open(path, newline="", encoding="latin-1") as file:
        return [
            {key.strip().lower(): cell for key, cell in row.items()} for row in csv.DictReader(file)
        ]


@pytest.mark.parametrize(
    "content",
    [
        "epoch,loss,note\r\n0,0.5,naïve\r\n".encode("cp1252"),
        'Epoch , LOSS, "note"\n0,0.5,naïve'.encode("latin-1"),
        "note,loss,epoch\rnaïve,0.5,0\r,,\r".encode("latin-1"),
        "epoch,note,loss,more\n0,naïve,0.5\n".encode("latin-1"),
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
