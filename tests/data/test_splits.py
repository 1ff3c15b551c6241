"""`take` and `skip` on a dataset that reshuffles, and long chains of datasets."""

import sys

import numpy as np
import pytest

import dnn
from dnn.data import Dataset
from tests.data.helpers import Spy, no_thread_is_left  # noqa: F401

pytestmark = pytest.mark.cpu_only
ALL = list(range(40))


def rows(dataset):
    return [row for element in dataset.as_numpy_iterator() for row in np.ravel(element).tolist()]


def shuffled(*bounds):
    return Dataset.range(*bounds or (40,)).shuffle(40)


# Each comes with the number of its elements that hold ten rows.
SOURCES = {
    "plain": (shuffled, 10),
    "batched": (lambda: shuffled().map(lambda x: x, 2).batch(5).prefetch(2), 2),
    "buffered": (lambda: Dataset.from_generator(range, args=[40]).shuffle(15), 10),
    "twice": (lambda: shuffled().batch(2).shuffle(9), 5),
    "filtered": (lambda: shuffled(80).filter(lambda x: x < 40), 10),
    "unbatched": (lambda: shuffled().batch(7).unbatch(), 10),
    "concatenated": (lambda: shuffled(15).concatenate(shuffled(15, 40)), 10),
    "zipped": (lambda: Dataset.zip(Dataset.range(40), shuffled()).map(lambda _, x: x), 10),
    "repeated once": (lambda: shuffled().repeat(1), 10),
}
SPLITS = {
    "take first": lambda d, n: (d.take(3 * n), d.skip(3 * n)),
    "skip first": lambda d, n: (d.skip(n), d.take(n)),
    "three": lambda d, n: (d.take(2 * n), d.skip(2 * n).take(n), d.skip(3 * n)),
    "nested": lambda d, n: (d.take(n), (rest := d.skip(n)).take(n), rest.skip(n)),
    "cached": lambda d, n: (d.skip(n).take(2 * n), d.take(n).cache(), d.skip(3 * n).cache()),
}


@pytest.mark.parametrize("split", SPLITS.values(), ids=SPLITS)
@pytest.mark.parametrize(("make", "ten"), SOURCES.values(), ids=SOURCES)
def test_parts_never_overlap_and_are_still_mixed(make, ten, split):
    dnn.utils.set_random_seed(0)
    dataset = make()
    for _ in range(2):
        assert rows(dataset.take(1))
    passes = [[rows(part) for _ in range(4)] for part in split(dataset, ten)]
    assert sorted(row for each in passes for row in set().union(*each)) == ALL
    assert len({*map(tuple, passes[0])}) > 1
    assert {*rows(dataset)[:10], *rows(dataset)[:10]} != set(rows(dataset)[:10])


def test_a_part_may_be_read_once_before_the_other_is_made():
    dataset = shuffled()
    rows(dataset)
    assert sorted(rows(dataset.take(30)) + rows(dataset.skip(30))) == ALL


def test_two_shuffles_with_one_seed_are_split_alike():
    source = Dataset.range(40)
    first, last = source.shuffle(40, seed=1).take(30), source.shuffle(40, seed=1).skip(30)
    assert sorted({*rows(first), *rows(first)}) == sorted(set(ALL) - {*rows(last), *rows(last)})


@pytest.mark.parametrize("count", [1, 7])
def test_take_alone_samples_anew_and_a_late_skip_raises(count):
    spy, dataset = Spy(), shuffled().batch(4).map(lambda x: (x[:, None], x))
    spy.fit(dataset.take(count), epochs=4, verbose=0)
    assert len(set().union(*spy.trained)) > 4 * count
    with pytest.raises(dnn.DNNError, match="before you use either"):
        dataset.skip(7)


def calls_in(function):
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("one", [Dataset.from_tensors, lambda n: Dataset.range(n, n + 1).repeat(1)])
def test_concatenating_takes_work_in_proportion(one):
    def joined(count):
        dataset = one(0)
        for number in range(1, count):
            dataset = dataset.concatenate(one(number))
        assert rows(dataset) == list(range(count))

    assert calls_in(lambda: joined(1200)) < 4.4 * calls_in(lambda: joined(300))


@pytest.mark.parametrize(
    "source", [Dataset.range, lambda n: Dataset.from_generator(range, args=[n])]
)
def test_a_chain_may_be_longer_than_the_stack(source):
    dataset, expected = source(3), [0, 1, 2]
    for number in range(400):
        dataset = dataset.map(lambda x: x.numpy() + 1).concatenate(Dataset.from_tensors(number))
        dataset, expected = dataset.skip(1), [*(x + 1 for x in expected[1:]), number]
    assert rows(dataset) == expected
