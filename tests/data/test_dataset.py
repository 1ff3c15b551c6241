"""`Dataset`, `split_dataset` and `Iterator`, against lists."""

import threading

import numpy as np
import pytest

import dnn
from dnn.data import AUTOTUNE, Dataset
from tests.data.helpers import X, Y, no_thread_is_left  # noqa: F401

pytestmark = pytest.mark.cpu_only
TEN = list(range(10))
SOURCES = {
    "slices": lambda: Dataset.range(10),
    "function": lambda: Dataset.from_function(10, lambda i: i, 2),
    "generator": lambda: Dataset.from_generator(range, args=[10]),
    "stream of known length": lambda: Dataset.range(10).repeat(1),
}
every_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def listed(dataset):
    return [np.asarray(element).tolist() for element in dataset.as_numpy_iterator()]


@every_source
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda d: d.map(lambda x: x * 2, AUTOTUNE), list(range(0, 20, 2))),
        (lambda d: d.filter(lambda x: x % 3 == 0), [0, 3, 6, 9]),
        (lambda d: d.batch(4), [TEN[:4], TEN[4:8], TEN[8:]]),
        (lambda d: d.batch(4, drop_remainder=True).unbatch(), TEN[:8]),
        (lambda d: d.skip(3).take(4).batch(3), [[3, 4, 5], [6]]),
        (lambda d: d.take(-1).take(99).skip(8), [8, 9]),
        (lambda d: d.skip(99), []),
        (lambda d: d.skip(-1).repeat(), []),
        (lambda d: d.take(3).repeat(3).skip(4), [1, 2, 0, 1, 2]),
        (lambda d: d.repeat().skip(18).take(4), [8, 9, 0, 1]),
        (lambda d: d.take(2).concatenate(d.skip(8)), [0, 1, 8, 9]),
        (lambda d: Dataset.zip((d, d.skip(8))), [[0, 8], [1, 9]]),
        (lambda d: Dataset.zip(d, d).map(lambda a, b: a + b).take(3), [0, 2, 4]),
        (lambda d: Dataset.zip({"a": d}).batch(5).map(lambda e: e["a"][0]), [0, 5]),
        (lambda d: d.shuffle(1).cache().prefetch(AUTOTUNE), TEN),
    ],
)
def test_each_method_from_every_start(source, change, expected):
    dataset = change(source())
    assert listed(dataset) == listed(dataset) == expected
    assert dataset.cardinality().numpy() in (len(expected), dnn.data.UNKNOWN_CARDINALITY)
    for start in range(len(expected) + 1):
        assert listed(dataset.skip(start)) == expected[start:]


