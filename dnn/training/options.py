"""Checking the arguments that say which batches `fit`, `evaluate` and `predict` run."""

import sys
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from dnn.core import arguments, frames, tree
from dnn.core.errors import DNNError, DNNValueError
from dnn.data.alignment import Alignment
from dnn.data.arrays import Samples, unpack_x_y_sample_weight
from dnn.data.batches import ArrayBatches, Batches
from dnn.data.columns import as_count, is_data

_SAMPLINGS = ("auto", "tail", "random", "stratified")
_REGRESSION_LOSSES = ("mse", "mae", "mape", "msle", "mean", "huber", "log", "poisson")


def read(
    model: Any,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    targets: bool = True,
    learn: bool = False,
) -> Any:
    """Return the `Samples` in arrays, or the `Stream` of a source of batches.

    Without `targets`, a list of lists is nested inputs rather than batches. Frames are aligned
    with the model's columns, which it is to `learn` in training.
    """
    return _read(Alignment(model), x, y, sample_weight, targets=targets, learn=learn)


def _read(
    alignment: Alignment,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    targets: bool = True,
    learn: bool = False,
) -> Any:
    if type(x) is np.ndarray or not _gives_batches(x, y, (tuple, list) if targets else (tuple,)):
        return Samples(x, y, sample_weight, alignment, learn)
    from dnn.data.streams import open_stream

    stream = open_stream(x)
    stream.alignment, stream.learns = alignment, learn
    if y is not None or sample_weight is not None:
        raise DNNValueError(
            f"`x` is a {type(x).__name__}, which gives batches, so `y` and `sample_weight` must "
            "come in those: as `(x, y)` or `(x, y, sample_weight)`."
        )
    return stream


def _gives_batches(x: Any, y: Any, kinds: tuple[type, ...]) -> bool:
    if type(x) is list and x and y is None and all(isinstance(item, kinds) for item in x):
        leaf = next(iter(tree.flatten(x[0])), None)
        return is_data(leaf) and not np.isscalar(leaf) and getattr(leaf, "ndim", 1) > 0
    return not (x is None or isinstance(x, (list, tuple, Mapping)) or is_data(x))


def split(
    model: Any, data: Any, shuffle: Any, given: Any, share: float, sampling: str, seed: int
) -> tuple[Any, Any]:
    """Return the data to train on, and that to validate on, if any."""
    share = arguments.number("fit", "validation_split", share or 0, 0, below=1)
    sampling = arguments.choice("fit", "validation_sampling", sampling, _SAMPLINGS)
    seed = arguments.integer("fit", "validation_seed", seed, 0)
    if not share and sampling not in ("auto", "tail"):
        raise DNNValueError("fit: `validation_sampling` needs a `validation_split`.")
    if seed and sampling in ("auto", "tail"):
        raise DNNValueError(
            'fit: `validation_seed` needs the `validation_sampling` "random" or "stratified".'
        )
    if given is not None:
        if share:
            raise DNNValueError("fit: give `validation_data` or `validation_split`, but not both.")
        with about_validation():
            # Up to three lists are the inputs, targets and weights of a model with several.
            many = type(given) is list and len(given) > 3
            whole = _gives_batches(given, None, (tuple, list) if many else (tuple,))
            parts = (given,) if whole else unpack_x_y_sample_weight(given)
        if not isinstance(data, Samples) and not whole and _has_tables(parts):
            data.learn_columns()
        with about_validation():
            return data, _read(data.alignment, *parts)
    if not share:
        return data, None
    if not isinstance(data, Samples):
        raise DNNValueError(
            "fit: `validation_split` needs arrays, but the data comes in batches. Give "
            "`validation_data`; `utils.split_dataset` divides a Dataset."
        )
    from dnn.data import validation_split

    ordered, regression = not shuffle or is_stateful(model), _is_regression(model.loss)
    return validation_split.split(
        data, share, sampling, seed, ordered=ordered, regression=regression
    )


