"""`split_dataset`."""

from typing import Any

from dnn.core import arguments, tree
from dnn.core.errors import DNNValueError
from dnn.data.columns import is_data
from dnn.data.dataset import Dataset


def split_dataset(
    dataset: Any,
    left_size: float | None = None,
    right_size: float | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    preferred_backend: Any = None,
) -> tuple[Dataset, Dataset]:
    """Return the first and the last samples as two Datasets, which never overlap.

    Args:
        dataset: A Dataset, an array, a tuple or list of arrays, or a sequence of samples. The
            parts of a batched Dataset are batched alike.
        left_size, right_size: A share from 0 to 1, or a count. By default, what the other leaves.
    """
    arguments.reject_unsupported("split_dataset", preferred_backend=preferred_backend)
    samples, batch_size = _samples_of(dataset), getattr(dataset, "_batch_size", None)
    count = len(samples)
    left, right = _size("left_size", left_size, count), _size("right_size", right_size, count)
    if left is None and right is None:
        raise DNNValueError("split_dataset needs `left_size`, `right_size` or both.")
    if (
        isinstance(left_size, float)
        and isinstance(right_size, float)
        and left_size + right_size <= 1
    ):
        right = min(right, count - left)  # Both may have been rounded up.
    left, right = left or count - right, right or count - left
    if left + right > count or not left or not right:
        raise DNNValueError(f"split_dataset cannot take {left} and {right} of {count} samples.")
    if arguments.flag("split_dataset", "shuffle", shuffle):
        samples = samples.shuffle(count, seed, reshuffle_each_iteration=False)
    first, last = samples.take(left), samples.skip(count - right)
    first.class_names = last.class_names = getattr(dataset, "class_names", None)
    return (first.batch(batch_size), last.batch(batch_size)) if batch_size else (first, last)


def _samples_of(source: Any) -> Dataset:
    """Return single samples, with random access and in an order that stays."""
    rows = isinstance(source, list) and all(isinstance(item, (tuple, dict)) for item in source)
    if (
        isinstance(source, tree.CONTAINERS)
        and not rows
        and all(map(_is_array, tree.flatten(source)))
    ):
        return Dataset.from_tensor_slices(tuple(source) if isinstance(source, list) else source)
    if is_data(source):
        return Dataset.from_tensor_slices(source)
    if not isinstance(source, Dataset):
        if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
            raise arguments.invalid("split_dataset", "dataset", "a Dataset or arrays", source)
        return Dataset.from_function(len(source), source.__getitem__)
    if source._length == float("inf"):
        raise DNNValueError("split_dataset cannot divide a Dataset that has no end.")
    single = (source._unbatched or source.unbatch()) if source._batch_size else source
    if single._reader and not single._reshuffles:
        return single
    if single._reader is not None:
        samples = Dataset.from_function(len(single), single._reader(0))
    else:
        held = list(single._open(0))
        samples = Dataset.from_function(len(held), held.__getitem__)
    samples._workers, samples._headings = single._workers, single._headings
    return samples


def _is_array(value: Any) -> bool:
    return is_data(value) and len(getattr(value, "shape", ())) > 0


def _size(name: str, value: Any, count: int) -> Any:
    if value is None:
        return None
    if isinstance(value, float) and 0 < value < 1 and round(value * count):
        return round(value * count)
    if arguments.is_integer(value) and 0 < value < count:
        return int(value)
    expected = f"a share between 0 and 1, or a count, that means 1 to {count - 1} samples"
    raise arguments.invalid("split_dataset", name, expected, value)
