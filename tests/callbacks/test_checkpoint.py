"""ModelCheckpoint."""

import os

import numpy as np
import pytest

import dnn
from dnn.callbacks import LambdaCallback, ModelCheckpoint, TerminateOnNaN
from tests.callbacks.helpers import BAD_X, Snapshots, X, Y, fit, scripted, seeded, weights


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.h5"))


def weights_in(path):
    model = seeded()
    model.load_weights(path)
    return weights(model)


def best_only(path="m.h5", **options):
    return ModelCheckpoint(path, "score", save_best_only=True, **{"mode": "min", **options})


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda: ModelCheckpoint("{epoch:02d}/{score:.1f}.h5", keep_last=2), ["03/2.0", "04/1.0"]),
        (lambda: ModelCheckpoint("{epoch}-{batch}.h5", save_freq=7), ["2-2", "3-4"]),
        (lambda: ModelCheckpoint("{{{epoch}}}{val_loss:.0f}.h5"), ["{2}1", "{4}1"]),
        (lambda: best_only("{epoch}.h5"), ["1", "3", "4"]),
        (lambda: best_only("{epoch}.h5", initial_value_threshold=2), ["4"]),
        (lambda: best_only("{epoch}.h5", mode="max", keep_last=1), ["2"]),
    ],
)
@pytest.mark.cpu_only
def test_which_files_are_left(make, names, tmp_path):
    (tmp_path / "0.h5").write_text("the user's")
    fit(
        seeded(),
        scripted([3, 4, 2, 1]),
        make(),
        epochs=4,
        validation_freq=2,
        validation_data=(X, Y),
    )
    assert files(tmp_path) == ["0.h5", *(f"{name}.h5" for name in names)]


def test_a_checkpoint_goes_on_as_the_model_would():
    model = seeded()
    fit(model, ModelCheckpoint("{epoch}.h5"), epochs=3)
    loaded = dnn.models.load_model("2.h5")
    assert (loaded.history.epoch, model.history.epoch) == ([0, 1], [0, 1, 2])
    assert loaded.history.history == {k: v[:2] for k, v in model.history.history.items()}
    fit(loaded, epochs=3, initial_epoch=2)
    assert weights(loaded) == weights(model)


@pytest.mark.parametrize("only_weights", [False, True])
@pytest.mark.cpu_only
def test_the_best_score_outlives_the_process(only_weights):
    def run(scores, **options):
        seen, saver = Snapshots(), best_only(save_weights_only=only_weights)
        fit(seeded(), scripted(scores), seen, saver, epochs=len(scores), **options)
        return seen.taken

    first = run([3, 1, 2])
    run([9, 2], initial_epoch=1)
    loaded = seeded()
    loaded.load_weights("m.h5")
    fit(loaded, scripted([2]), best_only(save_weights_only=only_weights))
    assert weights_in("m.h5") == first[1]
    assert run([3, 2, 1])[2] == weights_in("m.h5")
    assert run([2, 0.5])[1] == weights_in("m.h5")
    assert os.listdir() == ["m.h5"]


@pytest.mark.parametrize("options", [{}, {"initial_epoch": 1, "x": X + 1}])
@pytest.mark.cpu_only
def test_another_run_gets_its_own_best_and_the_better_file_is_kept(options):
    first, second = seeded(), seeded()
    fit(first, scripted([1]), best_only())
    fit(second, scripted([4, 3, 2]), best_only(), epochs=3, **options)
    assert (weights_in("m.h5"), weights_in("earlier-1-m.h5")) == (weights(second), weights(first))


@pytest.mark.cpu_only
def test_a_damaged_file_has_no_score_to_beat(tmp_path):
    (tmp_path / "m.h5").write_bytes(b"junk")
    model = seeded()
    fit(model, scripted([1]), best_only())
    assert weights_in("m.h5") == weights(model)


@pytest.mark.parametrize("save_freq", ["epoch", 3])
def test_nan_overwrites_no_checkpoint(save_freq, tmp_path):
    model = seeded()
    model.save("m.h5")
    before, saver = (tmp_path / "m.h5").read_bytes(), ModelCheckpoint("m.h5", save_freq=save_freq)
    fit(model, TerminateOnNaN(), saver, x=BAD_X, shuffle=False)
    assert (tmp_path / "m.h5").read_bytes() == before


def test_spoiled_weights_overwrite_no_checkpoint():
    model, seen = seeded(), Snapshots()
    bias = model.layers[-1].bias
    spoil = LambdaCallback(on_epoch_end=lambda epoch, _: epoch and bias.assign(np.full(3, np.inf)))
    with pytest.warns(UserWarning, match="'dense_1/bias' is not finite"):
        fit(model, seen, spoil, ModelCheckpoint("m.h5"), epochs=2)
    assert weights_in("m.h5") == seen.taken[0]


@pytest.mark.cpu_only
def test_logged_text_stays_inside_the_name(tmp_path):
    texts = scripted(["../../out", "..", "输出"], "a.b[0]")
    fit(seeded(), texts, ModelCheckpoint("runs/{a.b[0]}/m.h5"), epochs=3)
    assert files(tmp_path) == ["runs/.._.._out/m.h5", "runs/_/m.h5", "runs/输出/m.h5"]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("{los:.2f}.h5", {}, "Did you mean 'loss'"),
        ("{batch}.h5", {}, "'batch' is not among"),
        ("{loss:.2q}.h5", {}, "does not take the format"),
        ("file/m.h5", {}, "file"),
        ("folder.h5", {}, "folder.h5"),
        ("m.h5", {"save_freq": 2, "save_best_only": True}, "A step has no validation"),
    ],
)
@pytest.mark.cpu_only
def test_trouble_is_found_before_the_first_step(path, options, message, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder.h5").mkdir()
    model = seeded()
    with pytest.raises((ValueError, OSError), match=message):
        fit(model, ModelCheckpoint(path, **options), validation_split=0.2)
    assert model.optimizer.iterations.item() == 0


def test_what_loading_will_need_is_said_before_the_first_step():
    model = seeded(middle=[dnn.layers.Lambda(lambda t: t * 2)])
    with pytest.raises(UserWarning, match="custom_objects"):  # The suite makes warnings errors.
        fit(model, ModelCheckpoint("m.h5"))
    assert model.optimizer.iterations.item() == 0
