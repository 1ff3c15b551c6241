"""`validation_split`: which rows are held out."""

import math
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import tree
from dnn.core.errors import DNNValueError, warn
from dnn.data.arrays import Samples
from dnn.data.batches import indices
from dnn.data.columns import take_rows

# Labels are read in parts of about this many elements, since they may be on disk.
_PART = 2**16


def split(
    samples: Samples, share: float, sampling: str, seed: int, *, ordered: bool, regression: bool
) -> tuple[Samples, Samples]:
    """Return the samples to train on, and the `share` of them that is held out.

    Args:
        ordered: Whether training depends on the order of the rows.
        regression: Whether the loss takes whole numbers as quantities, rather than as classes.
    """
    count = len(samples.rows)
    cut = math.floor(count * (1 - share))
    if not 0 < cut < count:
        raise DNNValueError(
            f"`validation_split={share}` leaves no sample on one side of {count}. "
            "Use more data or another share."
        )
    targets = [y for y in tree.flatten(samples.parts[1]) if y is not None]
    if sampling == "auto":
        targets = [y for y in targets if _is_sorted(y, cut, share, ordered, regression)][:1]
        sampling = "stratified" if targets else "tail"
    if sampling == "tail":
        return samples.only(range(cut)), samples.only(range(cut, count))
    order = indices(range(count))
    np.random.default_rng(seed).shuffle(order)
    held = np.zeros(count, bool)
    held[order[cut:] if sampling == "random" else _stratified(targets, order, count - cut)] = True
    order.sort()
    return samples.only(order[~held]), samples.only(order[held])


def _stratified(targets: list[Any], order: Any, wanted: int) -> Any:
    """Return evenly spaced rows among those sorted by class, so each class has its share."""
    parts: list[Any] = list(_labels(targets[0], 0, len(order))) if len(targets) == 1 else [None]
    if any(part is None for part in parts):
        raise DNNValueError(
            '`validation_sampling="stratified"` needs one target array, with a class number or a '
            'one-hot row for each sample. Use "random".'
        )
    by_class = order[np.argsort(np.concatenate(parts)[order], kind="stable")]
    return by_class[(2 * np.arange(wanted) + 1) * len(order) // (2 * wanted)]


def _is_sorted(target: Any, cut: int, share: float, ordered: bool, regression: bool) -> bool:
    """Tell whether the rows are grouped by class, so that a side of the cut would lack classes.

    Raise if training would lack classes, but the order of the rows may be that of time.
    """
    sides, changes, last = (dict[int, int](), dict[int, int]()), -1, None
    for counts, (start, stop) in zip(sides, ((0, cut), (cut, len(target))), strict=True):
        for part in _labels(target, start, stop):
            # With hardly more rows than values, they are hardly classes.
            if part is None or len(counts) > min(len(target) / 2, _PART):
                return False
            changes += int(part[0] != last) + int(np.count_nonzero(np.diff(part)))
            last = part[-1]
            for label, number in zip(*np.unique(part, return_counts=True), strict=True):
                counts[int(label)] = counts.get(int(label), 0) + int(number)
    classes = len(sides[0].keys() | sides[1].keys())
    quantities = regression and classes > 2 and take_rows(target, slice(0, 1)).size == 1
    if quantities or classes > len(target) / 2 or sides[0].keys() == sides[1].keys():
        return False
    grouped = changes < classes
    if grouped and not ordered:
        return True
    for name, own, other, chance in (
        ("training", *sides, share),
        ("validation", *sides[::-1], 1 - share),
    ):
        missing = sorted(other.keys() - own.keys())
        # Chance alone may keep a rare class from one side.
        if missing and (grouped or chance ** max(map(other.__getitem__, missing)) * classes < 1e-3):
            message = (
                f"`validation_split` holds out the last rows, so the {name} rows lack the classes "
                f"{missing[:10]}{'…' * (len(missing) > 10)}. Pass "
                '`validation_sampling="stratified"`, or "tail" if the rows are in order of time.'
            )
            if grouped or name == "training":
                raise DNNValueError(message)
            warn(message)
    return False


def _labels(target: Any, start: int, stop: int) -> Any:
    """Yield the classes of these rows in parts, and None for a part that has no classes."""
    size = max(_PART // max(take_rows(target, slice(0, 1)).size, 1), 1)
    for first in range(start, stop, size):
        part = xumo.to_cpu(take_rows(target, slice(first, min(first + size, stop))))
        if part.ndim > 2 or not (np.isfinite(part) & (part == part.round())).all():
            yield None
        elif part.size == len(part):
            yield part.ravel().astype("int64")
        else:
            one_hot = ((part != 0).sum(-1) == 1).all() and (part.max(-1) == 1).all()
            yield part.argmax(-1) if one_hot else None