def test_lengths():
    ten = Dataset.range(10).batch(3)
    assert (len(ten), len(ten.repeat(2)), len(ten.take(ten.cardinality() // 2))) == (4, 8, 2)
    assert ten.repeat().cardinality() == dnn.data.INFINITE_CARDINALITY
    with pytest.raises(TypeError, match="unknown"):
        len(ten.unbatch())


@every_source
def test_shuffling(source):
    dataset = source().shuffle(10, seed=1)
    first, second = listed(dataset), listed(dataset.take(10))
    assert sorted(first) == sorted(second) == TEN != first != second
    assert listed(source().shuffle(10, seed=1)) == first
    twice = listed(dataset.repeat(2))
    assert twice[:10] != twice[10:]
    for fixed in (source().shuffle(10, reshuffle_each_iteration=False), dataset.cache()):
        assert sorted(listed(fixed.take(4)) + listed(fixed.skip(4))) == TEN


def test_elements_are_tensors_in_their_structure():
    dataset = Dataset.from_tensor_slices(({"x": X, "word": ["a", "b"] * 19}, Y.tolist()))
    dataset.class_names = ["p", "q", "r"]
    batches = dataset.map(lambda inputs, y: (inputs, y + 1)).batch(3).prefetch(1)
    inputs, labels = next(iter(batches))
    assert inputs["word"].numpy().tolist() == ["a", "b", "a"]
    np.testing.assert_array_equal(inputs["x"].numpy(), X[:3])
    assert batches.class_names[labels[0] - 1] == "pqr"[Y[0]]


@pytest.mark.parametrize("name", ["function", "generator"])
def test_work_is_lazy_cached_and_in_the_background(name):
    seen = []
    dataset = SOURCES[name]().map(lambda x: seen.append(threading.get_ident()) or x)
    dataset = dataset.cache().prefetch(2)
    assert not seen
    assert listed(dataset) == listed(dataset) == TEN
    assert len(seen) == 10
    assert set(seen) - {threading.get_ident()}


def test_a_generator_may_reuse_its_array():
    def fill(buffer=np.zeros(1)):  # noqa: B008
        for buffer[0] in range(3):
            yield buffer

    assert listed(Dataset.from_generator(fill).batch(3)) == [[[0], [1], [2]]]
    rows = fill()
    assert listed(Dataset.from_function(3, lambda _: next(rows)).batch(3)) == [[[0], [1], [2]]]


@pytest.mark.parametrize("kept", [lambda d: d, Dataset.cache, lambda d: d.repeat(1).cache()])
def test_a_function_that_writes_to_its_element_changes_no_source(kept):
    def brighten(x):
        array = x.numpy()
        array += 1
        return array

    source = np.zeros((2, 1))
    dataset = kept(Dataset.from_tensor_slices(source)).map(brighten)
    assert [listed(dataset) for _ in range(3)] == [[[1], [1]]] * 3
    assert not source.any()


def test_random_layers_depend_on_the_element_and_the_pass_alone():
    def noisy(workers):
        noise, twin = (dnn.layers.GaussianNoise(1.0, seed=5) for _ in range(2))
        pair = lambda x: (noise(x, training=True), twin(x, training=True))  # noqa: E731
        zeros = Dataset.from_tensor_slices(np.zeros((6, 2)))
        return zeros.map(pair, workers), zeros.map(pair)

    dataset, another = noisy(None)
    first, second = np.array(listed(dataset)), np.array(listed(dataset))
    np.testing.assert_array_equal(first[:, 0], first[:, 1])
    assert len({*first[:, 0].flat, *second[:, 0].flat}) == 24
    assert listed(noisy(3)[0].skip(2)) == first[2:].tolist()
    left, right = next(Dataset.zip(dataset, another).as_numpy_iterator())
    assert (left[0] != right[0]).all()


@every_source
def test_a_function_that_runs_out_does_not_end_the_data_in_silence(source):
    few = iter(range(3))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(source().map(lambda _: next(few)).batch(2))


@every_source
def test_an_error_arrives_in_its_turn(source):
    seen = []
    dataset = source().prefetch(3).map(lambda x: 1 // (5 - int(x)), 2).prefetch(2)
    with pytest.raises(ZeroDivisionError):
        seen.extend(dataset)
    assert len(seen) == 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset.from_tensor_slices((X, Y[1:])), r"as many rows.*\[38, 37\]"),
        (lambda: Dataset.from_generator(iter(TEN)), "function that makes"),
        (lambda: Dataset.from_tensor_slices(([X, Y], Y)), "in a tuple"),
        (lambda: Dataset.zip(X, Y), "from_tensor_slices"),
        (lambda: Dataset.range(3).batch(0), "`batch_size`"),
        (lambda: Dataset.range(3).cache("file"), "`filename`"),
        (lambda: list(Dataset.range(3).unbatch()), "`unbatch`"),
        (lambda: list(Dataset.from_function(3, np.ones).batch(2)), r"\(0,\), \(1,\).*pad"),
        (lambda: dnn.utils.split_dataset(X), "`left_size`"),
        (lambda: dnn.utils.split_dataset(X, 30, 30), "30 and 30 of 38"),
        (lambda: dnn.utils.split_dataset(X, 1.5), "`left_size`"),
        (lambda: dnn.utils.split_dataset(Dataset.range(3).repeat(), 1), "no end"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(dnn.DNNError, match=message):
        make()


@pytest.mark.parametrize("make", [*SOURCES.values(), lambda: np.arange(10), lambda: TEN])
def test_split_dataset(make):
    assert [*map(listed, dnn.utils.split_dataset(make(), 0.7))] == [TEN[:7], TEN[7:]]
    assert [*map(listed, dnn.utils.split_dataset(make(), 2, 0.3))] == [TEN[:2], TEN[7:]]
    left, right = dnn.utils.split_dataset(make(), right_size=4, shuffle=True, seed=0)
    assert sorted(listed(left) + listed(right)) == TEN != listed(left) + listed(right)


@every_source
def test_the_parts_of_a_shuffled_and_batched_dataset_never_overlap(source):
    left, right = dnn.utils.split_dataset(source().shuffle(10).batch(4), 0.5)
    assert [*map(len, listed(left))] == [4, 1]
    assert sorted(listed(left.unbatch()) + listed(right.unbatch())) == TEN


def test_a_list_of_tuples_is_split_by_sample_and_the_parts_keep_their_classes():
    samples = [(np.full(4, row), np.full(4, -row)) for row in range(4)]
    assert listed(dnn.utils.split_dataset(samples, 3)[1]) == [[[3] * 4, [-3] * 4]]
    batches = Dataset.range(10).batch(2)
    batches.class_names = ["a", "b"]
    assert [part.class_names for part in dnn.utils.split_dataset(batches, 5)] == [["a", "b"]] * 2


@pytest.mark.parametrize(("round_down", "sizes"), [(False, [4, 4, 2]), (True, [4, 4])])
def test_iterator(round_down, sizes):
    rows = np.arange(10)
    iterator = dnn.utils.Iterator([rows, -rows], rows * 2, last_round_down=round_down)
    passes = [list(iterator.foreach(4)) for _ in range(2)]
    assert [len(y) for _, y in passes[0]] == sizes
    assert (iterator.max_steps(4), iterator.num_datas) == (len(sizes), 10)
    assert all((a - b == y).all() for (a, b), y in passes[0])
    first, second = (np.concatenate([y for _, y in batches]).tolist() for batches in passes)
    assert len(set(first)) == sum(sizes)
    assert first != second
    with pytest.raises(ValueError, match="`reset`"):
        iterator.next_batch(4)
    assert dnn.utils.Iterator(rows, random=False).next_batch(3)[0].tolist() == [0, 1, 2]
