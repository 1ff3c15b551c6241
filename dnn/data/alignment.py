"""Aligning the frames of `fit`, `evaluate` and `predict` with the columns that a model knows."""

from typing import Any

from dnn.layers.base.columns import NO_COLUMNS, Aligner


class Alignment(Aligner):
    """The columns of one call. In training, a model learns those that it does not know yet."""

    # Once training has begun: what the layers remembered before, and the number of steps by then.
    _before: dict[Any, Any] | None = None
    _steps: int | None = None

    def of(self, x: Any, y: Any, learn: bool) -> tuple[Any, Any]:
        known = self.columns
        x, y = self.inputs(x, learn), self.targets(y, learn)
        if self.columns is not known and self._before is not None:
            self.begin_training()
        return x, y

    def begin_training(self) -> None:
        """From now on the model remembers what is learnt."""
        self._before = self._before or {}
        if self.columns is not (self.layer._columns or NO_COLUMNS):
            self._before = self.keep() | self._before
            self._steps = self._steps_taken()

    def after_failure(self) -> None:
        """Forget the columns of data that the model has not taken a single step on."""
        if self._before and self._steps is not None and self._steps == self._steps_taken():
            for layer, columns in self._before.items():
                layer._columns = columns

    def _steps_taken(self) -> int | None:
        optimizer = self.layer.optimizer
        custom = self.layer._overrides("train_step")  # It may have other optimizers.
        return None if optimizer is None or custom else int(optimizer.iterations)
