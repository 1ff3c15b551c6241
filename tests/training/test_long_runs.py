"""What must not cost a run its work: NaN in the validation, a lost Ctrl-C, too much memory."""

import gc
import signal
import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

import dnn
from dnn import callbacks
from tests.callbacks.helpers import BAD_X, X, Y, fit, scripted, seeded
from tests.training.helpers import SPARSE, state


def batched(*arrays):
    return dnn.data.Dataset.from_tensor_slices(arrays).batch(8)


@pytest.mark.parametrize(
    ("options", "message", "steps"),
    [
        ({"validation_data": (BAD_X, Y)}, r"x\[17, 2\] is nan", 0),
        ({"x": BAD_X, "validation_split": 0.6}, r"x\[17, 2\] is nan", 0),
        ({"validation_data": (X, Y, BAD_X[:, 2])}, r"sample_weight\[17\] is nan", 0),
        ({"validation_data": batched(BAD_X[16:], Y[16:])}, r"x\[1, 2\] is nan", 0),
        ({"validation_data": batched(BAD_X, Y)}, "a batch holds NaN", 5),
    ],
)
def test_nan_in_the_validation_data_raises_early(options, message, steps):
    model = seeded()
    with pytest.raises(dnn.NonFiniteError, match=f"validation data.*{message}"):
        fit(model, epochs=9, **options)
    assert model.optimizer.iterations.item() == steps


@pytest.mark.parametrize("method", ["evaluate", "test_on_batch"])
def test_an_evaluation_names_the_nan(method):
    with pytest.raises(dnn.NonFiniteError, match=r"x\[17, 2\] is nan"):
        getattr(seeded(), method)(BAD_X, Y)


def test_a_model_may_fill_the_gaps_itself():
    model = dnn.Sequential([dnn.layers.Lambda(dnn.ops.nan_to_num), dnn.layers.Dense(3, "softmax")])
    model.compile("sgd", SPARSE)
    (loss,) = fit(model, validation_data=(BAD_X, Y))["val_loss"]
    assert loss == pytest.approx(model.evaluate(np.nan_to_num(BAD_X), Y, verbose=0))


@pytest.mark.parametrize(("epochs", "steps"), [(2, 10), (9, 15)])
def test_a_score_that_is_never_a_number_raises(epochs, steps, tmp_path):
    model = seeded()
    saver = callbacks.ModelCheckpoint(tmp_path / "m.h5", "score", save_best_only=True, mode="max")
    with pytest.raises(dnn.NonFiniteError, match="'score', which has been NaN in every epoch"):
        fit(model, scripted([np.nan] * 9), saver, epochs=epochs)
    assert model.optimizer.iterations.item() == steps


def test_the_error_for_a_nan_gradient_names_the_tool_that_finds_it():
    model = seeded(middle=[dnn.layers.Lambda(lambda x: dnn.ops.sqrt(x * 0))])
    with pytest.raises(dnn.NonFiniteError, match="debug_nans"):
        fit(model)


@pytest.fixture
def _default_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.mark.usefixtures("_default_handler")
@pytest.mark.parametrize(
    ("method", "event"),
    [
        *(("fit", event) for event in ("train_begin", "epoch_end", "test_end", "train_end")),
        *(("evaluate", event) for event in ("test_begin", "test_batch_end", "test_end")),
        *(("predict", event) for event in ("predict_batch_begin", "predict_end")),
    ],
)
def test_a_ctrl_c_that_is_dropped_still_ends_the_loop(method, event):
    def drop(*_):
        heard.append(event)
        with suppress(KeyboardInterrupt):  # As a finalizer would.
            signal.raise_signal(signal.SIGINT)

    heard, hook = [], callbacks.LambdaCallback(**{f"on_{event}": drop})
    options = {"batch_size": 8, "verbose": 0} | ({} if method == "predict" else {"y": Y})
    options |= {"epochs": 3, "validation_data": (X, Y)} if method == "fit" else {}
    with pytest.raises(KeyboardInterrupt):
        getattr(seeded(), method)(X, callbacks=[hook], **options)
    assert heard == [event]


@pytest.mark.usefixtures("_default_handler")
@pytest.mark.cpu_only
def test_ctrl_c_does_not_wait_for_a_source_that_hangs():
    def source():
        yield X, Y
        signal.raise_signal(signal.SIGINT)
        pytest.fail("The source was left to wait.")

    model = seeded()
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(source(), verbose=0)
    assert caught.value.__context__ is None
    assert model.optimizer.iterations.item() == 1


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "source",
    [
        lambda x: x,
        lambda x: dnn.data.Dataset.from_tensor_slices(x).batch(64),
        lambda x: (part for part in np.array_split(x, range(7, len(x), 50))),
    ],
)
def test_predict_takes_little_more_memory_than_its_result(source):
    inputs = dnn.Input((1,))
    wide = inputs * np.arange(500, dtype="float32")
    model, x = dnn.Model(inputs, {"a": wide, "b": -wide}), np.arange(2001.0, dtype="f")[:, None]
    model.predict(source(x), verbose=0)
    tracemalloc.start()
    try:
        result = model.predict(source(x), verbose=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal([result["a"], -result["b"]], [x * np.arange(500)] * 2)
    assert peak < 1.3 * 2 * result["a"].nbytes


@pytest.mark.parametrize(
    ("data", "shuffle", "numbered"),
    [((X, Y), True, False), ((X, Y), False, True), ((X, Y), "batch", True), (None, True, True)],
)
def test_a_second_fit_goes_on_within_the_pass(data, shuffle, numbered):
    data = data or [dnn.data.Dataset.from_tensor_slices((X, Y)).shuffle(40, seed=1).batch(8)]
    options = {"batch_size": 8, "steps_per_epoch": 3, "shuffle": shuffle, "verbose": 0}
    whole, halves = seeded(), seeded()
    whole.fit(*data, epochs=4, **options)
    halves.fit(*data, epochs=2, **options)
    halves.fit(*data, epochs=2 + 2 * numbered, initial_epoch=2 * numbered, **options)
    assert state(halves) == state(whole)


def test_freeing_a_model_runs_no_python_in_which_ctrl_c_would_be_dropped():
    model = dnn.Sequential([dnn.Input((2,)), dnn.layers.Dense(2, activity_regularizer="l2")])
    model.compile("sgd", "mse")
    rows, called = np.ones((8, 2), "float32"), []
    gc.collect()
    model.fit(rows, rows, batch_size=2, verbose=0)
    model(rows).numpy()
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        del model
        gc.collect()
    finally:
        sys.setprofile(None)
    assert not [code for code in called if code.co_filename.endswith("weakref.py")]
