"""A file of each format version stays here for good. Never write one again.

Each `.npz` has what the model did when its file was written: its predictions, and its loss and
weights after one more step. The tolerance allows for other processors. Each
`.tar.xz` is from `write_format.py`, and fails once a part of a built-in layer is renamed or moved.
`1.pickle` is dnn 0.1.0's pickle of the model in `1.h5`, with the attribute `note` added.
"""

import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

import dnn
from dnn.core import tree
from dnn.saving.checkpoint import hdf5
from tests.layers.cases import CASES
from tests.saving.helpers import Subclassed

FOLDER = Path(__file__).with_name("formats")


@pytest.mark.parametrize("version", range(1, hdf5.VERSION + 1))
def test_it_predicts_and_trains_as_it_did(version):
    model = dnn.models.load_model(FOLDER / f"{version}.h5", {"Subclassed": Subclassed})
    assert_goes_on_as_it_did(model, version)


def test_a_pickle_of_the_first_release_predicts_and_trains_as_it_did():
    model = pickle.loads((FOLDER / "1.pickle").read_bytes())
    assert model.note == {"threshold": 0.5}
    assert_goes_on_as_it_did(model, 1)


def assert_goes_on_as_it_did(model, version):
    assert (model.metadata, model.history.epoch) == ({"classes": ["猫", "dog"]}, [0, 1])
    with np.load(FOLDER / f"{version}.npz") as then:
        np.testing.assert_allclose(model.predict_on_batch(then["x"]), then["predicted"], 1e-4, 1e-6)
        logs = model.fit(then["x"], then["y"], batch_size=4, steps_per_epoch=1, verbose=0).history
        np.testing.assert_allclose(logs["loss"], then["loss"], 1e-4)
        weights = np.concatenate([weight.ravel() for weight in model.get_weights()])
        np.testing.assert_allclose(weights, then["weights"], 1e-4, 1e-6)


def what_follows(model, x, y):
    outputs = tree.flatten(model.predict_on_batch(x))
    return [*outputs, np.asarray(model.train_on_batch(x, y)), *model.get_weights()]


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:.*mask:dnn.DNNWarning")
@pytest.mark.parametrize("version", range(1, hdf5.VERSION + 1))
def test_every_layer_and_optimizer_goes_on_as_it_did(version):
    given = [value for case in CASES for value in case.options.values()]
    functions = {value.__name__: value for value in given if hasattr(value, "__name__")}
    with tarfile.open(FOLDER / f"{version}.tar.xz") as archive:
        files = {member.name: io.BytesIO(archive.extractfile(member).read()) for member in archive}
    assert len(files) > 100
    for name, file in files.items():
        model = dnn.models.load_model(file, functions)
        now = what_follows(model, model.metadata["x"], model.metadata["y"])
        for actual, expected in zip(now, model.metadata["then"], strict=True):
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, 1e-3, 1e-4, err_msg=name)
            else:
                np.testing.assert_array_equal(actual, expected, name)
