"""`OpenSize`: what the rest of dnn needs to know of the sizes in a model that is being exported."""

from typing import Any


class OpenSize:
    """The size of an axis that is None, which is known only when the exported file runs.

    Attributes:
        samples: What it is at each of the sets of input sizes that the model is tried on.
    """

    samples: tuple[int, ...]

    def tensor(self) -> Any:
        """Return it as a Python integer would enter a Tensor."""
        raise NotImplementedError


def tried(size: Any) -> Any:
    """Return a size as a number, only to raise a good error or to choose among equal results.

    An open size refuses to be ordered, since a branch on it would hold for some inputs only.
    """
    return min(size.samples) if isinstance(size, OpenSize) else size
