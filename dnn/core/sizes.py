"""`OpenSize`: what the rest of dnn needs to know of the sizes in a model that is being exported."""

from typing import Any


class OpenSize:
    """The size of an axis that is None, which is known only when the exported file runs."""

    def tensor(self) -> Any:
        """Return it as a Python integer would enter a Tensor."""
        raise NotImplementedError