def is_stateful(model: Any) -> bool:
    return any(getattr(layer, "stateful", False) for layer in model._family())


def _is_regression(losses: Any) -> bool:
    named = (getattr(x, "__name__", getattr(x, "name", x)) for x in tree.flatten(losses))
    return all(str(name).lower().startswith(_REGRESSION_LOSSES) for name in named)


def _has_tables(parts: Any) -> bool:
    return any(map(frames.column_names, tree.flatten(parts)))


@contextmanager
def about_validation() -> Iterator[None]:
    """Make the block's errors say that they concern the validation data."""
    try:
        yield
    except DNNError as error:
        error.args = (f"In the validation data: {error}",)
        raise


@contextmanager
def closing(*sources: Any) -> Iterator[None]:
    """End the workers of these results of `read`, however the block ends."""
    try:
        yield
    except Exception:
        sources[0].alignment.after_failure()
        raise
    finally:
        for source in sources:
            if isinstance(source, Batches):
                source.close()


def for_training(model: Any, data: Any, size: Any, steps: Any, shuffle: Any) -> Batches:
    """Return the batches of `fit`'s epochs."""
    if shuffle not in (True, False, "batch"):
        raise arguments.invalid("fit", "shuffle", 'True, False or "batch"', shuffle)
    free_form = model._overrides("train_step")
    batches = _batches("fit", "batch_size", data, size, free_form, blocks=shuffle == "batch")
    batches.limit("steps_per_epoch", _count("fit", "steps_per_epoch", steps), cycles=True)
    # A Dataset has an order of its own, but the shuffler counts its passes.
    if shuffle or not batches.can_shuffle:
        batches.shuffler = model._shuffler
    return batches


def in_order(model: Any, owner: str, data: Any, size: Any, steps: Any) -> Batches:
    """Return the first `steps` batches of one pass."""
    prefix = "validation_" * (owner == "fit")
    free_form = model._overrides("predict_step" if owner == "predict" else "test_step")
    batches = _batches(owner, f"{prefix}batch_size", data, size, free_form)
    batches.limit(f"{prefix}steps", _count(owner, f"{prefix}steps", steps), cycles=False)
    batches.repeats = owner == "fit"
    if owner == "predict" and batches.reorders:
        raise DNNValueError(
            "This dataset is shuffled anew for each pass, so the predictions would be in the order "
            "neither of its files nor of the labels from another pass. Make it with "
            "`shuffle=False`, fix one order with `cache()`, or loop over it and call "
            "`predict_on_batch`."
        )
    return batches


def for_validation(
    model: Any, data: Any, size: Any, training_size: Any, steps: Any
) -> Batches | None:
    if data is None:
        return None
    if size is None and isinstance(data, Samples):
        size = training_size
    return in_order(model, "fit", data, size, steps)


def whole(
    model: Any, x: Any, y: Any = None, weights: Any = None, *, learn: bool = False
) -> ArrayBatches:
    """Return all the samples as one batch."""
    samples = Samples(x, y, weights, Alignment(model), learn)
    return ArrayBatches(samples, len(samples.rows))


def validated_epochs(frequency: Any) -> Container[int]:
    if isinstance(frequency, (list, tuple, set, range)):
        return {arguments.integer("fit", "validation_freq", epoch, 1) for epoch in frequency}
    return range(0, sys.maxsize, arguments.integer("fit", "validation_freq", frequency, 1))


def _batches(
    owner: str, name: str, data: Any, size: Any, free_form: bool, blocks: bool = False
) -> Batches:
    size = _count(owner, name, size)
    if isinstance(data, Samples):
        return ArrayBatches(data, size, blocks)
    data.free_form = free_form
    if size is not None:
        data.expect_rows(name, size)
    return data  # type: ignore[no-any-return]


def _count(owner: str, name: str, value: Any) -> int | None:
    return None if value is None else as_count(owner, name, value, 1)
