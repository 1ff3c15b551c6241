"""No writer harms an old file, no argument of saving is ignored, and Ctrl-C always arrives."""

import errno
import gc
import os
import signal
import sys
import zipfile

import h5py
import numpy as np
import pytest

import dnn
from dnn.models import load_model
from tests.saving.helpers import assert_same, sequential

pytestmark = pytest.mark.cpu_only

WRITERS = {
    "m.h5": lambda path: sequential().save(path),
    "m.keras": lambda path: sequential().save(path),
    "m.weights.h5": lambda path: sequential().save_weights(path),
    "m.onnx": lambda path: sequential().export(path, verbose=False),
    "m.dot": lambda path: dnn.utils.plot_model(sequential(), path),
    "m.png": lambda path: dnn.utils.save_img(path, np.random.rand(9, 9, 3)),
}


@pytest.fixture(params=WRITERS)
def old(request, tmp_path):
    for suffix, package in {"onnx": "onnx", "dot": "pydot", "png": "PIL"}.items():
        if request.param.endswith(suffix):
            pytest.importorskip(package)
    (path := tmp_path / request.param).write_bytes(b"old")
    yield path
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_a_write_protected_file_stays(old, monkeypatch):
    old.chmod(0o444)
    if os.access(old, os.W_OK):  # Root may write to any file.
        monkeypatch.setattr(os, "access", lambda path, _: os.stat(path).st_mode & 0o200)
    with pytest.raises(PermissionError, match=f"write-protected.*{old.name}"):
        WRITERS[old.name](old)


def test_a_write_that_fails_halfway_leaves_the_old_file(old):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            WRITERS[old.name](old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", ["safetensors", "SafeTensors", "npz", "pt", "pkl", "h5.gz"])
def test_the_suffix_of_another_format_is_refused(suffix, tmp_path):
    for save in (sequential().save, sequential().save_weights):
        with pytest.raises(dnn.DNNError, match="another format"):
            save(tmp_path / f"m.{suffix}")
    assert list(tmp_path.iterdir()) == []


def test_zipped_is_honoured_or_refused(tmp_path):
    for name, zipped in (("m", False), ("m.keras", False), ("m.h5", True)):
        with pytest.raises(dnn.DNNError, match="zipped"):
            dnn.saving.save_model(sequential(), tmp_path / name, zipped=zipped)
    sequential().save(tmp_path / "m.keras", zipped=True)
    assert [zipfile.is_zipfile(path) for path in tmp_path.iterdir()] == [True]


def test_datasets_that_a_user_has_added_to_keras_weights_are_passed_over(tmp_path):
    model, twin = sequential(), sequential()
    model.save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as archive:
        path = archive.extract("model.weights.h5", tmp_path)
    with h5py.File(path, "a") as file:
        file["classes"], file["layers/dense/note"] = ["cat", "dog"], 3.0
        file.create_dataset("scaler/mean", data=np.ones(4), compression="gzip")
    twin.load_weights(path)
    assert_same(twin.get_weights(), model.get_weights())


def interrupted_at(moment, action):
    """Send Ctrl-C at the start of the given Python call in `action`, and return how many ran."""
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        calls += 1
        if calls == moment:
            sys.settrace(None)
            signal.raise_signal(signal.SIGINT)

    before = sys.gettrace()
    sys.settrace(count)
    try:
        action()
    finally:
        sys.settrace(before)
    return calls


@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_ctrl_c_arrives_at_any_moment_and_the_file_stays_whole(name, tmp_path):
    model, path = dnn.Sequential([dnn.Input((2,)), dnn.layers.Dense(1)]), tmp_path / name
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for action in (model.save, model.load_weights, load_model):
            action(path)
            calls = interrupted_at(0, lambda run=action: run(path))
            for moment in np.linspace(1, 0.9 * calls, 25).astype(int):
                with pytest.raises(KeyboardInterrupt):
                    interrupted_at(moment, lambda run=action: run(path))
            assert_same(load_model(path).get_weights(), model.get_weights())
    finally:
        signal.signal(signal.SIGINT, handler)


def test_freeing_a_loaded_model_runs_no_python_in_which_ctrl_c_would_be_dropped(tmp_path):
    sequential().save(tmp_path / "m.h5")
    models = [load_model(tmp_path / "m.h5")]
    gc.collect()
    assert interrupted_at(0, models.clear) == 0
