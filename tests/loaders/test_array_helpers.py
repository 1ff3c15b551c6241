import inspect

import numpy as np
import pytest

import dnn
from dnn import utils, xumo
from dnn.core.errors import DNNValueError

RAGGED = [[1, 2, 3, 4], [], (5,), np.array([6, 7])]
CUBE = np.arange(24).reshape(2, 3, 4) * np.array([0, 1])[:, None, None]


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("to_categorical", ([0, 2, 1],)),
        ("to_categorical", (np.uint8([[255], [0]]),)),
        ("to_categorical", ([[1.0, 0.0], [2.0, 2.0]], 5)),
        ("to_categorical", (["1", "0"],)),
        ("to_categorical", ([True],)),
        ("to_categorical", (1, 3)),
        ("normalize", (CUBE,)),
        ("normalize", (CUBE.astype("uint8"), 1, 1)),
        ("normalize", (CUBE.astype("float32"), 0, np.inf)),
        ("normalize", (CUBE, None, None)),
        ("pad_sequences", (RAGGED,)),
        ("pad_sequences", (RAGGED, 3)),
        ("pad_sequences", (RAGGED, 3, "float32", "post", "post", -0.5)),
        ("pad_sequences", ([[], [[1, 2]], [[3, 4], [5, 6]]], None, "int8", "post")),
        ("pad_sequences", ([["a", "bcd"], ["e"]], 3, object, "pre", "pre", "<pad>")),
        ("pad_sequences", ([[1.0], []],)),
    ],
)
def test_same_as_keras(name, arguments):
    import keras

    expected = getattr(keras.utils, name)(*arguments)
    np.testing.assert_array_equal(getattr(utils, name)(*arguments), expected, strict=True)


@pytest.mark.cpu_only
def test_signatures_are_those_of_keras():
    import keras

    names = [x for x in utils.__all__ if x.endswith(("_img", "_array", "_directory", "_file"))]
    for name in [*names, "normalize", "pad_sequences", "to_categorical"]:
        both = [
            inspect.signature(getattr(x, name)).parameters.values() for x in (utils, keras.utils)
        ]
        ours, theirs = ([(p.name, p.default) for p in s if p.kind != p.KEYWORD_ONLY] for s in both)
        assert ours == [(key, None if key == "follow_links" else x) for key, x in theirs]


def test_tensors_and_arrays_stay_what_and_where_they_are():
    for convert in (xumo.asarray, dnn.ops.convert_to_tensor):
        labels, x = convert(np.array([[1], [0]])), convert(np.float32([[3, 4]]))
        results = [utils.to_categorical(labels, 2), utils.normalize(x)]
        assert {(type(r), xumo.Device.of(r)) for r in results} == {(type(x), xumo.Device.of(x))}
        one_hot, unit = map(dnn.ops.convert_to_numpy, results)
        assert one_hot.tolist() == [[0, 1], [1, 0]]
        np.testing.assert_allclose(unit, [[0.6, 0.8]], 1e-6)


def test_the_labels_in_a_tensor_are_checked_too():
    assert utils.to_categorical(dnn.Input((1,), dtype="int32"), 3).shape == (None, 3)
    with pytest.raises(DNNValueError, match="but got 2"):
        utils.to_categorical(dnn.ops.arange(3), 2)


def test_nothing_overflows_or_is_cut():
    unit = utils.normalize(np.float16([300, 400]))
    np.testing.assert_array_equal(unit, np.float16([0.6, 0.8]), strict=True)
    assert utils.pad_sequences([["word"], []], dtype=str, value="-").tolist() == [["word"], ["-"]]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("to_categorical", ([1, 2, 3], 3), "from 0 to 2, but got 3"),
        ("to_categorical", ([-1, 1],), "but got -1"),
        ("to_categorical", ([0.5],), "whole numbers, but got 0.5"),
        ("to_categorical", ([np.nan],), "but got nan"),
        ("to_categorical", (["cat"],), "Number the classes"),
        ("pad_sequences", ([[0.25]],), "sequence 0 .* would change 0.25"),
        ("pad_sequences", ([[1], [2**31]],), "sequence 1 does not fit"),
        ("pad_sequences", ([["a"]],), "object for strings"),
        ("pad_sequences", ([[1]], 2, "uint8", "pre", "pre", -1), "`value`"),
        ("pad_sequences", ([1, 2],), "Put a single sequence in a list"),
        ("pad_sequences", (["12"],), "tokens first"),
        ("pad_sequences", ([[[1, 2]], [[1]]],), "steps of sequence 1"),
        ("pad_sequences", ([[]], 1, "int32", "left"), "`padding`"),
        ("timeseries_dataset_from_array", (range(5), None, 3, 1, 3), "no window fits"),
        ("timeseries_dataset_from_array", (range(5), None, 3, 0), "`sequence_stride`"),
        ("timeseries_dataset_from_array", (range(5), 1, 3), "`targets`"),
    ],
)
def test_errors(name, arguments, message):
    with pytest.raises(DNNValueError, match=message):
        getattr(utils, name)(*arguments)


@pytest.mark.parametrize(
    ("targets", "options", "windows"),
    [
        (7, {"sequence_stride": 2}, [[0, 1, 2], [2, 3, 4], [4, 5, 6]]),
        (7, {"sampling_rate": 2, "start_index": 1}, [[1, 3, 5], [2, 4, 6]]),
        (7, {"start_index": 2, "end_index": 6}, [[2, 3, 4], [3, 4, 5]]),
        (3, {"start_index": 1, "end_index": 7}, [[1, 2, 3], [2, 3, 4]]),
    ],
)
def test_time_series_windows(targets, options, windows):
    data = np.arange(7, dtype="float32")[:, None] * np.float32([1, -1])
    dataset = utils.timeseries_dataset_from_array(data, np.arange(targets) + 100, 3, **options)
    ((x, y),) = dataset.as_numpy_iterator()
    np.testing.assert_array_equal(x, data[windows], strict=True)
    assert y.tolist() == [window[0] + 100 for window in windows]


def test_shuffled_windows_are_whole_and_change_order():
    options = {"shuffle": True, "seed": 0, "batch_size": None}
    dataset = utils.timeseries_dataset_from_array(list(range(20)), None, 2, **options)
    first, second = ([x.tolist() for x in dataset.as_numpy_iterator()] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == [[n, n + 1] for n in range(19)]
