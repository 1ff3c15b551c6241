"""A loaded model treats masks as the library that saved it did, also after dnn saves it again."""

import io
import json
import pickle

import keras
import numpy as np
import pytest

import dnn
from dnn.models import clone_model, load_model
from dnn.saving.checkpoint import hdf5
from dnn.saving.checkpoint.contents import Contents
from tests.keras_files.helpers import assert_close, randomized, repack
from tests.keras_files.uncompiled import predicted, undrawn  # noqa: F401

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.usefixtures("undrawn"),
    pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask"),
]

TOKENS = np.array([[1, 2, 3, 0, 0], [0, 4, 1, 2, 0]])
BODIES = {
    "op": lambda L, h: h * 2,
    "residual": lambda L, h: h + L.MultiHeadAttention(1, 2)(h, h),
    "add": lambda L, h: L.Add()([h, L.MultiHeadAttention(1, 2)(h, h)]),
    "grouped": lambda L, h: L.Add()([h, L.GroupQueryAttention(2, 1, 1)(h, h)]),
    "windows": lambda L, h: L.MaxPooling1D()(L.Conv1D(2, 2)(h)),
    "transposed": lambda L, h: L.Conv1DTranspose(2, 2)(h),
    "sequences": lambda L, h: L.SimpleRNN(2, return_sequences=True)(h),
    "both ways": lambda L, h: L.Bidirectional(L.SimpleRNN(2, return_sequences=True))(h),
    "stepwise": lambda L, h: L.TimeDistributed(L.Dense(2))(h),
    "state": lambda L, h: L.RepeatVector(2)(L.SimpleRNN(2)(h, initial_state=L.SimpleRNN(2)(h))),
    "beside no mask": lambda L, h: L.Concatenate()([h, h * 2]),
    "over steps": lambda L, h: L.LayerNormalization((1, 2))(h),
    "summed up": lambda L, h: L.Conv1D(2, 2)(L.RepeatVector(3)(L.SimpleRNN(2)(h))),
    "root mean square": lambda L, h: L.RMSNormalization()(h),
}


def made(k, name):
    tokens = k.Input((5,), dtype="int32")
    h = BODIES[name](k.layers, k.layers.Embedding(5, 2, mask_zero=True)(tokens))
    return randomized(k.Model(tokens, k.layers.GlobalAveragePooling1D()(h)))


@pytest.mark.parametrize("name", BODIES)
def test_a_file_of_keras_gives_its_predictions(name, tmp_path):
    theirs = made(keras, name)
    theirs.save(tmp_path / "theirs.keras")
    theirs.save_weights(tmp_path / "theirs.weights.h5")
    loaded, written = load_model(tmp_path / "theirs.keras"), made(dnn, name)
    written.load_weights(tmp_path / "theirs.weights.h5")
    loaded.save(tmp_path / "ours.h5")
    loaded.save(tmp_path / "ours.keras")
    clone = clone_model(loaded)
    clone.set_weights(loaded.get_weights())
    copies = [load_model(tmp_path / f"ours.{kind}") for kind in ("h5", "keras")]
    expected = predicted(theirs, TOKENS)
    for model in [loaded, written, clone, pickle.loads(pickle.dumps(loaded)), *copies]:
        for _ in range(3):
            assert_close(model(TOKENS), expected)


@pytest.mark.parametrize("name", [name for name in BODIES if name != "transposed"])
def test_writing_warns_where_keras_would_predict_otherwise(name, tmp_path, recwarn):
    ours = made(dnn, name)
    ours.save(tmp_path / "ours.keras")
    theirs = predicted(keras.saving.load_model(tmp_path / "ours.keras"), TOKENS)
    differs = abs(theirs - ours(TOKENS).numpy()).max() > 1e-4
    assert differs == any("predict otherwise" in str(w.message) for w in recwarn)
    assert_close(load_model(tmp_path / "ours.keras")(TOKENS), ours(TOKENS))


@pytest.mark.parametrize("connected", [False, True])
def test_the_warning_follows_the_connections_into_a_nested_model(connected, tmp_path, recwarn):
    tokens, signal = dnn.Input((5,), dtype="int32"), dnn.Input((5, 2))
    words = dnn.layers.Embedding(5, 2, mask_zero=True)(tokens)
    inner = dnn.Sequential([dnn.layers.Conv1D(2, 2), dnn.layers.GlobalMaxPooling1D()])
    first, second = (signal, words) if connected else (words, signal)
    outputs = [dnn.layers.SimpleRNN(2)(first), inner(second)]
    dnn.Model([tokens, signal], outputs).save(tmp_path / "m.keras")
    assert connected == any("predict otherwise" in str(w.message) for w in recwarn)


def test_keras_2_masks_a_sum_where_any_term_is_masked(tmp_path):
    inputs = [dnn.Input((2, 1)) for _ in "ab"]
    total = dnn.layers.add([dnn.layers.Masking()(x) for x in inputs])
    dnn.Model(inputs, dnn.layers.GlobalAveragePooling1D()(total)).save(tmp_path / "m.keras")
    older = {"metadata.json": json.dumps({"keras_version": "2.15.0"}), "dnn/checkpoint.h5": None}
    model = load_model(repack(tmp_path / "m.keras", io.BytesIO(), older))
    assert model([np.array([[[1.0], [5]]]), np.array([[[2.0], [0]]])]).item() == 3


def test_a_checkpoint_of_the_first_release_predicts_what_it_did(tmp_path):
    model = made(dnn, "op")
    model.save(tmp_path / "new.h5")
    tree = Contents(model, "model").tree
    del tree["mask_rules"]
    hdf5.write(file := io.BytesIO(), tree)
    file.seek(0)
    old = load_model(file)
    assert_close(old(TOKENS), 2 * model.get_weights()[0][TOKENS].mean(1))
    old.load_weights(tmp_path / "new.h5")
    assert_close(old(TOKENS), model(TOKENS))
