"""`Trainer`: the part of a model that fits, evaluates and predicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn.callbacks import History
from dnn.callbacks.callback import Logs
from dnn.callbacks.history import RememberedHistory
from dnn.core import arguments, frames, tree
from dnn.core.seeds import SeedGenerator
from dnn.data.alignment import Alignment
from dnn.data.arrays import Samples
from dnn.graph.tensor import as_data, gather_numbers
from dnn.models.movable import Movable
from dnn.runtime import kernels
from dnn.training import loop, options, preparing
from dnn.training.compiled import reporting_order
from dnn.training.interrupts import HeldInterrupt, Released
from dnn.training.run import Run

Verbose = int | str


class Trainer(Movable):
    """The methods that run a model on data; `Model` is the class to use.

    Attributes:
        stop_training: A callback sets it to end `fit` after the current batch.
    """

    stop_training = stop_evaluating = stop_predicting = False
    _history: RememberedHistory | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._stream = SeedGenerator()
        self._shuffler = SeedGenerator()

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Verbose = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool | str = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        *,
        validation_sampling: str = "auto",
        validation_seed: int = 0,
    ) -> History:
        """Train from epoch `initial_epoch` up to `epochs`, and return the `History`.

        Args:
            x, y, sample_weight: Arrays with one row per sample, or lists or dicts of them.
                Or `x` alone: a Dataset, a PyDataset, a generator or any iterable of batches.
            batch_size: 32 by default.
            verbose: 0 is silent, 2 prints a line an epoch, and 1 adds a bar on a live display.
            validation_split: The share of rows to hold out.
            validation_sampling: Which those are: the "tail", or a "random" or "stratified" choice
                that depends only on `validation_seed` and the data. "auto" takes the tail, unless
                the rows are sorted by class: then it is "stratified".
            validation_data: `(x, y)`, `(x, y, sample_weight)` or a source of batches.
            shuffle: "batch" shuffles only the order of the batches, which suits data on a disk.
                A model with a stateful layer is not shuffled.
            class_weight: A dict from class numbers to weights, for the training loss.
            steps_per_epoch: An epoch of so many batches, which goes on where the last one ended.
            validation_freq: Validate every so many epochs, or after those listed, counted from 1.
        """
        self._require_compiled("fit")
        first = arguments.integer("fit", "initial_epoch", initial_epoch, 0)
        span = range(first, arguments.integer("fit", "epochs", epochs, 0))
        validated, history = options.validated_epochs(validation_freq), History()
        holding = validation_data, validation_split, validation_sampling, validation_seed
        data = options.read(self, x, y, sample_weight, learn=True)
        data, held_out = options.split(self, data, shuffle, *holding)
        with HeldInterrupt() as interrupt, Released(interrupt), options.closing(data, held_out):
            batches = options.for_training(self, data, batch_size, steps_per_epoch, shuffle)
            batches.expect_passes(len(span))
            sizes = validation_batch_size, batch_size
            validation = options.for_validation(self, held_out, *sizes, validation_steps)
            preparing.ready_to_train(self, batches, class_weight)
            if validation:
                passes = sum(epoch + 1 in validated for epoch in span[:999])
                preparing.rehearse_validation(self, validation, passes)
            preparing.continue_pass(self, batches, first)
            with loop.session(self, "fit", batches, callbacks, verbose, history, epochs) as hooks:
                self._history = RememberedHistory(history)
                loop.fit(Run(self, hooks, batches, span, validation, validated))
        return history

    @property
    def history(self) -> History | None:
        """The finished epochs of the latest `fit`, even one that was interrupted."""
        return self._history.get(self) if self._history else None

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Verbose = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss, or a list of the loss and the metrics; with `return_dict`, by name."""
        self._require_compiled("evaluate")
        data = options.read(self, x, y, sample_weight)
        with HeldInterrupt() as interrupt, Released(interrupt), options.closing(data):
            batches = options.in_order(self, "evaluate", data, batch_size, steps)
            with loop.session(self, "evaluate", batches, callbacks, verbose) as hooks:
                return self._report(loop.evaluate(self, hooks, batches), return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Verbose = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """Return the outputs for all rows of `x`, as NumPy arrays."""
        whole = type(x) is np.ndarray and x.ndim and steps is callbacks is None
        size = 32 if batch_size is None else batch_size
        # For a few rows, the loop and its progress bar would be most of the cost.
        short = whole and type(size) is int and len(x) <= size and verbose in ("auto", 0, 1)
        if short and (outputs := loop.predict_bound(self, x)) is not None:
            return outputs
        data = options.read(self, x, targets=False)
        with HeldInterrupt() as interrupt, Released(interrupt), options.closing(data):
            batches = options.in_order(self, "predict", data, batch_size, steps)
            with loop.session(self, "predict", batches, callbacks, verbose) as hooks:
                return loop.predict(self, hooks, batches, interrupt)

    def predict1(self, x: Any) -> Any:
        """Return the outputs for one sample. Neither it nor they have a batch axis."""
        if type(x) is not np.ndarray and frames.has_frames(x := gather_numbers(x)):
            x = Alignment(self).sample(x)
        batch = tree.map_structure(lambda sample: as_data(sample)[None], x)
        return tree.map_structure(lambda y: y if y is None else y[0], self.predict_on_batch(batch))

    def predict_on_batch(self, x: Any) -> Any:
        """Return the outputs for `x`, run as one batch, as NumPy arrays."""
        if type(x) is np.ndarray and (outputs := loop.predict_bound(self, x)) is not None:
            return outputs
        with kernels.one_blas_thread():
            outputs = loop.predict_batch(
                self, Samples(x, alignment=Alignment(self)).take(slice(None))
            )
        return tree.map_structure(lambda y: y if y is None else np.array(y), outputs)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Take one step, and return this batch's loss and metrics as `evaluate` does."""
        self._require_compiled("train_on_batch")
        batch = options.whole(self, x, y, sample_weight, learn=True)
        try:
            preparing.ready_to_train(self, batch, class_weight)
            return self._report(loop.single_batch(self, batch, "train"), return_dict)
        except Exception:
            batch.alignment.after_failure()
            raise

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Reset the metrics, and return the loss and metrics of this one batch, like `evaluate`."""
        self._require_compiled("test_on_batch")
        batch = options.whole(self, x, y, sample_weight)
        return self._report(loop.single_batch(self, batch, "test"), return_dict)

    def _report(self, logs: Logs, return_dict: bool) -> Any:
        if return_dict:
            return logs
        values = [logs[name] for name in reporting_order(self.metrics, logs)]
        return values[0] if len(values) == 1 else values
