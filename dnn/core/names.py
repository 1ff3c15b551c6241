"""Names that depend on the model, never on what the process built before."""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any

from dnn.core import arguments
from dnn.core.errors import DNNValueError

_renamings = 0


class Name:
    """A layer's name, shared with its weights so that they need not refer to the layer.

    An automatic name is provisional until `number` fixes it.
    """

    def __init__(self, owner: Any, given: str | None = None) -> None:
        if given is not None and not (isinstance(given, str) and given):
            raise arguments.invalid(owner, "name", "a non-empty string", given)
        self.stem = given or snake_case(type(owner).__name__)
        self.text = self.stem
        self.explicit = self.fixed = given is not None


def snake_case(class_name: str) -> str:
    """Spell a class name as Keras does: `MaxPooling2D` is `max_pooling2d`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", class_name).lower()


def renamed() -> None:
    """Hear that a user has given a layer another name."""
    global _renamings
    _renamings += 1


def reject_duplicates(names: Iterable[Name], scope: str, before: Container[str] = ()) -> None:
    """Raise if the user gave one name twice in the model that `scope` describes."""
    seen = set()
    for name in names:
        if name.explicit:
            if name.text in seen or name.text in before:
                raise DNNValueError(
                    f"{scope} has two layers named {name.text!r}. Give each its own name, "
                    "or use one layer object in both places to share its weights."
                )
            seen.add(name.text)


class Numbering:
    """Numbers the layers of a model that grows, in time that does not depend on its size."""

    def __init__(self) -> None:
        self._renamings = _renamings
        self._names: set[Name] = set()
        self._explicit: set[str] = set()
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def is_current(self) -> bool:
        return self._renamings == _renamings

    def extend(self, names: Iterable[Name], scope: str) -> None:
        """Fix the provisional ones among these names, which come after all the earlier ones."""
        new = [name for name in dict.fromkeys(names) if name not in self._names]
        reject_duplicates(new, scope, self._explicit)
        self._names.update(new)
        self._explicit.update(name.text for name in new if name.explicit)
        self._taken.update(name.text for name in new if name.fixed)
        for name in new:
            if not name.fixed:
                name.text, name.fixed = unused(name.stem, self._taken, self._counts), True

    @property
    def has_aliases(self) -> bool:
        """Whether two of the layers have one name, which they got in different models."""
        return len(self._taken) < len(self._names)


def number(names: Sequence[Name]) -> list[str]:
    """Fix the provisional `names` in order, and return a distinct label for each of them.

    A label is the name itself, or an alias where two fixed names collide.
    """
    holders: dict[str, Name] = {}
    for name in sorted(names, key=lambda name: not name.explicit):
        if name.fixed:
            holders.setdefault(name.text, name)
    taken = set(holders)
    counts: dict[str, int] = {}
    labels = []
    for name in names:
        label = name.text
        if holders.get(label) is not name:
            label = unused(name.stem, taken, counts)
            if not name.fixed:
                name.text, name.fixed = label, True
        labels.append(label)
    return labels


def unused(stem: str, taken: set[str], counts: dict[str, int]) -> str:
    """Claim the first of `stem`, `stem_1`, ... that is not `taken`; `counts` resumes the search."""
    label = stem
    while label in taken:
        counts[stem] = counts.get(stem, 0) + 1
        label = f"{stem}_{counts[stem]}"
    taken.add(label)
    return label
