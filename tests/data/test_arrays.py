"""Whatever holds the rows, training is that of plain arrays."""

import subprocess
import sys
import tracemalloc
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import dnn
from tests.data.helpers import Spy, X, Y, trained
from tests.training.helpers import assert_close, classifier, stateful


def memmap(array, folder):
    np.save(path := folder / f"{array.ndim}.npy", array)
    return np.load(path, mmap_mode="r")


def hdf5(array, folder):
    return h5py.File(folder / f"{array.ndim}.h5", "w").create_dataset("rows", data=array)


def frame(array, _):
    return (pd.DataFrame if array.ndim > 1 else pd.Series)(array, np.arange(len(array))[::-1])


HOLDERS = {
    "list": lambda array, _: array.tolist(),
    "pandas": frame,
    "nullable pandas": lambda array, _: frame(array, _).convert_dtypes(),
    "column of arrays": lambda array, _: pd.Series(list(array)),
    "polars": lambda array, _: (pl.DataFrame if array.ndim > 1 else pl.Series)(array),
    "objects": lambda array, _: array.astype(object),
    "big-endian": lambda array, _: array.astype(array.dtype.newbyteorder(">")),
    "coo": lambda array, _: sparse.coo_matrix(array.reshape(len(array), -1)),
    "csr": lambda array, _: sparse.csr_array(array.reshape(len(array), -1)),
    "memmap": memmap,
    "hdf5": hdf5,
}
OPTIONS = {
    "batch_size": 8,
    "validation_split": 0.25,
    "validation_sampling": "stratified",
    "class_weight": {0: 2.0},
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_every_holder_trains_and_predicts_alike(hold, tmp_path):
    x, y = hold(X, tmp_path), hold(Y, tmp_path)
    assert_close(trained(x, y, **OPTIONS), trained(X, Y, **OPTIONS), 0, 0)
    model = classifier()
    assert_close(model.predict(x), model.predict(X))
    assert_close(model.predict_on_batch(x), model.predict(X))
    assert_close(model.predict(dnn.data.Dataset.from_tensor_slices(x).batch(9)), model.predict(X))


@pytest.mark.cpu_only
@pytest.mark.parametrize("hold", [memmap, hdf5, HOLDERS["csr"]])
def test_stored_rows_are_never_read_whole(hold, tmp_path):
    wide = np.eye(2000, 1000, dtype="float32")
    x, y = hold(wide, tmp_path), hold(np.arange(2000) % 2, tmp_path)
    model = dnn.Sequential([dnn.Input((1000,)), dnn.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.fit(x, y, verbose=0, **OPTIONS | {"batch_size": 50})
    tracemalloc.start()
    try:
        model.fit(x, y, verbose=0, **OPTIONS | {"batch_size": 50})
        model.predict(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < wide.nbytes / 5


@pytest.mark.cpu_only
@pytest.mark.parametrize("library", [pd, pl])
def test_columns_of_several_types(library):
    columns = {"a": [0.5, 1.5], "b": [2, 3], "c": [True, False], "d": [1, 0]}
    model = classifier()
    expected = model.predict([[0.5, 2, 1, 1], [1.5, 3, 0, 0]])
    assert_close(model.predict(library.DataFrame(columns)), expected)
    exact = {"a": [Decimal("0.5"), Decimal("1.5")]}
    assert_close(model.predict(library.DataFrame(columns | exact)), expected)
    for odd in (["red", "blue"], np.array(["2020-01-01", "2020-01-02"], "datetime64[ms]")):
        with pytest.raises(TypeError, match="`x`: Column 'b' holds"):
            model.predict(library.DataFrame(columns | {"b": odd}))
        with pytest.raises(TypeError, match="Column 'b' holds"):
            dnn.utils.timeseries_dataset_from_array(
                library.DataFrame(columns | {"b": odd}), None, 1
            )


@pytest.mark.parametrize("sampling", ["tail", "random"])
@pytest.mark.parametrize("value", [np.nan, 1e300])
def test_a_bad_value_is_named_by_its_row_in_the_file(sampling, value, tmp_path):
    x = X.astype("float64")
    x[17, 2] = value
    with np.errstate(all="ignore"), pytest.raises(dnn.NonFiniteError, match=r"x\[17, 2\] is"):
        trained(hdf5(x, tmp_path), Y, validation_split=0.1, validation_sampling=sampling)


def split(labels, **options):
    spy = Spy()
    spy.fit(np.arange(len(labels))[:, None], labels, 999, verbose=0, **options)
    return sorted(spy.trained[0]), spy.tested[0]


SORTED = np.repeat([0, 1, 2], [50, 30, 20])


@pytest.mark.parametrize("labels", [SORTED, SORTED[:, None] * 1.0, np.eye(3)[SORTED]])
def test_rows_that_are_sorted_by_class_are_held_out_in_proportion(labels):
    assert split(labels, validation_split=0.4, validation_sampling="tail")[1] == [*range(60, 100)]
    assert np.bincount(SORTED[split(labels, validation_split=0.4)[1]]).tolist() == [20, 12, 8]
    with pytest.raises(dnn.DNNError, match=r"training rows lack the classes \[2\]"):
        split(labels, validation_split=0.4, shuffle=False)
    kept, held = split(labels, validation_split=0.4, validation_sampling="stratified")
    assert sorted(kept + held) == list(range(100))
    assert np.bincount(SORTED[held]).tolist() == [20, 12, 8]


@pytest.mark.parametrize(
    "labels", [np.arange(100), np.linspace(0, 1, 100), np.r_[7, np.arange(99) % 2], np.zeros(100)]
)
def test_quantities_and_rare_classes_do_not_warn(labels):
    split(labels, validation_split=0.2)


def test_rows_that_may_be_in_order_of_time_keep_their_tail_or_raise():
    with pytest.raises(dnn.DNNError, match=r"training rows lack the classes \[2\].*order of time"):
        split(np.r_[np.arange(80) % 2, np.arange(20) % 3], validation_split=0.2)
    with pytest.warns(dnn.DNNWarning, match=r"validation rows lack the classes \[2\]"):
        held = split(np.r_[np.arange(160) % 3, np.arange(40) % 2], validation_split=0.2)[1]
    assert held == [*range(160, 200)]
    spy = Spy()
    spy.compile(loss=dnn.losses.Huber())
    spy.fit(np.arange(100)[:, None], np.arange(100) // 10, 999, validation_split=0.2, verbose=0)
    assert spy.tested == [[*range(80, 100)]]


def test_a_random_split_depends_on_its_own_seed_alone():
    options = {"validation_split": 0.3, "validation_sampling": "random"}
    kept, held = split(SORTED, **options)
    dnn.utils.set_random_seed(1)
    assert split(SORTED, **options) == (kept, held) != split(SORTED, **options, validation_seed=1)
    assert (len(held), sorted(kept + held)) == (30, list(range(100)))


def test_whole_batches_can_be_shuffled():
    spy, rows = Spy(), np.arange(20).reshape(20, 1)
    spy.fit(rows, rows, 2, shuffle="batch", verbose=0)
    assert spy.trained != sorted(spy.trained) == rows.reshape(10, 2).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_sampling": "random"}, "needs a `validation_split`"),
        ({"validation_split": 0.2, "validation_sampling": "head"}, "'stratified'"),
        ({"validation_split": 0.2, "validation_seed": 1}, "`validation_seed` needs"),
        ({"validation_split": 0.2, "validation_sampling": "stratified"}, "class number"),
        ({"shuffle": "yes"}, "`shuffle`"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        stateful().fit(X, X, **options)


@pytest.mark.cpu_only
def test_no_library_is_imported_to_find_out():
    script = """import sys, dnn
model = dnn.Sequential([dnn.layers.Dense(1)])
model.predict([[1.0]])
assert "dnn.data.streams" not in sys.modules
model.predict(iter([[[[1.0]]]]))
assert not {"pandas", "polars", "scipy", "h5py", "torch", "multiprocessing"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], check=True)
