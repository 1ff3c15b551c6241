"""What all callbacks share: arguments, the list, and their cost."""

import gc
import weakref

import pytest

import dnn
from dnn import callbacks
from dnn.callbacks import CallbackList, LambdaCallback
from tests.callbacks.helpers import X, Y, fit, seeded
from tests.gpu import standin


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("EarlyStopping", {"mode": "maximum"}, "`mode`"),
        ("EarlyStopping", {"patience": -1}, "`patience`"),
        ("EarlyStopping", {"monitor": 3}, "`monitor`"),
        ("EarlyStopping", {"target": float("nan")}, "`target`"),
        ("ReduceLROnPlateau", {"factor": 1}, "`factor`"),
        ("LearningRateScheduler", {"schedule": 0.1}, "`schedule`"),
        ("LambdaCallback", {"on_epoch_ends": print}, "Did you mean 'on_epoch_end'"),
        ("LambdaCallback", {"on_test_end": 3}, "`on_test_end` must be a function"),
        ("CSVLogger", {"filename": "log", "separator": ", "}, "`separator`"),
        ("ModelCheckpoint", {"filepath": "m.h5", "keep_last": 2}, "one name"),
        ("ModelCheckpoint", {"filepath": "{epoch}.h5", "keep_last": 0}, "`keep_last`"),
        ("ModelCheckpoint", {"filepath": "{epoch.h5"}, "cannot fill in"),
        ("ModelCheckpoint", {"filepath": "m.h5", "save_freq": 0}, "`save_freq`"),
        ("BackupAndRestore", {"backup_dir": ""}, "`backup_dir`"),
        ("BackupAndRestore", {"backup_dir": "gs://bucket"}, "on this machine"),
        ("TensorBoard", {"profile_batch": 2}, "does not support `profile_batch`"),
        ("TensorBoard", {"embeddings_freq": 1}, "does not support `embeddings_freq`"),
        ("TensorBoard", {"update_freq": "step"}, "`update_freq`"),
    ],
)
def test_a_bad_argument_raises_in_the_constructor(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(callbacks, name)(**options)


def test_a_list_serves_a_loop_of_the_users(capsys):
    model, heard = seeded(), []
    listener = LambdaCallback(on_batch_end=lambda batch, logs: heard.append(logs["loss"]))
    stopping = callbacks.EarlyStopping("accuracy", target=0)
    hooks = CallbackList([listener, stopping], True, True, model, epochs=3)
    hooks.on_train_begin()
    hooks.on_epoch_begin(0)
    logs = model.train_on_batch(X, Y, return_dict=True)
    hooks.on_train_batch_end(0, {"loss": dnn.Tensor(0.5)})
    hooks.on_epoch_end(0, logs)
    hooks.on_train_end()
    assert (heard, type(heard[0]), model.stop_training) == ([0.5], float, True)
    assert model.history.history == {key: [value] for key, value in logs.items()}
    assert capsys.readouterr().out.startswith("Epoch 1/3 - 1 step in")
    fit(model, CallbackList([listener]))
    assert len(heard) == 6


def test_a_subclass_of_a_built_in_callback_gets_every_batch_as_numbers(tmp_path):
    class Mine(callbacks.ModelCheckpoint):
        def on_train_batch_end(self, batch, logs=None):
            kinds.append(type(logs["loss"]))

    kinds = []
    fit(seeded(), Mine(tmp_path / "m.h5"))
    assert kinds == [float] * 5


def built_in(folder):
    return [
        callbacks.EarlyStopping("loss", restore_best_weights=True),
        callbacks.ReduceLROnPlateau("loss"),
        callbacks.LearningRateScheduler(lambda epoch: 0.01),
        callbacks.TerminateOnNaN(),
        callbacks.CSVLogger(folder / "log.csv"),
        callbacks.ModelCheckpoint(folder / "m.h5", save_freq=99),
        callbacks.BackupAndRestore(folder / "backup", save_freq=99),
        callbacks.TensorBoard(folder, update_freq=99, write_steps_per_second=True),
    ]


@pytest.mark.gpu_only
@pytest.mark.skipif(not standin.installed(), reason="asks the stand-in for counts")
def test_no_built_in_callback_makes_a_step_wait_for_the_card(tmp_path):
    waits = []
    for batch_size in (20, 4):
        model = seeded()
        with standin.counting() as counts:
            fit(model, *built_in(tmp_path), batch_size=batch_size)
        waits.append(counts.to_host)
    assert waits[0] == waits[1]


@pytest.mark.cpu_only
def test_callbacks_do_not_keep_a_model_alive(tmp_path):
    gc.disable()
    try:
        model = seeded()
        fit(model, *built_in(tmp_path))
        reference = weakref.ref(model)
        del model
        assert reference() is None
    finally:
        gc.enable()
