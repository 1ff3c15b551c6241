"""`Inspectable`: the methods that look into a model. Each imports its work on first use."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from dnn.core import arguments
from dnn.core.communicator import say
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.models.persistent import Persistent
from dnn.training import options

if TYPE_CHECKING:
    from dnn.inspection.profiling import Profile
    from dnn.inspection.rate_finder import RateSweep


class Inspectable(Persistent):
    """`Model` is the class to use. Only `reset_weights` changes a model that is built."""

    def summary(
        self,
        line_length: int | None = None,
        positions: Sequence[float] | None = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        """Print the layers with their shapes and weights, and their FLOPs and memory per sample.

        FLOPs are two for each multiply-add of a matrix product or a convolution, and memory is
        that of the outputs. Both come from running the model once on zeros.

        Args:
            line_length: The table's width; by default what its text needs.
            positions: Where each column ends, as shares of the width. With two too few, as for
                Keras's table, FLOPs and memory are left out.
            layer_range: Patterns for the names of the first and the last layer to show.
        """
        from dnn.inspection.summary import summarize

        table = summarize(self, expand_nested, show_trainable, layer_range, positions)
        (print_fn or say)(table.text(line_length, positions))

    def _repr_html_(self) -> str:
        from dnn.inspection.summary import summarize

        return summarize(self).html()

    def explain(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        repeats: int = 5,
        *,
        training: bool | None = None,
        print_fn: Callable[[str], Any] | None = None,
    ) -> None:
        """Print the plans of one step on the first batch, and each line that forces a flush.

        A plan is listed kernel by kernel, with the layers and the lines that each comes from, its
        median time over `repeats`, and the plan's peak memory.

        Args:
            training: Whether the step is `train_step` rather than `predict_step`. By default it
                is, if the batch has targets and the model is compiled.
        """
        from dnn.inspection.explaining import explain

        repeats = arguments.integer("explain", "repeats", repeats, 1)
        data = options.read(self, x, y)
        with options.closing(data):
            batch = options.in_order(self, "explain", data, batch_size, None).first()
        if training is None:
            training = self.compiled and unpack_x_y_sample_weight(batch)[1] is not None
        training = arguments.flag("explain", "training", training)
        (print_fn or say)(explain(self, batch, training, repeats))

    def profile(
        self, x: Any, y: Any = None, batch_size: int | None = None, repeats: int = 5
    ) -> "Profile":
        """Time each layer's forward and backward pass on the first batch, in training mode.

        The times are those of the step's plans, as medians over `repeats`. Without targets, the
        loss is the outputs' mean.
        """
        from dnn.inspection.profiling import profile

        repeats = arguments.integer("profile", "repeats", repeats, 1)
        data = options.read(self, x, y)
        with options.closing(data):
            batch = options.in_order(self, "profile", data, batch_size, None).first()
        return profile(self, batch, repeats)

    def activations(
        self, x: Any, names: Any = None, batch_size: int | None = None, training: bool = False
    ) -> Any:
        """Return the outputs of layers at any depth, as a dict of NumPy arrays by name.

        A layer that is called several times has a list, with an entry for each call.

        Args:
            names: Layers, their names, or paths such as "encoder/dense"; by default all layers.
                For a single one, not in a list, its outputs are returned without the dict.
        """
        from dnn.inspection.activations import collect

        training = arguments.flag("activations", "training", training)
        data = options.read(self, x, targets=False)
        with options.closing(data):
            batches = options.in_order(self, "predict", data, batch_size, None)
            return collect(self, batches, names, training)

    def reset_weights(self, include_frozen: bool = False) -> None:
        """Draw the weights and moving statistics anew, and clear the optimizer's state.

        What `adapt` has learnt stays, and so does the learning rate.

        Args:
            include_frozen: Also reset the frozen layers, which are often pretrained.
        """
        from dnn.inspection.resetting import reset_weights

        reset_weights(self, arguments.flag("reset_weights", "include_frozen", include_frozen))

    def find_learning_rate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        min_rate: float = 1e-5,
        max_rate: float = 10.0,
        steps: int = 100,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
    ) -> "RateSweep":
        """Train a copy at a rate that grows each step, until it diverges, and return the losses.

        The result has a `suggestion` and a `plot()`. The data is given as to `fit`.
        """
        from dnn.inspection.rate_finder import find

        weights = {"class_weight": class_weight, "sample_weight": sample_weight}
        data = {"x": x, "y": y, "batch_size": batch_size, "shuffle": shuffle, **weights}
        return find(self, min_rate, max_rate, steps, **data)
